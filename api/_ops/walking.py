"""Walking a tree of folders, in as few requests as the store allows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from warmfs._locator import Locator, join
from warmfs._runtime import ResolvedUri
from warmfs.core.errors import NotDirectoryError, NotFoundError, UnsupportedError

Step = tuple[str, list[str], list[str]]

_MOST_HELD = 250_000  # entries of a flat listing; past that, folders are listed one by one


@dataclass
class _Folder:
    files: set[str] = field(default_factory=set)
    folders: dict[str, "_Folder | None"] = field(default_factory=dict)  # None until it has been listed
    links: set[str] = field(default_factory=set)


class _FlatListing:
    """One flat listing, handed out a subfolder at a time."""

    def __init__(self, resolved: ResolvedUri) -> None:
        self._entries = resolved.remote.scantree()
        self._root = _Folder()
        self._sizes: dict[str, int] = {}
        self._held = 0
        self._current: str | None = None  # the subfolder that the listing is in, which is not complete yet
        self._usable = True

    def take(self, name: str) -> _Folder | None:
        """None if the subfolder must be listed by itself."""
        while self._usable and (name not in self._root.folders or name == self._current):
            try:
                self._add(next(self._entries)[0])
            except StopIteration:
                self._usable, self._current = False, None
            except (UnsupportedError, NotFoundError):
                self._usable = False
        self._held -= self._sizes.pop(name, 0)
        return None if name == self._current else self._root.folders.pop(name, None)

    def _add(self, path: str) -> None:
        *parents, name = path.split("/")
        self._current = parents[0] if parents else None
        if not parents:
            return
        folder = self._root
        for parent in parents:
            below = folder.folders.get(parent)
            if below is None:
                below = folder.folders[parent] = _Folder()
            folder = below
        if name:
            folder.files.add(name)
        self._sizes[parents[0]] = self._sizes.get(parents[0], 0) + 1
        self._held += 1
        self._usable = self._held < _MOST_HELD


def walk(locate: Locator, top: str) -> Iterator[Step]:
    # For each level that is open: the subfolders still to visit, and how to get at their contents.
    levels: list[Iterator[tuple[str, _Folder | None]]] = [iter([(top, None)])]
    while levels:
        if (visit := next(levels[-1], None)) is None:
            levels.pop()
            continue
        address, folder = visit
        resolved = None
        if folder is None:
            resolved = locate(address)
            try:
                folder = _list(resolved)
            except (NotFoundError, NotDirectoryError):
                if len(levels) == 1:
                    raise
                folder = _Folder()  # it was listed, and has gone or never had children
        names = sorted(folder.folders)
        yield address, names, sorted(folder.files)
        # A flat listing cannot leave out what the caller has pruned.
        flat = _FlatListing(resolved) if resolved and len(names) == len(folder.folders) > 1 else None
        levels.append(_subfolders(address, folder, names, flat))


def _subfolders(
    address: str, folder: _Folder, names: list[str], flat: _FlatListing | None
) -> Iterator[tuple[str, _Folder | None]]:
    for name in names:
        if name not in folder.links:
            yield join(address, name or "/"), flat.take(name) if flat else folder.folders.pop(name, None)


def _list(resolved: ResolvedUri) -> _Folder:
    folder = _Folder()
    for name, info in resolved.remote.scandir():
        if not info.is_dir:
            folder.files.add(name)
            continue
        folder.folders[name] = None
        if info.is_link:
            folder.links.add(name)
    return folder
