"""BlockCache under concurrent callers."""

import threading

import pytest

from tests.cache.races import TIMEOUT, Gate, start, watch_waiters
from warmfs.cache import BlockCache


def test_many_callers_of_one_block_make_one_fetch(monkeypatch):
    await_waiters, cache = watch_waiters(monkeypatch), BlockCache(4, 100, gate := Gate())
    reads = [start(cache.read, "a", number % 4, 1) for number in range(8)]
    await_waiters(7)
    gate.next_call().set_result(b"0123")
    assert b"".join(read.result(TIMEOUT) for read in reads) == b"01230123"
    assert (gate.calls, cache.size) == (1, 4)


def test_two_first_readers_of_a_file_list_it_once():
    both_fetching = threading.Barrier(2, timeout=TIMEOUT)
    cache = BlockCache(4, 100, lambda *_: b"0123" * (both_fetching.wait() < 2))
    reads = [start(cache.read, "a", offset, 4) for offset in (0, 4)]
    assert ([read.result(TIMEOUT) for read in reads], cache.size) == ([b"0123"] * 2, 8)
    cache.remove_file("a")
    assert cache.size == 0


def test_four_callers_of_four_blocks_are_inside_the_fetcher_at_once():
    inside = threading.Barrier(4, timeout=TIMEOUT)

    def fetch(name, offset, size):
        inside.wait()
        return bytes([offset])

    cache = BlockCache(1, 100, fetch)
    reads = [start(cache.read, "a", offset, 1) for offset in range(4)]
    assert b"".join(read.result(TIMEOUT) for read in reads) == bytes(range(4))


@pytest.mark.parametrize("error", [OSError("cut"), KeyboardInterrupt()])
def test_a_failed_fetch_hands_over_to_one_waiter(monkeypatch, error):
    await_waiters, cache = watch_waiters(monkeypatch), BlockCache(4, 100, gate := Gate())
    first, fetch = start(cache.read, "a", 0, 4), gate.next_call()
    waiters = [start(cache.read, "a", 0, 4) for _ in range(5)]
    await_waiters(5)
    fetch.set_exception(error)
    await_waiters(4)
    gate.next_call().set_result(b"0123")
    assert first.exception(TIMEOUT) is error
    assert [waiter.result(TIMEOUT) for waiter in waiters] == [b"0123"] * 5
    assert gate.calls == 2


@pytest.mark.parametrize(
    "drop",
    [BlockCache.clear, BlockCache.close, lambda c: c.remove_file("a"), lambda c: c.validate_signature("a", 2)],
    ids=["clear", "close", "remove_file", "signature"],
)
def test_a_file_dropped_during_a_fetch_stays_dropped(drop):
    cache = BlockCache(4, 100, gate := Gate())
    cache.validate_signature("a", 1)
    old, old_fetch = start(cache.read, "a", 0, 4), gate.next_call()
    drop(cache)
    new, new_fetch = start(cache.read, "a", 0, 4), gate.next_call()
    old_fetch.set_result(b"old!")
    assert (old.result(TIMEOUT), cache.size) == (b"old!", 0)
    new_fetch.set_result(b"new!")
    assert new.result(TIMEOUT) == cache.read("a", 0, 4) == b"new!"


def test_blocks_in_flight_or_failed_are_not_later_bytes():
    gate = Gate()
    cache = BlockCache(4, 100, lambda name, offset, size: gate() if offset else b"01")
    later, fetch = start(cache.read, "a", 8, 4), gate.next_call()
    assert cache.read("a", 0, 4) == b"01"
    fetch.set_exception(error := OSError())
    assert later.exception(TIMEOUT) is error
    assert cache.read("a", 0, 4) == b"01"
