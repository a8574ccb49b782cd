"""Calls to the server that never raise: a failure is a count, one warning, and a pause in which nothing is sent."""

import contextlib
import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from warmfs.cache.shared.address import Address
from warmfs.cache.shared.health import Calls, Pause
from warmfs.cache.shared.session import Command, Node, Refusal, Session
from warmfs.cache.tier import warn_of
from warmfs.core.errors import cause_of, printable
from warmfs.core.metrics import Recorder
from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.core.sync.once import FirstWins
from warmfs.core.sync.slots import Slots
from warmfs.core.sync.threads import pool

_CALLS_AT_ONCE = 4  # each takes a connection to a node, and a thousand machines must not use up the server's
_LONGEST_WAIT = 2.0  # for the first connection, and for a turn
BYTES_IN_A_CALL = 2 * 2**20  # they are outside the memory budget


class _Request(Completion[list[Any]]):
    def __init__(self, commands: Sequence[Command], size: int, writes: bool) -> None:
        super().__init__()
        self.commands, self.size, self.writes = commands, size, writes
        self.is_taken = False


class Server:
    """Only pool threads may call `run`, so that no signal handler can stop the library between a request and its reply.

    There is at most one session. A failure retires it, its last call closes it, and only then may the next be made.
    Callers wait for the first one. Later ones are made in the background.

    Whoever gets a turn sends the requests of those who wait too, so that many fetches share one round trip.
    """

    def __init__(self, address: Address, recorder: Recorder, clock: Callable[[], float] = time.monotonic) -> None:
        self._address, self._recorder, self.now = address, recorder, clock
        self._mutex = Mutex()
        self._turns = Slots(_CALLS_AT_ONCE)
        self._warning: FirstWins[object] = FirstWins()
        self._pause, self._write_pause = Pause(), Pause()
        self._known_nodes: list[Node] = []
        self._is_closed = False
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._session: Session | None = None
        self._calls = Calls()
        self._waiting: deque[_Request] = deque()
        self._is_connecting = False
        self._first_try: Completion[None] = Completion()

    def is_available(self) -> bool:
        """False during a pause. It does not wait for the server."""
        try:
            is_available, is_too_slow = self._mutex.run(self._look)
        except StalledError:
            return False
        if is_too_slow:
            self.report("it answers too slowly")
        return is_available

    def takes_writes(self) -> bool:
        """A server that is full or read-only still gives what it has."""
        return self._write_pause.is_over(self.now()) and self.is_available()

    def run(self, commands: Sequence[Command], size: int = 0, *, writes: bool = False) -> list[Any] | None:
        """The replies, or None. `size` is the most bytes that it moves."""
        request = _Request(commands, size, writes)
        with contextlib.suppress(StalledError):
            if not (self.is_available() and self._first_try.wait(_LONGEST_WAIT)):
                return None
            if writes and size:  # only the one writer stores blocks, and other machines wait for those
                self._call([request])
            else:
                self._mutex.post(self._waiting.append, request)
                self._turns.hold(None, _LONGEST_WAIT, functools.partial(self._call_for_waiting, request))
                request.wait()
        return request.value

    def report(self, problem: object) -> None:
        self._recorder.add(("shared_errors_total",))
        if self._warning.offer(token := object()) is token:
            cause = cause_of(problem) if isinstance(problem, BaseException) else str(problem)
            cause = cause.replace(self._address.password, "***") if self._address.password else cause
            warn_of(f"the shared cache has a problem: {printable(cause).rstrip('.')}", "shared_errors_total")

    def close(self) -> None:
        self._is_closed = True
        self._mutex.apply(self._retire, self._session)

    def _call_for_waiting(self, own: _Request) -> None:
        while not own.is_taken:
            self._call(self._mutex.run(self._take_waiting))

    def _call(self, requests: list[_Request]) -> None:
        call = object()
        try:
            if requests and (session := self._mutex.run(self._begin, call, sum(each.size for each in requests))):
                self._send(session, requests)
        finally:
            self._mutex.post(self._end, call)
            for request in requests:
                request.finish()

    def _send(self, session: Session, requests: list[_Request]) -> None:
        try:
            replies = iter(session.run([command for request in requests for command in request.commands]))
        except Exception as error:
            self._failed(session, error, False)
            return
        for request in requests:
            own = list(itertools.islice(replies, len(request.commands)))
            if failure := next((reply for reply in own if isinstance(reply, Exception)), None):
                self._failed(session, failure, request.writes)
            else:
                request.finish(own)

    def _failed(self, session: Session, error: Exception, writes: bool) -> None:
        if not session.is_retired:
            if writes and isinstance(error, Refusal):
                self._mutex.post(self._write_pause.begin, self.now())
            else:
                self._mutex.post(self._retire, session)
            self.report(error)

    def _connect(self) -> None:
        session = None
        try:
            session = Session(self._address, self._known_nodes)
        except Exception as error:
            self.report(error)
        finally:
            self._mutex.post(self._connected, session)

    # The rest runs under the lock.

    def _look(self) -> tuple[bool, bool]:
        """Whether it is available, and whether it has just been found too slow."""
        session, now = self._session, self.now()
        if session and not session.is_retired:
            if is_too_slow := self._calls.are_too_slow(now):
                self._retire(session)
            return not is_too_slow, is_too_slow
        if not (session or self._is_connecting or self._is_closed) and self._pause.is_over(now):
            self._is_connecting = True
            pool.submit(self._connect)
        return self._is_connecting and not self._first_try.done, False

    def _connected(self, session: Session | None) -> None:
        self._session, self._calls, self._is_connecting = session, Calls(), False
        if session:
            self._known_nodes = session.nodes
        if not session or self._is_closed:
            self._retire(session)
        self._first_try.finish()

    def _take_waiting(self) -> list[_Request]:
        requests, size = list[_Request](), 0
        while self._waiting and not (requests and size + self._waiting[0].size > BYTES_IN_A_CALL):
            requests.append(request := self._waiting.popleft())
            request.is_taken, size = True, size + request.size
        return requests

    def _begin(self, call: object, size: int) -> Session | None:
        if (session := self._session) is None or session.is_retired:
            return None
        self._calls.began(call, size, self.now())
        return session

    def _end(self, call: object) -> None:
        self._calls.ended(call, self.now())
        self._close_if_unused()

    def _retire(self, session: Session | None) -> None:
        if session is self._session:
            self._pause.begin(self.now())
            if session:
                session.is_retired = True
                self._close_if_unused()

    def _close_if_unused(self) -> None:
        if (session := self._session) and session.is_retired and not self._calls:
            self._session = None
            pool.submit(session.close)
