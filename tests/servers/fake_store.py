"""An in-process store behind the scheme `fake`, whose requests a test can count, hold and fail."""

import contextlib
import itertools
import random
import threading

import pytest

import warmfs

WAIT = 20  # seconds after which a test that waits on a gate has failed


class FakeStore:
    """`reads` lists each `(path, offset, size)` asked for. Hooks run on the thread that makes the request."""

    def __init__(self, *, versions=True, sizes=True, ranges=True, piece=None):
        self.files, self.reads, self.stats = {}, [], []
        self.before_read = self.before_stat = self.before_piece = lambda *request: None
        self.elapse, self.latency = lambda seconds: None, 0.03  # for a simulation
        self._numbers = itertools.count()
        self._versions, self._sizes, self._ranges, self._piece = versions, sizes, ranges, piece

    def put(self, path, data):
        self.files[path] = (data, str(next(self._numbers)))
        return f"fake://{path}"

    @property
    def bytes_asked(self):
        return sum(min(size, max(len(self.files[path][0]) - offset, 0)) for path, offset, size in self.reads)

    def _look_up(self, path):
        if path not in self.files:
            raise FileNotFoundError(2, "no such object")
        data, version = self.files[path]
        return data, warmfs.FileInfo(
            size=len(data) if self._sizes else None, version=version if self._versions else None
        )

    def _pieces(self, path, data, start, end):
        step = self._piece or max(end - start, 1)
        for offset in range(start, end, step):
            self.before_piece(path, offset)
            self.elapse((min(offset + step, end) - offset) / 90e6)
            yield memoryview(data)[offset : min(offset + step, end)]

    def plugin(self):
        store = self

        class Fake(warmfs.FileSystem):
            def stat(self, path):
                store.stats.append(path)
                info = store._look_up(path)[1]
                store.before_stat(path)
                store.elapse(store.latency)
                return info

            def stream(self, path, offset, size, *, version=None):
                store.reads.append((path, offset, size))
                data, info = store._look_up(path)
                store.before_read(path, offset, size)
                store.elapse(store.latency)
                start, end = (offset, min(offset + size, len(data))) if store._ranges else (0, len(data))
                chunks = store._pieces(path, data, start, end)
                return contextlib.nullcontext(
                    warmfs.Reply(info=info, offset=start, chunks=chunks, whole=not store._ranges)
                )

        return Fake

    def client(self, make_client=warmfs.Client, **options):
        client = make_client(**options)
        client.register("fake", self.plugin())
        return client


class Gate:
    """A hook that holds each caller until `open()`. `wait_for(n)` returns once n more have arrived."""

    def __init__(self):
        self._arrived, self._open = threading.Semaphore(0), threading.Event()

    def __call__(self, *request):
        self._arrived.release()
        assert self._open.wait(WAIT)

    def wait_for(self, count=1):
        for _ in range(count):
            assert self._arrived.acquire(timeout=WAIT)

    def open(self):
        self._open.set()


def pattern(size, seed=0):
    """Bytes in which no stretch repeats, so that any misplaced one shows."""
    return random.Random(seed).randbytes(size)


@pytest.fixture
def store():
    return FakeStore()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def waiters(monkeypatch):
    """`waiters(n)` returns once n more threads have begun to wait for another's fetch."""
    from warmfs.core.sync.completion import Completion

    arrived, seen, wait = threading.Semaphore(0), set(), Completion.wait

    def watched(completion, *arguments, **keywords):
        if threading.get_ident() not in seen and threading.current_thread() is not threading.main_thread():
            seen.add(threading.get_ident())
            arrived.release()
        return wait(completion, *arguments, **keywords)

    def wait_for(count):
        for _ in range(count):
            assert arrived.acquire(timeout=WAIT)

    monkeypatch.setattr(Completion, "wait", watched)
    return wait_for
