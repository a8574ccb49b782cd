"""Buffers are reused, but never under a reader."""

import threading

import pytest

from tests.cache.races import TIMEOUT, start
from warmfs import FileInfo
from warmfs.cache.memory.blocks import CachedFile, FileKey, make_block
from warmfs.cache.memory.buffers import BufferPool
from warmfs.cache.memory.tier import MemoryTier

SIZE = 2**16


def view(buffer, size):
    return memoryview(buffer.slab)[buffer.start : buffer.start + size]


def receive(pool, file, index, size=SIZE):
    (buffer,) = pool.take()
    view(buffer, SIZE)[:] = bytes([index]) * SIZE
    return make_block(file, index, buffer, size, pool)


@pytest.fixture
def file():
    return CachedFile(FileKey("", "a", "a"), FileInfo(size=None, version="1"), SIZE)


def test_a_buffer_is_reused_only_once_its_reader_lets_go(file):
    pool, memory, turn = BufferPool(SIZE), MemoryTier(SIZE), threading.Barrier(2, timeout=TIMEOUT)
    memory.put(receive(pool, file, 1), None)
    buffer = file.blocks[1]._buffer

    def read():
        block = file.blocks[1]
        turn.wait()
        turn.wait()
        return bytes(block.view(0, block.end))

    reader = start(read)
    turn.wait()
    for index in range(2, 100):
        memory.put(receive(pool, file, index), None)
    assert list(file.blocks) == [99]
    turn.wait()
    assert reader.result(TIMEOUT) == b"\1" * SIZE
    assert buffer in pool.take() + pool.take()


def test_a_short_block_is_copied_out_of_its_buffer(file):
    pool = BufferPool(SIZE)
    short, full = receive(pool, file, 1, size=3), receive(pool, file, 2)
    assert (short.data, full._buffer.start) == (b"\1\1\1", 0)


def test_buffers_in_use_never_overlap():
    pool = BufferPool(5000)
    for _ in range(2):
        buffers = [pool.take()[0] for _ in range(200)]
        for number, buffer in enumerate(buffers):
            view(buffer, 5000)[:] = bytes([number]) * 5000
        assert [bytes(view(buffer, 5000)) for buffer in buffers] == [bytes([number]) * 5000 for number in range(200)]
        for buffer in buffers:
            pool.give(buffer)


def test_neighbours_are_handed_out_together_however_they_came_back():
    pool = BufferPool(2**18)
    first, second = pool.take(4), pool.take(4)
    assert [buffer.start for buffer in first + second] == [number * 2**18 for number in range(8)]
    for buffer in (first[2], second[0], first[0], first[3], second[2], first[1]):
        pool.give(buffer)
    assert (pool.take(4), pool.take(4)) == (first, second[:1])
