"""Lets pool threads run beside a loop that is never idle.

Such a loop lets go of the GIL at each poll of its sockets, and takes it back before a waiting thread has woken. That
thread then starts its wait anew, so it never comes to demand the GIL, and one small read can take most of a second.
"""

from collections.abc import Callable
from time import monotonic, thread_time

from warmfs.core.sync.completion import Event

_BUSY = 0.7  # the share of the time for which the loop's thread ran
_PAUSE = 0.00005  # seconds in which another thread can wake
LOOK_EVERY, PAUSE_EVERY = 0.01, 0.001  # uvloop runs a shorter timer at once


class GilSharer:
    """Only the loop's thread may call it."""

    def __init__(self, clock: Callable[[], float] = monotonic, cpu_clock: Callable[[], float] = thread_time) -> None:
        self._clock, self._cpu_clock = clock, cpu_clock
        self._last = clock(), cpu_clock()

    def pause_if_busy(self) -> float:
        """Returns the seconds after which to call it again."""
        (then, cpu_then), now, cpu = self._last, self._clock(), self._cpu_clock()
        if is_busy := cpu - cpu_then > _BUSY * (now - then):
            Event().wait_plainly(_PAUSE)
        self._last = self._clock(), self._cpu_clock()
        return PAUSE_EVERY if is_busy else LOOK_EVERY
