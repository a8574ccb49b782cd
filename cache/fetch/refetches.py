"""Notices blocks that are fetched a second time, in fixed memory. Past about 65,000 blocks it misses some."""

from array import array

from warmfs.cache.memory.blocks import Block

_PLACES = 2**16


class Refetches:
    """Any thread may call it: a race only loses a count."""

    def __init__(self) -> None:
        self.size = 0
        self._seen: array[int] | None = None  # a hash in the place that it selects

    def fetched(self, block: Block) -> None:
        seen = self._seen = self._seen or array("q", bytes(8 * _PLACES))
        mark = hash((block.file.key, block.file.info.version, block.start, block.size))
        if seen[mark % _PLACES] == mark:
            self.size += block.size
        seen[mark % _PLACES] = mark
