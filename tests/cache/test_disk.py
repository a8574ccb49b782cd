"""The disk tier within one process: what it keeps, forgets and evicts, and how it fails."""

import dataclasses
import errno
import fcntl
import os
import shutil
import threading
import warnings
from types import SimpleNamespace

import pytest

from tests.cache.disks import BLOCK, INFO, Disk, Loan, block_paths, claims, content, name, occupied
from warmfs.cache import writer

NEWER = dataclasses.replace(INFO, version="2")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def disk(folder):
    disk = Disk(folder)
    yield disk
    disk.close()


@pytest.fixture
def gate(monkeypatch):
    """Holds the writer just before it renames a file into place."""
    gate, replace = SimpleNamespace(reached=threading.Event(), open=threading.Event()), os.replace

    def held(source, target):
        gate.reached.set()
        gate.open.wait(10)
        replace(source, target)

    monkeypatch.setattr(os, "replace", held)
    yield gate
    gate.open.set()


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_later_client_finds_the_blocks_and_the_info(disk, folder):
    disk.put("a", 0, 7)
    later = Disk(folder)
    assert later.known_info(name("a")) == INFO
    assert [later.get("a", index) for index in (0, 1, 7)] == [content("a", 0), None, content("a", 7)]
    assert [later.open("a").has(index) for index in (0, 1)] == [True, False]
    assert later.census() == (1, 2, later.size())
    assert later.count() == 0


def test_looking_makes_nothing(disk, folder):
    disk.forget(name("a"))
    disk.forget_matching(None)
    assert (disk.known_info(name("a")), disk.get("a", 0), disk.size(), disk.census()) == (None, None, 0, (0, 0, 0))
    assert not folder.exists()


def test_files_are_private_and_hold_no_secret(disk, folder):
    disk.put("a", 0)
    for path in (folder, *folder.rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or b"secret" not in path.read_bytes()


def test_versions_sizes_and_block_sizes_do_not_mix(disk):
    disk.put("a", 0)
    assert disk.get("a", 0, NEWER) is None
    assert disk.get("a", 0, dataclasses.replace(INFO, size=2**29)) is None
    assert disk.get("a", 0, size=BLOCK // 2) is None
    assert disk.get("a", 0) == content("a", 0)


def test_a_new_version_replaces_the_old(disk):
    disk.put("a", 0, 1)
    disk.put("a", 2, info=NEWER)
    assert disk.known_info(name("a")) == NEWER
    assert disk.census() == (1, 1, disk.size())


def test_unchanged_info_is_not_written_again(disk, monkeypatch):
    disk.put("a")
    monkeypatch.setattr(os, "replace", failing(errno.EIO))
    called = threading.Event()
    disk.open("a").remember(called.set)
    assert called.wait(10)
    assert disk.count() == 0


FORGETTINGS = {
    "name": lambda disk: disk.forget(name("a")),
    "label": lambda disk: disk.forget_matching("test://a".__eq__),
    "all": lambda disk: disk.forget_matching(None),
}


@pytest.mark.parametrize("how", FORGETTINGS)
def test_forgetting_removes_and_refunds(disk, how):
    disk.put("b", 0)
    disk.open("a").save(Loan("a", 0))  # with no `remember`
    assert disk.flush(10)
    FORGETTINGS[how](disk)
    assert (disk.known_info(name("a")), disk.get("a", 0)) == (None, None)
    left = int(how != "all")
    assert disk.census() == (left, left, disk.size())


@pytest.mark.parametrize("how", FORGETTINGS)
def test_queued_and_half_done_writes_do_not_put_a_forgotten_file_back(disk, folder, gate, how):
    file = disk.open("a")
    assert claims(file, 0)
    file.remember()
    file.save(Loan("a", 0))
    assert gate.reached.wait(10)
    FORGETTINGS[how](Disk(folder))
    assert claims(disk.open("a"), 0)
    gate.open.set()
    disk.put("b", 0)
    assert (disk.known_info(name("a")), disk.get("a", 0), disk.count()) == (None, None, 0)


def test_blocks_whose_label_is_lost_are_forgotten_too(disk, folder):
    disk.put("a", 0)
    next(folder.glob("*/*/*/info")).unlink()
    disk.forget_matching("test://a".__eq__)
    assert disk.get("a", 0) is None


def test_the_least_recently_used_are_evicted(folder):
    disk = Disk(folder, 12 * BLOCK)
    disk.put("a", *range(10))
    for path in block_paths(folder):
        os.utime(path, (0, 1000 + int(path.name.split("-")[-1])))
    assert disk.get("a", 0)
    disk.put("a", 10, 11)
    kept = [index for index in range(12) if disk.open("a").has(index)]
    assert 8 <= len(kept) < 12
    assert kept == [0, *range(13 - len(kept), 12)]
    assert disk.count("evicted_bytes_total") == (12 - len(kept)) * BLOCK


def test_tiny_files_are_charged_what_they_occupy(folder):
    disk = Disk(folder, 2**19)
    for number in range(150):
        disk.put(number, 0, size=10)
    assert 2**17 < occupied(folder) <= 2**19
    assert disk.get(149, 0, size=10) == content(149, 0, 10)


def test_a_block_larger_than_the_cap_evicts_nothing(folder):
    disk = Disk(folder, 4 * BLOCK)
    disk.put("a", 0)
    disk.put("b", 0, size=4 * BLOCK)
    assert (disk.get("a", 0), disk.census()[1], disk.count()) == (content("a", 0), 1, 0)


def test_foreign_files_are_never_removed(folder):
    disk = Disk(folder, 4 * BLOCK)
    disk.put("a", 0)
    home = block_paths(folder)[0].parent
    foreign = [folder / "notes", home.parent / "notes.tmp", home / "notes"]
    for path in foreign:
        path.write_text("mine")
    disk.put("b", *range(10))
    disk.forget_matching(None)
    assert [path.read_text() for path in foreign] == ["mine"] * 3
    assert (disk.census()[1], disk.count()) == (0, 0)


DAMAGE = {
    "flipped": lambda data: data[:20] + bytes([data[20] ^ 1]) + data[21:],
    "truncated": lambda data: data[:-1],
    "emptied": lambda _: b"",
    "grown": lambda data: data + b"\0",
}


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_is_a_miss_a_count_and_one_warning_and_is_mended(disk, folder, how):
    disk.put("a", 0, 1)
    for path in folder.glob("*/*/*/*"):
        path.write_bytes(DAMAGE[how](path.read_bytes()))
    with pytest.warns(RuntimeWarning, match="damaged") as caught:
        assert (disk.get("a", 0), disk.get("a", 1), disk.known_info(name("a"))) == (None, None, None)
    assert (len(caught), disk.count()) == (1, 3)
    disk.put("a", 0)
    assert disk.get("a", 0) == content("a", 0)


def test_a_block_under_another_name_fails_its_check(disk, folder):
    disk.put("a", 0, 1)
    shutil.copy(*block_paths(folder))
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert disk.get("a", 1) is None


@pytest.mark.parametrize("how", ["folder deleted", "lock deleted", "lock damaged"])
def test_a_lost_ledger_is_counted_afresh(disk, folder, how):
    disk.put("a", 0, 1)
    lock = folder / "warmfs-v2/lock"
    if how == "lock damaged":
        lock.write_bytes(b"nonsense" * 3)
    elif how == "lock deleted":
        lock.unlink()
    else:
        shutil.rmtree(folder)
    with pytest.warns(RuntimeWarning, match="lock file"):
        disk.put("b", 0)
    assert disk.get("b", 0) == content("b", 0)
    assert (disk.size(), disk.count()) == (disk.census()[2], 1)


@pytest.mark.parametrize(
    ("module", "function", "stand_in"),
    [
        (os, "ftruncate", failing(errno.ENOSPC)),
        (os, "pwrite", failing(errno.EDQUOT)),
        (os, "replace", failing(errno.EROFS)),
        (shutil, "disk_usage", lambda _: SimpleNamespace(total=2**40, free=2**20)),
    ],
)
def test_a_full_or_read_only_disk_serves_what_it_has(disk, folder, monkeypatch, module, function, stand_in):
    disk.put("a", 0)
    monkeypatch.setattr(module, function, stand_in)
    monkeypatch.setattr(os, "utime", failing(errno.EROFS))
    with pytest.warns(RuntimeWarning, match="disk cache") as caught:
        disk.put("a", 1, 2)
    assert (len(caught), disk.count()) == (1, 2)
    assert (disk.get("a", 0), disk.get("a", 1)) == (content("a", 0), None)
    assert not list(folder.rglob("*.tmp"))


def test_a_folder_that_cannot_be_made_raises_nothing_even_if_warnings_are_errors(disk, folder, capfd):
    folder.write_text("a file")
    with warnings.catch_warnings(action="error"):
        assert claims(disk.open("a"), 0)
        assert disk.try_lock_opening(name("a"))
        disk.put("a", 0)
        disk.forget_matching(None)
        assert (disk.get("a", 0), disk.known_info(name("a")), disk.size()) == (None, None, 0)
    assert capfd.readouterr().err.count("warmfs: the disk cache") == 1


def test_the_folder_of_another_user_is_neither_read_nor_changed(disk, folder, monkeypatch):
    disk.put("a", 0)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    stranger = Disk(folder)
    with pytest.warns(RuntimeWarning, match="another user"):
        assert (stranger.get("a", 0), stranger.known_info(name("a"))) == (None, None)
    stranger.put("b", 0)
    stranger.forget_matching(None)
    assert disk.census()[:2] == (1, 1)


def test_locks_exclude_other_clients_however_they_spell_the_folder(disk, folder, tmp_path):
    mine, unlock = disk.open("a"), disk.try_lock_opening(name("a"))
    (tmp_path / "link").symlink_to(folder)
    other = Disk(tmp_path / "link")
    theirs = other.open("a")
    assert [claims(mine, 0), claims(theirs, 0), claims(theirs, 1)] == [True, False, True]
    assert other.try_lock_opening(name("a")) is None
    unlock()
    mine.unclaim([0])
    assert other.try_lock_opening(name("a"))
    assert claims(theirs, 0)
    mine.unclaim([0])
    assert not claims(mine, 0)


def test_a_file_system_without_locks_still_caches(disk, monkeypatch):
    monkeypatch.setattr(fcntl, "lockf", failing(errno.ENOLCK))
    assert claims(disk.open("a"), 0)
    disk.put("a", 0)
    assert (disk.get("a", 0), disk.count()) == (content("a", 0), 0)


def test_a_slow_disk_pins_few_blocks_and_queues_few_more(disk, gate, monkeypatch):
    monkeypatch.setattr(writer, "MOST_PINNED", 2 * 16)
    file, loans = disk.open("a", size=16), [Loan("a", index, size=16) for index in range(writer.MOST_QUEUED + 1)]
    loans[3].cached = loans[-1].cached = True
    file.remember()
    assert gate.reached.wait(10)
    watched = [0, 1, 2, 3, writer.MOST_QUEUED]
    assert all(claims(file, index) for index in watched)
    for loan in loans:
        file.save(loan)
    assert (disk.backlog, disk.flush(0)) == (writer.MOST_QUEUED * loans[0].size, False)
    assert [index for index, loan in enumerate(loans) if loan.pinned] == [0, 1]
    assert [claims(disk.open("a", size=16), index) for index in watched] == [False] * 4 + [True]
    gate.open.set()
    assert disk.flush(10)
    assert [file.has(index) for index in watched] == [True, True, False, True, False]
    assert all(claims(disk.open("a", size=16), index) for index in range(4))
    assert (disk.backlog, any(loan.pinned for loan in loans)) == (0, False)


def test_closing_gives_up_on_a_stuck_disk_and_frees_the_locks(disk, folder, gate):
    file = disk.open("a")
    assert claims(file, 0)
    file.save(Loan("a", 0))
    assert gate.reached.wait(10)
    disk.close()
    assert claims(Disk(folder).open("a"), 0)


def test_starting_reading_and_writing_list_no_folder(disk, folder, monkeypatch):
    disk.put("a", 0)
    monkeypatch.setattr(os, "scandir", failing(errno.EIO))
    later = Disk(folder)
    later.put("a", 1)
    assert (later.get("a", 1), later.count()) == (content("a", 1), 0)
    assert later.size() > 2 * BLOCK
