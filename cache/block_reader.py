"""One handle's reads of one version of a file, as steps that plan, submit and wait."""

import io
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from warmfs.cache.direct_loads import is_long_and_quick, load_aligned, load_into, load_next
from warmfs.cache.engine import Engine
from warmfs.cache.fetch import requests
from warmfs.cache.memory.blocks import DEMANDED, GUESSED, READ, SPENT, Block, CachedFile, PendingBlock, copy_if_cached
from warmfs.cache.memory.loan import BlockLoan
from warmfs.cache.pacing import Pacer
from warmfs.cache.prefetch.files.footprints import Visit
from warmfs.cache.prefetch.readahead import Readahead
from warmfs.cache.prefetch.scan_evictor import ScanEvictor
from warmfs.cache.read_plan import Demand, ReadPlan
from warmfs.cache.spans import BATCH, Span, batches, blocks_of, in_file_order, merged_spans, run_length, widened
from warmfs.cache.task import ReadSteps
from warmfs.cache.tier import NO_TIER_FILE, Consume
from warmfs.core.file_info import LARGEST_FILE
from warmfs.core.process import pages
from warmfs.core.source import Source
from warmfs.core.sync.once import FirstWins

_LARGEST_JOIN = 4 * 2**20  # larger reads are copied a batch at a time, so that they lease few blocks
_POPULATED_AT_ONCE = 4 * 2**20  # about 2 ms, which an event loop can spare
_MOST_IN_BATCH = 64
_SCAN_BLOCKS = 4  # a read of more blocks than this is a scan in itself


class _Policies(NamedTuple):
    readahead: Readahead
    evictor: ScanEvictor


class BlockReader:
    """Any thread may call it. `run_start` is where the reader last sought to: it has read straight on from there.

    With `may_block`, its steps load blocks from a quick lower tier themselves. Without, they do no I/O.
    """

    def __init__(
        self, engine: Engine, file: CachedFile, source: Source, mode: str, one_shot: bool, *, may_block: bool = True
    ) -> None:
        self.engine, self.file, self.source = engine, file, source
        self._mode, self._one_shot, self._may_block = mode, one_shot, may_block
        self._policies: FirstWins[_Policies] = FirstWins()  # made on need: a handle that only hits has no use for them
        self._visit: Visit | None = None  # what it has read that was new, for guessing at the next file
        self._latest: Block | None = None  # with the cache off, the one block that it keeps

    def close(self) -> None:
        """Cancels guesses. It never waits, so a finaliser may call it."""
        file, policies = self.file, self._policies.get()
        if self._visit:
            self.engine.next_files.footprints.end(self._visit, policies.readahead.columns_read if policies else ())
        scanned = policies is not None and policies.readahead.close()
        if policies or file.private or not self.engine.table.cache_enabled or file.sequential or file.info.size is None:
            self.engine.mutex.post(self._leave, scanned)

    def size(self) -> ReadSteps[int]:
        file = self.file
        if file.size is None:
            yield from self._scan(start := file.downloaded_to * file.block_size, LARGEST_FILE, start, len)
        if file.size is None:  # it ends with a full block
            file.set_size(file.block_count * file.block_size)
        assert file.size is not None
        return file.size

    def read_if_cached(self, offset: int, size: int | None, run_start: int) -> bytes | None:
        """A range that is all in memory. It is copied with no lease, and a repeated read takes no lock."""
        file, memory = self.file, self.engine.memory
        if file.size is None:
            return None
        end = file.size if size is None else min(offset + size, file.size)
        if end - offset > _LARGEST_JOIN or (blocks := file.all_cached(offset, end)) is None:
            return None
        if (data := copy_if_cached(blocks, offset, end)) is None:
            return None
        is_repeated = True
        memory.read += len(data)
        for block in blocks:
            block.used_at, is_repeated = memory.tick(), is_repeated and block.state == READ
            if block.state == DEMANDED:
                memory.misses += 1
            else:
                memory.hits += 1
        if not is_repeated:
            self._note(offset, end)
            if not file.sequential and file.block_count > 1:
                self._readahead().observe(run_start, offset, end, False)
            self.engine.mutex.post(self._after_reading, blocks, self._mark_read(blocks), len(blocks))
        elif offset > run_start and blocks and blocks[-1].home is file.fragments and (policies := self._policies.get()):
            policies.readahead.went_on(run_start, end)
        return data

    def read(self, offset: int, size: int | None, run_start: int, token: Demand | None = None) -> ReadSteps[bytes]:
        """Up to `size` bytes, or with None all the rest; fewer only at the end of the file."""
        if (data := self.read_if_cached(offset, size, run_start)) is not None:
            return data
        file, known = self.file, self.file.size
        end = min(LARGEST_FILE if size is None else offset + size, LARGEST_FILE if known is None else known)
        self._note(offset, end)
        if self._may_block and is_long_and_quick(file, offset, end):
            if (data := load_aligned(self.engine.memory, file, offset, end)) is not None:
                return data
            fill = self._copy_from_tier
        elif end - offset <= _LARGEST_JOIN:
            return (yield from self._joined(offset, end, end, run_start, token))
        elif known is None:
            return (yield from self._appended(offset, end, run_start, token))
        else:
            fill = self._copy
        output = io.BytesIO(bytes(end - offset))  # hands its bytes over without a copy
        with output.getbuffer() as view:
            count = yield from fill(view, offset, run_start, token)
        output.truncate(count)
        return output.getvalue()

    def read_in_block(self, offset: int, size: int, run_start: int) -> ReadSteps[bytes]:
        """Up to `size` bytes of the block that holds `offset`. Readahead takes it for a read of one byte."""
        self._note(offset, offset + 1)
        return self._joined(offset, offset + 1, offset + size, run_start, None)

    def readinto(self, output: memoryview, offset: int, run_start: int) -> ReadSteps[int]:
        self._note(offset, end := offset + len(output))
        is_direct = self._may_block and is_long_and_quick(self.file, offset, end)
        fill = self._copy_from_tier if is_direct else self._copy
        # Each view is released, or an error's traceback would keep the buffer from being resized or freed.
        with output[:] as view:
            return (yield from fill(view, offset, run_start))

    def read_ranges(self, ranges: Sequence[tuple[int, int | None]]) -> ReadSteps[list[bytes]]:
        """Reads in file order, while the blocks of the ranges that follow are on their way."""
        if len(ranges) == 1:
            return [(yield from self.read(*ranges[0], ranges[0][0]))]
        file, token, pieces = self.file, Demand(), [b""] * len(ranges)
        engine, window = self.engine, 0
        if engine.table.cache_enabled and not file.sequential:
            window = self._readahead().window_limit()
        order, spans, total = (yield from in_file_order(ranges)), deque[Span](), 0
        for batch in batches(order) if window and file.size else ():
            merged = list(merged_spans([ranges[number] for number in batch], file.size or 0, file.block_size, window))
            spans += merged
            total += sum(len(blocks_of(*span, file.block_size)) for span in merged)
            yield None
        ahead, ahead_blocks = deque[range](), 0
        length = run_length(min(window, total), file.block_size, engine.services.width(file.key))
        try:
            for number in order:
                offset, size = ranges[number]
                while ahead and ahead[0].stop * file.block_size <= offset:
                    ahead_blocks -= len(ahead.popleft())
                while spans and ahead_blocks < window and not file.sequential:
                    if (span := spans.popleft())[1] > offset:
                        ahead.append(blocks_of(*span, file.block_size))
                        ahead_blocks += len(ahead[-1])
                        engine.mutex.run(self._request, span, length, token)
                pieces[number] = yield from self.read(offset, size, offset, token)
                yield None
        finally:
            token.cancelled = True
        return pieces

    def announce(self, offset: int, end: int, sharers: int, token: Demand) -> int:
        """Starts fetching a range that will be read in pieces, within a share of the window. Returns how far."""
        engine, file = self.engine, self.file
        if not engine.table.cache_enabled or file.sequential or not engine.scheduler.runs_in_background:
            return end
        count = max(self._readahead().window_limit() // sharers, 1)
        end = min(end, (offset // file.block_size + count) * file.block_size)
        length = run_length(
            len(blocks_of(offset, end, file.block_size)), file.block_size, engine.services.width(file.key)
        )
        engine.mutex.post(self._request, (offset, end), length, token)
        return end

    def load(self, pacer: Pacer) -> ReadSteps[None]:
        """Brings the whole file into every tier, as blocks that are meant to stay."""
        file, self._evictor.keep = self.file, True
        file.tier.keep()
        in_memory = {index for index, block in file.blocks.copy().items() if block.state in (READ, SPENT)}

        def save(blocks: list[Block]) -> None:
            written = None
            for block in blocks:
                if block.index in in_memory and not file.tier.has(block.index):
                    file.tier.save(BlockLoan(self.engine.table, [block]))
                written = file.shared_tier.offer(BlockLoan(self.engine.table, [block])) or written
            pacer.offered(written)

        return self._scan(0, LARGEST_FILE, 0, save, before_batch=pacer.wait_for_room)

    def pass_on(self, offset: int, consume: Consume) -> ReadSteps[None]:
        """The rest of the file, a block at a time, with no copy."""
        return self._scan(offset, LARGEST_FILE, 0, lambda blocks: [consume(each.view(offset)) for each in blocks])

    def _note(self, offset: int, end: int) -> None:
        file = self.file
        if self._mode == "auto" and file.size and offset < min(end, file.size):
            if self._visit is None:
                self._visit = self.engine.next_files.footprints.begin(
                    file.key.path, file.size, file.block_size, self._one_shot
                )
            self._visit.add(offset, min(end, file.size))

    def _readahead(self) -> Readahead:
        return (self._policies.get() or self._make_policies()).readahead

    @property
    def _evictor(self) -> ScanEvictor:
        return (self._policies.get() or self._make_policies()).evictor

    def _make_policies(self) -> _Policies:
        engine, file = self.engine, self.file
        readahead = Readahead(
            engine.services, engine.history, file, self.source, self._mode, self._one_shot, self._may_block
        )
        return self._policies.offer(_Policies(readahead, ScanEvictor(engine.memory, file)))

    def _joined(self, offset: int, end: int, copy_to: int, run_start: int, token: Demand | None) -> ReadSteps[bytes]:
        joined = [b""]

        def join(blocks: list[Block]) -> None:
            joined[0] = b"".join([block.view(offset, copy_to) for block in blocks])

        yield from self._scan(offset, end, run_start, join, token, LARGEST_FILE)
        self.engine.memory.read += len(joined[0])
        return joined[0]

    def _appended(self, offset: int, end: int, run_start: int, token: Demand | None) -> ReadSteps[bytes]:
        output = io.BytesIO()
        yield from self._scan(
            offset, end, run_start, lambda blocks: output.writelines(each.view(offset, end) for each in blocks), token
        )
        self.engine.memory.read += output.tell()
        return output.getvalue()

    def _copy(self, output: memoryview, offset: int, run_start: int, token: Demand | None = None) -> ReadSteps[int]:
        end, filled, populated = offset + len(output), 0, 0
        length = min(end, self.file.size or 0) - offset

        def copy(blocks: list[Block]) -> None:
            nonlocal filled, populated
            if length > _LARGEST_JOIN and filled >= populated:
                with output[filled : (populated := min(filled + _POPULATED_AT_ONCE, length))] as ahead:
                    pages.populate(ahead)
            for block in blocks:
                view = block.view(offset, end)
                output[filled : filled + len(view)] = view
                filled += len(view)

        yield from self._scan(offset, end, run_start, copy, token)
        self.engine.memory.read += filled
        return filled

    def _copy_from_tier(
        self, output: memoryview, offset: int, run_start: int, token: Demand | None = None
    ) -> ReadSteps[int]:
        """Whole blocks go from the lower tier straight to the caller: the system caches them for all processes."""
        with output[: -offset % self.file.block_size] as head:
            filled = yield from self._copy(head, offset, run_start, token)
        with output[filled:] as rest:
            filled += load_into(self.engine.memory, self.file, rest, offset + filled)
        if filled == len(output):
            return filled
        with output[filled:] as rest:
            return filled + (yield from self._copy(rest, offset + filled, run_start, token))

    def _scan(
        self,
        offset: int,
        end: int,
        run_start: int,
        use: Callable[[list[Block]], object],
        shared_token: Demand | None = None,
        batch: int = 0,
        before_batch: Callable[[], None] | None = None,
    ) -> ReadSteps[None]:
        """Calls `use` with the blocks of a range, in order and `batch` at a time. They are leased during the call."""
        file, mutex = self.file, self.engine.mutex
        end = end if file.size is None else min(end, file.size)
        read = ReadPlan(self.engine, file, self.source, self._readahead, (offset, end), shared_token or Demand())
        batch = batch or max(1, min(BATCH // file.block_size, _MOST_IN_BATCH))
        if file.block_count > 2 and read.blocks and self._misses_at_an_end(read):
            read.wanted = self._readahead().worth_fetching(run_start, offset, end)
        elif (
            self._one_shot and not self._may_block and file.tier is not NO_TIER_FILE and self.engine.table.cache_enabled
        ):
            # An earlier process's first request may have left this fragment in the lower tier.
            read.wanted = widened(offset, end, self.engine.table.smallest_fragment)
        try:
            while read.index < min(read.blocks.stop, file.block_count):
                if before_batch:
                    before_batch()
                blocks = yield from self._gather(read, min(read.blocks.stop, read.index + batch), run_start)
                use(blocks)
                mutex.post(self._end_batch, read, blocks, self._mark_read(blocks))
                if read.index < read.blocks.stop:
                    yield None
            if read.index < read.blocks.stop:  # the file turned out to be shorter
                mutex.post(read.end)
        except BaseException:
            mutex.post(read.end)
            raise
        finally:
            read.token.cancelled = shared_token is None

    def _misses_at_an_end(self, read: ReadPlan) -> bool:
        file, span = self.file, read.span
        return not all(file.cached(at, span) or file.on_its_way(at, span) for at in {read.blocks[0], read.blocks[-1]})

    def _gather(self, read: ReadPlan, stop: int, run_start: int) -> ReadSteps[list[Block]]:
        """Leases the read's next blocks, up to `stop` or the end of the file."""
        engine, file, blocks = self.engine, self.file, list[Block]()
        waiter = None
        while read.index < min(stop, file.block_count):
            found: list[Block] | PendingBlock | None = None
            if read.planned_to <= read.index and file.tier is not NO_TIER_FILE and self._may_block:
                found = load_next(engine, file, read, run_start)
            if found is None:
                found = engine.mutex.run(read.next_blocks, stop)
                self._report(read, run_start)
            if isinstance(found, PendingBlock):
                waiter = waiter or requests.Waiter(engine.services, self.source, read.token)
                block = yield from waiter.wait(found)
                if block is None:
                    continue
                if found.span and not file.covers((block.start, block.end), read.index, read.span):
                    read.wanted = None  # the lower tier had another fragment, so this is a second miss
                    continue
                engine.memory.misses += 1
                found, waiter = [block], None
            elif not found and read.token.error:
                raise read.token.error
            blocks += found
            read.index += len(found)
        return blocks

    def _request(self, span: Span, length: int, token: Demand) -> None:
        engine, file = self.engine, self.file
        wish = requests.Wish(span, widened(*span, engine.table.smallest_fragment), length)
        blocks = blocks_of(*span, file.block_size)
        requests.request_blocks(engine.services, file, self.source, blocks, wish, "demand", token)

    def _report(self, read: ReadPlan, run_start: int) -> None:
        """Tells readahead of a read once all of its own requests have gone first."""
        file = self.file
        if read.unread and not read.observed and read.planned_to >= read.blocks.stop and not file.sequential:
            read.observed, missed = True, read.missed and not read.token.counted
            read.token.counted |= missed
            if file.block_count > 1:
                self._readahead().observe(run_start, *read.span, missed)

    def _mark_read(self, blocks: list[Block]) -> list[tuple[Block, bool]]:
        """Returns the blocks that nobody had read before, each with whether it was a guess."""
        first_reads = [(each, each.state == GUESSED) for each in blocks if each.state in (DEMANDED, GUESSED)]
        memory = self.engine.memory
        for block in blocks:
            block.state, block.used_at = READ, memory.tick()
            if block.is_unread_guess:
                block.is_unread_guess = False
                memory.guesses_read += block.size
        return first_reads

    def _end_batch(self, read: ReadPlan, blocks: list[Block], first_reads: list[tuple[Block, bool]]) -> None:
        read.awaited = None  # it has arrived, and still lists this read
        if read.index < read.blocks.stop:
            self.engine.memory.release(read)
        else:
            read.end()
        self._after_reading(blocks, first_reads, len(read.blocks))

    def _after_reading(self, blocks: list[Block], first_reads: list[tuple[Block, bool]], length: int) -> None:
        """`length` is that of the whole read, in blocks."""
        engine = self.engine
        if engine.history.budget.debt:
            for block, guessed in first_reads:
                engine.history.block_was_read(block, guessed)
        if self._one_shot and self.file.block_count == 1:  # a small file that was read once needs no policies
            if first_reads and not engine.memory.would_have_kept(self.file):
                engine.memory.spend(blocks[0], dispose=False)
        else:
            readahead, evictor = self._policies.get() or self._make_policies()
            evictor.add([block.index for block, _ in first_reads], scanning=readahead.scanning or length > _SCAN_BLOCKS)
        if blocks and not engine.table.cache_enabled:
            for passed in (self._latest, *blocks):
                if passed and passed is not blocks[-1]:
                    engine.memory.remove(passed)
            self._latest = blocks[-1]

    def _leave(self, scanned: bool) -> None:
        engine, file = self.engine, self.file
        if file.private or not engine.table.cache_enabled:  # no later open can find its blocks
            for block in file.in_memory():
                engine.memory.remove(block)
        if policies := self._policies.get():
            policies.evictor.end(scanning=scanned)
        if file.sequential or file.info.size is None:
            engine.services.paused.leave(self.source)
            if file.download:
                file.download.on_done(lambda: engine.mutex.post(engine.services.paused.leave, self.source))
