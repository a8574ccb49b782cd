"""zstd, against pyarrow's own codec."""

import asyncio
import sys

import pyarrow as pa
import pytest

import warmfs

TEXT = b"".join(b"line %d\n" % number for number in range(100_000))


def read(path):
    with warmfs.open(path, compression="infer") as file:
        return file.read()


def read_on_a_loop(path):
    async def run():
        async with warmfs.aio.open(path, compression="infer") as file:
            return await file.read()

    return asyncio.run(run())


@pytest.mark.parametrize("reader", [read, read_on_a_loop])
def test_it_is_written_appended_to_and_read_and_damage_shows(tmp_path, reader):
    path = tmp_path / "a.jsonl.ZST"
    for mode in "wa":
        with warmfs.open(path, mode, compression="infer") as file:
            file.write(TEXT.decode())
    assert pa.input_stream(path, "zstd").read() == reader(path) == 2 * TEXT
    stored = path.read_bytes()
    for damaged in stored[:-9], stored[:-1] + bytes([stored[-1] ^ 1]), stored + b"trailing words", TEXT:
        path.write_bytes(damaged)
        with pytest.raises(warmfs.DataLossError, match="not zstd data"):
            reader(path)


@pytest.mark.parametrize("mode", ["r", "w"])
def test_without_its_library_the_error_names_the_extra(tmp_path, monkeypatch, mode):
    (path := tmp_path / "a.zst").write_bytes(b"old")
    for name in "backports.zstd", "compression.zstd":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(warmfs.UnsupportedError, match=r"warmfs\[zstd\]"):
        warmfs.open(path, mode, compression="infer")
    assert path.read_bytes() == b"old"
