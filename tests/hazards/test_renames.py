"""Renames that could remove the only copy of some bytes."""

import types

import upath

import warmfs
from warmfs.fs_plugins import memory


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
