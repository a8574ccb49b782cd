"""When the client last had reason to doubt what it knew of a file, as after its own write."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable

_MOST_FILES = 4096
_MOST_MATCHERS = 32

StatKey = tuple[str, str]  # the scheme and the path


class Invalidations:
    """Not thread-safe. It is bounded: once an invalidation is forgotten, every file counts as invalidated then."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[StatKey, float] = OrderedDict()
        self._matchers: deque[tuple[float, Callable[[StatKey], bool]]] = deque()
        self._of_all = self._latest = -math.inf

    def add(self, key: StatKey, now: float) -> None:
        self._latest = self._by_key[key] = now
        self._by_key.move_to_end(key)
        if len(self._by_key) > _MOST_FILES:
            self._of_all = max(self._of_all, next(iter(self._by_key.values())))
            self._by_key.popitem(last=False)

    def add_matching(self, matches: Callable[[StatKey], bool], now: float) -> None:
        self._latest = now
        self._matchers.append((now, matches))
        if len(self._matchers) > _MOST_MATCHERS:
            self._of_all = max(self._of_all, self._matchers[0][0])
            self._matchers.popleft()

    def since(self, key: StatKey, time: float) -> bool:
        """Whether the file was invalidated at `time` or later."""
        if time > self._latest:
            return False
        if time <= max(self._of_all, self._by_key.get(key, -math.inf)):
            return True
        return any(time <= at and matches(key) for at, matches in self._matchers)
