"""Where the engine gets its time and its threads, so that tests can simulate both."""

from collections.abc import Callable, Iterable
from random import Random
from typing import Any, Protocol

from warmfs.core.sync.completion import Completion

Job = Callable[[], Iterable[None] | None]
"""A function or a generator function. A simulation runs other jobs wherever it yields."""


class Executor(Protocol):
    random: Random

    def now(self) -> float:
        """Seconds on a monotonic clock."""

    def wall_time(self) -> float:
        """Unix time, for what other processes read."""

    def submit(self, job: Job) -> None:
        """Has another thread run `job`, without waiting. After Ctrl-C it may be run twice."""

    def call_later(self, seconds: float, action: Callable[[], object]) -> None:
        """Has a quick action run after a delay. Only jobs and timers may call this."""

    def finishing(self) -> None:
        """Says that the calling job is about to end, so that its thread can take the next one."""

    def wait(self, completion: Completion[Any]) -> None:
        """Returns once a job has finished `completion`. StalledError if none may ever do so."""
