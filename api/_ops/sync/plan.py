"""What a sync has to do, from two listings. Paths are relative, and a folder's ends in "/"."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from warmfs._ops.paths import stays_below
from warmfs.core.file_info import FileInfo

Tree = Mapping[str, FileInfo]


class Plan(NamedTuple):
    files: list[str]  # to copy, unless they are equal already
    folders: list[str]  # to make
    blockers: list[str]  # to remove first, since something of the source's needs their names
    extras: list[str]  # to remove last
    left_out: dict[str, str]  # with the reason


def make_plan(
    source: Tree,
    target: Tree,
    is_in_target: Callable[[str], bool],
    *,
    delete: bool,
    has_literal_keys: bool,
    leads_into_target: Callable[[str], bool] = lambda _: False,
) -> Plan:
    """With `has_literal_keys`, the target is an object store, where `p` and `p/q` do not conflict."""
    left_out, wanted = dict[str, str](), dict[str, FileInfo]()
    for path, info in source.items():
        if not stays_below(path.removesuffix("/")):
            left_out |= {} if info.is_dir else {path: 'its name has an empty, "." or ".." part'}
        elif info.is_dir and info.is_link:
            left_out[path] = "it is a link to a folder"
        elif info.is_link and (info.size is None or leads_into_target(path)):
            left_out[path] = "it is a link that leads nowhere, or into the target"
        else:
            wanted[path] = info
    # A link to a folder is never entered, since it may lead out of the target.
    others = [path for path, info in target.items() if path not in source or (path in wanted and _is_folder_link(info))]
    others = [path for path in others if has_literal_keys or stays_below(path.removesuffix("/"))]
    needed = set() if has_literal_keys else {path.removesuffix("/") for path in wanted}
    # Where letter case or accents are ignored, removing a namesake after the copy would remove the copy. That shows
    # in a name which can be looked up, though it was not listed.
    unlisted = {_folded(path): path for path in needed if delete and path not in target and f"{path}/" not in target}
    in_the_way = {
        path
        for path in (each.removesuffix("/") for each in others)
        if path in needed or (_folded(path) in unlisted and is_in_target(unlisted[_folded(path)]))
    }
    blockers = [path for path in others if not in_the_way.isdisjoint(_with_parents(path))]
    if not delete:
        for path in [path for path in wanted if not in_the_way.isdisjoint(_with_parents(path))]:
            left_out[path] = "the target has a file, folder or link in its way, which only `delete` would remove"
            del wanted[path]
        others, blockers = [], []
    gone = set(blockers)
    folders = [path for path, info in wanted.items() if info.is_dir and (path not in target or path in gone)]
    return Plan(
        sorted(path for path, info in wanted.items() if not info.is_dir),
        [] if has_literal_keys else sorted(folders),
        sorted(blockers),
        sorted(path for path in others if path not in gone),
        left_out,
    )


def _is_folder_link(info: FileInfo) -> bool:
    return info.is_dir and info.is_link


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _with_parents(path: str) -> Iterator[str]:
    path = path.removesuffix("/")
    while path:
        yield path
        path = path.rpartition("/")[0]
