"""A cache folder written by an earlier release must still open. Never write tests/fixtures/disk-v* again."""

import shutil
from pathlib import Path

import pytest

import warmfs
from tests.cache.disks import occupied
from tests.servers.fake_store import pattern

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = {"a.bin": bytes(range(251)) * 10, "folder/é.txt": b"warm\n"}
BLOCK_SIZE = 1024
# Version 2 also holds a segment, and a fragment of a file with larger blocks.
LONG, SPARSE = bytes(range(241)) * 70, bytes(range(239)) * 2000
SPARSE_BLOCK_SIZE, PLACE = 2**16, 200_000


class Archive(warmfs.FileSystem):
    """The store that the fixture was read from. It now knows its files, but sends no bytes."""

    store_id = "archive"

    def stat(self, path):
        return warmfs.FileInfo(
            size=len({**FILES, "long": LONG, "sparse": SPARSE}[path]), version="first", mtime=1700000000.0
        )

    def read(self, path, offset, size):
        raise warmfs.PermissionDeniedError("not in the cache")


class Offline(Archive):
    def stat(self, path):
        raise warmfs.PermissionDeniedError("not in the cache")


@pytest.fixture(params=[1, 2], ids="version {}".format)
def folder(request, tmp_path):
    return shutil.copytree(FIXTURES / f"disk-v{request.param}", tmp_path / "cache")


@pytest.fixture
def client(make_client, folder):
    return make_client(cache_dir=str(folder), block_size=BLOCK_SIZE)


@pytest.mark.parametrize(("plugin", "immutable"), [(Archive, False), (Offline, True)])
def test_a_folder_serves_its_files(client, plugin, immutable):
    client.register("archive", plugin)
    client.configure(immutable=immutable)
    assert {path: client.read(f"archive://{path}") for path in FILES} == FILES
    assert client.metrics().value("disk_errors_total") == 0
    assert client.metrics().value("cached_bytes", tier="disk") > sum(map(len, FILES.values()))


@pytest.mark.parametrize("folder", [2], indirect=True)
def test_a_version_2_folder_serves_its_segments_and_fragments(client, folder):
    client.register("archive", Archive)
    assert list(folder.rglob("*-0-16"))
    assert client.read("archive://long") == LONG
    client.configure(block_size=SPARSE_BLOCK_SIZE)
    assert client.read("archive://sparse", PLACE, 100) == SPARSE[PLACE : PLACE + 100]
    assert client.metrics().value("disk_errors_total") == 0


@pytest.mark.parametrize("folder", [2], indirect=True)
def test_a_version_2_folder_serves_its_checks_to_the_identity_that_made_them(make_client, folder):
    def plugin(user):
        return type("Known", (Offline,), {"abilities": warmfs.Ability.IDENTITY, "identity": lambda self, path: user})

    def read_as(user):
        client = make_client(cache_dir=str(folder), block_size=BLOCK_SIZE, stat_max_age="36500d")
        client.register("archive", plugin(user))
        return client.read("archive://a.bin")

    assert read_as("reader") == FILES["a.bin"]
    with pytest.raises(PermissionError):
        read_as("stranger")


def test_files_in_a_folder_are_found_by_their_uri(client):
    client.register("archive", Archive)
    client.invalidate("archive://folder")
    assert client.read("archive://a.bin") == FILES["a.bin"]
    with pytest.raises(PermissionError, match="not in the cache"):
        client.read("archive://folder/é.txt")


def test_the_cap_covers_what_a_folder_held(client, folder, store):
    held, cap = list(folder.rglob("*-1024-*")), 2**19
    client.register("fake", store.plugin())
    client.configure(disk_max_bytes=cap)
    for index in range(60):
        client.prefetch(store.put(str(index), bytes(2000)))
        assert occupied(folder) <= cap
    assert held
    assert not any(path.exists() for path in held)


def test_nothing_is_added_to_the_part_of_version_1(make_client, store, tmp_path):
    folder = shutil.copytree(FIXTURES / "disk-v1", tmp_path / "cache")
    before = set(folder.glob("warmfs-v1/**/*"))
    store.client(make_client, cache_dir=str(folder)).prefetch(store.put("new", LONG))
    assert set(folder.glob("warmfs-v1/**/*")) == before
    assert list(folder.glob("warmfs-v2/*/*/info"))


def test_a_stream_is_stored_in_segments_and_any_part_of_one_can_be_read(make_client, store, tmp_path):
    uri = store.put("f", data := pattern(8 * 2**20))
    store.client(make_client, cache_dir=str(tmp_path)).prefetch(uri)
    assert len(list(tmp_path.rglob("*-262144-*"))) < 16
    store.reads.clear()
    for offset, size in [(0, len(data)), (2**21 + 5, 10), (2**18, 2**19), (3 * 2**18, 2**20), (2**20 - 1, 2**21)]:
        client = store.client(make_client, cache_dir=str(tmp_path))
        assert client.read(uri, offset, size) == data[offset : offset + size]
    assert not store.reads


def test_a_record_that_an_older_release_has_outdated_is_not_trusted(make_client, tmp_path):
    class Earlier(Archive):
        def stat(self, path):
            return warmfs.FileInfo(size=3, version="earlier")

        def read(self, path, offset, size):
            return b"old"[offset : offset + size]

    with make_client(cache_dir=str(tmp_path), block_size=BLOCK_SIZE) as client:
        client.register("archive", Earlier)
        client.prefetch("archive://a.bin")
    shutil.copytree(FIXTURES / "disk-v1", tmp_path, dirs_exist_ok=True)
    client = make_client(cache_dir=str(tmp_path), block_size=BLOCK_SIZE, immutable=True)
    client.register("archive", Archive)
    assert client.stat("archive://a.bin").version == "first"


def test_a_broken_part_of_version_1_does_not_stop_version_2(make_client, store, tmp_path):
    (tmp_path / "warmfs-v1/lock").mkdir(parents=True)
    store.client(make_client, cache_dir=str(tmp_path)).prefetch(store.put("f", LONG))
    assert list(tmp_path.glob("warmfs-v2/*/*/*-0"))


def test_nothing_is_written_through_a_link_in_the_folder(make_client, store, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (root := tmp_path / "cache/warmfs-v2").mkdir(parents=True)
    for shard in range(256):
        (root / f"{shard:02x}").symlink_to(outside)
    with pytest.warns(RuntimeWarning, match="not a folder"):
        store.client(make_client, cache_dir=str(root.parent)).prefetch(store.put("f", LONG))
    assert not list(outside.iterdir())
