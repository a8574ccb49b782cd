"""When the shared tier is left alone. Pure: callers bring the times."""

import math

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_SLOW_CALL = 0.1  # seconds; three round trips to an object store
_SLOW_RATE = 10e6  # bytes a second
_SLOW_FOR = 1.0
_STUCK_AFTER = 2.0


class Pause:
    """A wait after a failure, which doubles while failures keep coming. Not thread-safe."""

    def __init__(self) -> None:
        self._until, self._length = -math.inf, 0.0

    def is_over(self, now: float) -> bool:
        return now >= self._until

    def begin(self, now: float) -> None:
        if self.is_over(now):
            has_recovered = now > self._until + _LONGEST_PAUSE
            self._length = _FIRST_PAUSE if has_recovered else min(2 * self._length, _LONGEST_PAUSE)
            self._until = now + self._length


class Calls:
    """The calls of one session, and whether they take too long. Not thread-safe."""

    def __init__(self) -> None:
        self._under_way: dict[object, tuple[float, float]] = {}  # when each began, and the time allowed for its bytes
        self._slow_since: float | None = None  # the end of the first of the slow calls that have come in a row
        self._is_slow = False

    def __bool__(self) -> bool:
        return bool(self._under_way)

    def began(self, call: object, size: int, now: float) -> None:
        self._under_way[call] = now, size / _SLOW_RATE

    def ended(self, call: object, now: float) -> None:
        began, allowance = self._under_way.pop(call, (now, 0))
        if now - began <= _SLOW_CALL + allowance:
            self._slow_since = None
        elif self._slow_since is None:
            self._slow_since = now
        # A pause of this process makes all calls slow that were under way, and says nothing about the server.
        elif began >= self._slow_since and now - self._slow_since >= _SLOW_FOR:
            self._is_slow = True

    def are_too_slow(self, now: float) -> bool:
        return self._is_slow or any(now > began + _STUCK_AFTER + more for began, more in self._under_way.values())
