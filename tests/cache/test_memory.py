"""The memory tier's budget and order of eviction."""

from warmfs import FileInfo
from warmfs.cache.memory.blocks import READ, Block, CachedFile, PendingBlock
from warmfs.cache.memory.table import BlockTable
from warmfs.cache.memory.tier import MemoryTier, cost_of_one_block
from warmfs.core.source import FileKey


def filled(memory, count):
    file = CachedFile(FileKey("", "a", "a"), FileInfo(size=100, version="1"), 4)
    for index in range(count):
        memory.put(Block(file, index, 4, b"0123"))
        memory.make_room()
    return file


def test_bookkeeping_counts_against_the_budget():
    assert list(filled(MemoryTier(cost_of_one_block(4)), 3).blocks) == [2]
    assert list(filled(MemoryTier(cost_of_one_block(4) - 1), 3).blocks) == []


def test_reserved_room_and_resizing_count_against_the_budget():
    file = filled(memory := MemoryTier(16, payload_only=True), 5)
    assert list(file.blocks) == [1, 2, 3, 4]
    memory.reserve("fetch", file, 9)
    assert (list(file.blocks), memory.arriving) == ([2, 3, 4], 4)
    memory.release("fetch")
    memory.resize(8)
    assert (list(file.blocks), memory.size, memory.evicted) == ([3, 4], 8, 12)


def test_a_hit_keeps_a_block():
    file = filled(memory := MemoryTier(12, payload_only=True), 3)
    file.blocks[0].used_at = memory.tick()
    memory.resize(8)
    assert list(file.blocks) == [0, 2]


def test_spent_blocks_go_first_unless_read_again():
    file = filled(memory := MemoryTier(12, payload_only=True), 3)
    memory.spend(file.blocks[1], dispose=False)
    memory.spend(file.blocks[2], dispose=False)
    file.blocks[1].state = READ
    memory.reserve("fetch", file, 9)
    assert list(file.blocks) == [0, 1]


def test_a_disposable_block_goes_even_while_there_is_room():
    file = filled(memory := MemoryTier(100, payload_only=True), 2)
    memory.spend(file.blocks[1], dispose=True)
    memory.reserve("fetch", file, 9)
    assert list(file.blocks) == [0]


def test_a_fetch_from_before_a_drop_serves_its_waiters_stores_nothing_and_frees_its_room():
    file, table = filled(memory := MemoryTier(100, payload_only=True), 1), BlockTable(memory)
    file.pending[1] = pending = PendingBlock(None, 1)
    pending.waiters.append("reader")
    (block,) = memory.reserve("fetch", file, 1)
    table.drop(file)
    table.deliver(block, pending)
    memory.release("fetch")
    assert (file.blocks, memory.size, memory.arriving, pending.value, block.leases) == ({}, 0, 0, block, 1)
