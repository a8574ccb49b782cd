"""Eviction when a program loops over more than fits, and in a folder too large to scan."""

import functools
import os
import random

import pytest

from tests.cache.disks import BLOCK, Disk, Loan, claims, occupied
from warmfs.cache.disk import eviction, scan

CAP = 100 * (BLOCK + 4096)


def misses(folder, blocks):
    """Reads blocks as a new process would, and stores those that are missing."""
    disk, count = Disk(folder, CAP), 0
    for path, index in blocks:
        if disk.get(path, index) is None:
            disk.put(path, index)
            count += 1
    disk.close()
    assert occupied(folder) <= CAP
    return count


def dataset(name, count):
    return [(f"{name}{index // 16}", index % 16) for index in range(count)]


@pytest.fixture(autouse=True)
def passes_are_far_apart(monkeypatch):
    monkeypatch.setattr("warmfs.cache.disk.probation._SAME_USE", 0)


@pytest.mark.parametrize(("count", "most"), [(129, 0.5), (300, 0.85)])
def test_later_passes_over_more_than_fits_hit(tmp_path, count, most):
    first, *later = (misses(tmp_path, dataset("a", count)) for _ in range(4))
    assert first == count
    assert max(later) <= most * count


def test_shuffled_passes_hit_too(tmp_path):
    passes = [misses(tmp_path, random.Random(seed).sample(dataset("a", 200), 200)) for seed in range(4)]
    assert max(passes[2:]) <= 0.72 * 200  # plain LRU misses 85%


def test_new_data_takes_the_place_of_a_loop_that_has_ended(tmp_path):
    for _ in range(3):
        misses(tmp_path, dataset("a", 150))
    assert misses(tmp_path, dataset("b", 60)) == 60
    assert misses(tmp_path, dataset("b", 60)) <= 20
    assert any(misses(tmp_path, dataset("b", 60)) == 0 for _ in range(50))


def test_data_that_fits_is_kept_again_after_it_was_evicted(tmp_path):
    for name in "abc":
        misses(tmp_path, dataset(name, 80))
    assert [misses(tmp_path, dataset("a", 80)) for _ in range(4)][-1] == 0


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
