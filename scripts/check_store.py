"""Runs the conformance suite and a read check on a real store, in a new folder that it removes afterwards."""

import argparse
import contextlib
import os
import random
import signal
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmfs
from warmfs.testing import PluginTests

_FOLDER = "CHECKED_STORE_FOLDER"  # pytest imports this file anew
_MIB = 2**20


class TestStore(PluginTests):
    @pytest.fixture
    def client(self) -> Iterator[warmfs.Client]:
        with warmfs.Client(cache_dir=None) as client:
            yield client

    @pytest.fixture
    def writer(self) -> Iterator[warmfs.Client]:
        with warmfs.Client(cache_dir=None, max_bytes=0, stat_max_age=0) as client:
            yield client

    @pytest.fixture
    def root(self, writer: warmfs.Client) -> str:
        writer.makedirs(root := f"{os.environ[_FOLDER]}/{uuid.uuid4().hex}")
        return root

    @pytest.fixture
    def put(self, writer: warmfs.Client, root: str) -> Callable[[str, bytes], None]:
        def put(name: str, data: bytes) -> None:
            writer.makedirs(f"{root}/{name}".rpartition("/")[0], exist_ok=True)
            writer.write(f"{root}/{name}", data)

        return put

    def test_a_large_file_reads_right_in_order_and_at_random(
        self, client: warmfs.Client, root: str, put: Callable[[str, bytes], None]
    ) -> None:
        chance = random.Random(0)
        put("large", data := chance.randbytes(20 * _MIB))
        spans = [(chance.randrange(len(data)), chance.randrange(1, _MIB)) for _ in range(64)]
        with client.open(f"{root}/large") as file, ThreadPoolExecutor(8) as pool:
            pieces = list(pool.map(lambda span: file.pread(*span), spans))
        assert all(piece == data[at : at + size] for piece, (at, size) in zip(pieces, spans, strict=True))
        client.invalidate()
        with client.open(f"{root}/large") as file:
            assert all(file.read(_MIB) == data[at : at + _MIB] for at in range(0, len(data) + 1, _MIB))


def main() -> int:
    parser = argparse.ArgumentParser("./scripts/test", description=__doc__, allow_abbrev=False)
    parser.add_argument("--store", required=True, metavar="URI", help="a prefix that may be written below")
    arguments, for_pytest = parser.parse_known_args()
    if "://" not in arguments.store:
        parser.error("--store takes a URI, such as s3://bucket/scratch")
    folder = os.environ[_FOLDER] = f"{arguments.store.strip().rstrip('/')}/warmfs-check-{uuid.uuid4().hex[:12]}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        warmfs.configure(cache_dir=None)
        warmfs.makedirs(folder)
        try:
            warmfs.write(f"{folder}/probe", b"")  # one clear error, in place of one for each test
            return pytest.main([__file__, "--noconftest", "--quiet", "-rfEs", "--timeout=600", *for_pytest])
        finally:
            with contextlib.suppress(FileNotFoundError):
                warmfs.rmtree(folder)
    except warmfs.Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    sys.exit(main())
