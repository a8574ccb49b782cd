"""One handle's way to the blocks of one version of a file."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from warmfs.cache.engine import Engine, Part
from warmfs.cache.fetch.fetch import CancelToken
from warmfs.cache.fetch.sequential_download import SequentialDownload
from warmfs.cache.memory.blocks import DEMANDED, READ, SPENT, Block, CachedFile
from warmfs.cache.prefetch.readahead import Readahead
from warmfs.cache.spans import blocks_of, merged_spans, run_length
from warmfs.core.file_info import LARGEST_FILE, Source
from warmfs.core.sync.locks import STALL_TIMEOUT

_LARGEST_JOIN = 4 * 2**20  # larger reads are copied block by block, so that they pin no blocks
_SCAN_BLOCKS = 4  # a reader that goes straight on through more than this, from the disk, is scanning
_MOST_UNWRITTEN = 16 * 2**20  # bytes by which `load` may outrun the disk
_UNCACHED_WINDOW = 8 * 2**20


class FileReader:
    """Any thread may call it. `since` is where the reader last sought to: it has read straight on from there."""

    def __init__(
        self, engine: Engine, file: CachedFile, origin: Source, readahead: Readahead, first: Sequence[Part]
    ) -> None:
        self.file = file
        self.memory = engine.memory
        self._engine, self._origin, self._readahead = engine, origin, readahead
        self._tape: SequentialDownload | None = None
        # Where nothing is cached, a handle keeps its latest blocks itself, so that small reads stay cheap.
        self._first = {} if engine.keeps else {part.index: part for part in first}
        self._latest: dict[int, Block] = {}
        self.blocks = file.blocks if engine.keeps else self._latest  # where the hit path looks
        self.touch: Callable[[Block], object] = engine.memory.touch if engine.keeps else id

    def close(self) -> None:
        """Cancels guesses. Takes no lock, so a finaliser may call it."""
        self._readahead.close()
        self._first = {}
        self._latest.clear()
        if self._tape or self.file.parked:
            self._wind().close()
        if not self.file.shared and self.file.info.version is None:
            for block in list(self.file.blocks.values()):
                self.memory.spend(block, dispose=True)  # no later open can find it

    def drop(self) -> None:
        """Forgets this version, which the store no longer has."""
        self._engine.catalog.drop(self.file)

    def size(self) -> int:
        return self._wind().learn_size() if self.file.size is None else self.file.size

    def block_at(self, offset: int, since: int) -> Block | None:
        """The block that holds `offset`, or None past the end."""
        blocks = list(self._blocks(offset, offset + 1, since))
        return blocks[0] if blocks and offset < blocks[0].end else None

    def read(self, offset: int, size: int | None, since: int, ticket: CancelToken | None = None) -> bytes:
        """Up to `size` bytes, or with None all the rest; fewer only at the end of the file."""
        file = self.file
        known = file.size
        end = min(LARGEST_FILE if size is None else offset + size, LARGEST_FILE if known is None else known)
        if file.disk and end - offset >= 2 * file.block_size and self._only_on_disk(-(-offset // file.block_size)):
            output = io.BytesIO(bytes(end - offset))
            with output.getbuffer() as view:
                self.readinto(view, offset, since)
            return output.getvalue()
        if end - offset <= _LARGEST_JOIN:
            blocks = list(self._blocks(offset, end, since, ticket))
            if len(blocks) == 1:  # a slice of all of a small file is not even a copy
                (block,) = blocks
                return block.data[offset + block.shift : min(end, block.end) + block.shift]
            return b"".join([block.view(offset, end) for block in blocks])
        output = io.BytesIO(bytes(0 if known is None else end - offset))  # hands its bytes over without a copy
        for block in self._blocks(offset, end, since, ticket):
            output.write(block.view(offset, end))
        output.truncate()
        return output.getvalue()

    def read_ranges(self, ranges: Sequence[tuple[int, int | None]]) -> list[bytes]:
        """Reads in file order, while the blocks of the ranges that follow are on their way."""
        file, ticket, pieces = self.file, CancelToken(), [b""] * len(ranges)
        window = self._readahead.window_limit() if len(ranges) > 1 and not file.whole else 0
        spans = deque(merged_spans(ranges, file.size, file.block_size, window) if window and file.size else ())
        ahead: deque[range] = deque()
        ahead_blocks = 0
        length = run_length(min(window, sum(map(len, spans))), file.block_size, self._engine.width)
        try:
            for number, (offset, size) in sorted(enumerate(ranges), key=lambda each: each[1][0]):
                while ahead and ahead[0].stop * file.block_size <= offset:
                    ahead_blocks -= len(ahead.popleft())
                while spans and ahead_blocks < window and not file.whole:
                    span = spans.popleft()
                    if span.stop * file.block_size > offset:
                        ahead.append(span)
                        ahead_blocks += len(span)
                        self._engine.request(file, self._origin, span, length, "demand", ticket)
                pieces[number] = self.read(offset, size, offset, ticket)
        finally:
            ticket.cancelled = True
        return pieces

    def load(self) -> None:
        """Brings the whole file into the cache, as blocks that are meant to stay."""
        self._readahead.leave_no_trail()
        disk, in_memory = self._engine.disk, {index for index, block in self.blocks.copy().items() if not block.state}
        for block in self._blocks(0, LARGEST_FILE, 0):
            if block.index in in_memory and (on_disk := block.file.disk) and not on_disk.has(block.index):
                on_disk.save(block)
            if disk and disk.backlog > _MOST_UNWRITTEN:
                disk.flush(STALL_TIMEOUT)

    def readinto(self, output: memoryview, offset: int, since: int) -> int:
        file, size, filled = self.file, self.file.block_size, 0
        if file.disk and len(output) >= 2 * size and self._engine.disk_is_quick:
            # Whole blocks go from the disk straight to the caller: the system caches them for all processes.
            index = -(-offset // size)
            if index not in file.blocks and index not in file.flights:
                filled = self._copy(output[: -offset % size], offset, since) if offset % size else 0
                room = min(len(output), (file.size or 0) - offset)
                while filled + size <= room and self._engine.load_into(file, index, output[filled : filled + size]):
                    filled, index = filled + size, index + 1
                    self.memory.misses += 1
        return filled + self._copy(output[filled:], offset + filled, since) if filled < len(output) else filled

    def _only_on_disk(self, index: int) -> bool:
        file, disk = self.file, self.file.disk
        elsewhere = index in self.blocks or index in file.flights
        return disk is not None and not elsewhere and self._engine.disk_is_quick and disk.has(index)

    def _from_disk(self, index: int, since: int) -> Block | None:
        engine, file = self._engine, self.file
        with engine.landing(file, index, 1) as landing:
            if (block := engine.load(file, index, landing)) is None:
                return None
            if file.disk:  # else the file was dropped meanwhile
                landing.store([(block, None)])
        self.memory.misses += 1
        if index - since // file.block_size > _SCAN_BLOCKS and (passed := file.blocks.get(index - _SCAN_BLOCKS)):
            self.memory.spend(passed, dispose=True)
        return block

    def _copy(self, output: memoryview, offset: int, since: int) -> int:
        end, filled = offset + len(output), 0
        for block in self._blocks(offset, end, since):
            view = block.view(offset, end)
            output[filled : filled + len(view)] = view
            filled += len(view)
        return filled

    def _wind(self) -> SequentialDownload:
        if self._tape is None:
            self._tape = SequentialDownload(self._engine, self.file, self._origin)
        return self._tape

    def _blocks(self, offset: int, end: int, since: int, batch: CancelToken | None = None) -> Iterator[Block]:
        file = self.file
        blocks = blocks_of(offset, end if file.size is None else min(end, file.size), file.block_size)
        index, stop = blocks.start, blocks.stop
        coming: deque[Part] = deque()  # from `index` on
        ticket, observed = batch or CancelToken(), False
        try:
            while index < stop:
                if file.whole or file.size is None:
                    if (block := self._from_tape(index)) is None:
                        return
                    stop = stop if file.size is None else min(stop, -(-file.size // file.block_size))
                elif coming or not (
                    file.disk and self._only_on_disk(index) and (block := self._from_disk(index, since))
                ):
                    if index + len(coming) < stop:
                        self._demand(coming, index, stop, ticket)
                    if not observed and index + len(coming) == stop:  # only now: the read's own requests go first
                        observed = True
                        self._report(coming, since, offset, min(end, file.size), ticket)
                    if (block := self._arrived(coming.popleft(), ticket, stop - blocks.start)) is None:
                        coming.clear()
                        continue
                assert block is not None
                assert block.index == index
                if not self._engine.keeps:
                    self._latest.clear()
                    self._latest[index] = block
                yield block
                index += 1
        finally:
            ticket.cancelled = batch is None

    def _from_tape(self, index: int) -> Block | None:
        if block := self.file.blocks.get(index) or self._latest.get(index):
            return self._arrived(block, CancelToken(), 1)
        self.memory.misses += 1
        return self._wind().block(index)

    def _demand(self, coming: deque[Part], index: int, stop: int, ticket: CancelToken) -> None:
        """Keeps a window of a read's blocks on their way."""
        engine, size = self._engine, self.file.block_size
        first = index + len(coming)
        if engine.keeps:
            window = max(self._readahead.window_limit(), 1) if stop - index > 1 else 1
            length = run_length(min(stop - index, window), size, engine.width)
        elif not coming and (part := self._latest.get(index) or self._first.pop(index, None)):
            coming.append(part)
            return
        else:
            window = length = max(min(_UNCACHED_WINDOW // size, 1024), 1)
        blocks = range(first, min(stop, index + window))
        if not coming or len(blocks) >= length or blocks.stop == stop:
            coming += engine.request(self.file, self._origin, blocks, length, "demand", ticket)

    def _report(self, parts: Iterable[Part], since: int, offset: int, end: int, ticket: CancelToken) -> None:
        news = missed = False
        for part in parts:
            if isinstance(part, Block):
                news = news or part.state != READ
            else:
                news, missed = True, missed or (part.job.ticket is ticket and not ticket.paid)
        ticket.paid |= missed  # ranges that are fetched together cost one round trip
        if news and self._engine.keeps:
            self._readahead.observe(since, offset, end, missed)

    def _arrived(self, part: Part, ticket: CancelToken, read_blocks: int) -> Block | None:
        """Waits for a block if need be, and marks it as read. None if it must be asked for again."""
        memory = self.memory
        block = part if isinstance(part, Block) else self._engine.wait(part, ticket)
        if block is None:
            return None
        if block is part and block.state != DEMANDED:
            memory.hits += 1
        else:
            memory.misses += 1
        if block.state not in (READ, SPENT):
            self._readahead.first_read(block, read_blocks)
        block.state = READ
        try:  # noqa: SIM105 (on the path of every block)
            memory.touch(block)
        except KeyError:
            pass
        return block
