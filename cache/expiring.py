"""A cache whose entries expire, and in which callers of one key share one computation."""

import contextlib
import math
import time
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, overload

import cachetools

from warmfs.core.errors import InvalidArgumentError
from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")


def check_amount(name: str, value: object, *, whole: bool = False) -> None:
    """Raises InvalidArgumentError unless `value` is a number, 0 or more."""
    if not (isinstance(value, int if whole else int | float) and not isinstance(value, bool) and value >= 0):
        raise InvalidArgumentError(f"{name} must be a {'whole ' * whole}number, 0 or more, not {value!r}")


class ExpiringCache(Generic[K, V]):
    """Keeps each value for `max_age` seconds, that instant included. Any thread may call it.

    `max_age` 0 stores and shares nothing. `max_entries` 0 is no limit; past any other, the least recently used
    entry goes. `insert`, `delete` and `clear` beat a computation under way: its result is not stored, and later
    callers do not join it. A forked child starts empty. InvalidArgumentError for a negative limit.
    """

    def __init__(self, max_age: float, max_entries: int = 0, *, clock: Callable[[], float] = time.monotonic) -> None:
        check_amount("max_age", max_age)
        check_amount("max_entries", max_entries, whole=True)
        self._max_age = max_age
        self._max_entries = max_entries
        self._state: _State[K, V] = _State(max_age, max_entries, clock)
        self._mutex = Mutex(self._state.empty)  # an interruption may have left cachetools half way through a change

    @property
    def max_age(self) -> float:
        """As given."""
        return self._max_age

    @property
    def max_entries(self) -> int:
        """As given."""
        return self._max_entries

    def insert(self, key: K, value: V) -> None:
        """Stores a value, and starts its age anew."""
        if self._max_age:
            self._mutex.apply(self._state.insert, _hashable(key), (value,))

    @overload
    def lookup(self, key: K) -> V | None: ...
    @overload
    def lookup(self, key: K, default: T) -> V | T: ...
    def lookup(self, key: K, default: Any = None) -> Any:
        """The value, or `default` if there is none or it has expired."""
        with contextlib.suppress(StalledError):
            if box := self._mutex.run(self._state.get, _hashable(key)):
                return box[0]
        return default

    def delete(self, key: K) -> bool:
        """Removes a key, and says whether it had a value."""
        found: list[object] = []
        _hashable(key)
        self._mutex.apply(lambda: found.append(self._state.pop(key)))
        return any(found)

    def clear(self) -> None:
        """Removes every key."""
        self._mutex.apply(self._state.clear)

    def lookup_or_compute(self, key: K, compute: Callable[[K], V]) -> V:
        """The value, from `compute(key)` if there is none.

        Callers of one key share one call, however long it takes; other keys do not wait. An exception goes to the
        caller whose call it was and is not stored, and one waiter calls again.
        """
        if not self._max_age:
            return compute(key)
        _hashable(key)
        mine: Completion[tuple[V]] = Completion()
        try:
            box = self._wait_for_others(key, mine) or (compute(key),)
            self._mutex.post(self._state.finish, key, mine, box)
            return box[0]
        except BaseException:
            self._mutex.post(self._state.finish, key, mine, None)
            raise

    def _wait_for_others(self, key: K, mine: Completion[tuple[V]]) -> tuple[V] | None:
        """None if it falls to this caller to compute."""
        with contextlib.suppress(StalledError):
            while (found := self._mutex.run(self._state.find, key, mine)) is not mine:
                if isinstance(found, tuple):
                    return found
                if found.wait() and found.value:
                    return found.value
        return None


def _hashable(key: K) -> K:
    hash(key)  # a bad key is the caller's error, and must not cost the table
    return key


class _State(Generic[K, V]):
    """What the lock guards. Values are boxed so that None is one."""

    def __init__(self, max_age: float, max_entries: int, clock: Callable[[], float]) -> None:
        self._max_age, self._limit, self._clock = max_age, max_entries or math.inf, clock
        self.clear()
        forking.watch(self)

    def after_fork(self) -> None:
        self.clear()

    def empty(self) -> None:
        max_age = self._max_age
        # cachetools expires an entry at its deadline.
        self._table: cachetools.TLRUCache[K, tuple[V]] = cachetools.TLRUCache(
            self._limit, lambda _key, _box, now: math.nextafter(now + max_age, math.inf), self._clock
        )

    def clear(self) -> None:
        self._computing: dict[K, Completion[tuple[V]]] = {}
        self.empty()

    def get(self, key: K) -> tuple[V] | None:
        return self._table.get(key)

    def find(self, key: K, mine: Completion[tuple[V]]) -> tuple[V] | Completion[tuple[V]]:
        return self._table.get(key) or self._computing.setdefault(key, mine)

    def insert(self, key: K, box: tuple[V]) -> None:
        self._computing.pop(key, None)
        self._table[key] = box

    def pop(self, key: K) -> tuple[V] | None:
        self._computing.pop(key, None)
        return self._table.pop(key, None)

    def finish(self, key: K, mine: Completion[tuple[V]], box: tuple[V] | None) -> None:
        if self._computing.get(key) is mine:
            del self._computing[key]
            if box:
                self._table[key] = box
        mine.finish(box)
