"""Locks and slots that nobody waits on for ever."""

import threading

import pytest

from tests.cache.races import TIMEOUT, Gate, start
from warmfs.core.sync import locks
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.core.sync.slots import Slots


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(locks, "STALL_TIMEOUT", 0.01)


def test_a_stuck_lock_is_given_up_and_works_again_once_free():
    guard, gate = Mutex(), Gate()
    holder, reply = start(guard.run, gate), gate.next_call()
    for _ in range(2):
        with pytest.raises(StalledError):
            guard.run(int)
    reply.set_result(1)
    assert (holder.result(TIMEOUT), guard.run(int, "2")) == (1, 2)


def test_coming_back_in_is_refused_and_the_lock_stays_held():
    guard = Mutex()

    def come_back():
        with pytest.raises(StalledError):
            guard.run(int)
        return start(guard.run, int).exception(TIMEOUT)

    assert isinstance(guard.run(come_back), StalledError)


def test_ctrl_c_releases_the_lock():
    def interrupted():
        raise KeyboardInterrupt

    guard = Mutex()
    with pytest.raises(KeyboardInterrupt):
        guard.run(interrupted)
    assert start(guard.run, int, "2").result(TIMEOUT) == 2


def test_a_taker_waits_until_a_slot_is_given_back():
    slots, waiting = Slots(1), threading.Event()
    give_back = slots.take()
    taker = start(slots.take, waiting.set)
    assert waiting.wait(TIMEOUT)
    assert not taker.done()
    give_back()
    assert callable(taker.result(TIMEOUT))


def test_an_overdraft_passes_stalled_holders_and_adds_no_slot():
    slots = Slots(1, overdraft=True)
    slots.take()
    start(slots.take).result(TIMEOUT)()
    assert slots._free.empty()
