"""Finding the paths that match a pattern, listing no more than is needed."""

import contextlib
import fnmatch
import itertools
import os
import re
from collections.abc import Iterator

from warmfs._files import opening
from warmfs._locator import Locator, join
from warmfs._ops.parallel import map_in_parallel
from warmfs._runtime import ResolvedUri
from warmfs.core.errors import InvalidArgumentError, NotDirectoryError, NotFoundError, UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.core.uri import UriLike, split_uri

MAX_PATTERN = 4096
MAGIC = re.compile(r"[*?]|\[.+\]")
_FOLDER = FileInfo(size=0, is_dir=True)
_LISTINGS_AT_ONCE = 16

States = frozenset[int]  # the segments of the pattern that the next name may match
Matches = dict[str, FileInfo]


class _Pattern:
    """Matches a path a name at a time, in all possible ways at once, so that no pattern takes exponential time."""

    def __init__(self, text: str) -> None:
        self.only_folders = text.endswith("/")
        self.segments = text.removesuffix("/").split("/")
        # fnmatch translates `*` so that it never backtracks far.
        self._matchers = [re.compile(fnmatch.translate(segment)).match for segment in self.segments]
        self.start = self._skipping({0})

    def _skipping(self, states: set[int]) -> States:
        for state, segment in enumerate(self.segments):
            if state in states and segment == "**":
                states.add(state + 1)
        return frozenset(states)

    def after(self, states: States, name: str, *, through_link: bool = False) -> States:
        following = set()
        for state in states - {len(self.segments)}:
            if self.segments[state] == "**":
                following.add(state + 1 if through_link else state)  # a link could lead round in a circle
            elif self._matchers[state](name):
                following.add(state + 1)
        return self._skipping(following)

    def accepts(self, states: States, info: FileInfo) -> bool:
        return len(self.segments) in states and (info.is_dir or not self.only_folders)

    def expected(self, states: States) -> list[str]:
        return [self.segments[state] for state in states if state < len(self.segments)]


def glob(locate: Locator, pattern: UriLike) -> Matches:
    """The full URI of each match, with its info."""
    split_uri(pattern)
    if len(text := os.fspath(pattern)) > MAX_PATTERN:
        raise InvalidArgumentError(f"the pattern is longer than the limit of {MAX_PATTERN} characters")
    login = re.match(r"[^/]*://[^/]*@", text)  # a password is no pattern
    literal = login.end() if login else 0
    magic = next((at for at, each in _segments(text, literal) if MAGIC.search(each)), None)
    if magic is None:
        return _look_up(locate, locate(pattern).address, text.endswith("/"))
    base = locate(text[:magic] or os.curdir).address
    compiled = _Pattern(text[magic:])
    matches: Matches = {}
    level = [(base.removesuffix(os.curdir) if not magic else base, compiled.start)]
    while level:
        results = map_in_parallel(
            lambda each: _visit(locate, compiled, *each), level, min(len(level), _LISTINGS_AT_ONCE)
        )
        level = [below for _, deeper in results for below in deeper]
        for found, _ in results:
            matches |= found
    return matches


def _segments(text: str, start: int) -> Iterator[tuple[int, str]]:
    for segment in re.compile(r"[^/]+").finditer(text):
        if segment.start() >= start:
            yield segment.start(), segment[0]


def _look_up(locate: Locator, address: str, only_folders: bool) -> Matches:
    try:
        info = opening.stat(locate.runtime, locate(address), fresh=True)
    except (NotFoundError, NotDirectoryError):
        return {}
    return {address: info} if info.is_dir or not only_folders else {}


def _visit(
    locate: Locator, pattern: _Pattern, address: str, states: States
) -> tuple[Matches, list[tuple[str, States]]]:
    """The matches in one folder, and the folders to look in next."""
    expected, suffix = pattern.expected(states), "/" * pattern.only_folders
    if len(expected) == 1 and not MAGIC.search(name := expected[0]):
        states, below = pattern.after(states, name), join(address, name or "/")
        if pattern.expected(states):
            return {}, [(below, states)]
        return _look_up(locate, below + suffix, pattern.only_folders), []
    resolved = locate(address)
    heads = [re.split(r"[*?[]", segment)[0] for segment in expected]
    prefix = "".join(
        same[0] for same in itertools.takewhile(lambda same: len(set(same)) == 1, zip(*heads, strict=False))
    )
    matches: Matches = {}
    deeper = []
    with contextlib.suppress(NotFoundError, NotDirectoryError):
        if "**" in expected:
            with contextlib.suppress(UnsupportedError):
                return _match_flat(pattern, resolved, address, states), []
        for name, info in resolved.remote.scandir(prefix):
            following = pattern.after(states, name, through_link=info.is_link)
            if name and pattern.accepts(following, info):
                _note(matches, join(address, name) + suffix, info)
            if info.is_dir and pattern.expected(following):
                deeper.append((join(address, name or "/"), following))
    return matches, deeper


def _match_flat(pattern: _Pattern, resolved: ResolvedUri, address: str, start: States) -> Matches:
    matches: Matches = {}
    suffix = "/" * pattern.only_folders
    trail: list[tuple[str, States]] = []  # the folders of the last entry, which the next mostly shares
    for path, info in resolved.remote.scantree():
        *parents, name = path.split("/")
        for depth, parent in enumerate(parents):
            if depth >= len(trail) or trail[depth][0] != parent:
                trail[depth:] = [(parent, pattern.after(trail[depth - 1][1] if depth else start, parent))]
                if parent and pattern.accepts(trail[depth][1], _FOLDER):
                    _note(matches, join(address, "/".join(parents[: depth + 1])) + suffix, _FOLDER)
        if name and pattern.accepts(pattern.after(trail[len(parents) - 1][1] if parents else start, name), info):
            _note(matches, join(address, path), info)
    return matches


def _note(matches: Matches, address: str, info: FileInfo) -> None:
    if not info.is_dir or address not in matches:  # `p` beside `p/q` is a file
        matches[address] = info
