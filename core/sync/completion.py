"""The result of work that another thread is doing."""

from _thread import allocate_lock
from typing import Generic, TypeVar

T = TypeVar("T")

_LOOK_AGAIN = 0.25  # Ctrl-C can stop a waiter from passing the gate on, so the rest also look for themselves


class Completion(Generic[T]):
    """Work under way. It ends with a value, or without one, and then a waiter does the work again.

    Any thread may end it, more than once; no thread can hold it shut.
    """

    __slots__ = ("_gate", "done", "error", "value")

    def __init__(self) -> None:
        self.done = False
        self.value: T | None = None
        self.error: Exception | None = None
        self._gate = allocate_lock()
        self._gate.acquire()

    def end(self, value: T | None = None, error: Exception | None = None) -> None:
        if self.value is None and value is not None:
            self.value = value
        elif self.value is None and error is not None:
            self.error = error
        self.done = True
        self._open_gate()

    def wait(self, seconds: float | None) -> bool:
        """Whether it ended within `seconds`; None waits for as long as it takes."""
        while not self.done and (seconds is None or seconds > 0):
            if self._gate.acquire(timeout=_LOOK_AGAIN if seconds is None else min(seconds, _LOOK_AGAIN)):
                self._open_gate()
            elif seconds is not None:
                seconds -= _LOOK_AGAIN
        return self.done

    def _open_gate(self) -> None:
        try:  # noqa: SIM105 (on the path of every block)
            self._gate.release()
        except RuntimeError:
            pass  # it is open already
