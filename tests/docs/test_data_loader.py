"""The recipes of docs/training.md that need only warmfs, run as written."""

import pytest

from tests.docs.recipes import recipe


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.slow
def test_workers_download_each_shard_once_in_three_epochs(workbench, method):
    sizes = workbench.put({f"text/shard-{number}.txt": (b"%99d\n" % number) * 6000 for number in range(6)})
    assert workbench.python(recipe("Worker processes"), method) == [f"{epoch} 36000" for epoch in range(3)]
    assert workbench.bytes_by_key() == sizes


def test_a_program_neither_fetches_nor_checks_prefetched_files(workbench):
    files = {f"images/{number % 3}/{number}.npy": b"image %d" % number for number in range(12)}
    sizes = workbench.put(files)
    (workbench.folder / "train.py").write_text(
        "import warmfs\nfor uri in warmfs.glob('s3://bucket/images/**/*.npy'):\n    print(warmfs.read(uri).decode())\n"
    )
    lines = workbench.run("bash", "-euc", recipe("Filling the cache first"))
    assert lines == [files[key].decode() for key in sorted(files)]
    assert workbench.bytes_by_key() == sizes
    assert workbench.calls()["Get"] == len(files)
    assert not [request for request in workbench.proxy.calls("Head") if request.path.endswith(".npy")]
