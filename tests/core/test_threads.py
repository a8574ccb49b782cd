"""The pool of threads, and its timers."""

import _thread
import queue
import subprocess
import sys
import threading
from functools import partial

import pytest

from tests.cache.races import TIMEOUT
from warmfs.core.process import address_space
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import StalledError
from warmfs.core.sync.threads import ThreadPool


@pytest.fixture
def pool():
    yield (pool := ThreadPool())
    pool.end_idle_threads()


def refuse_threads(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)


def test_a_job_may_wait_for_others(pool):
    together = threading.Barrier(21, timeout=TIMEOUT)
    for _ in range(20):
        pool.submit(lambda: together.wait() and None)
    together.wait()
    assert not together.broken


def test_no_job_is_lost_while_idle_threads_are_ended(pool):
    ran = queue.SimpleQueue()
    for number in range(1000):
        pool.submit(partial(ran.put, number))
        if number % 10 == 0:
            pool.end_idle_threads()
    assert sorted(ran.get(timeout=TIMEOUT) for _ in range(1000)) == list(range(1000))


def test_timers_that_come_and_go_add_one_thread_when_address_space_is_scarce(pool, monkeypatch):
    started, start_new_thread = [], _thread.start_new_thread
    monkeypatch.setattr(address_space, "is_below", lambda size: True)
    monkeypatch.setattr(_thread, "start_new_thread", lambda *call: started.append(start_new_thread(*call)))
    release, ended, finishing = threading.Event(), threading.Semaphore(0), pool.finishing
    monkeypatch.setattr(pool, "finishing", lambda: (finishing(), ended.release()))
    for _ in range(5):
        for _ in range(4):
            pool.submit(lambda: release.wait(TIMEOUT) and None)
        pool.call_later(0, bool)
        assert ended.acquire(timeout=TIMEOUT)
    count = len(started)
    release.set()
    assert count == 5


def test_a_thread_that_is_finishing_takes_the_next_job(pool):
    threads = queue.SimpleQueue()

    def first():
        threads.put(threading.get_ident())
        pool.finishing()
        pool.submit(lambda: threads.put(threading.get_ident()))

    pool.submit(first)
    assert threads.get(timeout=TIMEOUT) == threads.get(timeout=TIMEOUT)


def test_when_no_thread_can_start_a_waiter_is_told_to_do_without(pool, monkeypatch):
    refuse_threads(monkeypatch)
    assert not pool.try_submit(list)
    pool.submit((completion := Completion()).finish)
    with pytest.raises(StalledError):
        pool.wait(completion)


def test_when_no_more_threads_can_start_jobs_wait_for_those_that_run(pool, monkeypatch):
    go_on = threading.Event()
    pool.submit(lambda: go_on.wait(TIMEOUT) and None)
    refuse_threads(monkeypatch)
    pool.submit(partial((completion := Completion()).finish, 7))
    go_on.set()
    pool.wait(completion)
    assert completion.value == 7


def test_a_timer_does_not_wait_behind_a_later_one(pool):
    fired = queue.SimpleQueue()
    pool.call_later(2 * TIMEOUT, partial(fired.put, "late"))
    pool.call_later(0, partial(fired.put, "soon"))
    assert fired.get(timeout=TIMEOUT) == "soon"


def test_the_exit_waits_for_a_thread_that_has_not_begun():
    program = """
import _thread, time
from warmfs.core.sync.threads import pool
start, sleep, held = _thread.start_new_thread, time.sleep, []
_thread.start_new_thread = lambda *call: held.append(call)

def release(seconds):
    while held:
        print("waited", flush=True)
        start(*held.pop())
    sleep(seconds)

time.sleep = release
pool.submit(lambda: None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "waited\n")
