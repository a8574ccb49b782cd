"""Which folders are served, under which names, and which keys may be reached in them."""

import contextlib
import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

from warmfs._locator import Locator, join
from warmfs._ops.paths import WEB, stays_below
from warmfs._ops.subtree import Subtree
from warmfs._runtime import ResolvedUri
from warmfs.core.errors import InvalidArgumentError, NotDirectoryError, UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.core.uri import UriLike, is_below
from warmfs.fs_plugins._objectstore.store import ObjectStore
from warmfs.registry.plugin import FileSystem

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,254}")
_NAMED = re.compile(r"([^=/\\]*)=(.*)", re.S)
_NOT_UNICODE = re.compile(r"[\ud800-\udfff]")


class Bucket(Subtree):
    """Any thread may call it."""

    def __init__(self, locate: Locator, uri: UriLike, name: str | None) -> None:
        super().__init__(locate, uri)
        remote = self.top.remote
        self._has_literal_keys = issubclass(remote.handle.kind, ObjectStore)
        self._real_top = os.path.realpath(remote.path) if remote.handle.scheme == "file" else None
        lists_flat = remote.handle.kind.scantree is not FileSystem.scantree
        self.may_have_links = not lists_flat and self.top.scheme not in WEB
        self.name = name or self._own_name()
        if self._real_top and not remote.stat().is_dir:
            raise NotDirectoryError(f"{remote.uri}: it is a file; serve its folder", filename=remote.uri)
        # The store and the login are settled now, before this process may be pointed at the endpoint itself.
        self.locate.make_ready(self.top.address).remote.identity()

    def _own_name(self) -> str:
        uri = self.top.remote.uri
        segments = (self._real_top or uri.partition("://")[2]).strip("/").split("/")
        text = segments[0].partition("@")[0] if self._has_literal_keys else segments[-1].rpartition("@")[2]
        if not _NAME.fullmatch(name := re.sub(r"[^A-Za-z0-9._-]", "-", text).lstrip(".-")):
            raise InvalidArgumentError(f"{uri}: it has no name for a bucket; give one, as in NAME=URI", filename=uri)
        return name

    def key_of(self, file: ResolvedUri) -> str | None:
        """None unless the file is in this bucket."""
        start = join(self.top.remote.path, "") if self.top.remote.path else ""
        if file.remote.handle.scheme != self.top.remote.handle.scheme or not file.remote.path.startswith(start):
            return None
        key = file.remote.path.removeprefix(start)
        key = unquote(key) if self.top.scheme in WEB else key
        return key if self.admits(key) else None

    def admits(self, key: str) -> bool:
        """Whether no store or proxy could take the key for a name outside. A folder's is judged as its name is."""
        parts = key.removesuffix("/").split("/")
        # In an object store, `d//f` is a key like any other.
        return not _NOT_UNICODE.search(key) and all(
            stays_below(part) or (not part and self._has_literal_keys) for part in parts
        )

    def lists(self, key: str, info: FileInfo) -> bool:
        """A link counts only if it is to a file in the same local folder tree."""
        if info.is_link and (info.is_dir or info.size is None or not self._stays_inside(key)):
            return False
        return self.admits(key)

    def leads_outside(self, key: str) -> bool:
        """Whether a link on the way to an admitted key may leave the bucket. It may make requests."""
        if self._real_top or not self.may_have_links:
            return bool(self._real_top) and not self._stays_inside(key)
        folder = ""
        with contextlib.suppress(UnsupportedError):  # only a listing shows links, and a store that has links has that
            for part in filter(None, key.split("/")):
                if any(info.is_link for name, info in self.children(folder, part) if name == part):
                    return True
                folder += part + "/"
        return False

    def _stays_inside(self, key: str) -> bool:
        top = self._real_top
        return top is not None and is_below(os.path.realpath(os.path.join(self.top.remote.path, key)), top)


def buckets_for(locate: Locator, arguments: Sequence[UriLike]) -> dict[str, Bucket]:
    if not arguments:
        raise InvalidArgumentError("give at least one folder to serve, as URI or NAME=URI")
    buckets: dict[str, Bucket] = {}
    for argument in arguments:
        name, uri = split_name(argument) if isinstance(argument, str) else (None, argument)
        bucket = Bucket(locate, uri, name)
        if buckets.setdefault(bucket.name, bucket) is not bucket:
            raise InvalidArgumentError(f"two folders would be the bucket {bucket.name!r}; name them, as in NAME=URI")
    return buckets


def split_name(argument: str) -> tuple[str | None, str]:
    if not (match := _NAMED.fullmatch(argument)):
        return None, argument
    if not _NAME.fullmatch(name := match[1].strip()):
        raise InvalidArgumentError("in NAME=URI, a bucket's name has only letters, digits, '.', '-' and '_'")
    return name, match[2].strip()
