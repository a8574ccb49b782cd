"""HDF5 hints, on files written by h5py and against the reads that h5py makes of them."""

import functools
import io
import itertools
import random

import h5py
import numpy as np
import pytest

from warmfs.cache.prefetch.hdf5.hints import Hdf5Hints
from warmfs.cache.prefetch.hdf5.nodes import SIGNATURES, Kind, base_address, read_node
from warmfs.cache.prefetch.whole_file_prefetcher import WholeFilePrefetcher

BLOCK, FRAGMENT, PLENTY = 2**14, 2**14, 2**30


@functools.cache
def written(shape=(120, 128, 128), chunks=(1, 64, 64), groups=0, **file_options):
    """An array whose compressed chunks differ in size, and groups that lie at uneven distances."""
    rng, output = np.random.default_rng(0), io.BytesIO()
    with h5py.File(output, "w", **file_options) as file:
        cube = file.create_dataset("cube", shape, "i4", chunks=chunks, compression=1)
        for step in range(shape[0]):
            cube[step] = rng.integers(0, 2 ** rng.integers(16, 31), shape[1:])
        for number in rng.permutation(groups):
            file.create_group(f"g{number}")["values"] = rng.random(rng.integers(4_000, 20_000))
    return output.getvalue()


def reads_of(data, action):
    class Recording(io.BytesIO):
        def readinto(self, buffer):
            reads.append((self.tell(), min(self.tell() + len(buffer), len(data))))
            return super().readinto(buffer)

    reads = []
    with h5py.File(Recording(data)) as file:
        action(file)
    return reads


def replay(data, reads, limit=PLENTY):
    """How many reads missed, and how many advised bytes were never read. Only what was fetched can be peeked at."""
    fetched, advised, read = (np.zeros(len(data), bool) for _ in range(3))
    fetched[:BLOCK], misses = True, 0
    hints = Hdf5Hints(
        len(data), BLOCK, lambda at, size: data[at : at + size] if fetched[at : at + size].all() else None
    )
    for start, end in reads:
        misses += not fetched[start:end].all()
        ranges = hints.advise(start, end, limit) or []
        fetched[start : max(end, start + FRAGMENT)] = read[start:end] = True
        for offset, size in ranges:
            assert 0 < offset < len(data)
            fetched[offset : offset + size] = advised[offset : offset + size] = True
    return misses, int((advised & ~read).sum())


def survey(file):
    return [group["values"].shape for name, group in file.items() if name != "cube"]


@pytest.mark.parametrize("shape", [(300,), (40, 70), (9, 20, 30), (3, 4, 5, 6, 7)])
@pytest.mark.parametrize("user_block", [0, 512])
def test_the_chunks_in_the_nodes_are_those_that_h5py_finds(shape, user_block):
    data = written(shape, (2,) * len(shape), userblock_size=user_block)
    assert base_address(data[:4096]) == user_block
    found = [match.start() for match in SIGNATURES.finditer(data)]
    nodes = [read_node(lambda at, size: data[at : at + size], at, user_block, len(data)) for at in found]
    expected = []
    with h5py.File(io.BytesIO(data)) as file:
        file["cube"].id.chunk_iter(lambda chunk: expected.append((chunk.byte_offset, chunk.size)))
    assert sorted(child for node in nodes if node.kind is Kind.CHUNKS for child in node.children) == sorted(expected)


@pytest.mark.parametrize(
    "selection", [np.s_[:], np.s_[:, 70, 3], np.s_[::5, 0, 0], np.s_[30:]], ids=["all", "point", "sparse", "end"]
)
def test_an_even_slice_seldom_misses_and_brings_little_else(selection):
    data = written()
    reads = reads_of(data, lambda file: file["cube"][selection])
    misses, wasted = replay(data, reads)
    assert misses <= 12 < len(reads) / 2
    assert wasted <= 0.1 * sum(end - start for start, end in reads) + 10 * FRAGMENT


def test_a_walk_over_groups_seldom_misses():
    data = written((1, 8), (1, 8), groups=300)
    assert replay(data, reads_of(data, survey))[0] <= 40


def test_scattered_chunks_bring_almost_nothing():
    data, steps = written(), random.Random(0).sample(range(120), 40)
    reads = reads_of(data, lambda file: [file["cube"][step, 0, 0] for step in steps])
    assert replay(data, reads)[1] <= len(data) / 10


def test_no_more_than_the_limit_lies_ahead():
    data = written()
    reads = reads_of(data, lambda file: file["cube"][:20])
    assert replay(data, reads, 50_000)[1] <= 50_000 + 10 * FRAGMENT < replay(data, reads)[1]


@pytest.mark.parametrize("data", [written(libver="latest"), random.Random(0).randbytes(10**6)], ids=["latest", "other"])
def test_what_has_no_such_nodes_is_left_to_the_other_policies(data):
    hints = Hdf5Hints(len(data), BLOCK, lambda at, size: data[at : at + size])
    assert {hints.advise(at, at + 1000, PLENTY) for at in range(0, len(data), 5000)} == {None}


@pytest.mark.slow
def test_damaged_nodes_raise_nothing():
    data, rng = written((20, 128, 128), (1, 16, 64), groups=30), random.Random(0)
    reads = reads_of(data, lambda file: (survey(file), file["cube"][:]))
    nodes = [match.start() for match in SIGNATURES.finditer(data)]
    for _ in range(40):
        damaged = bytearray(data)
        for at in rng.choices(nodes, k=20):
            place = at + rng.randrange(0, 200, 4)
            damaged[place : place + 8] = rng.choice([rng.randbytes(8), rng.choice(nodes).to_bytes(8, "little")])
        assert replay(bytes(damaged), reads, 2**20)[0] <= len(reads)


def test_h5py_gets_its_chunks_ahead_and_not_the_whole_file(store, make_client):
    data, client = written(), store.client(make_client, block_size="4KiB")
    with client.open(store.put("f.h5", data)) as raw, h5py.File(raw) as file, h5py.File(io.BytesIO(data)) as local:
        assert (file["cube"][:, 70, 3] == local["cube"][:, 70, 3]).all()
    assert store.bytes_asked < len(data) / 2
    assert client.metrics().value("fetched_bytes_total", reason="guess") > len(data) / 8


def test_arrays_that_are_read_in_turn_and_in_file_order_are_a_stream(store, make_client):
    output, rng = io.BytesIO(), np.random.default_rng(0)
    with h5py.File(output, "w", rdcc_nbytes=0) as file:
        arrays = [file.create_dataset(f"v{number}", (100, 1024), "f8", chunks=(1, 1024)) for number in range(8)]
        for step, array in itertools.product(range(100), arrays):
            array[step] = rng.random(1024)
    client = store.client(make_client, block_size="8KiB")
    with client.open(store.put("f.h5", output.getvalue())) as raw, h5py.File(raw) as file:
        arrays = list(file.values())
        assert all(array[step].any() for step, array in itertools.product(range(100), arrays))
    assert len(store.reads) < 300


def test_an_array_that_is_read_backwards_in_pairs_soon_gets_no_advice():
    data = written(chunks=(1, 64, 128))
    hints = Hdf5Hints(len(data), BLOCK, lambda at, size: data[at : at + size])
    reads = reads_of(data, lambda file: [file["cube"][step] for step in reversed(range(120))])
    assert sum(size for read in reads for _, size in hints.advise(*read, PLENTY) or ()) < len(data) / 2


def test_what_is_kept_of_nodes_that_overlap_is_bounded():
    entries = (
        b"SNOD\1\0\0\2" + at.to_bytes(8, "little") + bytes(16) + at.to_bytes(8, "little") for at in range(1, 10**5)
    )
    data = written((1, 8), (1, 8))[:4096].ljust(4096) + b"".join(entries)
    hints = Hdf5Hints(len(data), BLOCK, lambda at, size: data[at : at + size])
    for at in range(4096, 10**6, 40_000):
        hints.advise(at, at + 100, PLENTY)
    assert 0 < sum(len(node.children) for node in hints._nodes.values()) <= 2**14


def test_when_hints_lose_track_the_reads_that_they_explained_count_towards_the_whole_file(
    store, make_client, monkeypatch
):
    answers, counted = [[]] * 5 + [None] * 3, []
    monkeypatch.setattr(Hdf5Hints, "advise", lambda *_: answers.pop(0))
    monkeypatch.setattr(WholeFilePrefetcher, "missed", lambda _, blocks: counted.append((len(answers), len(blocks))))
    client = store.client(make_client, block_size="4KiB")
    with client.open(store.put("f", bytes(2**22))) as file:
        for place in 900, 100, 720, 30, 450, 980, 260, 610:
            file.pread(place * 4096, 100 if len(answers) > 1 else 3 * 4096)
        client._runtime.engine.mutex.run(bool)
    assert counted == [(2, 1), (1, 1), *[(0, 1)] * 5, (0, 3)]  # a late one is of one block, whatever was read last
