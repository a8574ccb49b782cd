"""Folders on a store that has only keys: one exists while a key, or a marker such as `d/`, lies below it."""

import errno
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from warmfs.core.errors import (
    AlreadyExistsError,
    DataLossError,
    IsDirectoryError,
    NotDirectoryError,
    PermissionDeniedError,
    ResourceExhaustedError,
)
from warmfs.core.file_info import FileInfo
from warmfs.registry.appending import look_up
from warmfs.registry.plugin import FileSystem

FOLDER = FileInfo(size=0, is_dir=True)
SOURCE_KEPT = "the source changed after it was copied, so it was kept"
MOST_EMPTY_PAGES = 10_000  # in a row. Stores do send some, as they pass over deleted keys.

Entry = tuple[str, FileInfo]


class Page(NamedTuple):
    entries: list[Entry]  # whole keys; a common prefix keeps its final slash
    token: str  # asks for the next page; empty on the last


class ObjectStore(FileSystem):
    """Builds the folder operations from `stat`, `scandir` and `delete`, with the errors of `os`."""

    def delete(self, path: str) -> None:
        """Deletes exactly this key, through `retry`. One that is not there is no error."""
        raise NotImplementedError

    def remove(self, path: str) -> None:
        try:
            if self.retry(lambda: self.stat(path)).is_dir:
                raise IsDirectoryError("it is a folder; use rmdir or rmtree")
        except PermissionDeniedError:
            pass  # credentials may allow deleting and not reading
        self.delete(path)

    def mkdir(self, path: str) -> None:
        """Writes nothing."""
        if look_up(self, path):
            raise AlreadyExistsError("it already exists")

    def rmdir(self, path: str) -> None:
        if not self.retry(lambda: self.stat(path)).is_dir:
            raise NotDirectoryError("it is a file")
        if next(self.scandir(path), None):
            raise OSError(errno.ENOTEMPTY, "the folder is not empty; use rmtree")
        self.delete(as_folder(path))

    def _listing(self, prefix: str, fetch: Callable[[str], Page]) -> Iterator[Entry]:
        """The entries of all pages of the keys below `prefix`. `fetch` takes a page's token, and is retried."""
        token, used, empty = "", set(), 0
        while True:
            entries, token = self.retry(functools.partial(fetch, token))
            if not all(key.startswith(prefix) for key, _ in entries):
                raise DataLossError("the store listed a key from outside the folder")
            yield from entries
            if not token:
                return
            if token in used:
                raise DataLossError("the store's listing goes round in a circle: it repeated a continuation token")
            used.add(token)
            empty = 0 if entries else empty + 1
            if empty > MOST_EMPTY_PAGES:
                raise ResourceExhaustedError(
                    f"the store's listing has more than the limit of {MOST_EMPTY_PAGES:,} empty pages in a row"
                )


def as_folder(path: str) -> str:
    return path if not path or path.endswith("/") else path + "/"
