"""Offers up the blocks that a scan has passed, so that it makes room for itself and leaves the hot set alone."""

from warmfs.cache.memory.blocks import READ, CachedFile
from warmfs.cache.memory.tier import MemoryTier

_LAG = 16  # blocks kept behind a scan, for a reader that steps back or follows several streams


class ScanEvictor:
    """The blocks that one handle was the first to read. The engine's lock guards it."""

    def __init__(self, memory: MemoryTier, file: CachedFile) -> None:
        self._memory, self._file = memory, file
        self._indexes: list[int] = []
        self._lag = max(2, min(_LAG, memory.max_bytes // 16 // file.block_size))
        self.keep = memory.would_have_kept(file)  # a file that is scanned again and again is hot

    def add(self, indexes: list[int], *, scanning: bool) -> None:
        self._indexes += indexes
        if len(self._indexes) > self._lag:
            self._trim(len(self._indexes) - self._lag, scanning)

    def end(self, *, scanning: bool) -> None:
        self._trim(len(self._indexes), scanning)

    def _trim(self, count: int, scanning: bool) -> None:
        passed, self._indexes = self._indexes[:count], self._indexes[count:]
        if not scanning or self.keep:
            return
        file, budget = self._file, self._memory.max_bytes
        # A file that cannot stay anyway hands its buffers straight on, which spares touching fresh memory.
        # Its start stays for a reader that rewinds, and so does whatever is scanned a second time.
        cannot_stay = (file.size or 0) > budget * 7 // 8 and not (file.tier.is_behind() or file.shared_tier.is_behind())
        for index in passed:
            if (block := file.blocks.get(index)) and block.state == READ:
                is_first_scan = index >= file.scanned_to
                file.scanned_to = index + 1 if is_first_scan else file.scanned_to
                self._memory.spend(block, dispose=cannot_stay and is_first_scan and block.end > budget // 16)
