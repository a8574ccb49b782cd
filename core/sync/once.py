"""Making a value once, when it is first needed."""

from collections.abc import Callable
from typing import Generic, TypeVar

from warmfs.core.sync.completion import Completion
from warmfs.core.sync.singleflight import share

T = TypeVar("T")


class Once(Generic[T]):
    """A value made at first use. Threads share the making."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._making: dict[None, Completion[T]] = {}
        self.made: list[T] = []

    def __call__(self) -> T:
        return self.made[0] if self.made else share(self._making, None, self._fill)

    def _fill(self) -> T:
        if not self.made:
            self.made.append(self._make())
        return self.made[0]


class FirstWins(Generic[T]):
    """Keeps the first value that any thread offers."""

    __slots__ = ("_box",)

    def __init__(self) -> None:
        self._box: dict[None, T] = {}

    def offer(self, value: T) -> T:
        """The value that was first."""
        return self._box.setdefault(None, value)

    def get(self) -> T | None:
        return self._box.get(None)
