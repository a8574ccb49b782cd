"""The recipes of docs/training.md that need the dependency group `training`, run as written."""

import importlib.util
import io
import json
import os
import re
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.docs.recipes import PAGE, recipe
from tests.servers.s3 import refusal

SAMPLES = [(number % 4, number) for number in range(64)]  # a label, and the value of each of 8 by 8 pixels
SHOW_CHECKPOINT = """
with warmfs.open(LATEST) as file:
    saved = torch.load(file)
print(saved["step"], saved["model"]["bias"].item())
"""


def need(*packages):
    """Skips the test without them, unless TRAINING_TESTS=required."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        stop = pytest.fail if os.environ.get("TRAINING_TESTS") == "required" else pytest.skip
        stop(f"{', '.join(missing)} not installed: .ci/run runs this with the dependency group `training`")


def image(value):
    file = io.BytesIO()
    np.save(file, np.full((8, 8), value))
    return file.getvalue()


def shard(samples):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for label, value in samples:
            for suffix, data in {"npy": image(value), "cls": b"%d" % label, "bin": bytes(40_000)}.items():
                member = tarfile.TarInfo(f"{value}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def check_two_shuffled_epochs(lines):
    epochs = {"0": [], "1": []}
    for line in lines:
        epoch, labels, sums = re.fullmatch(r"(\d) (\[.*\]) (\[.*\])", line).groups()
        epochs[epoch] += zip(json.loads(labels), (total / 64 for total in json.loads(sums)), strict=True)
    assert sorted(epochs["0"]) == sorted(epochs["1"]) == sorted(SAMPLES)
    assert epochs["0"] != epochs["1"]


def test_every_example_of_the_page_has_a_test():
    tests = "".join(path.read_text() for path in PAGE.parents[1].glob("tests/docs/test_*.py"))
    headings = set(re.findall(r'recipe\("([A-Z].*?)"\)', tests))
    assert len({recipe(heading) for heading in headings}) == PAGE.read_text().count("```") // 2


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loader_asks_once_for_each_file(workbench, method):
    need("torch")
    code = recipe("A DataLoader over small files")
    sizes = workbench.put({f"images/{label}/{value}.npy": image(value) for label, value in SAMPLES})

    check_two_shuffled_epochs(workbench.python(code, method))
    assert workbench.bytes_by_key() == sizes
    assert workbench.calls() == {"List": workbench.calls()["List"], "Get": len(sizes)}

    if method == "fork":
        check_two_shuffled_epochs(workbench.python(code))
        assert set(workbench.calls()) == {"List"}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_webdataset_downloads_each_shard_once(workbench, method):
    need("torch", "webdataset")
    sizes = workbench.put({f"shards/{number:04}.tar": shard(SAMPLES[number::4]) for number in range(4)})
    check_two_shuffled_epochs(workbench.python(recipe("WebDataset"), method))
    assert workbench.bytes_by_key() == sizes
    assert set(workbench.calls()) == {"List", "Get"}


def test_datasets_streams_loads_and_saves_with_one_download(workbench):
    need("datasets")
    files = {}
    for part in range(3):
        ids, file = range(20 * part, 20 * part + 20), io.BytesIO()
        pq.write_table(pa.table({"id": ids, "stars": [1 + each % 5 for each in ids]}), file)
        files[f"reviews/part-{part}.parquet"] = file.getvalue()
    sizes = workbench.put(files)

    lines = (line.split(" ", 1) for line in workbench.python(recipe("Hugging Face datasets")))
    printed = {name: json.loads(ids) for name, ids in lines}
    assert sorted(printed["0"]) == sorted(printed["1"]) == list(range(60))
    assert printed["0"] != printed["1"]
    assert printed["best"] == list(range(4, 60, 5))
    assert "best/state.json" in workbench.bucket.keys()  # noqa: SIM118
    assert workbench.bytes_by_key("reviews/") == sizes


def test_a_run_resumes_from_its_checkpoint(workbench):
    need("torch")
    code = recipe("Checkpoints") + SHOW_CHECKPOINT
    (first_step, first_bias), (step, bias) = (map(float, workbench.python(code)[0].split()) for _ in range(2))
    assert (first_step, step) == (3, 6)
    # The bias has a gradient of 1, so its fall shows that both the weights and the momentum were restored.
    assert first_bias - bias == pytest.approx(sum(1 - 0.9**each for each in (4, 5, 6)), abs=1e-4)


def test_a_save_that_fails_leaves_the_old_checkpoint(workbench):
    need("torch")
    code = recipe("Checkpoints")
    workbench.python(code)
    before = workbench.bucket.get("run/latest.pt")
    failing = "import torch\ntorch.save = lambda state, file: (file.write(b'half'), 1 / 0)\n"
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        workbench.python(failing + code)
    assert workbench.bucket.get("run/latest.pt") == before


def test_a_refusal_does_not_restart_the_run(workbench):
    need("torch")
    workbench.proxy.answer = lambda request: refusal(403, "AccessDenied")
    with pytest.raises(AssertionError, match="PermissionDeniedError"):
        workbench.python(recipe("Checkpoints"))
    assert "Put" not in workbench.calls()


def test_a_distributed_checkpoint_is_restored(workbench):
    need("torch")
    workbench.python(recipe("Distributed checkpoints"))  # it compares the weights itself
    assert workbench.bucket.keys() == ["run/step-100/.metadata", "run/step-100/__0_0.distcp"]
    written = [request.path for request in workbench.proxy.seen if request.method == "PUT"]
    assert written[-1] == "/bucket/run/step-100/.metadata"
