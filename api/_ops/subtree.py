"""A folder whose files other programs name by keys: plain paths below it, the same on every store."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from warmfs._locator import Locator, join
from warmfs._ops import listing
from warmfs._ops.paths import WEB, as_file_name
from warmfs._ops.tree import MISSING, Folder, Pairs
from warmfs._runtime import ResolvedUri
from warmfs.core.errors import Error, InvalidArgumentError, NotFoundError, PermissionDeniedError, UnavailableError
from warmfs.core.file_info import FOLDER, FileInfo
from warmfs.core.uri import UriLike
from warmfs.fs_plugins._objectstore.bucket_store import BucketStore
from warmfs.registry.dispatch.remote_file import RemoteFile


class TopMissingError(Error):
    """No NotFoundError, which would pass for an answer about one key."""


class Subtree:
    """Any thread may call it. A folder's key is empty or ends in "/". It does not check where a key leads."""

    def __init__(self, locate: Locator, uri: UriLike) -> None:
        self.locate = locate.including(uri)
        self.top = self.locate(locate(uri).address)
        if self.top.scheme in WEB and {"?", "#"} & set(self.top.address):
            raise InvalidArgumentError(f"{self.top.remote.uri}: a URL with a query or a fragment is no folder")

    def address(self, key: str) -> str:
        return join(self.top.address, quote(key, errors="surrogateescape") if self.top.scheme in WEB else key)

    def file(self, key: str) -> ResolvedUri:
        return self.locate(self.address(key))

    def children(self, folder: str, prefix: str = "") -> Pairs:
        """In no order. A name may come twice, as a file and as a folder."""
        scheme = self.top.scheme
        pairs = Folder(self.locate, self.address(folder)).children(prefix)
        return (
            pair for pair in ((as_file_name(scheme, name), info) for name, info in pairs) if pair[0].startswith(prefix)
        )

    def expect(self, keys: Iterable[str]) -> None:
        """Tells readahead the order in which files are handed to the program."""
        listing.expect(self.locate, map(self.address, keys))

    def is_web_folder(self, key: str) -> bool:
        """To `stat`, a folder on the web is a file: its index page."""
        try:
            return self.top.scheme in WEB and any(self.children(key + "/"))
        except UnavailableError:
            raise
        except Error:  # servers refuse a slash after a file's name in many ways
            return False

    def require_top(self) -> None:
        """Call it when a listing finds no folder. In a bucket that exists, a top with no keys is only empty."""
        store, remote = self.top.remote.handle.plugin, self.top.remote
        try:
            next(self.children(""), None)
        except MISSING as error:
            if not (isinstance(store, BucketStore) and isinstance(error, NotFoundError) and self._has_bucket()):
                raise TopMissingError(f"{remote.uri}: it is no folder, or is gone", filename=remote.uri) from None

    def _has_bucket(self) -> bool:
        bucket = self.top.remote.path.partition("/")[0]
        try:
            return RemoteFile(self.top.remote.handle, bucket).stat().is_dir
        except PermissionDeniedError:  # a policy may allow only the keys below the top
            return True
        except MISSING:
            return False

    def children_in_order(self, folder: str, prefix: str) -> Pairs:
        """By their keys. A store that lists in order is read only a page ahead."""
        keys = ((folder + name + "/" * info.is_dir, info) for name, info in self.children(folder, prefix))
        store, path = self.top.remote.handle.plugin, self.top.remote.path
        if isinstance(store, BucketStore) and (bucket := store.locate(path).bucket) and store.lists_in_order(bucket):
            return _sorted_within(keys, store.page_size)  # a page gives its files before its folders
        return iter(sorted(keys, key=lambda pair: pair[0]))

    def flat(self, folder: str, prefix: str) -> Pairs | None:
        """The stored keys at any depth, markers included. None unless the store lists them, and in order."""
        top = Folder(self.locate, self.address(folder))
        if not isinstance(self.top.remote.handle.plugin, BucketStore) or (keys := top.keys(prefix)) is None:
            return None
        return ((folder + key, FOLDER if info.is_dir else info) for key, info in keys if key.startswith(prefix))


def _sorted_within(pairs: Pairs, window: int) -> Iterator[tuple[str, FileInfo]]:
    numbered = ((key, number, info) for number, (key, info) in enumerate(pairs))
    heap = sorted(itertools.islice(numbered, window))
    for item in numbered:
        key, _, info = heapq.heappushpop(heap, item)
        yield key, info
    yield from ((key, info) for key, _, info in sorted(heap))
