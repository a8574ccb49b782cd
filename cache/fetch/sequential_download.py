"""Reads a file that can only be read front to back: its store sends no ranges, or does not say how large it is."""

import time
import zlib

from warmfs.cache.engine import Engine
from warmfs.cache.memory.blocks import Block, CachedFile
from warmfs.core.file_info import Body, Source
from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import STALL_TIMEOUT
from warmfs.core.sync.singleflight import leave

_WINDING = -1  # the key in `file.flights` of the reader that is downloading
_LONGEST_REQUEST = 32  # blocks


class SequentialDownload:
    """One handle's open download. Blocks are cached as they pass. Any thread may call it."""

    def __init__(self, engine: Engine, file: CachedFile, origin: Source) -> None:
        self._engine, self._file, self._origin = engine, file, origin
        self._bodies: list[Body] = []  # at most one; a thread takes it out while it reads
        self._request_length = 1
        self._next = 0  # the block after the last that passed in order from the start
        if file.checksums is None and file.info.version is None and file.info.validator is None:
            file.checksums, file.whole = {}, True  # even if it has ranges, since only a tape compares checksums
        forking.watch(self)

    def after_fork(self) -> None:
        self._bodies = []

    def close(self) -> None:
        while body := self._take_body():
            body.close()

    def learn_size(self) -> int:
        index = self._next
        while self._file.size is None:
            if self.block(index) is None and self._file.size is None:
                self._file.size = index * self._file.block_size
            index += 1
        return self._file.size

    def block(self, index: int) -> Block | None:
        """None if the file ends before it."""
        file, mine = self._file, Completion[Block]()
        wound, moved_at = file.wound, time.monotonic()
        try:
            while (block := file.blocks.get(index)) is None:
                if file.size is not None and index * file.block_size >= file.size:
                    return None
                # One reader downloads at a time, since what it passes is cached for the others.
                other = file.flights.setdefault(_WINDING, mine)
                if file.wound != wound:
                    wound, moved_at = file.wound, time.monotonic()
                if other is mine or (patience := moved_at + STALL_TIMEOUT - time.monotonic()) <= 0:
                    return file.blocks.get(index) or self._wind_to(index)
                other.wait(patience)
            return block
        finally:
            leave(file.flights, _WINDING, mine)
            mine.end()

    def _take_body(self) -> Body | None:
        try:
            return self._bodies.pop()
        except IndexError:
            return self._file.parked.pop(None, None)

    def _wind_to(self, index: int) -> Block | None:
        file, offset = self._file, index * self._file.block_size
        body = self._take_body()
        try:
            if body and (body.position == offset or (body.whole and body.position < offset)):
                if (block := self._read_to(body, index)) or body.whole:
                    return block
                self._request_length = min(2 * self._request_length, _LONGEST_REQUEST)  # its range is used up
            else:
                self._request_length = 1
            if body:
                body.close()
            body = self._origin.fetch(offset, self._request_length * file.block_size, file.info, "demand")
            file.whole |= body.whole
            block = self._read_to(body, index)
            if block is None and (offset < (file.size or 0) or index in (file.checksums or ())):
                raise self._origin.changed()
            return block
        except BaseException:
            if body:
                body.close()
                body = None
            raise
        finally:
            if body and not self._bodies:
                body.park()
                self._bodies.append(body)
            elif body:
                body.close()

    def _read_to(self, body: Body, index: int) -> Block | None:
        file, wanted = self._file, None
        # A reader that skips will go back too, and each time would cost a download from the start.
        skips = body.position < index * file.block_size
        to_the_end = skips and file.size is not None and file.size < self._engine.memory.max_bytes
        while wanted is None or to_the_end:
            block = self._next_block(body)
            if block and block.index == index:
                wanted = block
            if block is None or block.size < file.block_size:
                if block or body.whole:
                    if file.size not in (None, body.position):
                        raise self._origin.changed()
                    file.size = body.position
                break
        return wanted

    def _next_block(self, body: Body) -> Block | None:
        file = self._file
        index, inside_a_block = divmod(body.position, file.block_size)
        if inside_a_block:
            return None  # only the end of the file leaves it there
        with self._engine.landing(file, index, 1) as landing:
            if not (blocks := landing.fill(body.readinto)):
                if body.whole and file.checksums and index in file.checksums:
                    raise self._origin.changed()
                return None
            (block,) = blocks
            if file.checksums is not None:
                checksum = zlib.crc32(block.view(0, block.end))
                if file.checksums.setdefault(index, checksum) != checksum:
                    raise self._origin.changed()
            self._next += index == self._next and block.size == file.block_size
            file.wound += 1
            landing.store([(block, None)])  # even if the file was dropped: only its open handles can find it then
            self._engine.save(block)
            return block
