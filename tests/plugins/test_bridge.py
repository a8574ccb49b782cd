import itertools
import os
import subprocess
import sys
import time
from datetime import UTC, datetime

import fsspec
import pytest
from fsspec.registry import _registry, known_implementations

import warmfs
from tests.registry.support import Echo
from warmfs.fs_plugins.bridge.session import describe
from warmfs.testing import PluginTests


class TestFsspecLocal(PluginTests):
    """A filesystem that the bridge knows only through fsspec's own calls."""

    @pytest.fixture
    def client(self, make_client):
        return make_client()

    @pytest.fixture
    def root(self, tmp_path):
        return f"local://{tmp_path}"

    @pytest.fixture
    def put(self, tmp_path):
        times = itertools.count(1_000_000_000)

        def put(name, data):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)
            os.utime(tmp_path / name, (next(times),) * 2)

        return put


@pytest.fixture
def files(monkeypatch):
    """The contents of flat://, a store that publishes a file when it is closed and cannot rename."""
    files = {}

    class File(fsspec.spec.AbstractBufferedFile):
        def _upload_chunk(self, final=False):
            if final:
                files[self.path] = self.buffer.getvalue()
            return False

    class Flat(fsspec.AbstractFileSystem):
        protocol = "flat"

        def info(self, path):
            if error := self.storage_options.get("error"):
                raise error
            if path not in files:
                raise FileNotFoundError(path)
            return {"name": path, "type": "file", "size": len(files[path]), "ETag": hash(files[path])}

        def cat_file(self, path, start, end):
            return files[path][start:end]

        def rm_file(self, path):
            del files[path]

        def _open(self, path, mode, **_):
            return File(self, path, mode)

    monkeypatch.setitem(_registry, "flat", Flat)
    return files


def test_a_store_that_cannot_rename_is_read_and_written(make_client, files):
    client = make_client()
    client.write("flat://b/k", b"one")
    with client.open("flat://b/k", "ab") as file:
        file.write(b" two")
        assert files == {"b/k": b"one"}
    client.rename("flat://b/k", "flat://b/m")
    assert files == {"b/m": b"one two"}
    assert client.read("flat://b/m", 4) == b"two"
    assert "flat" not in client.schemes()


@pytest.mark.parametrize(
    ("error", "code"),
    [(PermissionError("no"), "PERMISSION_DENIED"), (EOFError(), "UNAVAILABLE"), (RuntimeError("odd"), "UNKNOWN")],
)
def test_a_failure_is_never_a_missing_file(make_client, files, error, code):
    client = make_client({"flat": {"storage_options": {"error": error}}}, retries=0)
    with pytest.raises(warmfs.Error) as caught:
        client.exists("flat://b/k")
    assert caught.value.code == code


@pytest.mark.parametrize("scheme", ["simplecache", "blockcache", "dir", "zip", "generic"])
def test_wrappers_are_not_bridged(make_client, scheme):
    with pytest.raises(warmfs.UnsupportedError, match="unknown scheme"):
        make_client().stat(f"{scheme}://a")


def test_a_class_of_our_own_is_not_bridged(make_client, files):
    _registry["flat"].__module__ = "warmfs._adapter"
    with pytest.raises(warmfs.UnsupportedError, match="unknown scheme"):
        make_client().stat("flat://a")


def test_a_plugin_comes_first_and_an_unregistered_scheme_is_not_bridged(make_client, files):
    client = make_client()
    client.register("flat", Echo)
    assert client.exists("flat://a")
    for scheme in ("flat", "memory"):
        client.unregister(scheme)
        with pytest.raises(warmfs.UnsupportedError, match="unknown scheme"):
            client.stat(f"{scheme}://a")


def test_storage_options_without_a_scope_are_told_where_to_go(make_client):
    with pytest.raises(warmfs.InvalidArgumentError, match="give it a scope"):
        make_client(storage_options={})


def test_a_missing_package_is_named(make_client, monkeypatch):
    monkeypatch.setitem(known_implementations, "absent", {"class": "absent_fs.Files", "err": "Install absent-fs"})
    with pytest.raises(warmfs.UnsupportedError, match="Install absent-fs"):
        make_client().stat("absent://a")


def test_fsspec_is_not_imported_until_a_scheme_needs_it():
    program = "import sys, warmfs; warmfs.schemes(); warmfs.exists('memory://a'); assert 'fsspec' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("facts", "has_version"),
    [
        ({"mtime": 1_999_999_999}, False),
        ({"mtime": 2_000_000_100}, False),
        ({"mtime": 1_999_999_998}, True),
        ({"mtime": 1_999_999_999.5}, True),
        ({"modificationTime": 1_999_999_000_000}, True),
        ({"LastModified": datetime(2020, 1, 1, tzinfo=UTC)}, True),
        ({"ETag": "a", "mtime": 2_000_000_000}, True),
        ({"ETag": 'W/"a"'}, False),
        ({}, False),
    ],
)
def test_only_a_mark_that_must_change_is_a_version(monkeypatch, facts, has_version):
    monkeypatch.setattr(time, "time", lambda: 2_000_000_000)
    assert (describe({"type": "file", "size": 1, **facts}).version is not None) == has_version
