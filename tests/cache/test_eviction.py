"""Eviction when a program loops over more than fits, and in a folder too large to scan."""

import functools
import os
import random
import time
import types

import pytest

from tests.cache.disks import BLOCK, Disk, Loan, block_paths, claims, occupied
from warmfs.cache.disk import eviction, probation, scan

CAP = 100 * (BLOCK + 4096)


@pytest.fixture
def misses(tmp_path, monkeypatch):
    """Reads blocks as a new process would, one a minute by an injected clock, and stores those that are missing."""
    began = time.time_ns() - 10**9
    now = began - 10**16
    monkeypatch.setattr(probation, "time", types.SimpleNamespace(time_ns=lambda: now))

    def read(blocks):
        nonlocal now
        disk, count = Disk(tmp_path, CAP), 0
        for path, index in blocks:
            now += 60 * 10**9
            if disk.get(path, index) is None:
                disk.put(path, index)
                count += 1
            for entry in block_paths(tmp_path):
                if entry.stat().st_mtime_ns > began:  # the system's clock dated it
                    os.utime(entry, ns=(now, now))
        disk.close()
        assert occupied(tmp_path) <= CAP
        return count

    return read


def dataset(name, count):
    return [(f"{name}{index // 16}", index % 16) for index in range(count)]


@pytest.mark.parametrize(("count", "most"), [(129, 0.5), (300, 0.85)])
@pytest.mark.slow
def test_later_passes_over_more_than_fits_hit(misses, count, most):
    first, *later = (misses(dataset("a", count)) for _ in range(4))
    assert first == count
    assert max(later) <= most * count


def test_shuffled_passes_hit_too(misses):
    passes = [misses(random.Random(seed).sample(dataset("a", 200), 200)) for seed in range(4)]
    assert max(passes[2:]) <= 0.72 * 200  # plain LRU misses 85%


def test_new_data_takes_the_place_of_a_loop_that_has_ended(misses):
    for _ in range(3):
        misses(dataset("a", 150))
    assert misses(dataset("b", 60)) == 60
    assert misses(dataset("b", 60)) <= 20
    assert any(misses(dataset("b", 60)) == 0 for _ in range(50))


def test_data_that_fits_is_kept_again_after_it_was_evicted(misses):
    for name in "abc":
        misses(dataset(name, 80))
    assert [misses(dataset("a", 80)) for _ in range(4)][-1] == 0


def test_a_prefetch_stays_even_if_it_was_evicted_lately(store, make_client, tmp_path):
    datasets = [[store.put(f"{name}/{index}", bytes(BLOCK)) for index in range(60)] for name in "ab"]
    for uris in *datasets, datasets[0]:
        with store.client(make_client, cache_dir=str(tmp_path), disk_max_bytes=CAP) as client:
            client.prefetch(uris)
    store.reads.clear()
    store.client(make_client, cache_dir=str(tmp_path), disk_max_bytes=CAP).prefetch(datasets[0])
    assert len(store.reads) <= 10


@pytest.mark.parametrize("files", [300, 1200])
def test_a_round_looks_at_a_bounded_part_of_the_folder(tmp_path, monkeypatch, files):
    monkeypatch.setattr(eviction, "SAMPLE", 100)
    cap = files * 3 * 4224 + 256 * 4224
    disk, looked, rounds = Disk(tmp_path, cap), [], []

    def counted(folder, key, scan_file=scan.scan_file):
        looked.append(key)
        return scan_file(folder, key)

    def sample(evictor, items, sample=eviction.Evictor._sample):
        before = len(looked)
        with monkeypatch.context() as patch:
            patch.setattr(scan, "scan_file", counted)
            is_all = sample(evictor, items)
        rounds.append(len(looked) - before)
        return is_all

    monkeypatch.setattr(eviction.Evictor, "_sample", sample)
    for number in range(files + 300):
        disk.put(number, 0, size=10)
    assert len(rounds) > 5
    assert max(rounds) <= 80
    assert 0.8 * cap < disk.census()[2] <= cap
    assert sum(disk.open(number, size=10).has(0) for number in range(files + 200, files + 300)) >= 90


def test_a_reader_does_not_wait_for_an_eviction(tmp_path, monkeypatch, gate):
    disk = Disk(tmp_path, 12 * BLOCK)
    disk.put("a", *range(10))
    monkeypatch.setattr(os, "unlink", functools.partial(lambda unlink, path: gate() or unlink(path), os.unlink))
    for index in range(10, 13):
        disk.open("a").save(Loan("a", index))
    gate.wait_for()
    other = Disk(tmp_path, 2**30)
    assert disk.get("a", 9)
    assert claims(disk.open("b"), 0)
    other.put("c", 0, size=10)  # nor does a writer that has room
    gate.open()
    assert other.get("c", 0, size=10)
    assert disk.flush(10)
