"""Finds the files that warmfs wrote in a cache folder, and what they occupy."""

import errno
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from warmfs.cache.disk import layout
from warmfs.core.arithmetic import round_up

_PAGE = 4096  # file systems hand out whole pages
_NAME = 128  # a generous share of the folder's own listing

FOLDER_COST = _PAGE + _NAME
EMPTY_COST = 3 * _PAGE  # the named folder, the root and the lock file


def file_cost(size: int) -> int:
    return round_up(size, _PAGE) + _NAME


TEMPORARY, BLOCK, INFO, FOLDER = range(4)  # of equally old items, the earlier kind goes first


class Item(NamedTuple):
    """Items sort into the order of eviction."""

    used: int
    kind: int
    path: str
    size: int

    @property
    def cost(self) -> int:
        return FOLDER_COST if self.kind == FOLDER else file_cost(self.size)


def _listing(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _files(entries: list[os.DirEntry[str]], kind: int, is_ours: Callable[[str], object]) -> list[Item]:
    items = []
    for entry in entries:
        if is_ours(entry.name) and entry.is_file(follow_symlinks=False):
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            items.append(Item(status.st_mtime_ns, kind, entry.path, status.st_size))
    return items


def _keys(entries: list[os.DirEntry[str]]) -> list[str]:
    return [each.name for each in entries if layout.is_file_key(each.name) and each.is_dir(follow_symlinks=False)]


def file_keys(root: str) -> list[str]:
    return _keys(_listing(root))


def scan_file(root: str, key: str) -> list[Item]:
    """One file's blocks, then its info and its folder, which count as used when any of the blocks was."""
    path = os.path.join(root, key)
    entries = _listing(path)
    blocks = _files(entries, BLOCK, layout.is_block)
    infos = _files(entries, INFO, layout.INFO.__eq__)
    try:
        used = max(blocks + infos).used if blocks or infos else os.stat(path).st_mtime_ns
    except FileNotFoundError:
        return []
    return [*blocks, *(info._replace(used=used) for info in infos), Item(used, FOLDER, path, 0)]


def scan(root: str) -> list[Item]:
    """Everything. Temporaries come first, so one that is renamed meanwhile may be seen twice but is never missed."""
    entries = _listing(root)
    items = _files(entries, TEMPORARY, layout.is_temporary)
    for key in _keys(entries):
        items += scan_file(root, key)
    return items


def total_cost(items: Iterable[Item]) -> int:
    return EMPTY_COST + sum(item.cost for item in items)


def remove(item: Item) -> bool:
    """False if someone else was first, or if it is a folder that still holds something."""
    try:
        (os.rmdir if item.kind == FOLDER else os.unlink)(item.path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True
