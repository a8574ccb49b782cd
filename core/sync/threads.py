"""The process's one pool of threads."""

import _thread
import atexit
import random
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any

from warmfs.core.process import address_space, forking
from warmfs.core.sync.completion import Completion, Event
from warmfs.core.sync.executor import Job
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.core.sync.timers import Timers

_IDLE_SECONDS = 10.0
# A thread takes up to 72 MiB of address space, for its stack and its malloc arena.
_SCARCE_ADDRESS_SPACE = 2**30
_THREADS_WHEN_SCARCE = 4
_BACKLOG_TIMEOUT = 0.25
_LONGEST_START = 0.5


class _Worker:
    __slots__ = ("dismissed", "finishing", "job", "wake")

    def __init__(self, job: Job) -> None:
        self.job: Job | None = job
        self.finishing = self.dismissed = False
        self.wake = Event()


class ThreadPool:
    """The real `Executor`. Any thread or finaliser may submit to it.

    It sets no limit of its own, so a job may wait for another. Those who submit keep to their own limits. Threads
    start on need, end when idle, and never hold up the process's exit.
    """

    def __init__(self) -> None:
        self.random: random.Random = random.SystemRandom()  # forked workers must not back off in step
        self.now, self.wall_time = time.monotonic, time.time
        self._mutex = Mutex()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()  # with a job from `submit`
        self._backlog: deque[Job] = deque()  # for which no thread could be started
        self._starting: set[_Worker] = set()  # whose threads have not begun to run
        self._by_thread: dict[int, _Worker] = {}
        self._timers = Timers(lambda job: self._mutex.post(self._start_or_queue, job, True))
        self._backlog_moved_at = 0.0

    def submit(self, job: Job) -> None:
        self._mutex.post(self._start_or_queue, job)

    def try_submit(self, job: Job) -> bool:
        """For a job that the caller could run itself. False if no thread can be spared."""
        try:
            return not _is_address_space_scarce() and self._mutex.run(self._start, job) is not None
        except StalledError:
            return False

    def call_later(self, seconds: float, action: Callable[[], object]) -> None:
        self._timers.add(seconds, action)

    def finishing(self) -> None:
        if (worker := self._by_thread.get(_thread.get_ident())) and not worker.finishing:
            worker.finishing = True
            self._mutex.post(self._free, worker)

    def wait(self, completion: Completion[Any]) -> None:
        completion.wait(on_poll=self.check_threads)

    def end_idle_threads(self) -> None:
        for worker in self._idle.copy():
            self._mutex.post(self._dismiss, worker)

    def wait_for_new_threads(self) -> None:
        """CPython 3.11.2 can crash if a thread first runs while the interpreter shuts down."""
        deadline = time.monotonic() + _LONGEST_START
        while self._starting and time.monotonic() < deadline:
            time.sleep(0.001)

    def check_threads(self) -> None:
        """StalledError if jobs wait for a thread. The busy ones may be slow, or be waiting for those jobs."""
        if self._backlog and (not self._busy or self.now() - self._backlog_moved_at > _BACKLOG_TIMEOUT):
            raise StalledError

    def _start_or_queue(self, job: Job, urgent: bool = False) -> None:
        # One idle thread is left for the timers, which would otherwise start another each time they resume.
        must_wait = len(self._busy) >= _THREADS_WHEN_SCARCE and len(self._idle) <= 1 and _is_address_space_scarce()
        if (urgent or not must_wait) and (worker := self._start(job)):
            self._busy.add(worker)
            self._backlog_moved_at = self.now()
        else:
            self._backlog.append(job)

    def _start(self, job: Job) -> _Worker | None:
        if sys.is_finalizing():  # any other thread would end as soon as it woke
            return None
        if self._idle:
            worker = self._idle[-1]
            try:
                del self._idle[-1]
                worker.job = job
                worker.wake.set()
            except BaseException:  # a signal handler raised, perhaps before the worker was woken
                worker.wake.set()
                raise
            return worker
        self._starting.add(worker := _Worker(job))
        try:
            # Not threading.Thread, whose `start` waits for the new thread, which a collection can stop.
            _thread.start_new_thread(self._work, (worker,))
        except RuntimeError:
            self._starting.discard(worker)
            return None
        return worker

    def _free(self, worker: _Worker) -> None:
        self._busy.discard(worker)
        if worker.finishing and worker.job is None and worker not in self._idle:
            self._idle.append(worker)
        if self._backlog:
            self._start_or_queue(self._backlog[0])
            self._backlog.popleft()

    def _dismiss(self, worker: _Worker) -> None:
        if worker in self._idle:
            worker.dismissed = True
            self._idle.remove(worker)
        if worker.dismissed:
            worker.wake.set()

    def _work(self, worker: _Worker) -> None:
        self._by_thread[_thread.get_ident()] = worker
        self._starting.discard(worker)
        while not worker.dismissed:
            if worker.job is not None:
                self._run(worker)
                self.finishing()
            elif not worker.wake.wait_plainly(_IDLE_SECONDS):
                self._mutex.post(self._dismiss, worker)
        self._by_thread.pop(_thread.get_ident(), None)

    def _run(self, worker: _Worker) -> None:
        job, worker.job, worker.finishing = worker.job, None, False
        try:
            for _ in (job and job()) or ():
                pass
        except BaseException:
            traceback.print_exc()


def _is_address_space_scarce() -> bool:
    return address_space.is_below(_SCARCE_ADDRESS_SPACE)


pool = ThreadPool()
atexit.register(pool.wait_for_new_threads)  # before the hooks that use the pool, so it runs after them
