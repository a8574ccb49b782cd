"""The client's listings. Readahead across files is told their order, since programs often read them in it."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

from warmfs._locator import Locator, join
from warmfs._ops import globbing
from warmfs._ops.tree import EVERYTHING, Entry, Folder, ToDepth, scan
from warmfs._ops.walking import Walker
from warmfs.core.errors import Error
from warmfs.core.file_info import FileInfo
from warmfs.core.uri import UriLike, text_of

_MOST_ENTRIES_AHEAD = 256
_PATHS_AT_ONCE = 4096  # under readahead's lock


def listdir(locate: Locator, uri: UriLike) -> list[str]:
    address, files, folders = locate(uri).address, set[str](), set[str]()
    for name, info in Folder(locate, address).children():
        (folders if info.is_dir else files).add(name)
    expect(locate, (join(address, name) for name in sorted(files)))
    return sorted(files | folders)


def walk(locate: Locator, uri: UriLike) -> Iterator[tuple[str, list[str], list[str]]]:
    continues = False
    for step in Walker().walk(Folder(locate, text_of(uri))):
        if files := sorted(step.files):
            expect(locate, (join(step.address, name) for name in files), continues=continues)
            continues = True
        yield step.address, step.to_enter, files


def glob(locate: Locator, pattern: UriLike) -> list[str]:
    uris = sorted(matches := globbing.glob(locate, pattern))
    expect(locate, (uri for uri in uris if not matches[uri].is_dir))
    return uris


def scandir(locate: Locator, address: str, recursive: bool) -> Iterator[tuple[str, FileInfo]]:
    """It stays as many entries ahead of the caller as the caller has taken, so that their order is known in time."""
    entries = scan(Folder(locate, address), EVERYTHING if recursive else ToDepth(1))
    ahead: deque[tuple[str, FileInfo]] = deque()
    taken, failure, has_more = 0, None, True
    while ahead or has_more:
        if has_more and len(ahead) <= min(taken, _MOST_ENTRIES_AHEAD) // 2:
            batch: list[Entry] = []
            try:
                batch.extend(itertools.islice(entries, wanted := min(taken, _MOST_ENTRIES_AHEAD) // 2 + 1))
            except Error as error:
                failure = error
            pairs = [(join(address, each.parent + (each.name or "/")), each.info) for each in batch]
            expect(locate, [uri for uri, info in pairs if not info.is_dir], continues=taken > 0)
            ahead += pairs
            has_more = len(batch) == wanted
        if ahead:
            taken += 1
            yield ahead.popleft()
    if failure:
        raise failure


def expect(locate: Locator, uris: Iterable[str], *, continues: bool = False) -> None:
    """Takes files of one scheme, in order. With `continues`, they follow those of the last call."""
    uris = iter(uris)
    while batch := list(itertools.islice(uris, _PATHS_AT_ONCE)):
        first = locate(batch[0])
        if not first.remote.handle.kind.cacheable or first.options.readahead != "auto":
            return
        paths = [uri.partition("://")[2] for uri in batch]
        locate.runtime.engine.next_files.listed(first.remote.handle.scheme, paths, continues=continues)
        continues = True
