"""mypy finds each mistake that is planted in a user's program, and nothing else."""

import re
import subprocess
import sys

import pytest

PROGRAM = """
import json, pickle, zipfile
import warmfs
from warmfs import aio

def size(file: warmfs.BinaryReader) -> int:
    return file.size

with warmfs.open("u") as binary, warmfs.Client().open("u", "r") as text:
    size(binary), pickle.load(binary), zipfile.ZipFile(binary), json.load(text), text.info.version
    binary.read().encode()  # wrong
    text.read().decode()  # wrong
    text.pread(0, 1)  # wrong
with warmfs.open("u", compression="infer") as packed:
    packed.read().decode()
    packed.pread(0, 1)  # wrong
with warmfs.open("u", "wb", if_version="1") as output, warmfs.open("u", "a") as log:
    output.write(bytearray(1))
    pickle.dump(1, output)
    json.dump(1, log)
    output.write("text")  # wrong
    log.write(b"bytes")  # wrong
warmfs.open("u", str(1)).anything
warmfs.write("u", "text")  # wrong
warmfs.write("u", b"").etag  # wrong
with warmfs.local_path("u") as path:
    path.upper()  # wrong

async def main() -> None:
    async with aio.open("u", "wb") as output, aio.open("u", "r") as text:
        await output.write(b"bytes")
        await output.write("text")  # wrong
        (await text.read()).decode()  # wrong
"""


@pytest.mark.slow
def test_each_planted_mistake_is_caught(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    result = subprocess.run([sys.executable, "-m", "mypy", "program.py"], cwd=tmp_path, capture_output=True, text=True)
    flagged = {int(line) for line in re.findall(r"(?m)^program.py:(\d+): error", result.stdout)}
    assert flagged == {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}, result.stdout
