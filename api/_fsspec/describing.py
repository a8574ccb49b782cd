"""What the fsspec adapter says of one file. Unlike the inherited methods, none of these swallows an error."""

import contextlib
import hashlib
from datetime import UTC, datetime
from typing import Any

from warmfs._fsspec.base import BaseFileSystem, Call
from warmfs._fsspec.details import STYLES, Details, Info, describe
from warmfs._fsspec.displaced import passes_on
from warmfs._fsspec.errors import NotOfferedError
from warmfs._ops.describing import LONGEST_SIGNATURE
from warmfs._ops.tree import MISSING
from warmfs._storage_options.translation import CannotHonourError, cannot_honour
from warmfs.core.errors import FileChangedError, IsDirectoryError, PermissionDeniedError, UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._objectstore.store import ObjectStore

_METHODS = {"get_object": "GET", "put_object": "PUT"}


class DescribingFileSystem(BaseFileSystem):
    def _describe(self, name: str, info: FileInfo, scheme: str, call: Call | None = None) -> Info:
        """With the `call` that gave `info`, it holds all that the store said."""
        details = describe(name, info, STYLES.get(scheme), self._fetch_rest)
        if isinstance(details, Details):
            if call:
                details.fetch = lambda known: self._fetch_rest(known, call)
                if found := call.internals.head_of_recent_stat(call.uri, info):
                    details.update(STYLES[scheme].of_head(*found) | details)
                    details.later_keys = frozenset()
            if self.scheme == "gs":
                details["mtime"] = details.get("LastModified")
        return details

    def _fetch_rest(self, details: Details, call: Call | None = None) -> Info:
        call = call or Call(self._uri(details["name"]), self._internals)
        head, attributes = call.internals.head(call.uri)
        if head.info.version != details["version"]:
            uri = call.internals.locate(call.uri).shown
            raise FileChangedError(f"{uri}: it has changed since it was described; call info again", filename=uri)
        return STYLES[self._scheme_of(details["name"])].of_head(head, attributes)

    @passes_on(changes=False)
    def info(self, path: str, refresh: bool = False, **kwargs: Any) -> Info:
        call, scheme = self._resolve(path, kwargs), self._scheme_of(path)
        if refresh:
            self.invalidate_cache(call.uri)
        name = self._strip_protocol(call.uri if self.version_aware else path)
        if self.version_aware and call.internals.has_buckets(call.uri):
            with contextlib.suppress(IsDirectoryError):  # a version's id cannot be left for later
                head, attributes = call.internals.head(call.uri)
                return {**STYLES[scheme].of_head(head, attributes), **self._describe(name, head.info, scheme)}
        return self._describe(name, call.internals.stat(call.uri), scheme, call)

    def _stat(self, path: str, **kwargs: Any) -> FileInfo:
        call = self._resolve(path, kwargs)
        return call.internals.stat(call.uri)

    def _stat_if_there(self, path: str, **kwargs: Any) -> FileInfo | None:
        try:
            return self._stat(path, **kwargs)
        except MISSING:
            return None

    @passes_on(changes=False)
    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._stat_if_there(path, **kwargs) is not None

    def isfile(self, path: str) -> bool:
        return (info := self._stat_if_there(path)) is not None and not info.is_dir

    def isdir(self, path: str) -> bool:
        """Hadoop marks a folder with an empty file of its name, so such a file may be a folder too."""
        if (info := self._stat_if_there(path)) is None or info.is_dir:
            return info is not None
        if info.size == 0 and self._is_object_store(path):
            with contextlib.suppress(PermissionDeniedError):  # it is known to be a file
                return self._client.isdir(self._uri(path) + "/")
        return False

    def _is_object_store(self, path: str) -> bool:
        return issubclass(self._location(path).plugin_class, ObjectStore)

    def size(self, path: str) -> int | None:
        return self._stat(path).size

    def modified(self, path: str, version_id: str | None = None, refresh: bool = False) -> datetime:
        info = self._stat(path, version_id=version_id, refresh=refresh)
        if info.mtime is None:
            uri = self._location(path).shown
            if info.is_dir and self.scheme == "s3":
                raise IsDirectoryError(f"{uri}: it is a folder, which has no time", filename=uri)
            raise NotOfferedError(f"{uri}: the store gives no time for it", filename=uri)
        return datetime.fromtimestamp(info.mtime, UTC)

    def created(self, path: str) -> Any:
        details = self.info(path)
        if moment := details.get("ctime") or details.get("creation_time"):
            return moment
        raise NotOfferedError(f"{self._location(path).shown}: the store does not say when it was created")

    def ukey(self, path: str) -> str:
        """The inherited one hashes all of `info`, whose keys depend on how the file was last asked about."""
        return _digest(self._strip_protocol(path), self._stat(path))

    def checksum(self, path: str, refresh: bool = False) -> int:
        info = self._stat(path, refresh=refresh)
        if self._scheme_of(path) == "s3" and info.version:
            with contextlib.suppress(ValueError):
                return int(info.version.partition("-")[0], 16)
        return int(_digest(self._strip_protocol(path), info)[:32], 16)

    @passes_on(changes=False)
    def metadata(self, path: str, refresh: bool = False, **kwargs: Any) -> dict[str, str]:
        """As in s3fs, a name has "-" for each "_"."""
        call = self._resolve(path, kwargs)
        return {name.replace("_", "-"): value for name, value in call.internals.attributes(call.uri).metadata.items()}

    def getxattr(self, path: str, attr_name: str, **kwargs: Any) -> str | None:
        return self.metadata(path, **kwargs).get(attr_name.replace("_", "-"))

    def sign(self, path: str, expiration: int = 100, **kwargs: Any) -> Any:
        try:
            return self._signed_url(path, expiration, kwargs)
        except (UnsupportedError, CannotHonourError) as error:
            if self._displaced.is_installed:
                return self._pass_on("sign", [path, expiration], kwargs, changes=False)
            raise (NotOfferedError(str(error)) if isinstance(error, UnsupportedError) else error) from None

    def url(self, path: str, expires: int = 3600, client_method: str | None = None, **kwargs: Any) -> Any:
        return self.sign(path, expires, **kwargs, **({"client_method": client_method} if client_method else {}))

    def _signed_url(self, path: str, seconds: int, arguments: dict[str, Any]) -> str:
        call, others = self._resolve(path), dict(arguments)
        method = _METHODS.get(others.pop("client_method", ""), "") if "client_method" in others else "GET"
        method = others.pop("method", method)
        unsigned = [*map(repr, others), *map(repr, call.options)]
        unsigned += ["the method"] * (method not in _METHODS.values())
        unsigned += ["a time of over 7 days"] * (isinstance(seconds, int) and seconds > LONGEST_SIGNATURE)
        if unsigned:
            raise cannot_honour(unsigned)
        return self._client.sign(call.uri, expires=seconds, method=method)


def _digest(name: str, info: FileInfo) -> str:
    marks = name, info.is_dir, info.size, info.version or info.mtime
    return hashlib.sha256(ascii(marks).encode()).hexdigest()
