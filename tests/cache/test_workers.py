"""The pool of fetching threads."""

import _thread
import queue
from functools import partial

import pytest

from tests.cache.races import TIMEOUT, Gate
from warmfs.cache.fetch.scheduler import Scheduler


@pytest.fixture
def workers():
    yield (workers := Scheduler(4))
    workers.close()


def test_demand_goes_before_guesses(workers):
    gate, ran = Gate(), queue.SimpleQueue()
    workers.resize(1)
    workers.submit(gate, urgent=True)
    busy = gate.next_call()
    workers.submit(partial(ran.put, "guess"), urgent=False)
    workers.submit(partial(ran.put, "demand"), urgent=True)
    busy.set_result(None)
    assert [ran.get(timeout=TIMEOUT) for _ in range(2)] == ["demand", "guess"]


def test_guesses_leave_a_thread_for_demand(workers):
    gate, ran = Gate(), queue.SimpleQueue()
    for _ in range(4):
        workers.submit(gate, urgent=False)
    guesses = [gate.next_call() for _ in range(3)]
    workers.submit(lambda: ran.put(gate.calls), urgent=True)
    assert ran.get(timeout=TIMEOUT) == 3
    for guess in guesses:
        guess.set_result(None)
    gate.next_call().set_result(None)


def test_no_task_is_lost_to_a_resize_or_close(workers):
    ran = queue.SimpleQueue()
    for number in range(1000):
        workers.submit(partial(ran.put, number), urgent=number % 3 == 0)
        if number % 100 == 0:
            workers.resize(1 + number % 7)
    workers.close()
    assert sorted(ran.get(timeout=TIMEOUT) for _ in range(1000)) == list(range(1000))


def test_submit_says_when_no_thread_can_start(workers, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    assert [workers.submit(list, urgent=True) for _ in range(6)] == [False] * 6
