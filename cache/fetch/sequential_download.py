"""Reads a file that can only be read front to back: its store sends no ranges, or does not say how large it is."""

from warmfs.cache.fetch.paused_downloads import Download
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.fetch.store_fetch import StoreFetch
from warmfs.cache.memory.blocks import DEMANDED, Block, CachedFile
from warmfs.cache.memory.loan import BlockLoan
from warmfs.cache.memory.receive_buffer import ReceiveBuffer
from warmfs.cache.task import CancelToken, TaskSteps
from warmfs.core.source import Body, Source
from warmfs.core.sync.completion import Completion

_LONGEST_REQUEST = 32  # blocks


class SequentialDownload(StoreFetch):
    """Goes on with a paused download, or starts one, until it has brought its blocks, and then pauses it.

    One runs at a time for each file, since what it passes is cached and handed to whoever waits for it.
    """

    def __init__(self, services: FetchServices, source: Source, token: CancelToken, file: CachedFile) -> None:
        super().__init__(services, source, token, "demand")
        self.file = file
        self._turn: Completion[None] = Completion()
        self._download: Download | None = None  # while it can be paused
        self._to_the_end = False
        file.sequential |= file.checksums is not None  # with nothing to compare, ranges could be of other bodies

    def is_needed(self) -> bool:
        return self._to_the_end or super().is_needed()

    def steps(self) -> TaskSteps[None]:
        file, mutex = self.file, self.table.mutex
        while other := mutex.run(self._take_turn):
            yield other
        while (remaining := self.remaining()) and (index := remaining[0].index) < file.block_count:
            offset = index * file.block_size
            self._download = old = self._download or mutex.run(self.services.paused.resume, file, self.source, offset)
            self.body = old.body if old else None
            if old and old.can_reach(offset) and ((yield from self._read_to(old.body, index)) or old.body.whole):
                continue
            if not (yield from self._read_to((yield from self._start(offset, old)), index)):
                self._ends_before(index)

    def finish(self, error: BaseException | None) -> None:
        download, self._download = self._download, None
        # A download that was given up in the middle of a block has lost that block's first bytes.
        if download and error is None and download.body.position % self.file.block_size == 0:
            self.body = None
            self.table.mutex.post(self.services.paused.pause, download)
        super().finish(error)

    def _end(self, error: BaseException | None) -> None:
        if self.file.download is self._turn:
            self.file.download = None
        super()._end(error)
        self._turn.finish()

    def _take_turn(self) -> Completion[None] | None:
        """The turn to wait for, if another download has it."""
        other = self.file.download
        self.file.download = other or self._turn
        return other

    def _start(self, offset: int, old: Download | None) -> TaskSteps[Body]:
        file, self._download = self.file, None
        length = min(2 * old.request_blocks, _LONGEST_REQUEST) if old else 1
        if old:
            old.body.close()
        body = yield from self._connect(offset, length * file.block_size, file.info)
        file.sequential |= body.whole
        self._download = Download(file, body, [self.source], length)
        return body

    def _read_to(self, body: Body, index: int) -> TaskSteps[bool]:
        """False if the body ends before that block."""
        file, reached = self.file, False
        # A reader that skips will go back too, and each time would cost a download from the start.
        skips = body.position < index * file.block_size
        self._to_the_end = skips and file.size is not None and file.size < self.table.memory.max_bytes
        while (not reached or self._to_the_end) and (block := (yield from self._next_block(body))):
            reached |= block.index == index
        self._to_the_end = False
        if not reached and body.whole:
            self._ends_before(index)
        return reached

    def _ends_before(self, index: int) -> None:
        file = self.file
        if index * file.block_size < (file.size or 0) or index in (file.checksums or ()):
            raise self.source.changed()
        file.block_count = min(file.block_count, index)

    def _next_block(self, body: Body) -> TaskSteps[Block | None]:
        file, mutex = self.file, self.table.mutex
        index, inside_a_block = divmod(body.position, file.block_size)
        if inside_a_block or index >= file.block_count:
            return None
        buffer = ReceiveBuffer(mutex.run(self.table.memory.reserve, self, file, index))
        complete: list[Block] = []
        while not complete and (count := (yield from self._receive(body, buffer.free))):
            complete = buffer.advance(count)
        block = complete[0] if complete else buffer.remainder()
        yield from self._check(body, index, block)
        if block:
            block.state = DEMANDED if index in file.pending else block.state
            for tier in file.tier, file.shared_tier:
                tier.save(BlockLoan(self.table, [block]))
        mutex.run(self._pass_on, block)
        return block

    def _check(self, body: Body, index: int, block: Block | None) -> TaskSteps[None]:
        """Compares a block with what earlier downloads brought, and learns the file's size from its last one."""
        file = self.file
        if not file.agrees_with(index, block.view()) if block else body.whole and index in (file.checksums or ()):
            raise self.source.changed()
        if block and body.position == file.size and file.info.size is None:
            # Only a byte past the size that was learned could show that the file has grown.
            if (yield from self._receive(body, memoryview(bytearray(1)))):
                raise self.source.changed()
        elif block.size < file.block_size if block else body.whole:
            if file.size not in (None, body.position):
                raise self.source.changed()
            file.set_size(body.position)
        if block and block.size == file.block_size and index == file.downloaded_to:
            file.downloaded_to += 1

    def _pass_on(self, block: Block | None) -> None:
        table = self.table
        if block:
            table.memory.put(block)  # even if the file was dropped: only its open handles can find it then
            if pending := self.file.pending.get(block.index):
                table.deliver(block, pending)
        self._deliver([block] if block else [], True)
