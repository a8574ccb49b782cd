"""The tree lister. Whatever lists a folder does it through `Folder`, so that these rules hold everywhere:

- A folder that only the keys below it imply is listed like any other. A marker is its folder, not a child of it.
- The empty name is a folder of its own, as in `d//f`. A name may be both a file and a folder, as with `p` and `p/q`.
- A link to a folder is listed, and entered only if a `Selection` or a `Walker` asks for that.
- A missing top folder raises one of `MISSING` from the call itself. A folder below it that has vanished is empty.
- Every other error is raised, and so is any error after a listing's first entry, since that listing is incomplete.
- A listing answers stats for a while, if its plugin allows that.

`scan` gives the entries of a tree one by one, and `walking.walk` gives them a folder at a time.
"""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from warmfs._locator import Locator, join
from warmfs._ops.parallel import map_in_parallel
from warmfs._ops.split_listing import Pairs as Pairs
from warmfs._ops.split_listing import SplitListing
from warmfs._runtime import ResolvedUri
from warmfs.core.abilities import Ability
from warmfs.core.errors import NotDirectoryError, NotFoundError, PermissionDeniedError, UnsupportedError
from warmfs.core.file_info import FOLDER, FileInfo

MISSING = (NotFoundError, NotDirectoryError)

_LISTINGS_AT_ONCE = 16
_FOLDERS_PER_ROUND = 256  # a round's listings are held in memory until all of them have arrived
_FEWEST_FOLDERS_FOR_FLAT = 3
_PAGE = 1000  # keys
_LISTINGS_PER_PAGE = 8  # pages come one after another, so each must spare several listings, which run in parallel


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
        folder = self.locate(self.address)
        return self._begin(self._answering_stats(folder, folder.remote.scandir(prefix)))

    @property
    def lists_by_prefix(self) -> bool:
        return Ability.PREFIX_LISTING in self.locate(self.address).remote.abilities

    def keys(self, prefix: str = "", *, answers_stats: bool = True) -> Pairs | None:
        """What is stored below it, by relative path, or None if the store has no flat listing.

        A marker ends in "/", and this folder's own is "". Folders that have no marker are left out.
        """
        listing = (folder := self.locate(self.address)).remote.scantree(prefix)
        try:
            keys = self._begin(self._answering_stats(folder, listing) if answers_stats else listing)
        except UnsupportedError:
            return None
        return itertools.starmap(_normalised, keys)

    def descendants(self, selection: Selection = EVERYTHING) -> Iterator[Entry] | None:
        """The entries at any depth, or None if the store has no flat listing. Those of one folder come together."""
        if (keys := self.keys()) is None:
            return None
        if self.lists_by_prefix:
            keys = SplitListing(self._part, self._children_below).go_on(keys, [])
        return _entries_from_keys(self.path, keys, selection)

    def look_up(self, name: str) -> FileInfo | None:
        """Asks the store about one name, which needs no permission to list."""
        try:
            return self.locate(join(self.address, name)).remote.stat()
        except MISSING:
            return None

    def _part(self, prefix: str) -> Pairs:
        """As for any folder below the top, what has vanished is empty."""
        return self._replace(path=self.path or "/").keys(prefix) or iter(())

    def _children_below(self, path: str) -> Pairs:
        """None of them, if the credentials may list only flat."""
        try:
            return Folder(self.locate, join(self.address, path), self.path + path or "/").children()
        except PermissionDeniedError:
            return iter(())

    def _answering_stats(self, folder: ResolvedUri, listing: Pairs) -> Pairs:
        if Ability.STAT_BY_LISTING not in folder.remote.abilities or not (max_age := folder.read_options.max_age):
            yield from listing
            return
        services, start = self.locate.runtime.engine.services, join(folder.remote.path, "")
        take, began = services.checks.listing_sink(folder.remote, max_age), services.now()
        for name, info in listing:
            take(start + name, info, began)
            yield name, info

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
    subfolders: dict[str, Selection] = {}
    count = 0
    for name, info in children:
        count += 1
        if selection.wants(name, info):
            yield Entry(folder.path, name, info)
        if info.is_dir and (below := selection.inside(name, info)):
            subfolders[name] = below
    if len(subfolders) >= max(_FEWEST_FOLDERS_FOR_FLAT, count / 2) and folder.lists_by_prefix:
        with contextlib.suppress(_TooCostly, PermissionDeniedError, *MISSING):
            yield from _flat_while_cheaper(folder, subfolders)
    pending += [(folder.child(name), below) for name, below in subfolders.items()]


class _TooCostly(Exception):
    pass


def _flat_while_cheaper(folder: Folder, subfolders: dict[str, Selection]) -> Iterator[Entry]:
    """Lists subfolders by one flat listing, and takes out those that it finishes. It wastes at most one page."""
    spared = 0

    def within_allowance(keys: Pairs) -> Pairs:
        for count, pair in enumerate(keys, 1):
            yield pair
            if count >= _PAGE * (1 + spared // _LISTINGS_PER_PAGE):
                raise _TooCostly

    if (keys := folder.keys(os.path.commonprefix(list(subfolders)))) is None:  # noqa: RUF071 (these are names)
        return
    for (name, slash), group in itertools.groupby(within_allowance(keys), lambda pair: pair[0].partition("/")[:2]):
        if slash and (selection := subfolders.get(name)):
            below, entries, parent = ((key[len(name) + 1 :], info) for key, info in group), [], None
            for entry in _entries_from_keys(folder.child(name).path, below, selection):
                entries.append(entry)
                spared, parent = spared + (entry.parent != parent), entry.parent
            spared += not entries
            del subfolders[name]
            yield from entries
    subfolders.clear()
