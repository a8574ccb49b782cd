"""Walking a tree a folder at a time, under the rules of `tree`, so that the caller can prune it as it goes."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from warmfs._ops.tree import MISSING, Entry, Folder, Pairs
from warmfs.core.errors import Error
from warmfs.core.file_info import FileInfo

_UNDESCRIBED = FileInfo(size=None)


@dataclass
class _Contents:
    """What is directly in one folder."""

    files: dict[str, FileInfo] = field(default_factory=dict)
    folders: dict[str, FileInfo] = field(default_factory=dict)

    def add(self, name: str, info: FileInfo, details: bool) -> None:
        if info.is_dir:
            self.folders[name] = info
        else:
            self.files[name] = info if details else _UNDESCRIBED


class Step(NamedTuple):
    """One folder of a walk. Going top down, the caller may change `to_enter` to prune or reorder the rest."""

    address: str  # these two are as in `Folder`
    path: str
    files: dict[str, FileInfo]
    folders: dict[str, FileInfo]  # links to folders too
    to_enter: list[str]


_Subtree = dict[str, _Contents]  # by `Folder.path`


@dataclass(frozen=True, kw_only=True)
class Walker:
    """Walks trees. It holds the contents of the folders above the current one, and at most `lookahead` more entries."""

    top_down: bool = True
    max_depth: int | None = None  # at 1, only the top is listed
    details: bool = False  # whether to keep each file's info, which takes several times the memory of its name
    follow_links: bool = False
    lookahead: int = 250_000  # entries of a flat listing to hold; with 0, each folder is listed by itself
    on_error: Callable[[OSError], object] | None = None  # if it returns, the folder that failed is left out

    def walk(self, top: Folder) -> Iterator[Step]:
        """An error in the first request for `top` is raised from this call, and does not go to `on_error`."""
        return self._steps(top, top.children())

    def _steps(self, top: Folder, children: Pairs) -> Iterator[Step]:
        # A stack in place of recursion, since a tree may be deeper than Python's own stack. Each level holds a folder
        # that has been listed, and its subfolders that are still to be entered.
        levels: list[tuple[Step | None, Iterator[tuple[Folder, _Subtree]]]] = [(None, iter([(top, {})]))]
        while levels:
            if (following := next(levels[-1][1], None)) is None:
                finished, _ = levels.pop()
                if finished and not self.top_down:
                    yield finished
                continue
            folder, subtree = following
            listed_ahead = subtree.pop(folder.path, None)
            if contents := listed_ahead or self._list(folder, children if folder is top else None):
                step = Step(folder.address, folder.path, contents.files, contents.folders, sorted(contents.folders))
                if self.top_down:
                    yield step
                subfolders = self._subfolders(folder, step, subtree if listed_ahead else None)
                levels.append((step, iter(()) if len(levels) == self.max_depth else subfolders))

    def _list(self, folder: Folder, children: Pairs | None) -> _Contents | None:
        contents = _Contents()
        try:
            for name, info in children or folder.children():
                contents.add(name, info, self.details)
        except Error as error:
            if self.on_error is None:
                raise
            self.on_error(error)
            return None
        return contents

    def _subfolders(self, folder: Folder, step: Step, subtree: _Subtree | None) -> Iterator[tuple[Folder, _Subtree]]:
        """The folders to enter, each with what is already known of the tree below it."""
        folders, flat = step.folders, None
        # A flat listing cannot leave out what the caller has pruned, and saves nothing on a single subfolder.
        if subtree is None and self.lookahead and len(step.to_enter) == len(folders) > 1:
            flat = _FlatListing(folder, self.lookahead, self.details)
        for name in step.to_enter:
            if self.follow_links or name not in folders or not folders[name].is_link:
                yield folder.child(name), flat.take(name) if flat else subtree or {}


class _FlatListing:
    """One flat listing of a folder, handed out a subfolder at a time. It stops for good once it holds `limit`."""

    def __init__(self, folder: Folder, limit: int, details: bool) -> None:
        self._top, self._limit, self._details = folder.path, limit, details
        self._entries: Iterator[Entry] | None = None
        with contextlib.suppress(*MISSING):  # it has been emptied since it was listed
            self._entries = folder.descendants()
        self._subtrees: dict[str, _Subtree] = {}
        self._sizes: Counter[str] = Counter()
        self._held = 0
        self._incomplete: str | None = None  # the subfolder that the listing has reached

    def take(self, name: str) -> _Subtree:
        """Empty if the subfolder must be listed by itself."""
        while self._entries and (name not in self._subtrees or name == self._incomplete):
            if entry := next(self._entries, None):
                self._add(entry)
            else:
                self._entries = self._incomplete = None
        self._held -= self._sizes.pop(name, 0)
        subtree = self._subtrees.pop(name, {})
        return {} if name == self._incomplete else subtree

    def _add(self, entry: Entry) -> None:
        path = entry.path
        subfolder, slash, _ = path[len(self._top) :].partition("/")
        self._incomplete = subfolder if slash else None
        if not slash:
            return
        subtree = self._subtrees.setdefault(subfolder, {})
        if entry.info.is_dir:
            subtree.setdefault(path, _Contents())
        if entry.parent != self._top:
            subtree[entry.parent].add(entry.name, entry.info, self._details)
        self._sizes[subfolder] += 1
        self._held += 1
        if self._held >= self._limit:
            self._entries = None
