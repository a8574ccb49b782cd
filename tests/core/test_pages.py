"""Mapping a buffer's pages ahead."""

import mmap
import os
import resource
import sys

import pytest

from tests.servers.fake_store import pattern
from warmfs.core.process import pages

MIB = 2**20


@pytest.mark.parametrize("start", [0, 1, mmap.PAGESIZE - 1])
@pytest.mark.parametrize("size", [0, 1, mmap.PAGESIZE + 1, MIB])
def test_no_byte_changes_and_the_buffer_is_let_go(start, size):
    buffer = bytearray(data := pattern(2 * MIB))
    with memoryview(buffer)[start : start + size] as view:
        pages.populate(view)
    buffer.append(7)
    assert buffer == data + b"\7"


def faults_of_filling(prepare):
    with mmap.mmap(-1, 4 * MIB, access=mmap.ACCESS_COPY) as buffer, memoryview(buffer) as view:
        buffer.madvise(mmap.MADV_NOHUGEPAGE)
        data = b"x" * len(view)
        prepare(view[1:])
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        view[:] = data
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def test_a_copy_then_takes_few_faults():
    if sys.platform != "linux" or tuple(map(int, os.uname().release.split(".")[:2])) < (5, 14):
        pytest.skip("needs Linux 5.14")
    assert faults_of_filling(pages.populate) <= faults_of_filling(len) // 10


def test_a_large_read_maps_all_of_its_result_and_none_of_a_longer_buffer(store, make_client, monkeypatch):
    sizes, client, uri = [], store.client(make_client), store.put("f", pattern(9 * MIB + 1))
    monkeypatch.setattr(pages, "populate", lambda view: sizes.append(len(view)))
    client.read(uri)
    with client.open(uri) as file:
        file.readinto(bytearray(20 * MIB))
    assert sizes == [4 * MIB, 4 * MIB, MIB + 1] * 2


def test_a_large_read_needs_no_ctypes(store, make_client, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctypes", None)
    monkeypatch.setattr(pages, "_system_call", pages._system_call.__wrapped__)
    assert store.client(make_client).read(store.put("f", data := pattern(9 * MIB + 1))) == data
