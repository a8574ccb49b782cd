"""Finds the files that warmfs wrote in a cache folder, and what they occupy."""

import contextlib
import errno
import itertools
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from warmfs.cache.disk import layout, pins
from warmfs.cache.disk.folder import Folder
from warmfs.core.arithmetic import round_up

_PAGE = 4096  # file systems hand out whole pages
_NAME = 128  # a generous share of the folder's own listing

DISCARDED = 0  # the time of use of a whole file that is only waiting for its pins to end
FOLDER_COST = _PAGE + _NAME
EMPTY_COST = 3 * _PAGE  # the named folder, the root and the lock file


def file_cost(size: int) -> int:
    return round_up(size, _PAGE) + _NAME


TEMPORARY, ENTRY, INFO, FOLDER, SHARD = range(5)  # of equally old items, the earlier kind goes first


class Item(NamedTuple):
    """Items sort into the order of eviction."""

    used: int
    kind: int
    path: str
    size: int
    shard: int

    @property
    def cost(self) -> int:
        return FOLDER_COST if self.kind >= FOLDER else file_cost(self.size)

    @property
    def is_whole_file(self) -> bool:
        return self.kind == ENTRY and bool(layout.is_whole_file(os.path.basename(self.path)))

    @property
    def contents(self) -> tuple[int, int]:
        """As `layout.contents`."""
        return layout.contents(os.path.basename(self.path), self.size)


def _listing(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _files(entries: list[os.DirEntry[str]], kind: int, is_ours: Callable[[str], object], shard: int) -> list[Item]:
    items = []
    for entry in entries:
        if is_ours(entry.name) and entry.is_file(follow_symlinks=False):
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            items.append(Item(status.st_mtime_ns, kind, entry.path, status.st_size, shard))
    return items


def _folders(entries: list[os.DirEntry[str]], is_ours: Callable[[str], object]) -> list[os.DirEntry[str]]:
    return [each for each in entries if is_ours(each.name) and each.is_dir(follow_symlinks=False)]


def _shards(folder: Folder) -> list[tuple[int, str]]:
    if folder.format.shards == 1:
        return [(0, folder.root)]
    return [(int(each.name, 16), each.path) for each in _folders(_listing(folder.root), layout.is_shard)]


def file_keys(folder: Folder) -> list[str]:
    return [each.name for _, path in _shards(folder) for each in _folders(_listing(path), layout.is_file_key)]


def scan_file(folder: Folder, key: str) -> list[Item]:
    """One file's entries, then its info and its folder, which count as used when any of the entries was."""
    path, shard = folder.home(key), folder.format.shard_of(key)
    if os.path.islink(path):
        return []
    listing = _listing(path)
    entries = _files(listing, ENTRY, folder.format.is_entry, shard)
    infos = _files(listing, INFO, layout.INFO.__eq__, shard)
    try:
        used = max(entries or infos).used if entries or infos else os.stat(path).st_mtime_ns
    except FileNotFoundError:
        return []
    return [*entries, *(info._replace(used=used) for info in infos), Item(used, FOLDER, path, 0, shard)]


def scan(folder: Folder) -> list[Item]:
    return [item for shard, _ in _shards(folder) for item in scan_shard(folder, shard)]


def scan_shard(folder: Folder, shard: int) -> Iterator[Item]:
    """Temporaries come first, so one that is renamed meanwhile may be seen twice but is never missed."""
    path = os.path.join(folder.root, f"{shard:02x}") if folder.format.shards > 1 else folder.root
    if path != folder.root and (os.path.islink(path) or not os.path.isdir(path)):
        return
    listing, used = _listing(path), 0
    files = (scan_file(folder, each.name) for each in _folders(listing, layout.is_file_key))
    for item in itertools.chain(
        _files(listing, TEMPORARY, layout.is_temporary, shard), itertools.chain.from_iterable(files)
    ):
        used = max(used, item.used)
        yield item
    if path != folder.root:
        yield Item(used, SHARD, path, 0, shard)


def discard(path: str) -> None:
    """Keeps a whole file from being used again, and puts it first in line for eviction."""
    with contextlib.suppress(FileNotFoundError):
        os.utime(path, ns=(DISCARDED, DISCARDED))


def remove(item: Item) -> bool:
    """False if someone else was first, if it is pinned, or if it is a folder that still holds something."""
    try:
        if item.kind == TEMPORARY or item.is_whole_file:
            return pins.unlink_unless_pinned(item.path)
        (os.rmdir if item.kind >= FOLDER else os.unlink)(item.path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True
