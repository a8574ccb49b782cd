"""What the object stores' writers share: equal parts, sent in parallel, in bounded memory."""

import contextlib
import functools
import uuid
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from warmfs.core.errors import ResourceExhaustedError
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.threads import run_aside
from warmfs.registry.plugin import FileSystem
from warmfs.registry.retry import labelled

R = TypeVar("R")


class PartUpload(Generic[R]):
    """A `Writer` whose subclass makes the requests, each through the plugin's `retry`. `R` is a part's receipt.

    A file of at most `part_size` bytes goes through `put_whole`. A larger one goes through `begin`, `put_part` on
    other threads, and `complete` or `discard`. All parts but the last have `part_size` bytes, and none is empty.
    With `in_order`, one part is under way at a time. `token` is for the object's metadata, where it can show that
    a commit whose reply was lost did happen.
    """

    def __init__(self, plugin: FileSystem, part_size: int, most_parts: int, *, in_order: bool = False) -> None:
        self.token = uuid.uuid4().hex
        self.size = 0  # bytes written so far
        self._context, self._part_size, self._most_parts, self._in_order = (
            plugin.context,
            part_size,
            most_parts,
            in_order,
        )
        self._buffer, self._filled = bytearray(), 0
        self._spare: list[bytearray] = []
        self._under_way: deque[Completion[tuple[R]]] = deque()
        self._receipts: list[R] = []
        self._begun = False

    def put_whole(self, data: memoryview) -> None:
        raise NotImplementedError

    def begin(self) -> None:
        raise NotImplementedError

    def put_part(self, number: int, data: memoryview, last: bool) -> R:
        """`number` counts from 0. `data` is reused once this returns."""
        raise NotImplementedError

    def complete(self, receipts: list[R]) -> None:
        raise NotImplementedError

    def discard(self) -> None:
        """Called when no part is under way any more; also after a `begin` that failed."""
        raise NotImplementedError

    def write(self, data: bytes, /) -> None:
        if self.size + len(data) > self._part_size * self._most_parts:
            raise ResourceExhaustedError(
                f"the file needs more than the store's limit of {self._most_parts:,} parts of {self._part_size:,} "
                "bytes; raise the option 'part_size'"
            )
        self.size += len(data)
        rest = memoryview(data)
        while rest:
            if self._filled == self._part_size:  # only now, since the last part must be known to be the last
                self._send(last=False)
            count = min(len(rest), self._part_size - self._filled)
            if len(self._buffer) == self._part_size:
                memoryview(self._buffer)[self._filled : self._filled + count] = rest[:count]
            else:
                self._buffer += rest[:count]  # it grows, so that a small file takes little memory
            self._filled, rest = self._filled + count, rest[count:]

    def commit(self) -> None:
        if not self._begun:
            self.put_whole(memoryview(self._buffer))
        else:
            self._send(last=True)
            self._collect(keep=0)
            self.complete(self._receipts)
        self._buffer, self._begun = bytearray(), False

    def abort(self) -> None:
        self._buffer = bytearray()
        while self._under_way:  # a part that lands after the abort would stay in the store
            self._under_way.popleft().wait(None)
        if self._begun:
            self._begun = False
            self.discard()

    def _send(self, *, last: bool) -> None:
        if not self._begun:
            self._begun = True
            self.begin()
        self._collect(keep=0 if self._in_order else self._most_parts)
        number, flight = len(self._receipts) + len(self._under_way), Completion[tuple[R]]()
        data = memoryview(self._buffer)[: self._filled]
        put = labelled(self._context, functools.partial(self.put_part, number, data, last))
        task = functools.partial(self._run, put, self._buffer, flight, self._context.uploads.take())
        run_aside(task)
        self._under_way.append(flight)
        self._buffer, self._filled = bytearray(), 0
        with contextlib.suppress(IndexError):
            self._buffer = self._spare.pop()

    def _run(
        self, put: Callable[[], R], buffer: bytearray, flight: Completion[tuple[R]], give_back: Callable[[], None]
    ) -> None:
        try:
            receipt = put()
            self._spare = (
                [buffer] if any(not each.done and each is not flight for each in self._under_way.copy()) else []
            )
            flight.end((receipt,))
        except Exception as error:
            flight.end(error=error)
        finally:
            give_back()
            flight.end()

    def _collect(self, keep: int) -> None:
        """Takes the receipts that are in, waits until at most `keep` parts are under way, and raises any failure."""
        for flight in self._under_way:
            if flight.error:
                raise flight.error
        while self._under_way and (len(self._under_way) > keep or self._under_way[0].done):
            flight = self._under_way[0]
            flight.wait(None)
            if flight.value is None:
                raise flight.error or InterruptedError("the upload of a part was interrupted")
            self._receipts += self._under_way.popleft().value or ()
