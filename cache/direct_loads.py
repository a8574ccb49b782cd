"""Loads from a quick lower tier on the reader's own thread, which spares a hand-over and often a copy."""

from warmfs.cache.engine import Engine
from warmfs.cache.memory.blocks import Block, CachedFile
from warmfs.cache.memory.tier import MemoryTier
from warmfs.cache.read_plan import ReadPlan
from warmfs.cache.spans import blocks_of
from warmfs.core.arithmetic import ceil_div

_KEPT_BEHIND = 4  # blocks; a scan's earlier ones hand their buffers on


def is_long_and_quick(file: CachedFile, offset: int, end: int) -> bool:
    """Whether a range is long, and its first whole block is quick to load."""
    index = ceil_div(offset, file.block_size)
    return end - offset >= 2 * file.block_size and _may_load(file, index) and file.tier.has(index)


def load_aligned(memory: MemoryTier, file: CachedFile, offset: int, end: int) -> bytes | None:
    """A range of whole blocks, if one load brings exactly that. Memory does not keep them."""
    if offset % file.block_size or end % file.block_size:
        return None
    if (data := file.tier.read_bytes(blocks := blocks_of(offset, end, file.block_size))) is not None:
        memory.misses += len(blocks)
        memory.read += len(data)
    return data


def load_into(memory: MemoryTier, file: CachedFile, output: memoryview, offset: int) -> int:
    """As many whole blocks from `offset` on as the tier has, in bytes. Memory does not keep them."""
    size, filled = file.block_size, 0
    room = min(len(output), (file.size or 0) - offset)
    while filled + size <= room:
        with output[filled:room] as rest:
            if not (count := file.tier.read_run((offset + filled) // size, rest)):
                break
        filled += count * size
        memory.misses += count
        memory.read += count * size
    return filled


def load_next(engine: Engine, file: CachedFile, read: ReadPlan, run_start: int) -> list[Block] | None:
    """Brings a read's next block, or a fragment that will do, into memory. The read holds its lease."""
    tier, index = file.tier, read.index
    if not _may_load(file, index) or file.cached(index, read.span):
        return None
    if tier.has(index):
        blocks = engine.mutex.run(engine.memory.reserve, read, file, index)
        if not tier.readinto(index, blocks[0].view()):
            return None
    else:
        is_at_an_end = engine.table.cache_enabled and index in (read.blocks[0], read.blocks[-1])
        start, data = (is_at_an_end and tier.fragment(index)) or (0, b"")
        if not data or not file.covers(span := (start, start + len(data)), index, read.span):
            return None
        blocks = engine.mutex.run(engine.memory.reserve_fragment, read, file, span)
        blocks[0].view()[:] = data
    engine.memory.misses += 1
    if tier is file.tier:  # else the file was dropped meanwhile
        engine.mutex.run(_keep, engine.memory, blocks[0], run_start)
    return blocks


def _may_load(file: CachedFile, index: int) -> bool:
    return file.tier.is_quick() and index not in file.blocks and index not in file.pending


def _keep(memory: MemoryTier, block: Block, run_start: int) -> None:
    file = block.file
    memory.put(block)
    is_scanning = block.index - run_start // file.block_size > _KEPT_BEHIND
    if is_scanning and (passed := file.blocks.get(block.index - _KEPT_BEHIND)):
        memory.spend(passed, dispose=True)
    memory.make_room()
