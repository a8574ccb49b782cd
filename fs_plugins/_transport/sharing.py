"""State that the plugin instances of one client share. Each set of per-file options makes an instance."""

import contextlib
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.core.sync.singleflight import share
from warmfs.registry.options import Options, specs_of
from warmfs.registry.retry import Context

T = TypeVar("T")


class _Table:
    """Values are held weakly, so there are never more of them than instances. None may have a `__del__`."""

    def __init__(self) -> None:
        self._lock = Mutex()  # guards `_values`
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._values: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self._making: dict[Hashable, Completion[Any]] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        def find_or_make() -> Any:
            found = None
            with contextlib.suppress(StalledError):
                found = self._lock.run(self._values.get, key)
            if found is None:
                found = make()
                with contextlib.suppress(StalledError):
                    self._lock.run(self._values.__setitem__, key, found)
            return found

        value: T = share(self._making, key, find_or_make)
        return value


_table = _Table()


def per_client(context: Context, key: Hashable, make: Callable[[], T]) -> T:
    """The client's value for `key`. It is made again after a fork, and once no caller keeps it."""
    return _table.get((context.connections, key), make)  # all contexts of a client have the same slots


def per_account(context: Context, options: Options, make: Callable[[], T]) -> T:
    """As `per_client`, for instances that differ only in per-file options, which `make` must not use."""
    kind: type = type(options)
    account = tuple(getattr(options, name) for name, spec in specs_of(kind).items() if not spec.per_file)
    return per_client(context, (kind, account), make)
