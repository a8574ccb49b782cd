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

    def add(self, index: int, *, scanning: bool) -> None:
        self._indexes.append(index)
        self._trim(self._lag, scanning)

    def end(self, *, scanning: bool) -> None:
        self._trim(0, scanning)

    def _trim(self, length: int, scanning: bool) -> None:
        while len(self._indexes) > length:
            index = self._indexes.pop(0)
            if scanning and not self.keep:
                self._spend(index)

    def _spend(self, index: int) -> None:
        file, budget = self._file, self._memory.max_bytes
        if (block := file.blocks.get(index)) and block.state == READ:
            # A file that cannot stay anyway hands its buffers straight on, which spares touching fresh memory.
            # Its start stays for a reader that rewinds, and so does whatever is scanned a second time.
            dispose = (file.size or 0) > budget * 7 // 8 and index >= file.scanned_to and block.end > budget // 16
            file.scanned_to = max(file.scanned_to, index + 1)
            self._memory.spend(block, dispose=dispose and not file.tier.is_behind())
