"""TLS that receives many records in one system call.

An ssl.SSLSocket makes two or three calls for each record of 16 KiB, and its threads fight for the GIL after each.
"""

import contextlib
import copy
import socket
import ssl
import threading
from collections.abc import Callable
from typing import TypeVar

from warmfs.core.process import forking

_RECORD = 2**14 + 2**11 + 5  # the largest record on the wire
_STEP = 2**15  # a MemoryBIO never shrinks, so it is given no more than this at once
_TURN_WAIT = 0.05

T = TypeVar("T")


class _Turns:
    """Lets one thread decrypt at a time. It is only for speed, so a holder that keeps its turn is left behind."""

    def __init__(self) -> None:
        self._taken = 0
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def run(self, action: Callable[[], T]) -> T:
        lock, seen = self._lock, self._taken
        while not lock.acquire(timeout=_TURN_WAIT):
            if lock is self._lock and seen == self._taken:
                self.after_fork()  # the holder may be frozen, so all queue on a new lock
            lock, seen = self._lock, self._taken
        try:
            self._taken += 1
            return action()
        finally:
            lock.release()


_turns = _Turns()


class TlsSocket:
    """What a Connection needs of a socket, over a connected plain one, whose time-outs apply. One thread at a time."""

    def __init__(self, plain: socket.socket, context: ssl.SSLContext, host: str) -> None:
        self._plain = plain
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        # Forks wait while OpenSSL may hold its global locks, though not while the network is waited for.
        self._tls = forking.delaying_forks(
            lambda: context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        )
        self._awaits_tickets = True  # session tickets end the handshake, and come just before the first reply
        self._failure: ssl.SSLError | None = None
        self.close, self.fileno = plain.close, plain.fileno
        self.settimeout, self.setsockopt = plain.settimeout, plain.setsockopt
        try:
            self._complete(lambda: forking.delaying_forks(self._tls.do_handshake))
        finally:
            with contextlib.suppress(OSError):  # after a failure this is the alert that tells the server why
                self._flush()

    def pending(self) -> int:
        """How many bytes have left the kernel but are not yet handed on."""
        return self._incoming.pending + self._tls.pending()

    def send(self, data: bytes | memoryview) -> int:
        count = self._complete(lambda: self._tls.write(data[:_STEP]))
        self._flush()
        return count

    def sendall(self, data: bytes) -> None:
        while data:
            data = data[self.send(data) :]

    def recv(self, size: int) -> bytes:
        try:
            if self._failure:
                raise copy.copy(self._failure)  # a kept traceback would keep the callers' buffers
            if self._awaits_tickets:
                data = self._complete(lambda: forking.delaying_forks(lambda: self._tls.read(size)))
                self._awaits_tickets = False
                return data
            return self._complete(lambda: self._tls.read(size))
        except ssl.SSLZeroReturnError:  # close_notify; an end without it is raised, since the body may have been cut
            return b""

    def recv_into(self, view: memoryview, size: int, flags: int) -> int:
        """May overwrite all of `view[:size]`, whatever it returns: the records are decrypted where they land."""
        if size > 2 * _RECORD and not self._failure:
            if count := self._decrypt(view[:size], size):
                return count
            if not self._failure and not self._outgoing.pending and not self.pending():
                # Less than a record is held back, so at least this much is still to come, and the gap keeps the
                # plain text from overtaking the records.
                end = _RECORD + self._plain.recv_into(view[_RECORD:], size - _RECORD, flags)
                if count := _turns.run(lambda: self._decrypt(view[:end], _RECORD)):
                    return count
                if end > _RECORD and not self._failure:
                    raise BlockingIOError  # only part of a record came in this tick
        data = self.recv(min(size, _RECORD))
        view[: len(data)] = data
        return len(data)

    def _decrypt(self, view: memoryview, start: int) -> int:
        """Fills `view` from its beginning, out of what is held back and then the records in `view[start:]`."""
        incoming, read, filled, size = self._incoming, self._tls.read, 0, len(view)
        try:
            while filled < size:
                if start < size and incoming.pending < _RECORD:
                    start += incoming.write(view[start : start + _STEP])
                try:
                    count: int = read(size - filled, view[filled:])  # type: ignore[assignment]
                except ssl.SSLWantReadError:
                    if start < size:
                        continue
                    break
                if not count:
                    raise ssl.SSLZeroReturnError
                filled += count
        except ssl.SSLError as error:  # kept until the bytes before it are handed on
            self._failure = error.with_traceback(None)
        return filled

    def _complete(self, step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                pass
            self._flush()
            if data := self._plain.recv(_STEP):
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    def _flush(self) -> None:
        rest = memoryview(self._outgoing.read())
        while rest:  # not sendall, whose time-out is for the whole transfer
            rest = rest[self._plain.send(rest) :]
