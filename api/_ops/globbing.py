"""Finding the paths that match a pattern, listing no more than is needed."""

import fnmatch
import os
import re
from collections.abc import Iterator

from warmfs._locator import Locator, join
from warmfs._ops.tree import MISSING, Folder, Selection, scan
from warmfs.core.errors import InvalidArgumentError
from warmfs.core.file_info import FileInfo
from warmfs.core.uri import UriLike, split_uri, text_of

MAX_PATTERN = 4096
WILDCARD = re.compile(r"[*?]|\[.+\]")

States = frozenset[int]  # the segments of the pattern that the next name may match
Matches = dict[str, FileInfo]


class _Pattern:
    """Matches a path a name at a time, in all possible ways at once, so that no pattern takes exponential time."""

    def __init__(self, text: str) -> None:
        self.only_folders = text.endswith("/")
        self.segments = text.removesuffix("/").split("/")
        # fnmatch translates `*` so that it never backtracks far.
        self._matchers = [re.compile(fnmatch.translate(segment)).match for segment in self.segments]
        self.start = self._with_empty_matches({0})

    def _with_empty_matches(self, states: set[int]) -> States:
        """Adds the state after each `**`, which may match no name at all."""
        for state, segment in enumerate(self.segments):
            if state in states and segment == "**":
                states.add(state + 1)
        return frozenset(states)

    def after(self, states: States, name: str, *, through_link: bool = False) -> States:
        following = set()
        for state in states - {len(self.segments)}:
            if self.segments[state] == "**":
                following.add(state + 1 if through_link else state)  # `**` ends at a link, which could form a loop
            elif self._matchers[state](name):
                following.add(state + 1)
        return self._with_empty_matches(following)


class _Matcher(Selection):
    """What a pattern selects in one folder, given the states that the folder's own path has led to."""

    def __init__(self, pattern: _Pattern, states: States) -> None:
        self._pattern, self._states = pattern, states
        self._next_segments = [pattern.segments[state] for state in states if state < len(pattern.segments)]

    def wants(self, name: str, info: FileInfo) -> bool:
        pattern = self._pattern
        if pattern.only_folders and not info.is_dir:
            return False
        if not name and self.only_name is None:  # a wildcard does not match the empty name, though it enters it
            return False
        return len(pattern.segments) in pattern.after(self._states, name)

    def inside(self, name: str, info: FileInfo) -> Selection | None:
        below = _Matcher(self._pattern, self._pattern.after(self._states, name, through_link=info.is_link))
        return below if below._next_segments else None

    @property
    def any_depth(self) -> bool:
        return "**" in self._next_segments

    @property
    def prefix(self) -> str:
        literal_starts = [re.split(r"[*?[]", segment)[0] for segment in self._next_segments]
        return os.path.commonprefix(literal_starts)  # noqa: RUF071  # these are names, not paths

    @property
    def only_name(self) -> str | None:
        if len(self._next_segments) != 1 or WILDCARD.search(name := self._next_segments[0]):
            return None
        return name + "/" * self._pattern.only_folders


def glob(locate: Locator, pattern: UriLike) -> Matches:
    """The full URI of each match, with its info."""
    split_uri(pattern)
    if len(text := text_of(pattern)) > MAX_PATTERN:
        raise InvalidArgumentError(f"the pattern is longer than the limit of {MAX_PATTERN} characters")
    login = re.match(r"[^/]*://[^/]*@", text)  # a password may hold wildcard characters
    login_end = login.end() if login else 0
    pattern_start = next((at for at, each in _segments(text, login_end) if WILDCARD.search(each)), None)
    if pattern_start is None:
        return _look_up(locate, locate(pattern).address, text.endswith("/"))
    base = locate(text[:pattern_start] or os.curdir).address
    top = Folder(locate, base if pattern_start else base.removesuffix(os.curdir))
    compiled = _Pattern(text[pattern_start:])
    try:
        entries = scan(top, _Matcher(compiled, compiled.start))
    except MISSING:
        return {}
    matches: Matches = {}
    for parent, name, info in entries:
        address = join(top.address, parent + name + "/" * compiled.only_folders)
        if not info.is_dir or address not in matches:  # `p` beside `p/q` is a file
            matches[address] = info
    return matches


def _segments(text: str, start: int) -> Iterator[tuple[int, str]]:
    for segment in re.compile(r"[^/]+").finditer(text):
        if segment.start() >= start:
            yield segment.start(), segment[0]


def _look_up(locate: Locator, address: str, only_folders: bool) -> Matches:
    try:
        info = locate(address).remote.stat()
    except MISSING:
        return {}
    return {address: info} if info.is_dir or not only_folders else {}
