"""What the object stores' writers share: equal parts, sent in parallel, in bounded memory."""

import contextlib
import functools
import threading
import uuid
from collections import deque
from typing import Generic, TypeVar

from warmfs.core.errors import ResourceExhaustedError
from warmfs.core.file_info import FileInfo
from warmfs.core.sync.background import Background
from warmfs.core.sync.slots import SlotClaim
from warmfs.registry.plugin import FileSystem
from warmfs.registry.retry import current_label, label_requests, labelled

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
        self.info: FileInfo | None = None  # of the new object, which the subclass sets as it makes it appear
        self._context, self._part_size, self._most_parts, self._in_order = (
            plugin.context,
            part_size,
            most_parts,
            in_order,
        )
        self._buffer, self._filled = bytearray(), 0
        self._spare: list[bytearray] = []
        self._under_way: deque[Background[R]] = deque()
        self._receipts: list[R] = []
        self._beginning: Background[None] | None = None
        self._aborted = threading.Event()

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

    def commit(self) -> FileInfo | None:
        if not self._beginning:
            self.put_whole(memoryview(self._buffer))
        else:
            self._send(last=True)
            self._collect(keep=0)
            self.complete(self._receipts)
        self._buffer, self._beginning = bytearray(), None
        return self.info

    def abort(self) -> None:
        self._buffer = bytearray()
        self._aborted.set()
        # A part that lands after the abort would stay in the store, and an upload that is being created too.
        for work in (self._beginning, *self._under_way):
            if work:
                work.cancel()
                work.wait_through_stalls()
        self._under_way.clear()
        if self._beginning:
            self._beginning = None
            label = current_label(self._context)
            label_requests(self._context, label._replace(is_clean_up=True))
            try:
                self.discard()
            finally:
                label_requests(self._context, label)

    def _send(self, *, last: bool) -> None:
        context = self._context
        if not self._beginning:
            # On another thread, so that Ctrl-C cannot lose the reply that names the upload.
            self._beginning = Background(labelled(context, self.begin, self._aborted))
            self._beginning.start()
            self._beginning.result()
        self._collect(keep=0 if self._in_order else self._most_parts)
        number, buffer = len(self._receipts) + len(self._under_way), self._buffer
        put = functools.partial(self._put, number, buffer, self._filled, last)
        part = Background(labelled(context, put, self._aborted))
        slot = SlotClaim(current_label(context).host)
        part.on_done(functools.partial(context.uploads.release, slot))
        try:
            self._under_way.append(part)
            context.uploads.acquire(slot)
            part.start()
        except BaseException:
            part.cancel()
            raise
        self._buffer, self._filled = bytearray(), 0
        with contextlib.suppress(IndexError):
            self._buffer = self._spare.pop()

    def _put(self, number: int, buffer: bytearray, size: int, last: bool) -> R:
        receipt = self.put_part(number, memoryview(buffer)[:size], last)
        others_are_under_way = sum(not each.done for each in self._under_way.copy()) > 1
        self._spare = [buffer] if others_are_under_way else []  # an idle writer keeps only the part that it fills
        return receipt

    def _collect(self, keep: int) -> None:
        """Takes the receipts that are in, waits until at most `keep` parts are under way, and raises any failure."""
        for part in self._under_way:
            if part.error:
                raise part.error
        while self._under_way and (len(self._under_way) > keep or self._under_way[0].done):
            self._receipts.append(self._under_way[0].result())
            self._under_way.popleft()
