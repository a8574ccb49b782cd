"""Files of several compressed streams, read plainly and with asyncio."""

import asyncio
import bz2
import gzip
import itertools
import lzma
import random

import pytest

import warmfs
from tests.servers.fake_store import pattern
from warmfs._files.decompressor import PIECE, Decompressor
from warmfs._files.reader import BinaryReader
from warmfs.aio import AsyncClient

FORMATS = {"gzip": gzip, "bz2": bz2, "xz": lzma}


@pytest.fixture(params=["plain", "asyncio"])
def read(request, make_client, tmp_path):
    client, path = make_client(), tmp_path / "f"

    async def on_a_loop(compression):
        async with AsyncClient(client).open(path, compression=compression) as file:
            return await file.read()

    def read(data, compression):
        path.write_bytes(data)
        if request.param == "asyncio":
            return asyncio.run(on_a_loop(compression))
        with client.open(path, compression=compression) as file:
            return file.read()

    return read


@pytest.mark.parametrize("size", [1000, 100_000])
@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_later_stream_is_data_loss(read, name, size):
    second = bytearray(FORMATS[name].compress(pattern(size)))
    second[len(second) // 2] ^= 0xFF
    with pytest.raises(warmfs.DataLossError):
        read(FORMATS[name].compress(b"first") + second, name)


@pytest.mark.parametrize("name", ["gzip", "xz"])
def test_padding_between_streams_hides_nothing(read, name):
    assert read(bytes(8).join(map(FORMATS[name].compress, (b"first ", b"second"))), name) == b"first second"


def test_seeks_are_as_in_the_standard_librarys_file(make_client, tmp_path):
    (path := tmp_path / "f").write_bytes(gzip.compress(pattern(700_000)))
    with make_client().open(path, compression="gzip") as ours, gzip.open(path) as theirs:
        for move in (600_000, 0), (-500_000, 1), (-5, 2), (3, 0), (10**7, 0), (0, 2), (-(10**7), 2):
            assert (ours.seek(*move), ours.read(70_000)) == (theirs.seek(*move), theirs.read(70_000))


@pytest.mark.parametrize("name", FORMATS)
def test_damage_gives_the_same_error_each_time(make_client, tmp_path, name):
    stored = bytearray(FORMATS[name].compress(pattern(1000)))
    stored[-6] ^= 0xFF
    (tmp_path / "f").write_bytes(stored)
    with make_client().open(tmp_path / "f", compression=name) as file:
        for _ in range(3):
            with pytest.raises(warmfs.DataLossError):
                file.read()


@pytest.mark.parametrize("method", ["readinto", "readinto1"])
def test_a_failed_readinto_keeps_the_position(make_client, tmp_path, monkeypatch, method):
    (tmp_path / "f").write_bytes(gzip.compress(pattern(10**6)))
    with make_client().open(tmp_path / "f", compression="gzip") as file:
        file.seek(position := PIECE - 1000)
        file.peek()
        monkeypatch.setattr(Decompressor, "take", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            getattr(file, method)(bytearray(10**6))
        assert file.tell() == position


@pytest.mark.parametrize("size", [-1, 10**6])
@pytest.mark.parametrize("step", [(Decompressor, "take"), (Decompressor, "feed"), (BinaryReader, "read")])
def test_a_read_that_is_interrupted_after_any_step_can_be_made_again(make_client, tmp_path, monkeypatch, step, size):
    data, calls, real = random.Random(0).randbytes(10**6), itertools.count(), getattr(*step)
    (tmp_path / "f").write_bytes(gzip.compress(data, 1))

    def interrupted(*arguments):
        result = real(*arguments)
        if next(calls) == 1:
            raise KeyboardInterrupt
        return result

    with make_client().open(tmp_path / "f", compression="gzip") as file:
        start = file.read(100)
        monkeypatch.setattr(*step, interrupted)
        with pytest.raises(KeyboardInterrupt):
            file.read(size)
        assert (file.tell(), start + file.read(size) == data) == (100, True)
