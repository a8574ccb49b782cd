"""One call on a pool thread."""

from collections.abc import Callable
from typing import TypeVar, cast

from warmfs.core.sync.completion import Completion
from warmfs.core.sync.once import FirstWins
from warmfs.core.sync.threads import pool

T = TypeVar("T")


class Background(Completion[T]):
    """Runs `action` at most once, and keeps its result or its exception."""

    __slots__ = ("_action", "_runner")

    def __init__(self, action: Callable[[], T]) -> None:
        super().__init__()
        self._action: Callable[[], T] | None = action
        self._runner: FirstWins[object] = FirstWins()

    def start(self) -> None:
        """If no thread can be spared, the caller runs the action, and gets any exception at once."""
        if not pool.try_submit(self.run):
            self.run()
            if self.error:
                raise self.error

    def cancel(self) -> None:
        """Finishes it with no result, unless the action has begun."""
        if self._runner.offer(self) is self:
            self._action = None
            self.finish()

    def result(self) -> T:
        """Waits for the action, and returns or raises as it did."""
        self.wait_through_stalls()
        if self.error:
            raise self.error
        return cast(T, self.value)

    def run(self) -> None:
        """Runs the action on this thread, unless it has begun on another."""
        me = object()
        try:
            if self._runner.offer(me) is me and (action := self._action):
                self._action = None
                value = action()
                del action  # what it refers to is freed before anyone goes on
                self.finish(value)
        except BaseException as error:
            self.finish(error=error)
