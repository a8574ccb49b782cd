"""One open socket, with its time-out on silence."""

import functools
import os
import socket
import ssl
import sys
import weakref
from collections.abc import Callable
from time import monotonic

from urllib3.util import wait

from warmfs.core.errors import cause_of
from warmfs.core.process import forking, signals
from warmfs.fs_plugins._transport.routes import Route

_TICK = 0.1  # the longest wait in one system call, and so how soon a trickle is handed on
_RECORD = 2**14  # the largest TLS record
_SEND_STEP = 2**16  # TLS gives each call one time-out, however much of it is taken meanwhile
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# A thread that wakes for each packet spends more on taking the GIL than on the bytes. So the kernel is asked to wake
# it only when most of its buffer can be filled. The margin is for bytes that layers of TLS may be holding back.
_HIGHEST_LOW_WATER = 2**20
_HELD_BACK = 3 * _RECORD


class Connection:
    """One socket. One thread at a time may use it. It fails only with ConnectionError or TimeoutError.

    The socket does not block, except while a body is sent.
    """

    def __init__(self, route: Route) -> None:
        self.route = route
        self.timeout = 0.0  # seconds of silence allowed
        self.user: object = None
        self.idle_since = 0.0
        self.closed = False
        self.pid = os.getpid()
        self._failure: str | None = None
        self._finaliser: weakref.finalize[[], Connection] | None = None
        self._low_water = 1
        self._just_sent = False  # so the reply cannot be there yet
        forking.watch(self)

    def after_fork(self) -> None:
        self.close()  # the socket is the parent's

    def attach(self, sock: socket.socket) -> None:
        self._socket = sock
        # Unlike __del__, this runs before the socket's own finaliser can warn, in a cycle or at exit too.
        self._finaliser = weakref.finalize(self, sock.close)
        sock.settimeout(0)
        self._has_low_water = sys.platform == "linux" and hasattr(sock, "setsockopt")  # TLS inside TLS has none
        self._send, self._receive, self._receive_into = _direct_calls(sock)
        # TLS session tickets come just before the first reply. OpenSSL takes global locks for them, so forks wait.
        self._awaits_tickets = hasattr(sock, "cipher")

    def send(self, head: bytes, body: memoryview | None) -> None:
        if self.closed:  # TLS would still write to the descriptor, which may be another file's by now
            raise self.broken("it was closed by this process")
        sock, self._just_sent = self._socket, True
        try:
            if not body and len(head) <= _RECORD // 4:  # it fits the empty send buffer, so there is no wait
                if self._send(head) < len(head):
                    raise BrokenPipeError("the request was not taken whole")
                return
            sock.settimeout(self.timeout)
            try:
                for rest in memoryview(head), body:
                    while rest:  # not sendall, whose time-out is for the whole transfer
                        rest = rest[sock.send(rest[:_SEND_STEP]) :]
            finally:
                sock.settimeout(0)
        except OSError as error:
            signals.pass_on(error)
            if isinstance(error, TimeoutError):
                raise TimeoutError(f"{self.route.peer} took no bytes for {self.timeout:.3g} s") from None
            raise self.broken(cause_of(error)) from None

    def receive(self) -> bytes:
        """At least one byte."""
        began, receive = monotonic(), self._receive
        must_wait, self._just_sent = self._just_sent, False
        while self._failure is None:
            try:
                if must_wait:
                    self._wait(1, began)
                must_wait = True
                data = forking.delaying_forks(lambda: receive(_RECORD)) if self._awaits_tickets else receive(_RECORD)
            except _NOT_YET:
                continue
            except OSError as error:
                self._note(error)
            else:
                if data:
                    self._awaits_tickets = False
                    return data
                self._failure = "it was closed before the reply was complete"
        raise self.broken(self._failure)

    def readinto(self, view: memoryview, filled: int) -> int:
        """Fills `view` from `filled` on, or as far as a tick allows. Returns how far: 0 only if the peer has closed."""
        size, began, receive = len(view), monotonic(), self._receive_into
        while self._failure is None:
            try:
                try:
                    while count := receive(view[filled:]):
                        filled += count
                        if filled == size:
                            break
                    return filled
                except _NOT_YET:
                    if filled and monotonic() - began >= _TICK:
                        return filled
                self._wait(size - filled - _HELD_BACK, None if filled else began)
            except OSError as error:
                self._note(error)
        if not filled:
            raise self.broken(self._failure)
        return filled

    def _wait(self, size: int, silent_since: float | None) -> None:
        """Waits for a tick at most, or until about `size` bytes have come."""
        if silent_since is not None and monotonic() - silent_since >= self.timeout:
            raise _Silence(f"{self.route.peer} sent nothing for {self.timeout:.3g} s")
        low_water = min(size, _HIGHEST_LOW_WATER) if size > _RECORD and self._has_low_water else 1
        if low_water != self._low_water:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, low_water)
            self._low_water = low_water
        wait.wait_for_socket(self._socket, read=True, timeout=min(_TICK, self.timeout))

    def _note(self, error: OSError) -> None:
        """Keeps a failure until the bytes that came before it are handed on."""
        signals.pass_on(error)
        if isinstance(error, _Silence):
            raise TimeoutError(*error.args) from None
        self._failure = cause_of(error)

    def broken(self, cause: str) -> ConnectionError:
        return ConnectionError(f"the connection to {self.route.peer} failed: {cause}")

    def is_quiet(self) -> bool:
        """False if the peer has closed, or has spoken out of turn."""
        try:
            self._socket.recv(1)
        except OSError as error:
            signals.pass_on(error)
            return isinstance(error, _NOT_YET)
        return False

    def close(self) -> None:
        """Closes the descriptor and sends nothing, so a forked child may call it."""
        if not self.closed:
            self.closed, self._failure = True, "it was closed by this process"
            if self._finaliser:
                self._socket.close()
                self._finaliser.detach()


def _direct_calls(
    sock: socket.socket,
) -> tuple[Callable[[bytes], int], Callable[[int], bytes], Callable[[memoryview], int]]:
    """Its `send`, `recv` and `recv_into`.

    TLS gives one record a call, so the layers of Python in `SSLSocket` would cost a tenth of a stream.
    """
    if type(sock).__module__ == "ssl":
        tls = sock._sslobj  # type: ignore[attr-defined]
        return tls.write, tls.read, functools.partial(tls.read, _RECORD)
    return sock.send, sock.recv, sock.recv_into


class _Silence(TimeoutError):
    """Tells our own time-out from the system's, which ends the connection."""
