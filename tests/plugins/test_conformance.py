"""The conformance suite passes on the built-in plugins, and catches plugins that are broken on purpose."""

import dataclasses
import hashlib
import itertools
import uuid

import pytest

import warmfs
from warmfs._conformance.subject import Subject
from warmfs.fs_plugins import memory
from warmfs.testing import PluginTests


@pytest.fixture
def client(make_client):
    return make_client()


class TestLocal(PluginTests):
    @pytest.fixture
    def root(self, tmp_path):
        (tmp_path / "root").mkdir()
        return f"file://{tmp_path}/root"

    @pytest.fixture
    def put(self, tmp_path):
        serial = itertools.count()

        def put(name, data):
            path = tmp_path / "root" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "staged").write_bytes(data)
            if path.exists():  # kept, since a reused inode within one tick of the clock would look unchanged
                (tmp_path / f"old-{next(serial)}").hardlink_to(path)
            (tmp_path / "staged").replace(path)

        return put


class TestMemory(PluginTests):
    @pytest.fixture
    def root(self, memory_store):
        return "memory://root/"

    @pytest.fixture
    def put(self, root):
        return lambda name, data: memory.put(f"root/{name}", data)


class TestHttp(PluginTests):
    @pytest.fixture(params=["", "no-ranges/", "no-etag/"], ids=["plain", "no-ranges", "no-etag"])
    def folder(self, request):
        return request.param + uuid.uuid4().hex

    @pytest.fixture
    def root(self, nginx, folder):
        return f"{nginx.origin}/{folder}"

    @pytest.fixture
    def put(self, nginx, folder):
        ages = itertools.count(3600, -10)  # nginx's ETag is only the size and the time in whole seconds
        return lambda name, data: nginx.put(f"{folder}/{name}", data, age=next(ages))


class TestS3(PluginTests):
    @pytest.fixture
    def client(self, make_client, s3_bucket):
        return make_client(s3_bucket.scopes)

    @pytest.fixture
    def root(self, s3_bucket):
        return s3_bucket.uri("root")

    @pytest.fixture
    def put(self, s3_bucket):
        return lambda name, data: s3_bucket.put(f"root/{name}", data)


class TestSmallestPlugin(PluginTests):
    @pytest.fixture
    def files(self):
        return {}

    @pytest.fixture
    def root(self, client, files):
        class Smallest(warmfs.FileSystem):
            def stat(self, path):
                if path not in files:
                    raise FileNotFoundError(path)
                return warmfs.FileInfo(size=len(files[path]), version=hashlib.sha256(files[path]).hexdigest())

            def read(self, path, offset, size):
                return files[path][offset : offset + size]

        client.register("smallest", Smallest)
        return "smallest://"

    @pytest.fixture
    def put(self, files):
        return files.__setitem__


class ShortRead(memory.MemoryFileSystem):
    stream = warmfs.FileSystem.stream

    def read(self, path, offset, size):
        whole = memory.MemoryFileSystem(self.scheme, self.options, self.context)
        return whole.read(path, offset, min(size, 2**16))


class WrongError(memory.MemoryFileSystem):
    def stat(self, path):
        try:
            return super().stat(path)
        except FileNotFoundError:
            raise PermissionError("no such file") from None


class EarlyWrite(memory.MemoryFileSystem):
    def create(self, path, *, exclusive):
        writer = super().create(path, exclusive=exclusive)
        write = writer.write
        writer.write = lambda data: (write(data), writer.commit())
        return writer


class ConstantVersion(memory.MemoryFileSystem):
    def stat(self, path):
        return dataclasses.replace(super().stat(path), version="1")


class NeverExclusive(memory.MemoryFileSystem):
    def create(self, path, *, exclusive):
        return super().create(path, exclusive=False)


class FirstPageOnly(memory.MemoryFileSystem):
    def scandir(self, path, *, prefix=""):
        return itertools.islice(super().scandir(path, prefix=prefix), 3)


class RenameOnlyCopies(memory.MemoryFileSystem):
    rename = memory.MemoryFileSystem.copy


@pytest.mark.parametrize(
    ("broken", "test", "arguments"),
    [
        (ShortRead, "test_a_read_is_short_only_at_the_end", ()),
        (WrongError, "test_a_missing_file_is_not_found", ()),
        (EarlyWrite, "test_nothing_shows_before_the_commit", (None,)),
        (EarlyWrite, "test_an_exception_leaves_what_was_there", ("wb",)),
        (ConstantVersion, "test_the_version_changes_with_the_bytes", ()),
        (NeverExclusive, "test_mode_x_is_enforced_at_the_commit", ()),
        (FirstPageOnly, "test_a_listing_has_each_child_once", ()),
        (RenameOnlyCopies, "test_the_target_is_replaced_at_once", ("rename",)),
    ],
)
def test_a_broken_plugin_is_caught(make_client, memory_store, broken, test, arguments):
    def run(plugin):
        memory_store.clear()
        client = make_client()
        client.register("trial", plugin)
        subject = Subject(client, "trial://root", lambda name, data: memory.put(f"root/{name}", data))
        try:
            getattr(PluginTests(), test)(subject, *arguments)
        except pytest.skip.Exception as skipped:
            raise RuntimeError("the test did not run") from skipped

    run(memory.MemoryFileSystem)
    with pytest.raises((AssertionError, pytest.fail.Exception, warmfs.PermissionDeniedError)):
        run(broken)
