"""The whole engine against a model, and proof that the model notices faults."""

import pytest

from tests.simulation.scenario import run_seed
from warmfs.cache.fetch.checks import Checks
from warmfs.cache.fetch.fetch import Fetch
from warmfs.cache.memory.tier import MemoryTier
from warmfs.cache.stat_cache import Stat
from warmfs.core.sync.slots import Slots


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(50, 400, 50))])
def test_any_schedule_gives_right_bytes_within_the_limits(first):
    assert sum(run_seed(seed).right_results for seed in range(first, first + 50)) > 1000


def test_a_seed_repeats_exactly():
    runs = [run_seed(7) for _ in range(2)]
    assert len({(run.simulation.now(), run.right_results, run.random.random()) for run in runs}) == 1


def reuse_leased_buffers(patch):
    remove = MemoryTier.remove
    patch.setattr(MemoryTier, "remove", lambda memory, block: remove(memory, setattr(block, "leases", 0) or block))


def accept_any_version(patch):
    patch.setattr("warmfs.registry.dispatch.resuming_body.same_file", lambda known, seen: True)


def flood_a_slow_store(patch):
    request = Slots.request
    patch.setattr(Slots, "request", lambda slots, claim: request(slots, setattr(claim, "exempt", True) or claim))


def strand_the_waiters_of_a_failed_fetch(patch):
    finish = Fetch.finish
    patch.setattr(Fetch, "finish", lambda fetch, error: None if error else finish(fetch, error))


def leave_arriving_bytes_out_of_the_budget(patch):
    make_room = MemoryTier.make_room
    patch.setattr(MemoryTier, "make_room", lambda memory, size=0: make_room(memory, -memory.arriving))


def trust_stale_stats(patch):
    patch.setattr(Stat, "is_fresh", lambda *arguments, to_read: True)


def date_a_listing_by_its_last_page(patch):
    sink = Checks.listing_sink

    def late(checks, folder, max_age):
        take = sink(checks, folder, max_age)
        return lambda path, info, began: take(path, info, checks._now())

    patch.setattr(Checks, "listing_sink", late)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (reuse_leased_buffers, "wrong|no fresh version"),
        (accept_any_version, "wrong|no fresh version"),
        (flood_a_slow_store, "too many"),
        (strand_the_waiters_of_a_failed_fetch, "for ever|never"),
        (leave_arriving_bytes_out_of_the_budget, "over its budget"),
        (trust_stale_stats, "no fresh version|replaced"),
        (date_a_listing_by_its_last_page, "no fresh version|replaced"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_known_fault_that_is_put_back_is_caught(monkeypatch, fault, message):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=message) as caught:
        all(map(run_seed, range(400)))
    assert "seed" in caught.value.__notes__[0]
