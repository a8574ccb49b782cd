"""The lock, and its one way out."""

import gc
import threading

import pytest

from tests.cache.races import TIMEOUT, Gate, start
from warmfs.core.process import collector
from warmfs.core.sync.locks import Mutex, StalledError


class Garbage:
    def __init__(self, finaliser):
        self.finaliser, self.cycle = finaliser, self

    def __del__(self):
        self.finaliser()


def collect(finaliser):
    Garbage(finaliser)
    return gc.collect()


def test_a_lock_whose_holder_the_collector_stopped_is_given_up_and_works_again_once_free():
    mutex, gate, applied = Mutex(), Gate(), []
    holder, reply = start(mutex.run, collect, gate), gate.next_call()
    with pytest.raises(StalledError):
        mutex.run(int)
    mutex.apply(applied.append, 1)
    assert (collector.is_stalled(), applied) == (True, [])
    reply.set_result(None)
    holder.result(TIMEOUT)
    assert (mutex.run(list, applied), collector.is_stalled()) == ([1], False)


@pytest.mark.slow
def test_a_holder_that_is_only_slow_is_waited_for():
    lock, looks = threading.Lock(), []

    def release_after_many_looks():
        looks.append(gc.collect())  # collections that end are no stall
        if len(looks) == 9:
            lock.release()

    lock.acquire()
    assert collector.acquire(lock, give_up=release_after_many_looks)


def test_coming_back_in_is_refused_and_the_lock_stays_held():
    mutex, ran = Mutex(), []

    def come_back():
        with pytest.raises(StalledError):
            mutex.run(int)
        mutex.post(ran.append, "by the holder")
        start(mutex.post, ran.append, "by another").result(TIMEOUT)
        start(mutex.run_if_free, ran.append, "skipped").result(TIMEOUT)
        return ran.copy()

    assert mutex.run(come_back) == []
    assert ran == ["by the holder", "by another"]


@pytest.mark.parametrize(("how", "steps"), [("run", ["cut", "repaired"]), ("post", ["cut", "repaired", "done"])])
def test_ctrl_c_repairs_finishes_what_was_posted_and_releases_the_lock(how, steps):
    log = []

    def interrupted_once():
        log.append("done" if log else "cut")
        if log == ["cut"]:
            raise KeyboardInterrupt

    mutex = Mutex(lambda: log.append("repaired"))
    with pytest.raises(KeyboardInterrupt):
        getattr(mutex, how)(interrupted_once)
    assert start(mutex.run, log.copy).result(TIMEOUT)[: len(steps)] == steps
