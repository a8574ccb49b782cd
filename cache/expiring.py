"""A cache whose entries expire, and in which callers of one key share one computation."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, overload

import cachetools

from warmfs.core.errors import InvalidArgumentError
from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.core.sync.singleflight import share

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")


def check_amount(name: str, value: object, *, whole: bool = False) -> None:
    """Raises InvalidArgumentError unless `value` is a number, 0 or more."""
    if not (isinstance(value, int if whole else int | float) and not isinstance(value, bool) and value >= 0):
        raise InvalidArgumentError(f"{name} must be a {'whole ' * whole}number, 0 or more, not {value!r}")


def _only(key: K) -> Callable[[dict[K, Any]], object]:
    """What ends the sharing of one key's computation."""
    hash(key)  # a bad key is the caller's error, and must not cost the table
    return lambda flights: flights.pop(key, None)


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
        self._clock = clock
        self._state: _State[K, V] = _State(self._new_table())

    def _new_table(self) -> Callable[[], "cachetools.TLRUCache[K, tuple[V]]"]:
        limit, clock, lifetime = self._max_entries or math.inf, self._clock, self._lifetime()

        def deadline(_key: K, box: tuple[V], now: float) -> float:
            return math.nextafter(now + lifetime(box[0]), math.inf)  # cachetools expires an entry at its deadline

        return lambda: cachetools.TLRUCache(limit, deadline, clock)

    def _lifetime(self) -> Callable[[V], float]:
        max_age = self._max_age
        return lambda _: max_age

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
            self._state.overrule(_only(key), lambda table: table.__setitem__(key, (value,)))

    @overload
    def lookup(self, key: K) -> V | None: ...
    @overload
    def lookup(self, key: K, default: T) -> V | T: ...
    def lookup(self, key: K, default: Any = None) -> Any:
        """The value, or `default` if there is none or it has expired."""
        box = self._state.get(key)
        return box[0] if box else default

    def delete(self, key: K) -> bool:
        """Removes a key, and says whether it had a value."""
        found: list[object] = []
        self._state.overrule(_only(key), lambda table: found.append(table.pop(key, None)))
        return any(found)

    def clear(self) -> None:
        """Removes every key."""
        self._state.overrule(dict.clear, lambda table: table.clear())

    def lookup_or_compute(self, key: K, compute: Callable[[K], V]) -> V:
        """The value, from `compute(key)` if there is none.

        Callers of one key share one call, however long it takes; other keys do not wait. An exception goes to the
        caller whose call it was and is not stored, and one waiter calls again.
        """
        if not self._max_age:
            return compute(key)
        return self._share(key, lambda: compute(key), lambda _: True, None)

    def _share(self, key: K, compute: Callable[[], V], usable: Callable[[V], bool], patience: float | None) -> V:
        state, computed = self._state, False

        def look() -> tuple[V] | None:
            box = state.get(key)
            return box if box and usable(box[0]) else None

        def work() -> tuple[V]:
            nonlocal computed
            if box := look():
                return box
            computed = True
            return (compute(),)

        def keep(flight: Completion[tuple[V]], box: tuple[V]) -> None:
            def store(table: "cachetools.TLRUCache[K, tuple[V]]") -> None:
                if state.flights.get(key) is flight:
                    table[key] = box

            if computed and usable(box[0]):
                state.change(store)

        (value,) = look() or share(state.flights, key, work, keep, patience)
        return value if computed or usable(value) else compute()


class _State(Generic[K, V]):
    """The table, which the lock guards, and the flights, which need none. Values are boxed so that None is one."""

    def __init__(self, new_table: Callable[[], "cachetools.TLRUCache[K, tuple[V]]"]) -> None:
        self._new_table = new_table
        self._guard = Mutex()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self.flights: dict[K, Completion[tuple[V]]] = {}
        self._table = self._new_table()
        self._changes: deque[Callable[[cachetools.TLRUCache[K, tuple[V]]], object]] = deque()

    def get(self, key: K) -> tuple[V] | None:
        try:
            return self._guard.run(self._get, key)
        except StalledError:
            return None

    def change(self, action: Callable[["cachetools.TLRUCache[K, tuple[V]]"], object]) -> None:
        """Applies `action` now or, if the lock is stuck, before anything else is next read."""
        self._changes.append(action)
        with contextlib.suppress(StalledError):
            self._guard.run(self._catch_up)

    def overrule(
        self,
        disown: Callable[[dict[K, Completion[tuple[V]]]], object],
        action: Callable[["cachetools.TLRUCache[K, tuple[V]]"], object],
    ) -> None:
        """A change that beats the computations which `disown` takes out of the flights."""

        def apply(table: "cachetools.TLRUCache[K, tuple[V]]") -> None:
            disown(self.flights)  # again, for one that began while this change waited for the lock
            action(table)

        disown(self.flights)  # at once, since the lock may be stuck
        self.change(apply)

    def _get(self, key: K) -> tuple[V] | None:
        found: list[tuple[V] | None] = []
        hash(key)  # a bad key is the caller's error, and must not cost the table
        self._changes.append(lambda table: found.append(table.get(key)))
        self._catch_up()
        return found[0]

    def _catch_up(self) -> None:
        try:
            while self._changes:
                self._changes.popleft()(self._table)
        except BaseException:  # Ctrl-C may have left cachetools half way through a change
            self._table = self._new_table()
            raise
