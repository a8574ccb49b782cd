"""What happens to the cache folder, and to the program, must harm neither the user's files nor a read."""

import errno
import fcntl
import gc
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cache.disks import FORK, Disk, Loan, block_paths, content, name
from tests.servers.fake_store import WAIT, pattern
from warmfs.cache.disk import folder as folder_module
from warmfs.cache.disk import locks

MIB = 2**20
DATA = pattern(3 * MIB + 5)
PRECIOUS = b"the user's own bytes\n" * 500
pytestmark = pytest.mark.filterwarnings("ignore:warmfs. the disk cache")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def client(store, make_client, cache):
    return store.client(make_client, cache_dir=cache, retries=0)


def copy_of(client, uri):
    with client.local_path(uri) as path:
        return path.read_bytes()


def test_a_child_that_closes_every_descriptor_keeps_the_files_that_get_their_numbers(client, store, tmp_path):
    client.prefetch(store.put("a", DATA))
    number = client._runtime.engine.tier._storage.folder.lock_file().descriptors[0]

    def daemon():
        os.closerange(3, number + 1)
        files = [(tmp_path / f"own{each}").open("wb", buffering=0) for each in range(3, number + 1)]
        for file in files:
            file.write(PRECIOUS)
        client.prefetch(store.put("b", DATA))
        client.close()
        return all(file.tell() == len(PRECIOUS) for file in files)

    if not (child := os.fork()):
        try:
            signal.alarm(WAIT)
            os._exit(not daemon())
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert {path.read_bytes() for path in tmp_path.glob("own*")} == {PRECIOUS}


@pytest.mark.parametrize("root", ["warmfs-v1", "warmfs-v2"])
def test_a_link_in_place_of_the_lock_file_is_not_followed(client, store, cache, tmp_path, root):
    (mine := tmp_path / "mine").write_bytes(PRECIOUS)
    (cache / root).mkdir(parents=True)
    (cache / root / "lock").symlink_to(mine)
    client.prefetch(store.put("f", DATA))
    assert mine.read_bytes() == PRECIOUS


def test_nor_is_one_in_place_of_a_files_folder(cache, tmp_path):
    (disk := Disk(cache)).put("f", 0)
    shutil.rmtree(home := block_paths(cache)[0].parent)
    (mine := tmp_path / "mine").mkdir()
    home.symlink_to(mine)
    for each in "info", "0123456789abcdef-notes.txt":
        (mine / each).write_bytes(PRECIOUS)
    assert disk.known_info(name("f")) is None
    disk.forget(name("f"))
    assert len(list(mine.iterdir())) == 2


def test_a_pipe_under_a_blocks_name_is_a_miss(cache):
    (disk := Disk(cache)).put("f", 0)
    (path := block_paths(cache)[0]).unlink()
    os.mkfifo(path)
    assert disk.get("f", 0) is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_a_folder_that_another_user_has_made_again_is_not_believed(cache):
    (disk := Disk(cache)).put("f", 0)
    for path in cache.rglob("*"):
        os.chown(path, 12345, 12345)
    assert (disk.known_info(name("f")), disk.get("f", 0)) == (None, None)


def test_close_does_not_wait_for_a_disk_on_which_every_call_is_stuck(cache, gate, monkeypatch):
    (disk := Disk(cache)).put("f", 0)
    monkeypatch.setattr(os, "replace", gate)
    monkeypatch.setattr(os, "unlink", lambda path: threading.current_thread() is not threading.main_thread() or gate())
    disk.open("f").save(Loan("f", 1))
    gate.wait_for()
    disk.close()
    assert disk.backlog == 0


def test_a_closed_tier_does_not_make_its_folder_again(cache):
    (disk := Disk(cache)).put("f", 0)
    file = disk.open("f")
    disk.close()
    shutil.rmtree(cache)
    assert file.claim(range(1, 2)) == range(1, 2)
    assert not cache.exists()


def test_threads_that_all_find_the_lock_file_deleted_leave_an_open_one(cache, monkeypatch):
    (disk := Disk(cache)).put("f", 0)
    folder, open_lock_file = disk._storage.folder, folder_module.open_lock_file

    def overtaken(path, user):
        monkeypatch.undo()
        file = open_lock_file(path, user)
        folder.lock_file()
        folder._leave_lock_file()  # by a third thread, which had seen the deleted one
        folder.lock_file()
        return file

    os.unlink(folder._lock_path)
    monkeypatch.setattr(folder_module, "open_lock_file", overtaken)
    folder.lock_file()
    disk.put("g", 0)
    assert disk.get("g", 0) == content("g", 0)


@pytest.mark.parametrize("how", ["folder deleted", "no file locks"])
def test_one_download_never_passes_anothers_unfinished_file_for_its_own(client, store, cache, monkeypatch, how):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "no locks")

    for call in ("flock", "lockf") if how == "no file locks" else ():
        monkeypatch.setattr(fcntl, call, refuse)
    uri, first_began, second_began = store.put("f", DATA[:1000]), FORK.Event(), FORK.Event()

    def second():
        first_began.wait(WAIT)
        if how == "folder deleted":
            shutil.rmtree(cache)
        store.before_read = lambda *request: (second_began.set(), threading.Event().wait(WAIT))
        copy_of(client, uri)

    (other := FORK.Process(target=second, daemon=True)).start()
    store.before_read = lambda *request: (first_began.set(), second_began.wait(WAIT))
    try:
        assert copy_of(client, uri) == DATA[:1000]
    finally:
        other.kill()
        other.join()


def test_a_download_does_not_undo_an_invalidation(client, store, gate):
    client.configure(immutable=True)
    uri, store.before_read = store.put("f", b"old"), gate
    with ThreadPoolExecutor(1) as pool:
        pool.submit(copy_of, client, uri)
        gate.wait_for()
        client.invalidate(store.put("f", b"new"))
        gate.open()
    assert copy_of(client, uri) == b"new"


def test_a_worker_that_was_forked_during_a_failed_download_does_not_block_the_next(client, store, cache, gate):
    def fail(*request):
        gate()
        raise PermissionError("the token has expired")

    uri, store.before_read = store.put("f", DATA), fail
    with ThreadPoolExecutor(1) as pool:
        failing = pool.submit(copy_of, client, uri)
        gate.wait_for()
        (worker := FORK.Process(target=threading.Event().wait, args=[WAIT], daemon=True)).start()
        gate.open()
    assert isinstance(failing.exception(), PermissionError)
    store.before_read = gate
    with client.local_path(uri) as path:
        worker.kill()
        assert cache in path.parents


@pytest.mark.parametrize("size", [12 * MIB, 0], ids=["nearly full", "of no stated size"])
def test_local_path_counts_the_room_that_eviction_makes(client, store, cache, monkeypatch, size):
    def usage(path, kind=type(shutil.disk_usage("/"))):  # noqa: B008
        used = sum(each.stat().st_size for each in cache.rglob("*")) if size else 0
        return kind(size, used, size - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    client.configure(disk_max_bytes="10MiB")
    for number in range(4):
        with client.local_path(store.put(str(number), DATA)) as path:
            assert cache in path.parents


def test_local_path_goes_on_while_the_collector_holds_up_the_lock_files(client, store, gate):
    class Cycle:
        def __del__(self):
            gate()

    def collect():
        cycle = Cycle()
        cycle.me = cycle
        del cycle
        gc.collect()

    client.prefetch(uri := store.put("f", b"data"))
    threading.Thread(target=locks._mutex.run, args=[collect]).start()
    gate.wait_for()
    assert copy_of(client, uri) == b"data"
