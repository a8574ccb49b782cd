"""The pool that keeps a client's idle connections."""

import contextlib
import ssl
import weakref
from time import monotonic

from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.core.sync.singleflight import share
from warmfs.core.sync.slots import Slots
from warmfs.fs_plugins._transport.connections import Connection
from warmfs.fs_plugins._transport.dialing import dial, make_tls_context
from warmfs.fs_plugins._transport.memo import Memo
from warmfs.fs_plugins._transport.routes import Route, Trust

_MAX_IDLE = 30.0  # NAT devices forget idle connections without a word, which would cost a whole time-out


class Pool:
    """The connections of one client, to all hosts. Idle ones are closed to keep the total within its limit.

    The lock guards `_idle` and `_open`, and no socket is used under it. A connection that leaves `_idle` belongs to
    the thread that took it out. While the lock is stalled, each request opens a connection and closes it.
    """

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._lock = Mutex()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._idle: list[Connection] = []  # oldest first
        self._open: list[weakref.ref[Connection]] = []  # idle or in use; closed ones stay until the limit is passed
        self._tls = Memo[Trust, ssl.SSLContext]()
        self._loading_tls: dict[Trust, Completion[ssl.SSLContext]] = {}

    def take_idle(self, route: Route) -> Connection | None:
        try:
            while connection := self._lock.run(self._pop_newest, route):
                if monotonic() - connection.idle_since < _MAX_IDLE:
                    return connection
                connection.close()
        except StalledError:
            pass
        return None

    def connect(self, route: Route, timeout: float) -> Connection:
        secure = route.address.scheme == "https" or (route.proxy and route.proxy.address.scheme == "https")
        tls = self._tls_context(route.trust) if secure else None
        connection = Connection(route)
        try:
            with contextlib.suppress(StalledError):
                _close(self._lock.run(self._add_open, weakref.ref(connection)))
            connection.attach(dial(route, tls, timeout))
        except BaseException:
            connection.close()
            raise
        return connection

    def give_back(self, connection: Connection) -> None:
        connection.idle_since = monotonic()
        try:
            _close(self._lock.run(self._add_idle, connection))
        except StalledError:
            connection.close()

    def close_idle(self, user: object) -> None:
        """Closes the idle connections that `user` was the last to use."""
        with contextlib.suppress(StalledError):
            _close(self._lock.run(self._pop_used_by, user))

    def _pop_newest(self, route: Route) -> Connection | None:
        for index in reversed(range(len(self._idle))):
            if self._idle[index].route == route:
                return self._idle.pop(index)
        return None

    def _pop_used_by(self, user: object) -> list[Connection]:
        used = [connection for connection in self._idle if connection.user is user]
        self._idle = [connection for connection in self._idle if connection.user is not user]
        return used

    def _add_open(self, entry: weakref.ref[Connection]) -> list[Connection]:
        self._open.append(entry)
        return self._pop_surplus()

    def _add_idle(self, connection: Connection) -> list[Connection]:
        self._idle.append(connection)
        return self._pop_surplus()

    def _pop_surplus(self) -> list[Connection]:
        """The oldest idle connections, as many as the total is over the limit. The caller closes them."""
        limit = self._slots.limit
        if len(self._open) <= limit:
            return []
        alive = [connection for entry in self._open if (connection := entry()) and not connection.closed]
        count = max(len(alive) - limit, 0)
        surplus, self._idle = self._idle[:count], self._idle[count:]
        self._open = [weakref.ref(connection) for connection in alive if connection not in surplus]
        return surplus

    def _tls_context(self, trust: Trust) -> ssl.SSLContext:
        def load() -> ssl.SSLContext:
            return self._tls.get(trust) or self._tls.put(trust, make_tls_context(trust))

        return share(self._loading_tls, trust, load)  # loading the system's certificates is slow


def _close(connections: list[Connection]) -> None:
    for connection in connections:
        connection.close()
