"""The memory tier's budget and order of eviction."""

from warmfs import FileInfo
from warmfs.cache.memory.blocks import READ, Block, CachedFile, FileKey
from warmfs.cache.memory.tier import MemoryTier
from warmfs.core.sync.completion import Completion


def filled(memory, count):
    file = CachedFile(FileKey("", "a", "a"), FileInfo(size=100, version="1"), 4)
    for index in range(count):
        memory.put(Block(file, index, b"0123", 4), None)
    return file


def test_overhead_reserved_room_and_resizing_count_against_the_budget():
    file = filled(memory := MemoryTier(20, overhead=1), 5)
    assert list(file.blocks) == [1, 2, 3, 4]
    memory.reserve("job", 4)
    assert (list(file.blocks), memory.reserved) == ([2, 3, 4], 4)
    memory.release("job")
    memory.resize(10)
    assert (list(file.blocks), memory.size, memory.evicted) == ([3, 4], 8, 12)


def test_spent_blocks_go_first_unless_read_again():
    file = filled(memory := MemoryTier(12), 3)
    memory.spend(file.blocks[1], dispose=False)
    memory.spend(file.blocks[2], dispose=False)
    file.blocks[1].state = READ
    memory.reserve("job", 4)
    assert list(file.blocks) == [0, 1]


def test_a_disposable_block_goes_even_while_there_is_room():
    file = filled(memory := MemoryTier(100), 2)
    memory.spend(file.blocks[1], dispose=True)
    memory.reserve("job", 4)
    assert list(file.blocks) == [0]


def test_a_fetch_from_before_a_drop_stores_nothing_and_frees_its_room():
    file = filled(memory := MemoryTier(100), 1)
    file.flights[1] = flight = Completion()
    memory.reserve("job", 4)
    memory.drop(file)
    memory.put(Block(file, 1, b"0123", 4), flight, "job")
    assert (file.blocks, memory.size, memory.reserved) == ({}, 0, 0)


def test_a_drop_hides_the_blocks_even_if_the_lock_cannot_be_had():
    file = filled(memory := MemoryTier(100), 2)
    memory._guard.run(memory.drop, file)
    assert file.blocks == {}
    memory.resize(0)
    assert memory.size == 0
