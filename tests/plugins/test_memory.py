import itertools
import os
import sys
import threading

import pytest

import warmfs
from warmfs.fs_plugins import memory


@pytest.fixture
def client(make_client, memory_store):
    return make_client()


def test_every_client_sees_the_same_files_at_once(client, make_client):
    for data in (b"old", b"new", b""):
        memory.put("d/f", data)
        assert client.read("memory://d/f") == make_client().read("memory://d/f") == data


def test_a_forked_child_keeps_the_files(client):
    memory.put("f", b"data")
    assert client.read("memory://f") == b"data"
    if (child := os.fork()) == 0:
        try:
            os._exit(client.read("memory://f", 1, 2) != b"at")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_folders_are_as_in_an_object_store(client):
    for key in ("p", "p/q", "d/f", "d//g", "marked/", "/r"):
        memory.put(key, b"x")
    assert client.listdir("memory://") == ["", "d", "marked", "p"]
    assert client.listdir("memory://d") == client.listdir("memory://d/") == ["", "f"]
    assert client.listdir("memory://d//") == ["g"]
    assert client.listdir("memory://marked") == []
    assert client.isfile("memory://p")
    assert client.isdir("memory://marked/")
    assert not client.exists("memory://mark")


def test_errors_follow_os(client):
    memory.put("d/f", b"x")
    with pytest.raises(warmfs.IsDirectoryError):
        client.open("memory://d")
    with pytest.raises(warmfs.NotDirectoryError):
        client.listdir("memory://d/f")
    for call in (client.open, client.stat, client.listdir):
        with pytest.raises(warmfs.NotFoundError):
            call("memory://missing")


@pytest.mark.parametrize("change", [memory.discard, lambda key: memory.put(key, b"b" * 2**22)])
def test_a_handle_notices_that_its_file_is_gone(client, change):
    memory.put("f", b"a" * 2**22)
    with client.open("memory://f", readahead="off") as file:
        assert file.read(1) == b"a"
        change("f")
        with pytest.raises(warmfs.FileChangedError):
            file.pread(2**22 - 1, 1)


def test_a_write_needs_no_folder_and_shows_to_every_client(client, make_client, memory_store):
    client.write("memory://a//b/../c", b"data")
    assert make_client().read("memory://a//b/../c") == b"data"
    assert memory_store.keys() == ["a//b/../c"]


def test_a_name_that_ends_in_a_slash_is_no_file(client, memory_store):
    memory.put("f", b"x")
    for call in (client.copy, client.rename, lambda _, target: client.write(target, b"x")):
        with pytest.raises(warmfs.IsDirectoryError):
            call("memory://f", "memory://d/")
    assert memory_store.keys() == ["f"]


def test_a_flat_listing_gives_markers_as_folders(client):
    for key in ("d/", "d/e/", "d/e/f", "d/g", "d2"):
        memory.put(key, b"")
    entries = memory.MemoryFileSystem("memory", warmfs.Options(), None).scantree("d")
    assert [(name, info.is_dir) for name, info in entries] == [("", True), ("e/", True), ("e/f", False), ("g", False)]


def test_rmtree_takes_markers_and_odd_keys(client, memory_store):
    for key in ("d/", "d//f", "d/../x", "d/p", "d/p/q", "d/marked/", "d2", "x"):
        memory.put(key, b"")
    client.rmtree("memory://d")
    assert memory_store.keys() == ["d2", "x"]


def test_a_rename_loses_no_write_to_its_source(client):
    def rename_with_a_write_at(moment):
        """The files afterwards, or None if the rename has fewer steps."""
        steps, writer = itertools.count(), threading.Thread(target=memory.put, args=("a", b"new"))

        def write(frame, event, argument):
            if frame.f_code.co_filename != memory.__file__:
                return None
            if next(steps) == moment:
                writer.start()
                writer.join(0.05)  # it ends at once, unless it has to wait for the rename
            return write

        memory.put("a", b"old")
        tracer = sys.gettrace()
        sys.settrace(write)
        try:
            client.rename("memory://a", "memory://b")
        finally:
            sys.settrace(tracer)
        if not writer.ident:
            return None
        writer.join()
        return [client.read(uri) for uri in client.glob("memory://*")]

    outcomes = list(itertools.takewhile(bool, map(rename_with_a_write_at, itertools.count())))
    assert len(outcomes) > 10
    assert all(b"new" in files for files in outcomes)
