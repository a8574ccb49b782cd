"""Slots, shared fairly among hosts."""

import threading

from tests.cache.races import TIMEOUT, start
from warmfs.core.sync.slots import MOST_EXTRA_HOSTS, SlotClaim, Slots


def request(slots, host, count=1, **kind):
    claims = [SlotClaim(host, **kind) for _ in range(count)]
    for claim in claims:
        slots.request(claim)
    return claims


def granted(claims):
    return [claim.done for claim in claims]


def test_demand_goes_before_guesses():
    slots = Slots(1)
    (first,), guess, demand = request(slots, "a"), request(slots, "a", is_guess=True), request(slots, "a")
    slots.release(first)
    assert granted(guess + demand) == [False, True]


def test_guesses_leave_a_slot_for_demand_and_a_promoted_one_takes_it():
    slots = Slots(4)
    guesses = request(slots, "a", 5, is_guess=True)
    assert granted(guesses) == [True] * 3 + [False] * 2
    slots.promote(guesses[4], exempt=False)
    assert granted(guesses[3:]) == [False, True]


def test_free_slots_go_to_the_host_that_holds_the_fewest():
    slots = Slots(8)
    greedy, modest = request(slots, "a", 100), request(slots, "b", 100, is_guess=True)
    for claim in greedy[:8]:
        slots.release(claim)
    assert (sum(granted(greedy[8:])), sum(granted(modest))) == (4, 4)


def test_only_a_few_hosts_go_past_the_limit_and_by_one_each():
    slots = Slots(2)
    request(slots, "slow", 2)
    others = [request(slots, host, 2) for host in range(10)]
    assert [sum(granted(claims)) for claims in others] == [1] * MOST_EXTRA_HOSTS + [0] * (10 - MOST_EXTRA_HOSTS)


def test_no_claim_is_lost_to_a_resize_and_a_withdrawn_one_is_never_granted():
    slots = Slots(1)
    claims = request(slots, "a", 5)
    slots.release(claims[1])
    slots.release(claims[1])
    slots.resize(3)
    assert granted(claims) == [True, False, True, True, False]
    slots.resize(1)
    slots.release(claims[0])
    assert (claims[4].done, slots.held) == (False, 2)


def test_a_taker_waits_until_a_slot_is_given_back():
    slots, waiting = Slots(1), threading.Event()
    give_back = slots.take()
    taker = start(slots.take, waiting.set)
    assert waiting.wait(TIMEOUT)
    assert not taker.done()
    give_back()
    assert callable(taker.result(TIMEOUT))


def test_a_holder_needs_no_second_slot():
    slots = Slots(1)
    assert start(slots.hold, "a", None, lambda: slots.hold("a", None, lambda: 7)).result(TIMEOUT) == 7
    assert slots.held == 0


def test_going_ahead_after_the_time_out_adds_no_slot():
    slots = Slots(1)
    request(slots, "a")
    assert slots.hold("a", 0, lambda: 7) == 7
    assert granted(request(slots, "a")) == [False]


def test_a_queue_that_moves_is_waited_in_past_the_time_out():
    slots, looks = Slots(1), []
    ahead, mine = request(slots, "a", 3), SlotClaim("a")

    def release_one():
        looks.append(None)
        slots.release(ahead.pop(0))

    slots.acquire(mine, 0, release_one)
    assert (mine.done, len(looks)) == (True, 3)
