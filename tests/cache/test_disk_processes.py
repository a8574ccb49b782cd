"""The disk tier between real processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.cache.disks import BLOCK, FORK, Disk, Loan, claims, content, name, occupied, run
from warmfs.cache.disk import scan
from warmfs.cache.disk.ledger import LEDGER_BYTE
from warmfs.cache.disk.locks import open_lock_file

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("size", [10, 4 * BLOCK])
def test_eight_writers_stay_within_the_cap(tmp_path, size):
    cap, samples = 2**18 + 12 * size, []
    disk = Disk(tmp_path, cap)
    disk.put("first")

    def write(number):
        for turn in range(15):
            disk.put(f"{number}/{turn}", 0, 1, size=size)
            assert disk.get(f"{number}/{turn}", 1, size=size) in (None, content(f"{number}/{turn}", 1, size))
            if turn % 5 == number:
                disk.forget(name(f"{number}/{turn}"))
        assert disk.count() == 0

    writers = [FORK.Process(target=write, args=(number,), daemon=True) for number in range(8)]
    for writer in writers:
        writer.start()
    lock_file = open_lock_file(str(tmp_path / "warmfs-v2/lock"), "test")
    while alive := [writer for writer in writers if writer.is_alive()]:
        if unlock := lock_file.try_lock(LEDGER_BYTE):  # a walk during an eviction would add up two moments
            samples.append(size_now(tmp_path))
            unlock()
        alive[0].join(0.005)
    assert [writer.exitcode for writer in writers] == [0] * 8
    assert cap / 3 < max([*samples, occupied(tmp_path)]) <= cap
    assert disk.census()[2] <= disk.size() <= cap


def size_now(folder):
    sizes = {}  # by inode, since a file that is renamed may be met twice
    for parent, _, names in os.walk(folder):
        for each in (".", *names):
            try:
                status = os.stat(os.path.join(parent, each))
            except FileNotFoundError:
                continue
            sizes[status.st_ino] = max(status.st_size, status.st_blocks * 512)
    return sum(sizes.values())


@pytest.mark.parametrize(("module", "step"), [(os, "pwrite"), (os, "ftruncate"), (os, "replace"), (scan, "remove")])
def test_a_killed_writer_leaves_no_lock_and_nothing_uncounted(tmp_path, module, step):
    disk = Disk(tmp_path, 5 * BLOCK)
    disk.put("a", 0, 1, 2, 3)

    def die():
        setattr(module, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        file = disk.open("a")
        assert claims(file, 4)
        disk.put("a", 4)

    assert run(die) == -signal.SIGKILL
    assert claims(disk.open("a"), 4)
    assert disk.get("a", 4) is None
    assert disk.census()[2] <= disk.size()
    disk.put("a", *range(4, 20))
    assert (disk.get("a", 19), disk.count()) == (content("a", 19), 0)
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_lock_excludes_a_child_even_after_another_client_is_gone(tmp_path):
    file = Disk(tmp_path).open("a")
    assert claims(file, 0)
    other = Disk(tmp_path)
    other.put("b", 0)
    other.close()
    del other

    def look(expected):
        file.unclaim([0])  # the parent's to release
        assert claims(file, 0) is expected

    assert run(look, False) == 0
    file.unclaim([0])
    assert run(look, True) == 0


def test_a_child_forked_in_the_middle_of_a_write_starts_afresh(tmp_path, monkeypatch):
    disk, parent, truncate = Disk(tmp_path), os.getpid(), os.ftruncate
    reached, forked = threading.Event(), FORK.Event()

    def held(*args):  # under the ledger's lock
        if os.getpid() == parent:
            reached.set()
            forked.wait(10)
        truncate(*args)

    def child():
        assert disk.backlog == 0
        forked.set()
        disk.put("b", 0)

    monkeypatch.setattr(os, "ftruncate", held)
    disk.open("a").save(Loan("a", 0))
    assert reached.wait(10)
    assert run(child) == 0
    assert disk.flush(10)
    assert (disk.get("a", 0), disk.get("b", 0)) == (content("a", 0), content("b", 0))
    assert disk.size() == disk.census()[2]


def save_and_leave(folder):
    file, blocks = Disk(folder).open("a"), [Loan("a", index) for index in range(20)]
    for each in blocks:
        file.save(each)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_finishes_its_writes_as_it_ends(tmp_path, method):
    assert run(save_and_leave, tmp_path, context=multiprocessing.get_context(method)) == 0
    assert Disk(tmp_path).census()[1] == 20


@pytest.mark.parametrize(("disk", "blocks"), [("pass", 20), ("os.replace = lambda *_: threading.Event().wait()", 0)])
def test_a_program_finishes_its_writes_at_exit_unless_the_disk_is_stuck(tmp_path, disk, blocks):
    code = f"import os, sys, threading, {__name__} as test; {disk}; test.save_and_leave(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, timeout=15, cwd=Path(__file__).parents[2])
    assert Disk(tmp_path).census()[1] == blocks
