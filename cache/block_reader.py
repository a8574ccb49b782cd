"""One handle's reads of one version of a file, as steps that plan, submit and wait."""

import io
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from warmfs.cache.engine import Engine
from warmfs.cache.fetch import requests
from warmfs.cache.memory.blocks import DEMANDED, GUESSED, READ, SPENT, Block, CachedFile, PendingBlock, copy_if_cached
from warmfs.cache.memory.loan import BlockLoan
from warmfs.cache.prefetch.readahead import Readahead
from warmfs.cache.prefetch.scan_evictor import ScanEvictor
from warmfs.cache.spans import blocks_of, merged_spans, run_length
from warmfs.cache.task import CancelToken, ReadSteps
from warmfs.core.arithmetic import ceil_div
from warmfs.core.file_info import LARGEST_FILE
from warmfs.core.source import Source
from warmfs.core.sync.once import FirstWins

_LARGEST_JOIN = 4 * 2**20  # larger reads are copied a batch at a time, so that they lease few blocks
_BATCH = 2**20
_MOST_IN_BATCH = 64
_SCAN_BLOCKS = 4  # a read of more blocks than this is a scan in itself
_UNCACHED_REQUEST = 8 * 2**20
_SEQUENTIAL_WINDOW = 16  # blocks


class _Demand(CancelToken):
    """The token of one call's fetches."""

    __slots__ = ("counted",)

    def __init__(self) -> None:
        super().__init__()
        self.counted = False  # as a miss: ranges that are fetched together cost one round trip


class _Read:
    """One range that is being read. It is the holder of the leases on its blocks."""

    __slots__ = ("awaited", "blocks", "index", "missed", "observed", "planned_to", "span", "token", "unread")

    def __init__(self, span: tuple[int, int, int], blocks: range, token: _Demand) -> None:
        self.span = span  # where the reader last sought to, then the offset and the end
        self.blocks = blocks
        self.token = token
        self.index = self.planned_to = blocks.start  # the next block to take, and the first not yet requested
        self.awaited: PendingBlock | None = None
        self.unread = self.missed = self.observed = False  # what readahead is told of, and whether it has been


class _Policies(NamedTuple):
    readahead: Readahead
    evictor: ScanEvictor


class BlockReader:
    """Any thread may call it. `run_start` is where the reader last sought to: it has read straight on from there."""

    def __init__(self, engine: Engine, file: CachedFile, source: Source, mode: str, one_shot: bool) -> None:
        self.engine, self.file, self.source = engine, file, source
        self._mode, self._one_shot = mode, one_shot
        self._policies: FirstWins[_Policies] = FirstWins()  # made on need: a handle that only hits has no use for them
        self._latest: Block | None = None  # with the cache off, the one block that it keeps

    def close(self) -> None:
        """Cancels guesses. It never waits, so a finaliser may call it."""
        file, policies = self.file, self._policies.get()
        scanned = policies is not None and policies.readahead.close()
        if policies or file.private or file.sequential or file.info.size is None:
            self.engine.mutex.post(self._leave, scanned)

    def size(self) -> ReadSteps[int]:
        file = self.file
        if file.size is None:
            yield from self._scan(start := file.downloaded_to * file.block_size, LARGEST_FILE, start, len)
        if file.size is None:  # it ends with a full block
            file.set_size(file.block_count * file.block_size)
        assert file.size is not None
        return file.size

    def read_if_hit(self, offset: int, size: int) -> bytes | None:
        """A range whose blocks are all cached and have been read before, with no lock and nothing to plan."""
        file, memory = self.file, self.engine.memory
        if file.size is None or size > _LARGEST_JOIN:
            return None
        blocks = []
        for index in blocks_of(offset, min(offset + size, file.size), file.block_size):
            if (block := file.blocks.get(index)) is None or block.state != READ:
                return None
            blocks.append(block)
        if (data := copy_if_cached(blocks, offset, offset + size)) is not None:
            for block in blocks:
                block.used_at = memory.tick()
            memory.hits += len(blocks)
        return data

    def read(self, offset: int, size: int | None, run_start: int, token: _Demand | None = None) -> ReadSteps[bytes]:
        """Up to `size` bytes, or with None all the rest; fewer only at the end of the file."""
        file, known = self.file, self.file.size
        end = min(LARGEST_FILE if size is None else offset + size, LARGEST_FILE if known is None else known)
        if end - offset >= 2 * file.block_size and self._is_quick_to_load(ceil_div(offset, file.block_size)):
            output = io.BytesIO(bytes(end - offset))
            with output.getbuffer() as view:
                yield from self.readinto(view, offset, run_start)
            return output.getvalue()
        if end - offset <= _LARGEST_JOIN:
            return (yield from self._joined(offset, end, end, run_start, token))
        output = io.BytesIO(bytes(0 if known is None else end - offset))  # hands its bytes over without a copy
        yield from self._scan(
            offset, end, run_start, lambda blocks: output.writelines(each.view(offset, end) for each in blocks), token
        )
        output.truncate()
        return output.getvalue()

    def read_in_block(self, offset: int, size: int, run_start: int) -> ReadSteps[bytes]:
        """Up to `size` bytes of the block that holds `offset`. Readahead takes it for a read of one byte."""
        return self._joined(offset, offset + 1, offset + size, run_start, None)

    def readinto(self, output: memoryview, offset: int, run_start: int) -> ReadSteps[int]:
        file, size, filled = self.file, self.file.block_size, 0
        if len(output) >= 2 * size and self._is_quick_to_load(index := ceil_div(offset, size)):
            # Whole blocks go from the tier straight to the caller: the system caches them for all processes.
            filled = yield from self._copy(output[: -offset % size], offset, run_start)
            room = min(len(output), (file.size or 0) - offset)
            while filled + size <= room and file.tier.readinto(index, output[filled : filled + size]):
                filled, index = filled + size, index + 1
                self.engine.memory.misses += 1
        return filled + (yield from self._copy(output[filled:], offset + filled, run_start))

    def read_ranges(self, ranges: Sequence[tuple[int, int | None]]) -> ReadSteps[list[bytes]]:
        """Reads in file order, while the blocks of the ranges that follow are on their way."""
        file, token, pieces = self.file, _Demand(), [b""] * len(ranges)
        engine, window = self.engine, 0
        if len(ranges) > 1 and engine.table.cache_enabled and not file.sequential:
            window = self._readahead.window_limit()
        spans = deque(merged_spans(ranges, file.size, file.block_size, window) if window and file.size else ())
        ahead: deque[range] = deque()
        ahead_blocks = 0
        length = run_length(min(window, sum(map(len, spans))), file.block_size, engine.scheduler.width)
        try:
            for number, (offset, size) in sorted(enumerate(ranges), key=lambda each: each[1][0]):
                while ahead and ahead[0].stop * file.block_size <= offset:
                    ahead_blocks -= len(ahead.popleft())
                while spans and ahead_blocks < window and not file.sequential:
                    span = spans.popleft()
                    if span.stop * file.block_size > offset:
                        ahead.append(span)
                        ahead_blocks += len(span)
                        engine.mutex.run(self._request, span, length, token)
                pieces[number] = yield from self.read(offset, size, offset, token)
        finally:
            token.cancelled = True
        return pieces

    def load(self, after_batch: Callable[[], object]) -> ReadSteps[None]:
        """Brings the whole file into every tier, as blocks that are meant to stay."""
        file, self._evictor.keep = self.file, True
        in_memory = {index for index, block in file.blocks.copy().items() if block.state in (READ, SPENT)}

        def save(blocks: list[Block]) -> None:
            for block in blocks:
                if block.index in in_memory and not file.tier.has(block.index):
                    file.tier.save(BlockLoan(self.engine.table, block))
            after_batch()

        return self._scan(0, LARGEST_FILE, 0, save)

    @property
    def _readahead(self) -> Readahead:
        return (self._policies.get() or self._make_policies()).readahead

    @property
    def _evictor(self) -> ScanEvictor:
        return (self._policies.get() or self._make_policies()).evictor

    def _make_policies(self) -> _Policies:
        engine, file = self.engine, self.file
        readahead = Readahead(engine.services, engine.history, file, self.source, self._mode, self._one_shot)
        return self._policies.offer(_Policies(readahead, ScanEvictor(engine.memory, file)))

    def _joined(self, offset: int, end: int, copy_to: int, run_start: int, token: _Demand | None) -> ReadSteps[bytes]:
        joined = [b""]

        def join(blocks: list[Block]) -> None:
            joined[0] = b"".join([block.view(offset, copy_to) for block in blocks])

        yield from self._scan(offset, end, run_start, join, token, LARGEST_FILE)
        return joined[0]

    def _copy(self, output: memoryview, offset: int, run_start: int) -> ReadSteps[int]:
        end, filled = offset + len(output), 0

        def copy(blocks: list[Block]) -> None:
            nonlocal filled
            for block in blocks:
                view = block.view(offset, end)
                output[filled : filled + len(view)] = view
                filled += len(view)

        yield from self._scan(offset, end, run_start, copy)
        return filled

    def _scan(
        self,
        offset: int,
        end: int,
        run_start: int,
        use: Callable[[list[Block]], object],
        shared_token: _Demand | None = None,
        batch: int = 0,
    ) -> ReadSteps[None]:
        """Calls `use` with the blocks of a range, in order and `batch` at a time. They are leased during the call."""
        file, mutex = self.file, self.engine.mutex
        end = end if file.size is None else min(end, file.size)
        read = _Read((run_start, offset, end), blocks_of(offset, end, file.block_size), shared_token or _Demand())
        batch = batch or max(1, min(_BATCH // file.block_size, _MOST_IN_BATCH))
        try:
            while read.index < min(read.blocks.stop, file.block_count):
                blocks = yield from self._gather(read, min(read.blocks.stop, read.index + batch))
                use(blocks)
                mutex.post(self._end_batch, read, blocks, self._mark_read(blocks))
            if len(read.blocks) > 1:
                mutex.post(self._end_read, read)
        except BaseException:
            mutex.post(self._end_read, read)
            raise
        finally:
            read.token.cancelled = shared_token is None

    def _gather(self, read: _Read, stop: int) -> ReadSteps[list[Block]]:
        """Leases the read's next blocks, up to `stop` or the end of the file."""
        engine, blocks = self.engine, list[Block]()
        waiter = None
        while read.index < min(stop, self.file.block_count):
            found: list[Block] | PendingBlock | None = None
            if read.planned_to <= read.index and self._is_quick_to_load(read.index):
                found = self._load(read)
            if found is None:
                found = engine.mutex.run(self._plan, read, stop)
                self._report(read)
            if isinstance(found, PendingBlock):
                waiter = waiter or requests.Waiter(engine.services, self.source, read.token)
                if (block := (yield from waiter.wait(found))) is None:
                    continue
                engine.memory.misses += 1
                found, waiter = [block], None
            elif not found and read.token.error:
                raise read.token.error
            blocks += found
            read.index += len(found)
        return blocks

    def _plan(self, read: _Read, stop: int) -> list[Block] | PendingBlock:
        """Keeps a window of the read's blocks on their way, and leases the next ones or says which to wait for."""
        file, memory, index = self.file, self.engine.memory, read.index
        if index not in file.blocks and index not in file.pending:  # not yet requested, or failed, or evicted
            if read.token.error:
                return []
            read.planned_to = index
        if read.planned_to < read.blocks.stop:
            self._extend_window(read)
        blocks = []
        while index < stop and (block := file.blocks.get(index)):
            memory.lease(read, block)
            if block.state == DEMANDED:
                memory.misses += 1
            else:
                memory.hits += 1
            blocks.append(block)
            index += 1
        if blocks or (pending := file.pending.get(index)) is None:
            return blocks
        if pending.task:
            requests.join(self.engine.scheduler, pending.task, read.token)
        read.awaited = pending
        pending.waiters.append(read)
        return pending

    def _extend_window(self, read: _Read) -> None:
        engine, file = self.engine, self.file
        first, stop = max(read.planned_to, read.index), min(read.blocks.stop, file.block_count)
        window = length = 1
        if stop - read.index > 1:
            engine.history.long_reads.add(read)
            window = max(self._readahead.window_limit(), 1)
            if file.sequential or file.size is None:
                window = length = min(window, _SEQUENTIAL_WINDOW)
            elif engine.table.cache_enabled:
                length = run_length(min(stop - read.index, window), file.block_size, engine.scheduler.width)
            else:
                window = length = max(min(self._readahead.share(), _UNCACHED_REQUEST // file.block_size, 1024), 1)
        blocks = range(first, min(stop, read.index + window))
        if not blocks or not (first == read.index or len(blocks) >= length or blocks.stop == stop):
            return
        self._request(blocks, length, read.token)
        read.planned_to = blocks.stop
        for index in blocks:
            if (block := file.blocks.get(index)) is None or block.state != READ:
                read.unread = True
                task = pending.task if (pending := file.pending.get(index)) else None
                read.missed |= task is not None and task.token is read.token

    def _request(self, blocks: range, length: int, token: _Demand) -> None:
        requests.request_blocks(self.engine.services, self.file, self.source, blocks, length, "demand", token)

    def _report(self, read: _Read) -> None:
        """Tells readahead of a read once all of its own requests have gone first."""
        file = self.file
        if read.unread and not read.observed and read.planned_to >= read.blocks.stop and not file.sequential:
            read.observed, missed = True, read.missed and not read.token.counted
            read.token.counted |= missed
            self._readahead.observe(*read.span, missed)

    def _is_quick_to_load(self, index: int) -> bool:
        file = self.file
        return file.tier.is_quick() and index not in file.blocks and index not in file.pending and file.tier.has(index)

    def _load(self, read: _Read) -> list[Block] | None:
        """Loads the read's next block from the lower tier, on this thread."""
        engine, tier = self.engine, self.file.tier
        blocks = engine.mutex.run(engine.memory.reserve, read, self.file, read.index)
        if not tier.readinto(read.index, blocks[0].view()):
            return None
        engine.memory.misses += 1
        if tier is self.file.tier:  # else the file was dropped meanwhile
            engine.mutex.run(self._keep_loaded, blocks[0], read.span[0])
        return blocks

    def _keep_loaded(self, block: Block, run_start: int) -> None:
        file, memory = self.file, self.engine.memory
        memory.put(block)
        scanning = block.index - run_start // file.block_size > _SCAN_BLOCKS
        if scanning and (passed := file.blocks.get(block.index - _SCAN_BLOCKS)):
            memory.spend(passed, dispose=True)
        memory.make_room()

    def _mark_read(self, blocks: list[Block]) -> list[tuple[Block, bool]]:
        """Returns the blocks that nobody had read before, each with whether it was a guess."""
        first_reads = [(each, each.state == GUESSED) for each in blocks if each.state in (DEMANDED, GUESSED)]
        for block in blocks:
            block.state, block.used_at = READ, self.engine.memory.tick()
        return first_reads

    def _end_batch(self, read: _Read, blocks: list[Block], first_reads: list[tuple[Block, bool]]) -> None:
        engine = self.engine
        engine.memory.release(read)
        read.awaited = None  # it has arrived, and still lists this read
        scanning = self._readahead.scanning or len(read.blocks) > _SCAN_BLOCKS
        for block, guessed in first_reads:
            engine.history.block_was_read(block, guessed)
            self._evictor.add(block.index, scanning=scanning)
        if blocks and not engine.table.cache_enabled:
            for passed in (self._latest, *blocks):
                if passed and passed is not blocks[-1]:
                    engine.memory.remove(passed)
            self._latest = blocks[-1]

    def _end_read(self, read: _Read) -> None:
        if read.awaited and read in read.awaited.waiters:
            read.awaited.waiters.remove(read)
        self.engine.memory.release(read)
        self.engine.history.long_reads.discard(read)

    def _leave(self, scanned: bool) -> None:
        engine, file = self.engine, self.file
        if file.private or not engine.table.cache_enabled:  # no later open can find its blocks
            for block in list(file.blocks.values()):
                engine.memory.remove(block)
        if policies := self._policies.get():
            policies.evictor.end(scanning=scanned)
        if file.sequential or file.info.size is None:
            engine.services.paused.leave(self.source)
            if file.download:
                file.download.on_done(lambda: engine.mutex.post(engine.services.paused.leave, self.source))
