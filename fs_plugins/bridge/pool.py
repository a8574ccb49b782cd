"""Lends each fsspec instance to one thread at a time, since many are not thread-safe."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping

from warmfs.core.errors import Error, UnavailableError, kind_of
from warmfs.fs_plugins.bridge.session import Session

_SESSIONS_AT_ONCE = 4  # on one host; servers limit logins far more tightly than requests
_WAIT_FOR_SESSION = 1.0  # seconds before a caller connects for itself, so that a stalled thread holds up nobody
_MOST_IDLE = 8

_inherited: list[object] = []  # a child keeps its parent's sessions, whose finalisers would log the parent out


class Pool:
    """Any thread may call it. A session that fails in an unknown way is dropped, and the next caller connects anew."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # guards the three below
        self._turns = weakref.WeakValueDictionary[object, threading.Semaphore]()  # by host and port
        self._idle: list[tuple[object, Session]] = []  # oldest first
        self._closed = False
        self._pid = os.getpid()

    @contextlib.contextmanager
    def lend(self, server: Mapping[str, object], connect: Callable[[], Session]) -> Iterator[Session]:
        with self._lock:
            turns = self._turns.setdefault(
                (server.get("host"), server.get("port")), threading.Semaphore(_SESSIONS_AT_ONCE)
            )
        has_turn = turns.acquire(timeout=_WAIT_FOR_SESSION)
        try:
            session = self._take(server) or connect()
            try:
                yield session
            except BaseException as error:
                kind = kind_of(session.translate(error)) if isinstance(error, Exception) else Error
                if kind is Error or issubclass(kind, UnavailableError):
                    _close([session, *self._take_all(server)])  # its idle fellows have most likely been cut too
                else:
                    self._keep(server, session)
                raise
            self._keep(server, session)
        finally:
            if has_turn:
                turns.release()

    def close(self) -> None:
        if self._pid == os.getpid():
            with self._lock:
                idle, self._idle, self._closed = self._idle, [], True
            _close([session for _, session in idle])

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if self._pid != getpid():
            _inherited.append(self._idle)

    def _take(self, server: object) -> Session | None:
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index][0] == server:
                    return self._idle.pop(index)[1]
        return None

    def _take_all(self, server: object) -> Iterator[Session]:
        while session := self._take(server):
            yield session

    def _keep(self, server: object, session: Session) -> None:
        with self._lock:
            self._idle.append((server, session))
            spare = [self._idle.pop(0)[1]] if self._closed or len(self._idle) > _MOST_IDLE else []
        _close(spare)


def _close(sessions: list[Session]) -> None:
    for session in sessions:
        with contextlib.suppress(Exception):  # its connection may be gone already
            session.close()
