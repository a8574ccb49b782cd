"""ExpiringCache, and the stat cache on top of it."""

from collections import OrderedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cache.races import TIMEOUT, Gate, start, watch_waiters
from warmfs import FileInfo, InvalidArgumentError
from warmfs.cache import ExpiringCache
from warmfs.cache.stat_cache import Stat, StatCache


def test_an_entry_exactly_max_age_old_is_a_hit():
    now = 100.0
    cache = ExpiringCache(5, clock=lambda: now)
    cache.insert("k", 1)
    now = 105.0
    assert cache.lookup("k") == 1
    now = 105.000001
    assert (cache.lookup("k"), cache.lookup("k", "gone"), cache.delete("k")) == (None, "gone", False)


def test_none_is_a_value():
    cache = ExpiringCache(60)
    assert cache.lookup_or_compute("k", lambda _: None) is None
    assert cache.lookup_or_compute("k", str.upper) is None
    assert cache.delete("k") is True


def test_max_age_zero_stores_and_shares_nothing():
    cache, gate = ExpiringCache(0), Gate()
    cache.insert("k", 1)
    calls = [start(cache.lookup_or_compute, "k", gate) for _ in range(2)]
    for value, reply in enumerate([gate.next_call(), gate.next_call()]):
        reply.set_result(value)
    assert {call.result(TIMEOUT) for call in calls} == {0, 1}
    assert cache.lookup("k") is None


@pytest.mark.parametrize("arguments", [(-1,), ("5",), (1, -1), (1, 1.5)])
def test_a_bad_limit_is_invalid(arguments):
    with pytest.raises(InvalidArgumentError, match="max_"):
        ExpiringCache(*arguments)


@pytest.mark.parametrize("call", [("insert", [], 1), ("delete", []), ("lookup", []), ("lookup_or_compute", [], len)])
def test_an_unhashable_key_costs_no_entry(call):
    cache = ExpiringCache(60)
    cache.insert("k", 1)
    with pytest.raises(TypeError, match="unhashable"):
        getattr(cache, call[0])(*call[1:])
    assert cache.lookup("k") == 1


def test_callers_of_one_key_share_one_compute_and_other_keys_do_not_wait(monkeypatch):
    await_waiters, cache, gate = watch_waiters(monkeypatch), ExpiringCache(60), Gate()
    calls = [start(cache.lookup_or_compute, "k", gate) for _ in range(6)]
    await_waiters(5)
    assert cache.lookup_or_compute("other", str.upper) == "OTHER"
    gate.next_call().set_result(7)
    assert [call.result(TIMEOUT) for call in calls] == [7] * 6
    assert (gate.calls, cache.lookup("k")) == (1, 7)


@pytest.mark.parametrize("error", [OSError("cut"), KeyboardInterrupt()])
def test_a_failed_compute_hands_over_to_one_waiter(monkeypatch, error):
    await_waiters, cache, gate = watch_waiters(monkeypatch), ExpiringCache(60), Gate()
    first, reply = start(cache.lookup_or_compute, "k", gate), gate.next_call()
    waiters = [start(cache.lookup_or_compute, "k", gate) for _ in range(4)]
    await_waiters(4)
    reply.set_exception(error)
    await_waiters(3)
    gate.next_call().set_result(7)
    assert first.exception(TIMEOUT) is error
    assert ([waiter.result(TIMEOUT) for waiter in waiters], gate.calls) == ([7] * 4, 2)


CHANGES = pytest.mark.parametrize(
    ("change", "left"), [(("insert", "k", "new"), "new"), (("delete", "k"), None), (("clear",), None)]
)


@CHANGES
@pytest.mark.parametrize("later_caller", [False, True])
def test_a_change_beats_a_compute_under_way(change, left, later_caller):
    cache, gate = ExpiringCache(60), Gate()
    old, reply = start(cache.lookup_or_compute, "k", gate), gate.next_call()
    getattr(cache, change[0])(*change[1:])
    if later_caller:
        assert (left := start(cache.lookup_or_compute, "k", lambda _: "new").result(TIMEOUT)) == "new"
    reply.set_result("old")
    assert (old.result(TIMEOUT), cache.lookup("k")) == ("old", left)


@CHANGES
def test_a_change_beats_a_compute_that_began_while_it_waited_for_the_lock(change, left):
    gate, clock, next_tick = Gate(), Gate(), []
    cache = ExpiringCache(60, clock=lambda: next_tick.pop()() if next_tick else 0)
    cache.insert("k", "expired")
    next_tick.append(clock)
    old, in_the_lock = start(cache.lookup_or_compute, "k", gate), clock.next_call()
    changing = start(getattr(cache, change[0]), *change[1:])
    in_the_lock.set_result(61)
    changing.result(TIMEOUT)
    gate.next_call().set_result("old")
    assert (old.result(TIMEOUT), cache.lookup("k")) == ("old", left)


STEPS = st.tuples(st.sampled_from(["insert", "lookup", "compute", "delete", "tick"]), st.integers(0, 3))


@given(st.integers(1, 4), st.integers(0, 3), st.lists(STEPS, min_size=20))
def test_any_run_gives_a_models_results(max_age, max_entries, steps):
    now, model = 0, OrderedDict()
    cache = ExpiringCache(max_age, max_entries, clock=lambda: now)
    for value, (action, key) in enumerate(steps):
        held = model.get(key, (None,))[0]
        if action == "tick":
            now += key
            model = OrderedDict(item for item in model.items() if now - item[1][1] <= max_age)
            continue
        if action == "delete":
            assert cache.delete(key) is (model.pop(key, None) is not None)
        elif action == "lookup":
            assert cache.lookup(key) == held
        elif action == "insert":
            cache.insert(key, value)
            model[key] = (value, now)
        else:
            assert cache.lookup_or_compute(key, lambda _, new=value: new) == model.setdefault(key, (value, now))[0]
        if key in model:
            model.move_to_end(key)
        if 0 < max_entries < len(model):
            model.popitem(last=False)


KEY, OLD, NEW = ("store", "path"), FileInfo(size=1, version="1"), FileInfo(size=2, version="2")


@pytest.mark.parametrize(("credentials", "age", "expected"), [("me", 5, OLD), ("me", 6, NEW), ("you", 0, NEW)])
def test_a_stat_serves_its_own_credentials_within_its_age(credentials, age, expected):
    stats = StatCache(10, 2**20)
    stats.put(KEY, Stat(OLD, "me", 0, 5, 0))
    stat = stats.get(KEY, credentials)
    assert (stat.info if stat and stat.is_fresh(5, age, to_read=True) else NEW) == expected


def test_an_answer_to_an_earlier_question_does_not_replace_a_later_one():
    stats = StatCache(10, 2**20)
    stats.put(KEY, Stat(NEW, "me", 2, 5, 2))
    stats.put(KEY, Stat(OLD, "me", 1, 5, 1))
    assert stats.get(KEY, "me").info == NEW
