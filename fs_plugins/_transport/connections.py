"""One open socket, with its time-out on silence."""

import os
import socket
import struct
import sys
import weakref
from time import monotonic
from typing import cast

from urllib3.util import wait_for_read

from warmfs.core.errors import cause_of
from warmfs.core.process import forking, signals
from warmfs.fs_plugins._transport.routes import Route
from warmfs.fs_plugins._transport.tls import TlsSocket

_TICK = 0.1  # the longest wait in one system call, and so how soon a trickle is handed on
_RECORD = 2**14  # the largest TLS record
_SEND_STEP = 2**20
# With its own time-outs on a blocking socket, the kernel fills a whole buffer in one call, without the GIL.
_KERNEL_WAITS = os.name == "posix" and sys.maxsize > 2**32
_TICK_AS_TIMEVAL = struct.pack("ll", 0, int(_TICK * 1e6))


class Connection:
    """One socket. One thread at a time may use it. It fails only with ConnectionError or TimeoutError."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.timeout = 0.0  # seconds of silence allowed
        self.unread = b""  # received, but not yet handed on
        self.user: object = None
        self.idle_since = 0.0
        self.closed = False
        self.pid = os.getpid()
        self._failure: str | None = None
        self._finaliser: weakref.finalize[[], Connection] | None = None
        forking.watch(self)

    def after_fork(self) -> None:
        self.close()  # the socket is the parent's

    def attach(self, sock: socket.socket | TlsSocket) -> None:
        self._socket = sock
        # Unlike __del__, this runs before the socket's own finaliser can warn, in a cycle or at exit too.
        self._finaliser = weakref.finalize(self, sock.close)
        sock.settimeout(None)
        # Under gevent the descriptor never blocks, so the kernel's time-out would never end a wait.
        self._kernel_waits = (
            _KERNEL_WAITS and type(sock) in (socket.socket, TlsSocket) and os.get_blocking(sock.fileno())
        )
        if self._kernel_waits:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _TICK_AS_TIMEVAL)
        else:
            sock.settimeout(_TICK)

    def send(self, head: bytes, body: memoryview | None) -> None:
        sock = self._socket
        try:
            if not body and len(head) <= _RECORD:  # it fits the empty send buffer, so there is no wait
                sock.sendall(head)
                return
            sock.settimeout(self.timeout)
            try:
                for rest in memoryview(head), body:
                    while rest:  # not sendall, whose time-out is for the whole transfer
                        rest = rest[sock.send(rest[:_SEND_STEP]) :]
            finally:
                sock.settimeout(None if self._kernel_waits else _TICK)
        except OSError as error:
            signals.pass_on(error)
            if isinstance(error, TimeoutError):
                raise TimeoutError(f"{self.route.peer} took no bytes for {self.timeout:.3g} s") from None
            raise self.broken(cause_of(error)) from None

    def read_until(self, end: bytes, limit: int) -> bytes:
        """The bytes before the next `end`, which is consumed."""
        while (found := self.unread.find(end)) < 0:
            if len(self.unread) > limit:
                raise self.broken(f"the reply has a header longer than the limit of {limit} bytes")
            self.receive_more()
        data, self.unread = self.unread[:found], self.unread[found + len(end) :]
        return data

    def receive_more(self) -> None:
        """Adds at least one byte to `unread`."""
        began = monotonic()
        while self._failure is None:
            try:
                data = self._socket.recv(_RECORD)
            except OSError as error:
                self._note(error, began)
            else:
                if data:
                    self.unread += data
                    return
                self._failure = "it was closed before the reply was complete"
        raise self.broken(self._failure)

    def readinto(self, view: memoryview) -> int:
        """Fills `view`, or as much as arrives in a tick or two, but at least one byte. 0 if the peer has closed."""
        size = len(view)
        filled = min(size, len(self.unread))
        if filled:
            view[:filled], self.unread = self.unread[:filled], self.unread[filled:]
        receive, flags = self._socket.recv_into, socket.MSG_WAITALL if self._kernel_waits else 0
        began = monotonic()
        while filled < size and self._failure is None:
            try:
                count = receive(view[filled:], size - filled, flags)
            except OSError as error:
                self._note(error, None if filled else began)
            else:
                if not count:
                    return filled
                filled += count
            if filled and monotonic() - began >= _TICK:
                break
        if not filled and self._failure is not None:
            raise self.broken(self._failure)
        return filled

    def _note(self, error: OSError, silent_since: float | None) -> None:
        """Keeps a failure until the bytes that came before it are handed on. A tick that ran out is none."""
        signals.pass_on(error)
        if not isinstance(error, BlockingIOError) and not (isinstance(error, TimeoutError) and error.errno is None):
            self._failure = cause_of(error)
        elif silent_since is not None and monotonic() - silent_since >= self.timeout:
            raise TimeoutError(f"{self.route.peer} sent nothing for {self.timeout:.3g} s") from None

    def broken(self, cause: str) -> ConnectionError:
        return ConnectionError(f"the connection to {self.route.peer} failed: {cause}")

    def is_quiet(self) -> bool:
        """False if the peer has closed, or has spoken out of turn."""
        sock = self._socket
        if sock.fileno() < 0 or (isinstance(sock, TlsSocket) and sock.pending()):
            return False
        return not wait_for_read(cast(socket.socket, sock), timeout=0)

    def close(self) -> None:
        """Closes the descriptor and sends nothing, so a forked child may call it."""
        if not self.closed:
            self.closed, self._failure = True, "it was closed by this process"
            if self._finaliser:
                self._socket.close()
                self._finaliser.detach()
