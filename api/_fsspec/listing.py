"""The fsspec adapter's stats and listings. Unlike the inherited ones, none of these swallows an error."""

import contextlib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from fsspec.utils import stringify_path

from warmfs._fsspec.base import BaseFileSystem
from warmfs._internals import has_wildcards
from warmfs._locator import join
from warmfs._ops.tree import FOLDER, MISSING, Entry
from warmfs._ops.walking import Step, Walker
from warmfs._storage_options import refuse_versions
from warmfs.core.errors import Error, InvalidArgumentError, UnsupportedError
from warmfs.core.file_info import FileInfo

Info = dict[str, Any]


class ListingFileSystem(BaseFileSystem):
    def _describe(self, name: str, info: FileInfo) -> Info:
        if info.is_dir:
            return {"name": name, "size": 0, "type": "directory"}
        details: Info = {"name": name, "size": info.size, "type": "file", "version": info.version, "mtime": info.mtime}
        if self.scheme and info.version is not None:
            details["ETag"] = f'"{info.version}"'
        if self.scheme and info.mtime is not None:
            details["LastModified"] = datetime.fromtimestamp(info.mtime, UTC)
        return details

    def info(self, path: str, refresh: bool = False, **kwargs: Any) -> Info:
        refuse_versions(kwargs)
        if refresh:
            self.invalidate_cache(path)
        return self._describe(self._strip_protocol(path), self._client.stat(self._uri(path)))

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._client.exists(self._uri(path))

    def isfile(self, path: str) -> bool:
        return self._client.isfile(self._uri(path))

    def isdir(self, path: str) -> bool:
        return self._client.isdir(self._uri(path))

    def modified(self, path: str) -> datetime:
        if (mtime := self._client.stat(self._uri(path)).mtime) is None:
            uri = self._location(path).shown
            raise UnsupportedError(f"{uri}: the store gives no time for it", filename=uri)
        return datetime.fromtimestamp(mtime, UTC)

    def invalidate_cache(self, path: str | None = None) -> None:
        """Forgets stat results only. Blocks carry their version, and libraries call this freely."""
        self._internals.forget_stats(self._location(path).path if path and self._strip_protocol(path) else "")

    def ls(self, path: str, detail: bool | None = None, **kwargs: Any) -> list[Any]:
        path = self._strip_protocol(path)
        try:
            entries = self._internals.scan(self._uri(path), 1)
        except MISSING as error:
            file = self._file_in_place_of_folder(path, error)
            found = {path: file} if file else {}
        else:
            found = _by_path(path, entries)
        listing = list(self._sorted(found, True).values())
        # fsspec's default is the details; that of s3fs, gcsfs and adlfs is the names.
        return listing if (not self.scheme if detail is None else detail) else [each["name"] for each in listing]

    def _file_in_place_of_folder(self, path: str, error: OSError) -> FileInfo | None:
        """The info if `path` is a file, which fsspec lists as itself; None if `mkdir` just made it; else `error`."""
        if isinstance(error, NotADirectoryError):
            return self._client.stat(self._uri(path))
        if path in self._made_folders.copy():
            return None
        raise error

    def walk(
        self, path: str, maxdepth: int | None = None, topdown: bool = True, on_error: Any = None, **kwargs: Any
    ) -> Iterator[tuple[str, Any, Any]]:
        _check_depth(maxdepth)
        path, detail = self._strip_protocol(path), kwargs.get("detail", False)
        handler = on_error if callable(on_error) else None
        # Callers prune at any depth, and a flat listing would fetch what they leave out.
        walker = Walker(
            top_down=topdown, max_depth=maxdepth, details=True, follow_links=True, lookahead=0, on_error=handler
        )
        try:
            steps = self._begin_walk(path, walker)
        except Error as error:
            if handler:
                handler(error)
            elif on_error == "raise" or not isinstance(error, MISSING):
                raise
            return
        for step in steps:
            parent = _child(path, step.path) if step.path else path
            folders, files = (self._by_name(parent, each, detail) for each in (step.folders, step.files))
            self._internals.expect(self._uri(_child(parent, name)) for name in sorted(step.files))
            yield parent.removesuffix("/"), folders, files
            step.to_enter[:] = folders

    def _begin_walk(self, path: str, walker: Walker) -> Iterable[Step]:
        uri = self._uri(path)
        try:
            return self._internals.walk(uri, walker)
        except MISSING as error:
            file = self._file_in_place_of_folder(path, error)
            return [Step(address=uri, path="", files={"": file} if file else {}, folders={}, to_enter=[])]

    def _by_name(self, parent: str, children: dict[str, FileInfo], detail: bool) -> Any:
        names = sorted(children)
        if not detail:
            return names
        return {name: self._describe(_child(parent, name) if name else parent, children[name]) for name in names}

    def find(
        self, path: str, maxdepth: int | None = None, withdirs: bool | None = False, detail: bool = False, **kwargs: Any
    ) -> Any:
        _check_depth(maxdepth)
        path, prefix = self._strip_protocol(path), kwargs.get("prefix") or ""
        try:
            entries = self._internals.scan(self._uri(path), maxdepth)
        except MISSING:
            with contextlib.suppress(*MISSING):
                return self._sorted({path: self._client.stat(self._uri(path))}, detail)
            return self._sorted({}, detail)
        found = _by_path(path, (each for each in _with_prefix(entries, prefix) if withdirs or not each.info.is_dir))
        return self._sorted(found | {path: FOLDER} if withdirs and path else found, detail)

    def du(
        self, path: str, total: bool = True, maxdepth: int | None = None, withdirs: bool = False, **kwargs: Any
    ) -> Any:
        """The inherited one asks for each file's size, which the listing has already given."""
        sizes = {name: info["size"] for name, info in self.find(path, maxdepth, withdirs, detail=True).items()}
        return sum(sizes.values()) if total else sizes

    def glob(self, path: str, maxdepth: int | None = None, **kwargs: Any) -> Any:
        pattern = stringify_path(path)
        if "**" in pattern or maxdepth is not None or not has_wildcards(pattern):
            matched = super().glob(pattern, maxdepth, **{**kwargs, "detail": True})
            self._internals.expect(self._uri(name) for name, info in matched.items() if info["type"] == "file")
            return matched if kwargs.get("detail") else list(matched)
        scheme = "" if self.scheme else self._strip_protocol(pattern).partition("/")[0]
        matches = self._internals.glob(self._uri(pattern) + "/" * pattern.endswith("/"))
        found = {
            self._strip_protocol(_child(scheme, uri.partition("://")[2])): info
            for uri, info in matches.items()
            if kwargs.get("withdirs", True) or not info.is_dir
        }
        return self._sorted(found, kwargs.get("detail", False))

    def _sorted(self, found: dict[str, FileInfo], detail: bool) -> Any:
        names = sorted(found)
        self._internals.expect(self._uri(name) for name in names if not found[name].is_dir)
        return {name: self._describe(name, found[name]) for name in names} if detail else names


def _child(folder: str, name: str) -> str:
    return join(folder, name) if folder else name


def _check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise InvalidArgumentError("maxdepth must be at least 1")


def _with_prefix(entries: Iterable[Entry], prefix: str) -> Iterator[Entry]:
    """The entries whose relative paths start with `prefix`, and the folders above them."""
    above: list[Entry] = []
    for entry in entries:
        if entry.path.startswith(prefix):
            yield from above
            above.clear()
            yield entry
        elif entry.info.is_dir and prefix.startswith(entry.path):
            above.append(entry)


def _by_path(top: str, entries: Iterable[Entry]) -> dict[str, FileInfo]:
    """fsspec has one entry for each path, so `p` beside `p/q` is a file, and `top//` is not told from `top`."""
    found = {}
    for parent, name, info in entries:
        if (relative := parent + name) and ((path := _child(top, relative)) not in found or not info.is_dir):
            found[path] = info
    return found
