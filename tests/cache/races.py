"""Puts threads at chosen points of a race."""

import queue
import threading
from concurrent.futures import Future

from warmfs.core.sync.completion import Completion

TIMEOUT = 10


def start(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Gate:
    """A function whose every call waits for the test to give its result."""

    def __init__(self):
        self.calls = 0
        self._arrivals = queue.SimpleQueue()

    def __call__(self, *_):
        self.calls += 1
        self._arrivals.put(reply := Future())
        return reply.result(TIMEOUT)

    def next_call(self):
        return self._arrivals.get(timeout=TIMEOUT)


def watch_waiters(monkeypatch):
    """Gives a function that returns once so many more callers have joined a flight."""
    joined, wait = threading.Semaphore(0), Completion.wait

    def noting_wait(completion, *arguments, **keywords):
        joined.release()
        return wait(completion, *arguments, **keywords)

    def await_waiters(count):
        assert all(joined.acquire(timeout=TIMEOUT) for _ in range(count))

    monkeypatch.setattr(Completion, "wait", noting_wait)
    return await_waiters
