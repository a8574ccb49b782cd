"""Copying and moving files, folders, the matches of globs, and the standard streams."""

import contextlib
import itertools
import os
import shutil
import sys
from collections import Counter

from warmfs._cli.files import Described, find, list_folder, outermost
from warmfs._cli.output import progress
from warmfs._client import Client
from warmfs._internals import ClientInternals, Location, Progress
from warmfs._locator import join
from warmfs._ops.parallel import CancelToken, map_in_parallel
from warmfs._ops.paths import as_file_name, links_behind, name_of, stays_below
from warmfs.core.errors import (
    AlreadyExistsError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    UnsupportedError,
)
from warmfs.core.file_info import FileInfo

STANDARD_STREAM = "-"
_FILES_AT_ONCE = 16
_PIECE = 2**20
_OUTSIDE = "its copy would lie outside the target"


def from_input(client: Client, target: str) -> None:
    if target.endswith("/") or _is_folder(client, target):
        raise IsDirectoryError("standard input has no name to use in a folder; name the copy")
    with client.open(target, "wb") as file, progress([None]) as advance:
        while data := sys.stdin.buffer.read(_PIECE):
            advance(file.write(data))


def to_output(internals: ClientInternals, source: str) -> None:
    found, _ = find(internals, source)
    if folder := next((address for address, info in found if info.is_dir), None):
        raise IsDirectoryError(f"{internals.locate(folder).shown}: a folder cannot go to standard output")
    for address, _ in found:
        with internals.client.open(address) as file:
            shutil.copyfileobj(file, sys.stdout.buffer, _PIECE)


class Transfer:
    """One `cp` or `mv`."""

    def __init__(self, internals: ClientInternals, *, recursive: bool, moves: bool) -> None:
        self._internals, self._client, self._recursive, self._moves = internals, internals.client, recursive, moves
        self._files: list[tuple[str, str, FileInfo]] = []  # with their targets
        self._tops: list[str] = []  # folders to make, and below, those inside them
        self._folders: list[str] = []
        self._token = CancelToken()
        self._emptied: list[str] = []  # by a move
        self._left_out: list[str] = []

    def run(self, source_text: str, target_text: str) -> None:
        """Of a folder or a glob, it takes all that it can, and then raises if anything was left out."""
        found, globbed = find(self._internals, source_text, or_index=self._recursive)
        pairs = self._targets(found, target_text, globbed)
        for source, target, info in pairs:
            if globbed and target.scheme == "file" and not self._internals.lies_in(target.address, target_text):
                self._left_out.append(f"{source.shown}: {_OUTSIDE}")
            elif info.is_dir:
                self._add_tree(source, target)
            else:
                self._files.append((source.address, target.address, info))
        self._refuse_overwriting_sources()
        for top in self._tops:
            with contextlib.suppress(UnsupportedError):
                self._client.makedirs(top, exist_ok=True)
        map_in_parallel(self._make_folder, self._folders, _FILES_AT_ONCE)
        is_single = not (globbed or found[0][1].is_dir)
        with progress([info.size for *_, info in self._files]) as advance:
            if is_single:
                self._take(*self._files[0], advance)
            else:
                # A link must be read before the link or file that it leads to is moved.
                ordered = sorted(self._files, key=self._links_to_follow, reverse=True)
                for files in [list(group) for _, group in itertools.groupby(ordered, self._links_to_follow)]:
                    map_in_parallel(
                        lambda it: self._try_to_take(*it, advance), files, _FILES_AT_ONCE, token=self._token
                    )
        for folder in sorted(set(self._emptied) - {*self._tops, *self._folders}, key=len, reverse=True):
            with contextlib.suppress(NotFoundError, FailedPreconditionError, UnsupportedError):  # or not emptied
                self._client.rmdir(folder)
        if left_out := self._left_out:
            done = "moved" if self._moves else "copied"
            raise Error(f"{min(left_out)} ({len(left_out)} left out, and the rest {done})")

    def _links_to_follow(self, file: tuple[str, str, FileInfo]) -> int:
        if not file[2].is_link:
            return 0
        _, _, scheme, path, _ = self._internals.locate(file[0])
        return len(links_behind(path)) if scheme == "file" else 1

    def _refuse_overwriting_sources(self) -> None:
        def place(address: str) -> tuple[str, str]:
            _, _, scheme, path, _ = self._internals.locate(address)
            return scheme, os.path.realpath(path) if scheme == "file" else path

        pairs = [(place(source), place(target), target) for source, target, _ in self._files]
        sources = {source for source, _, _ in pairs}
        if clash := next(
            (address for source, target, address in pairs if target != source and target in sources), None
        ):
            shown = self._internals.locate(clash).shown
            raise InvalidArgumentError(f"{shown}: it is both a source and another file's target; nothing was written")
        source_of: dict[tuple[str, str], tuple[str, str]] = {}
        for source, target, address in pairs:
            if source_of.setdefault(target, source) != source:
                shown = self._internals.locate(address).shown
                raise InvalidArgumentError(f"{shown}: a link makes it the target of two files; nothing was written")

    def _targets(self, found: list[Described], text: str, globbed: bool) -> list[tuple[Location, Location, FileInfo]]:
        locate, pairs, is_folder = self._internals.locate, [], _is_folder(self._client, text)
        target = locate(text)
        if globbed and not (is_folder or text.endswith("/")):
            raise NotDirectoryError(f"{target.shown}: the matches of a glob go into a folder; end its name with /")
        for source, info in ((locate(address), info) for address, info in outermost(found)):
            name = name_of(source.address)
            if info.is_dir and not self._recursive:
                raise IsDirectoryError(f"{source.shown}: it is a folder; use cp -r")
            if self._moves and info.is_dir and info.is_link:
                raise InvalidArgumentError(f"{source.shown}: it is a link to a folder, which mv does not move")
            if self._moves and source.scheme == "file" and name in (".", ".."):
                raise InvalidArgumentError(f'{source.shown}: refusing to move "." or ".."; name the folder')
            goes_inside = is_folder or globbed or (text.endswith("/") and not info.is_dir)
            has_name = stays_below(name) and "/" not in name
            if goes_inside and not has_name and (globbed or not info.is_dir):
                raise InvalidArgumentError(f"{source.shown}: it has no name to use in a folder; name the copy")
            pairs.append((source, locate(join(target.address, name)) if goes_inside and has_name else target, info))
        [(shared, count)] = Counter(each.shown for _, each, _ in pairs).most_common(1)
        if count > 1:
            raise InvalidArgumentError(f"{shared}: {count} matches would all get this name; nothing was written")
        if globbed and not is_folder:
            self._tops.append(target.address)
        return pairs

    def _add_tree(self, source: Location, target: Location) -> None:
        internals, folders = self._internals, []
        if internals.lies_in(target.address, source.address):
            raise InvalidArgumentError(f"{source.shown}: a folder cannot be copied into itself")
        for path, info in list_folder(internals, source.address):
            name = as_file_name(source.scheme, path.removesuffix("/"))
            old, new = join(source.address, path.removesuffix("/")), join(target.address, name)
            if not stays_below(name):
                cause = 'its name has an empty, "." or ".." part' if not info.is_dir else ""
            elif info.is_dir and info.is_link:
                cause = "it is a link to a folder"
            elif target.scheme == "file" and not internals.lies_in(new, target.address):
                cause = _OUTSIDE
            elif info.is_dir:
                folders.append((old, new))
                continue
            else:
                self._files.append((old, new, info))
                continue
            if cause:
                self._left_out.append(f"{join(source.shown, path)}: {cause}")
        self._tops.append(target.address)
        self._folders += [new for _, new in folders]
        if self._moves:
            self._emptied += [source.address, *(old for old, _ in folders)]

    def _make_folder(self, address: str) -> None:
        # If the folder cannot be made, copying its files reports the cause.
        with contextlib.suppress(UnsupportedError, AlreadyExistsError, NotDirectoryError):
            self._client.makedirs(address, exist_ok=True)

    def _try_to_take(self, source: str, target: str, info: FileInfo, advance: Progress) -> None:
        try:
            self._take(source, target, info, advance)
        except (FailedPreconditionError, InvalidArgumentError, NotFoundError) as error:
            self._left_out.append(str(error))  # the cause is in this one file, so the others may still be taken

    def _take(self, source: str, target: str, info: FileInfo, advance: Progress) -> None:
        reported = 0

        def report(count: int) -> None:
            nonlocal reported
            if self._token.cancelled:
                raise Error("the copy was interrupted")
            reported += count
            advance(count)

        (self._internals.move if self._moves else self._internals.copy)(source, target, report)
        advance(max(0, (info.size or 0) - reported))  # a copy on the server reports nothing


def _is_folder(client: Client, uri: str) -> bool:
    try:
        return client.isdir(uri)
    except PermissionDeniedError:  # credentials may allow writing alone
        return uri.endswith("/")
