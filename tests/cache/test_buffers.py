"""Buffers are reused, but never under a reader."""

import pytest

from warmfs import FileInfo
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.memory.buffers import BufferPool, capacity_for
from warmfs.cache.memory.receive_buffer import ReceiveBuffer
from warmfs.cache.memory.tier import MemoryTier, cost_of_one_block
from warmfs.core.source import FileKey

SIZE = 2**16


def view(buffer, size):
    return memoryview(buffer.slab.data)[buffer.start : buffer.start + size]


def receive(memory, file, index):
    (block,) = memory.reserve("fetch", file, index)
    block.view()[:] = bytes([index]) * SIZE
    memory.put(block)
    memory.release("fetch")
    return block


@pytest.fixture
def file():
    return CachedFile(FileKey("", "a", "a"), FileInfo(size=None, version="1"), SIZE)


def test_a_buffer_is_reused_only_once_its_lease_ends(file):
    memory = MemoryTier(cost_of_one_block(SIZE))
    memory.lease("reader", block := receive(memory, file, 1))
    buffer = block.buffer
    for index in range(2, 100):
        receive(memory, file, index)
    assert (list(file.blocks), block.view()) == ([99], b"\1" * SIZE)
    memory.release("reader")
    assert buffer in [receive(memory, file, index).buffer for index in (100, 101)]


def test_a_short_last_block_is_copied_out_of_its_buffer(file):
    memory = MemoryTier(2**20)
    buffer = ReceiveBuffer(memory.reserve("fetch", file, 1))
    buffer.free[:3] = b"abc"
    assert buffer.advance(3) == []
    short = buffer.remainder()
    memory.release("fetch")
    assert (receive(memory, file, 2).buffer.start, short.view()) == (0, b"abc")


@pytest.mark.parametrize("size", [1, 300, 5000, 100_000])
def test_buffers_in_use_never_overlap(size):
    pool = BufferPool()
    for _ in range(2):
        buffers = [pool.take(size)[0] for _ in range(200)]
        for number, buffer in enumerate(buffers):
            view(buffer, size)[:] = bytes([number]) * size
        assert [bytes(view(buffer, size)) for buffer in buffers] == [bytes([number]) * size for number in range(200)]
        for buffer in buffers:
            pool.give(buffer)


def test_a_size_class_wastes_at_most_a_page_or_an_eighth():
    assert all(size <= capacity_for(size) <= size + max(2**14, size // 8) for size in range(1, 2**22, 997))


def test_neighbours_are_handed_out_together_however_they_came_back():
    pool = BufferPool()

    def take():
        return pool.take(2**18, 4, whole_blocks=True)

    first, second = take(), take()
    assert [buffer.start for buffer in first + second] == [number * 2**18 for number in range(8)]
    for buffer in (first[2], second[0], first[0], first[3], second[2], first[1]):
        pool.give(buffer)
    assert (take(), take()) == (first, second[:1])
