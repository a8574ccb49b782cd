"""A fetch that takes what other machines have downloaded or are downloading, and downloads the rest for them too."""

from collections.abc import Callable
from typing import TypeVar

from warmfs.cache.fetch.block_download import BlockDownload
from warmfs.cache.memory.blocks import GUESSED, Block
from warmfs.cache.spans import Span
from warmfs.cache.task import TaskSteps
from warmfs.cache.tier import NO_TIER_FILE, Piece
from warmfs.core.file_info import FileInfo

T = TypeVar("T")

FIRST_POLL, LONGEST_POLL = 0.002, 0.016  # seconds between looks for what another user of a tier is fetching
_LONGEST_POLL_OF_A_GUESS = 0.1
# For machines that keep their leases alive but are slow: in all for one fetch, and while a reader waits for it.
_LONGEST_WAIT, _LONGEST_WAIT_OF_A_READER = 30.0, 4.0


class SharedFetch(BlockDownload):
    __slots__ = ()

    def _in_tier(self, call: Callable[[], T]) -> T:
        """Makes a call into a lower tier. Should it be stuck, a duplicate of this fetch goes to the store."""
        outer = self.in_tier_since
        self.silent_since, self.in_tier_since = None, outer or self.services.now()
        try:
            return call()
        finally:
            self.in_tier_since = outer

    def _reserve_for_load(self, index: int, span: Span | None = None, most: int = 1) -> list[Block]:
        """Buffers for what a lower tier has: the fragment `span`, or else up to `most` blocks."""
        mutex, memory = self.table.mutex, self.table.memory
        if span:
            blocks = mutex.run(memory.reserve_fragment, self, self.file, span)
        else:
            blocks = mutex.run(memory.reserve, self, self.file, index, most)
        for block in blocks:
            block.state = GUESSED
        return blocks

    def _fetch_from_afar(self, among: range | None = None) -> TaskSteps[None]:
        """Brings the blocks that are left, from the shared tier while that works and else from the store."""
        now = self.services.now
        patience, pause = 1.0, FIRST_POLL  # the first is the share that is left of the longest wait
        while blocks := self._wanted(among):
            began = now()
            if patience <= 0 or not self._may_share():
                yield from self._download(blocks)
            elif (yield from self._share(blocks)):
                pause = FIRST_POLL
            else:
                yield pause
                is_awaited = self.is_awaited()
                patience -= (now() - began) / (_LONGEST_WAIT_OF_A_READER if is_awaited else _LONGEST_WAIT)
                pause = min(2 * pause, LONGEST_POLL if is_awaited else _LONGEST_POLL_OF_A_GUESS)

    def _may_share(self) -> bool:
        return (
            not self.is_duplicate
            and self.file.shared_tier is not NO_TIER_FILE
            and self.table.shared_tier.is_available()
        )

    def _share(self, blocks: range) -> TaskSteps[bool]:
        """Gets some of the blocks, or the right to. False if it must wait for someone else."""
        file, tier, proofs, mutex = self.file, self.file.shared_tier, self.services.proofs, self.table.mutex
        if mutex.run(proofs.holds, self.source, file.info, self.services.now()):
            if self._in_tier(lambda: tier.has_long(blocks.start)) and (yield from self._load_long(blocks.start)):
                return True
            is_fragment = self._by_index[blocks.start].span is not None
            if pieces := self._in_tier(lambda: tier.load(blocks, or_fragment=is_fragment)):
                self._keep(pieces)
                del pieces
                yield None
                return True
        elif self._in_tier(lambda: tier.has(blocks.start)):
            if is_mine := mutex.run(proofs.take_turn, self.source, file.info, self.services.now()):
                yield from self._read_one_byte(file.info)
            return is_mine
        if claimed := self._in_tier(lambda: self._shared_claims.take(tier, blocks)):
            yield from self._download(claimed)
        return bool(claimed)

    def _read_one_byte(self, known: FileInfo | None) -> TaskSteps[FileInfo]:
        """As a stat, but it also proves the right to read."""
        body = yield from self._connect(0, 1, known)
        if not (yield from self._receive(body, memoryview(bytearray(1)))) and known:
            raise self.source.changed()
        self.body = None
        body.close()
        return body.info

    def _load_long(self, index: int) -> TaskSteps[bool]:
        """Reads a large block from the shared tier straight into its buffer."""
        (block,) = self._reserve_for_load(index)
        parts = self.file.shared_tier.read_in_parts(index, block.view())
        while (loaded := self._in_tier(parts.__next__)) is None:
            yield None
        if loaded:
            self._save(self._claims, self.file.tier, [block])
        self.table.mutex.run(self._deliver, [block] if loaded else [], True)
        return loaded

    def _keep(self, pieces: list[Piece]) -> None:
        """Delivers what the shared tier gave, and saves it on this machine."""
        file = self.file
        while pieces:
            offset, data = pieces[0]
            is_fragment = len(data) < file.size_of(index := offset // file.block_size)
            blocks = self._reserve_for_load(index, (offset, offset + len(data)) if is_fragment else None, len(pieces))
            for block, piece in zip(blocks, pieces, strict=False):
                block.view()[:] = piece.data
            self._save(self._claims, file.tier, blocks)
            self.table.mutex.run(self._deliver, blocks, True)
            pieces = pieces[len(blocks) :]
