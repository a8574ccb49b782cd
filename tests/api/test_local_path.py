"""`local_path`, with and without a disk cache."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest

import warmfs
from tests.servers.fake_store import WAIT, pattern

MIB = 2**20
DATA = pattern(3 * MIB + 5)


@pytest.fixture
def cached(store, make_client, tmp_path):
    return lambda **options: store.client(make_client, cache_dir=str(tmp_path), **options)


def large_files(folder):
    return [path for path in folder.rglob("*") if path.stat().st_size > MIB]


@pytest.mark.parametrize(
    ("name", "suffix"), [("m.safetensors", ".safetensors"), ("d.x/a.tar.gz", ".tar.gz"), ("d.x/..", "")]
)
@pytest.mark.parametrize("is_kept", [True, False])
def test_it_is_a_read_only_file_with_the_suffix(store, make_client, cached, name, suffix, is_kept):
    with (cached() if is_kept else store.client(make_client)).local_path(store.put(name, DATA)) as path:
        assert (path.read_bytes(), "".join(path.suffixes), path.stat().st_mode & 0o777) == (DATA, suffix, 0o400)
    assert path.exists() is is_kept


def test_it_is_downloaded_once_for_each_version_and_counted_once(store, cached, tmp_path):
    for data in DATA, DATA[::-1]:
        uri, store.reads = store.put("f", data), []
        for client in cached(stat_max_age=0), cached(stat_max_age=0):
            with client.local_path(uri) as path:
                assert path.read_bytes() == data
            client._runtime.engine.tier.flush(WAIT)
        assert (store.bytes_asked, large_files(tmp_path)) == (len(data), [path])
        assert len(data) < client.metrics().value("cached_bytes", tier="disk") < len(data) + MIB // 8


def test_clients_that_ask_together_share_one_download(store, cached, gate):
    def ask(client):
        with client.local_path(uri) as path:
            found.append(path)

    uri, found, store.before_read = store.put("f", DATA), [], gate
    threads = [threading.Thread(target=ask, args=[cached()]) for _ in range(4)]
    for thread in threads:
        thread.start()
    gate.wait_for()
    gate.open()
    for thread in threads:
        thread.join()
    assert (len(found), len(set(found)), store.bytes_asked) == (4, 1, len(DATA))


def test_it_outlasts_eviction_invalidation_and_a_new_version_until_its_block_ends(store, cached, tmp_path):
    client, other = cached(disk_max_bytes="8MiB"), cached(disk_max_bytes="8MiB", stat_max_age=0)
    with client.local_path(store.put("f", DATA)) as path:
        for number in range(4):
            with other.local_path(store.put(f"g{number}", DATA)):
                assert len(large_files(tmp_path)) == 2
        other.invalidate()
        with other.local_path(store.put("f", DATA[::-1])) as newer, other.local_path("fake://g0") as third:
            assert (newer.read_bytes(), third.read_bytes(), tmp_path in third.parents) == (DATA[::-1], DATA, False)
        assert path.read_bytes() == DATA
    assert not path.exists()


@pytest.mark.filterwarnings("ignore:warmfs. the disk cache")
def test_a_damaged_file_is_fetched_again(store, cached):
    with (client := cached()).local_path(uri := store.put("f", DATA)) as path:
        pass
    path.chmod(0o600)
    path.write_bytes(DATA[:-1] + b"?")
    with client.local_path(uri) as fresh:
        assert (fresh.read_bytes(), path.exists(), client.metrics().value("disk_errors_total")) == (DATA, False, 1)


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_change_during_the_download_gives_the_new_version_whole(store, make_client, cached, is_kept):
    def replace_once(path, offset, size):
        if not changes:
            changes.append(store.put("f", old[::-1]))

    old, changes, store.before_read = DATA * 4, [], replace_once  # too long for one request
    client = cached(max_connections=1) if is_kept else store.client(make_client, max_connections=1)
    with client.local_path(store.put("f", old)) as path:
        assert path.read_bytes() == old[::-1]


def test_a_killed_download_is_never_taken_for_whole(faulty, make_client, tmp_path, gate):
    url = faulty.put("f.bin", DATA)
    faulty.always(lambda request: request.method == "GET" and "=0-" not in request.headers["range"] and gate())
    program = "import sys, warmfs; warmfs.Client(cache_dir=sys.argv[1]).local_path(sys.argv[2]).__enter__()"
    with subprocess.Popen([sys.executable, "-c", program, tmp_path, url]) as process:
        gate.wait_for()
        process.kill()
    assert [path.suffix for path in large_files(tmp_path)] == [".tmp"]
    gate.open()
    with make_client(cache_dir=str(tmp_path)).local_path(url) as path:
        assert (path.read_bytes(), large_files(tmp_path)) == (DATA, [path])


def test_a_file_that_cannot_fit_is_refused_before_it_is_fetched(store, make_client, cached, monkeypatch):
    uri = store.put("f", DATA)
    with (
        pytest.raises(warmfs.ResourceExhaustedError, match="disk_max_bytes"),
        cached(disk_max_bytes="2MiB").local_path(uri),
    ):
        pass
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": MIB, "total": 0}))
    for client in cached(), store.client(make_client):
        with pytest.raises(warmfs.ResourceExhaustedError, match="1,048,576 free"), client.local_path(uri):
            pass
    assert store.reads == []


@pytest.mark.filterwarnings("ignore:warmfs. the disk cache")
def test_a_broken_cache_gives_a_temporary_file(store, make_client):
    with store.client(make_client, cache_dir=os.devnull).local_path(store.put("f", DATA)) as path:
        assert path.read_bytes() == DATA


def test_a_local_file_is_given_as_it_is_and_a_folder_is_refused(make_client, tmp_path):
    (tmp_path / "f").touch()
    with make_client().local_path(tmp_path / "f") as path:
        assert path == tmp_path / "f"
    assert path.exists()
    with pytest.raises(IsADirectoryError), make_client().local_path(tmp_path):
        pass


def test_on_a_loop(store, make_client):
    async def read():
        async with warmfs.aio.AsyncClient(store.client(make_client)).local_path(store.put("f", DATA)) as path:
            return path, path.read_bytes()

    path, data = asyncio.run(read())
    assert (data, path.exists()) == (DATA, False)
