"""Renames that could remove the only copy of some bytes."""

import types

import pytest
import upath

import warmfs
from warmfs._ops import copying
from warmfs.fs_plugins import memory
from warmfs.registry.plugin import Writer


def test_a_rename_onto_itself_under_other_credentials_keeps_the_file(moto_bucket, make_client):
    uri, url = moto_bucket.put("k", b"precious"), moto_bucket.server.url
    make_client().rename(*(upath.UPath(uri, endpoint_url=url, key=key, secret="secret") for key in ("one", "other")))
    assert moto_bucket.keys() == ["k"]


def test_a_rename_moves_the_bytes_that_it_removes_even_if_immutable(moto_bucket, make_client, tmp_path):
    client = make_client(moto_bucket.scopes, cache_dir=tmp_path / "cache", immutable=True)
    client.prefetch(uri := moto_bucket.put("k", b"old"))
    moto_bucket.put("k", b"newer")
    client.rename(uri, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"newer"


def test_a_rename_onto_another_file_of_the_same_size_and_time_removes_the_source(make_client, monkeypatch):
    class ByCopying(memory.MemoryFileSystem):
        rename = warmfs.FileSystem.rename

    monkeypatch.setattr(memory, "time", types.SimpleNamespace(time=lambda: 1000.0))
    client = make_client()
    client.register("store", ByCopying)
    client.write("store://twins/a", b"new")
    client.write("store://twins/b", b"old")
    client.rename("store://twins/a", "store://twins/b")
    assert (client.listdir("store://twins"), client.read("store://twins/b")) == (["b"], b"new")
    client.remove("store://twins/b")


@pytest.fixture
def by_seconds(make_client, monkeypatch):
    """A client whose stores `one` and `other` count whole seconds, by a clock that is 5 s behind. As on S3, a version
    follows only the bytes. `alias` is `one` again, and so is `blind`, which can only write."""
    clock = types.SimpleNamespace(time=lambda: 1005.0 + len(waits), sleep=(waits := []).append)
    monkeypatch.setattr(copying, "time", clock)

    class Store(warmfs.FileSystem):
        def stat(self, path):
            if self.scheme == "blind":
                raise PermissionError("it may only write")
            if path not in self.files:
                raise FileNotFoundError(path)
            data, mtime = self.files[path]
            return warmfs.FileInfo(size=len(data), version=data.hex(), mtime=mtime)

        def read(self, path, offset, size):
            return self.files[path][0][offset : offset + size]

        def create(self, path, *, exclusive):
            return Upload(self.files, path)

        def remove(self, path):
            del self.files[path]

    class Upload(Writer):
        def __init__(self, files, path):
            self.files, self.path, self.data = files, path, b""

        def write(self, data):
            self.data += data

        def commit(self):
            self.files[self.path] = self.data, clock.time() - 5

        def abort(self):
            self.data = b""

    client, files = make_client(), {}
    for scheme in "one", "alias", "blind", "other":
        client.register(scheme, type(scheme, (Store,), {"files": {} if scheme == "other" else files}))
    client.write("one://f", b"data")
    return client, waits


def test_a_new_file_renamed_onto_itself_through_another_plugin_stays(by_seconds):
    client, _ = by_seconds
    client.rename("one://f", "alias://f")
    assert client.read("one://f") == b"data"


def test_a_file_renamed_onto_itself_stays_if_its_time_does_not_move_on(by_seconds, monkeypatch):
    client, _ = by_seconds
    monkeypatch.setattr(copying.time, "sleep", lambda _: None)  # as on a store that counts minutes
    with pytest.raises(warmfs.FailedPreconditionError, match="is kept"):
        client.rename("one://f", "alias://f")
    assert client.read("one://f") == b"data"


def test_a_new_file_renamed_onto_itself_by_one_who_may_not_look_stays(by_seconds):
    client, _ = by_seconds
    with pytest.raises(warmfs.FileChangedError, match="kept"):
        client.rename("one://f", "blind://f")
    assert client.read("one://f") == b"data"


@pytest.mark.parametrize("has_twin", [False, True])
def test_a_new_file_moves_to_another_store_and_waits_only_for_a_twin(by_seconds, has_twin):
    client, waits = by_seconds
    if has_twin:
        client.write("other://f", b"data")
    client.rename("one://f", "other://f")
    assert (client.exists("one://f"), client.read("other://f"), len(waits)) == (False, b"data", has_twin)


def test_a_source_rewritten_at_the_same_size_and_time_is_reported(by_seconds, monkeypatch):
    client, _ = by_seconds
    monkeypatch.setattr(
        copying, "copy", lambda *args, copy=copying.copy: (copy(*args), client.write("one://f", b"late"))
    )
    with pytest.raises(warmfs.FileChangedError, match="kept"):
        client.rename("one://f", "other://f")
    assert (client.read("one://f"), client.read("other://f")) == (b"late", b"data")
