"""The tree lister. Whatever lists a folder does it through `Folder`, so that these rules hold everywhere:

- A folder that only the keys below it imply is listed like any other. A marker is its folder, not a child of it.
- The empty name is a folder of its own, as in `d//f`. A name may be both a file and a folder, as with `p` and `p/q`.
- A link to a folder is listed, and entered only if a `Selection` or a `Walker` asks for that.
- A missing top folder raises one of `MISSING` from the call itself. A folder below it that has vanished is empty.
- Every other error is raised, and so is any error after a listing's first entry, since that listing is incomplete.

`scan` gives the entries of a tree one by one, and `walking.walk` gives them a folder at a time.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from warmfs._locator import Locator, join
from warmfs._ops.parallel import map_in_parallel
from warmfs.core.errors import NotDirectoryError, NotFoundError, UnsupportedError
from warmfs.core.file_info import FileInfo

MISSING = (NotFoundError, NotDirectoryError)
FOLDER = FileInfo(size=0, is_dir=True)

_LISTINGS_AT_ONCE = 16
_FOLDERS_PER_ROUND = 256  # a round's listings are held in memory until all of them have arrived

Pairs = Iterator[tuple[str, FileInfo]]


class Entry(NamedTuple):
    """A file or folder in a tree."""

    parent: str  # the `Folder.path` of the folder that holds it
    name: str
    info: FileInfo

    @property
    def path(self) -> str:
        """Relative to the top of the tree. A folder's ends in "/"."""
        return f"{self.parent}{self.name}/" if self.info.is_dir else self.parent + self.name


class Selection:
    """What is wanted of one folder and of the tree below it. This base class wants everything, and enters no link.

    `wants` and `inside` decide the result. The properties only help the lister to make fewer requests.
    """

    def wants(self, name: str, info: FileInfo) -> bool:
        return True

    def inside(self, name: str, info: FileInfo) -> "Selection | None":
        """What is wanted of a subfolder, or None to stay out of it."""
        return None if info.is_link else self

    @property
    def any_depth(self) -> bool:
        """Whether entries may be wanted however deep they lie, so that a flat listing wastes nothing."""
        return True

    @property
    def prefix(self) -> str:
        """What every name starts with that is wanted or entered."""
        return ""

    @property
    def only_name(self) -> str | None:
        """The one name that is wanted, or else entered, if there is one. With a final "/" it must be a folder."""
        return None


EVERYTHING = Selection()


@dataclass(frozen=True)
class ToDepth(Selection):
    """Everything down to a depth. At depth 1 that is the folder's own children."""

    depth: int

    def inside(self, name: str, info: FileInfo) -> Selection | None:
        return None if info.is_link or self.depth == 1 else ToDepth(self.depth - 1)

    @property
    def any_depth(self) -> bool:
        return False


class Folder(NamedTuple):
    """A folder in a tree, and the ways to list it. A listing makes its first request at once, and the rest lazily."""

    locate: Locator
    address: str  # a URI or local path, spelt as the caller spelt the top
    path: str = ""  # relative to the top, with a final "/"; empty for the top itself

    def child(self, name: str) -> "Folder":
        return Folder(self.locate, join(self.address, name or "/"), f"{self.path}{name}/")

    def children(self, prefix: str = "") -> Pairs:
        """The names directly in it. Those that do not start with `prefix` may be left out."""
        return self._begin(self.locate(self.address).remote.scandir(prefix))

    def keys(self) -> Pairs | None:
        """What is stored below it, by relative path, or None if the store has no flat listing.

        A marker ends in "/", and this folder's own is "". Folders that have no marker are left out.
        """
        try:
            keys = self._begin(self.locate(self.address).remote.scantree())
        except UnsupportedError:
            return None
        return itertools.starmap(_normalised, keys)

    def descendants(self, selection: Selection = EVERYTHING) -> Iterator[Entry] | None:
        """The entries at any depth, or None if the store has no flat listing. Those of one folder come together."""
        keys = self.keys()
        return None if keys is None else _entries_from_keys(self.path, keys, selection)

    def look_up(self, name: str) -> FileInfo | None:
        """Asks the store about one name, which needs no permission to list."""
        try:
            return self.locate(join(self.address, name)).remote.stat()
        except MISSING:
            return None

    def _begin(self, listing: Pairs) -> Pairs:
        try:
            first = list(itertools.islice(listing, 1))
        except MISSING:
            if not self.path:
                raise
            return iter(())
        return itertools.chain(first, listing)


def _normalised(key: str, info: FileInfo) -> tuple[str, FileInfo]:
    """A plugin may show that a key is a marker by its name alone, or by its info alone."""
    if not key or key.endswith("/"):
        return key, FOLDER
    return (key + "/", FOLDER) if info.is_dir and not info.is_link else (key, info)


def _entries_from_keys(top: str, keys: Pairs, top_selection: Selection) -> Iterator[Entry]:
    # The keys below one folder come together, so only the folders above the latest key need to be remembered.
    ancestors: list[tuple[str, Selection | None]] = [(top, top_selection)]
    for key, info in keys:
        path = top + key
        while not path.startswith(ancestors[-1][0]):
            ancestors.pop()
        parent, selection = ancestors[-1]
        *new_folders, name = path[len(parent) :].split("/")
        for folder in new_folders:
            if selection and selection.wants(folder, FOLDER):
                yield Entry(parent, folder, FOLDER)
            parent, selection = f"{parent}{folder}/", selection and selection.inside(folder, FOLDER)
            ancestors.append((parent, selection))
        if name and selection and selection.wants(name, info):
            yield Entry(parent, name, info)


_Visit = tuple[Folder, Selection]


def scan(top: Folder, selection: Selection = EVERYTHING) -> Iterator[Entry]:
    """The selected entries below `top`, lazily. A folder comes before its contents; there is no other order."""
    pending: list[_Visit] = []
    return itertools.chain(_visit(top, selection, pending), _visit_all(pending))


def _visit_all(pending: list[_Visit]) -> Iterator[Entry]:
    def list_whole(visit: _Visit) -> tuple[list[Entry], list[_Visit]]:
        subfolders: list[_Visit] = []
        return list(_visit(*visit, subfolders)), subfolders

    while pending:
        if len(pending) == 1:
            yield from _visit(*pending.pop(), pending)
            continue
        visits = pending[-_FOLDERS_PER_ROUND:]  # the deepest first, which keeps `pending` short
        del pending[-_FOLDERS_PER_ROUND:]
        for entries, subfolders in map_in_parallel(list_whole, visits, _LISTINGS_AT_ONCE, repeatable=True):
            yield from entries
            pending += subfolders


def _visit(folder: Folder, selection: Selection, pending: list[_Visit]) -> Iterable[Entry]:
    """Chooses how to list one folder. The subfolders that need listings of their own are added to `pending`."""
    if (wanted := selection.only_name) is not None:
        name = wanted.removesuffix("/")
        if below := selection.inside(name, FOLDER):
            pending.append((folder.child(name), below))
            return []
        info = folder.look_up(wanted)
        return [Entry(folder.path, name, info)] if info and selection.wants(name, info) else []
    if selection.any_depth and (entries := folder.descendants(selection)) is not None:
        return entries
    return _select(folder, folder.children(selection.prefix), selection, pending)


def _select(folder: Folder, children: Pairs, selection: Selection, pending: list[_Visit]) -> Iterator[Entry]:
    for name, info in children:
        if selection.wants(name, info):
            yield Entry(folder.path, name, info)
        if info.is_dir and (below := selection.inside(name, info)):
            pending.append((folder.child(name), below))
