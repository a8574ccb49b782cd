"""Work for the scheduler, the results that it gives, and how it is cancelled."""

from collections.abc import Generator, Hashable
from typing import Any, Literal, TypeVar

from warmfs.core.process import collector
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.once import FirstWins
from warmfs.core.sync.slots import SlotClaim

T = TypeVar("T")

Cause = Literal["check", "data"]
Wait = None | float | Completion[Any]
TaskSteps = Generator[Wait, None, T]
"""A task yields None between steps. Seconds or a completion make it wait for them, holding no thread and no slot."""


class CancelToken:
    """One party's interest in some tasks. Any thread or finaliser may cancel it."""

    __slots__ = ("cancelled", "error")

    def __init__(self) -> None:
        self.cancelled = False
        self.error: BaseException | None = None  # of a task that this party started


class Task:
    """Runs while it holds a slot, on one thread at a time, until it ends or all of its tokens are cancelled."""

    # A fetch has more attributes than CPython keeps inline, and without slots each use of one would be a slow look-up.
    __slots__ = ("host", "is_guess", "runner", "slot_claim", "token", "tokens", "width")

    def __init__(self, host: Hashable, token: CancelToken, *, is_guess: bool = False) -> None:
        self.host = host
        self.token = token  # of the party that started it
        self.tokens = [token]
        self.is_guess = is_guess
        self.width: int | None = None  # as a guess, it waits while its host has this many under way
        # The rest is the scheduler's.
        self.slot_claim: SlotClaim | None = None
        self.runner: FirstWins[object] = FirstWins()

    def is_needed(self) -> bool:
        return not self.token.cancelled or not all(token.cancelled for token in self.tokens)

    def steps(self) -> TaskSteps[None]:
        """It may be dropped at any yield, so cleaning up belongs in `finish`."""
        raise NotImplementedError

    def finish(self, error: BaseException | None) -> None:
        """Called however the task ended. It must not raise, and must be safe to call twice."""


class TaskResult(Completion[T]):
    """A completion, with the task that is to finish it."""

    __slots__ = ("task",)

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task: Task | None = task

    def finish(self, value: T | None = None, error: BaseException | None = None) -> None:
        super().finish(value, error)
        self.task = None

    @property
    def cause(self) -> Cause:
        """Once it is done, what its readers turn out to have waited for."""
        return "data"

    def raise_if_stalled(self) -> None:
        """StalledError if the task gave up during a stall. Another would too, before its reader could notice why."""
        if self.value is None and self.error is None and collector.is_stalled():
            raise collector.StalledError


ReadSteps = Generator[TaskResult[Any] | None, None, T]
"""A read yields each result that it must wait for, and None after a long copy, so that an event loop can go on."""
