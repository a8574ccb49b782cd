"""Every `python` block of the manual, and every `sh` block that calls warmfs, run as written."""

import io
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.docs import recipes
from tests.docs.run_page import examples_of
from tests.docs.sandbox import run_in_sandbox

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if any(examples_of(page))]
PAGES.remove(recipes.PAGE)  # its examples are separate programs, with tests of their own
SHARED_CACHE = "valkey://cache.internal:6379"
# Stands for the reader's own program, in `warmfs run -- python NAME`.
PROGRAM = """import fsspec
with fsspec.open("s3://bucket/events.parquet") as file:
    assert type(file).__module__.startswith("warmfs") and file.read(4) == b"PAR1"
"""


@pytest.fixture
def bucket(empty_bucket):
    events = io.BytesIO()
    pq.write_table(pa.table({"id": range(100)}), events)
    empty_bucket.put("events.parquet", events.getvalue())
    return empty_bucket


@pytest.fixture
def run_page(bucket, tmp_path):
    def run(page):
        for name in ("job.py", "train.py"):
            (tmp_path / name).write_text(PROGRAM)
        command = [sys.executable, HERE / "run_page.py"]
        result = run_in_sandbox(command, tmp_path, bucket.server.url, DOCS_PAGE=str(page))
        return result.returncode, result.stderr

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(run_page, page, request, tmp_path):
    if SHARED_CACHE in (text := page.read_text(encoding="utf-8")):
        page = tmp_path / page.name
        page.write_text(text.replace(SHARED_CACHE, request.getfixturevalue("valkey").url), encoding="utf-8")
    status, errors = run_page(page)
    assert status == 0, errors


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "import warmfs; warmfs.read('s3://bucket/absent')"), ("sh", "warmfs cat s3://bucket/absent | cat")],
    ids=["python", "sh"],
)
def test_a_broken_example_fails_its_page(run_page, tmp_path, language, code):
    page = tmp_path / "page.md"
    page.write_text(f"```{language}\n{code}\n```\n\n```python\npass\n```\n")
    status, errors = run_page(page)
    assert status != 0
    assert "s3://bucket/absent" in errors
