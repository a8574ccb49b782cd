"""The fsspec adapter's listings. Unlike the inherited ones, none of these swallows an error."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from fsspec.utils import stringify_path

from warmfs._fsspec.base import Call
from warmfs._fsspec.describing import DescribingFileSystem
from warmfs._fsspec.displaced import passes_on
from warmfs._fsspec.paths import is_one_path
from warmfs._internals import has_wildcards
from warmfs._locator import join
from warmfs._ops.tree import MISSING, Entry
from warmfs._ops.walking import Step, Walker
from warmfs._storage_options.translation import CannotHonourError, cannot_honour
from warmfs.core.errors import Error, InvalidArgumentError
from warmfs.core.file_info import FOLDER, FileInfo


class ListingFileSystem(DescribingFileSystem):
    @passes_on(changes=False)
    def ls(
        self, path: str, detail: bool | None = None, refresh: bool = False, *, prefix: str = "", **kwargs: Any
    ) -> Any:
        """A key that is both a file and a folder is listed as each."""
        path = self._strip_protocol(path)
        if not path and self.scheme == "gs" and self._displaced.is_installed:  # buckets are listed by project
            return self._pass_on("ls", [path], {"detail": bool(detail), **kwargs}, changes=False)
        call = self._resolve_to_list(path, kwargs)
        try:
            entries = call.internals.scan(call.uri, 1)
        except MISSING as error:
            file = self._file_in_place_of_folder(path, call, error)
            found = {(path, False): file} if file else {}
        else:
            named = (each for each in entries if each.name and each.name.startswith(prefix))
            found = {(_child(path, name), info.is_dir): info for _, name, info in named}
        keys = sorted(found)
        self._internals.expect(self._uri(name) for name, is_dir in keys if not is_dir)
        # fsspec's default is the details; that of s3fs, gcsfs and adlfs is the names.
        if not (not self.scheme if detail is None else detail):
            return [name for name, _ in keys]
        scheme = self._scheme_of(path)
        return [self._describe(key[0], found[key], scheme) for key in keys]

    def _resolve_to_list(self, path: str, arguments: dict[str, Any]) -> Call:
        call = self._resolve(path, arguments)
        if "version_id" in call.options:
            raise cannot_honour(["a version in a listing"])
        return call

    def _file_in_place_of_folder(self, path: str, call: Call, error: OSError) -> FileInfo | None:
        """The info if `path` is a file, which fsspec lists as itself; None if `mkdir` just made it; else `error`."""
        if isinstance(error, NotADirectoryError):
            return call.internals.stat(call.uri)
        if path in self._made_folders.copy():
            return None
        raise error

    def walk(
        self, path: str, maxdepth: int | None = None, topdown: bool = True, on_error: Any = None, **kwargs: Any
    ) -> Iterator[tuple[str, Any, Any]]:
        _check_depth(maxdepth)
        path, detail = self._strip_protocol(path), kwargs.pop("detail", False)
        try:
            call = self._resolve_to_list(path, kwargs)
        except CannotHonourError:  # the inherited one lists each folder with `ls`, which passes it on
            yield from super().walk(path, maxdepth, topdown, on_error or "raise", detail=detail, **kwargs)
            return
        handler = on_error if callable(on_error) else None
        # Callers prune at any depth, and a flat listing would fetch what they leave out.
        walker = Walker(
            top_down=topdown, max_depth=maxdepth, details=True, follow_links=True, lookahead=0, on_error=handler
        )
        try:
            steps = self._begin_walk(path, call, walker)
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

    def _begin_walk(self, path: str, call: Call, walker: Walker) -> Iterable[Step]:
        try:
            return call.internals.walk(call.uri, walker)
        except MISSING as error:
            file = self._file_in_place_of_folder(path, call, error)
            return [Step(address=call.uri, path="", files={"": file} if file else {}, folders={}, to_enter=[])]

    def _by_name(self, parent: str, children: dict[str, FileInfo], detail: bool) -> Any:
        names = sorted(children)
        if not detail:
            return names
        scheme = self._scheme_of(parent)
        return {
            name: self._describe(_child(parent, name) if name else parent, children[name], scheme) for name in names
        }

    @passes_on(changes=False)
    def find(
        self, path: str, maxdepth: int | None = None, withdirs: bool | None = False, detail: bool = False, **kwargs: Any
    ) -> Any:
        _check_depth(maxdepth)
        path, prefix = self._strip_protocol(path), kwargs.pop("prefix", None) or ""
        call = self._resolve_to_list(path, kwargs)
        try:
            entries = call.internals.scan(call.uri, maxdepth)
        except MISSING:
            with contextlib.suppress(*MISSING):
                return self._sorted({path: call.internals.stat(call.uri)}, detail)
            return self._sorted({}, detail)
        found = _by_path(path, (each for each in _with_prefix(entries, prefix) if withdirs or not each.info.is_dir))
        return self._sorted(found | {path: FOLDER} if withdirs and path else found, detail)

    def du(
        self, path: str, total: bool = True, maxdepth: int | None = None, withdirs: bool = False, **kwargs: Any
    ) -> Any:
        """The inherited one asks for each file's size, which the listing has already given."""
        found = self.find(path, maxdepth, withdirs, detail=True, **kwargs)
        sizes = {name: self.size(name) or 0 if info["size"] is None else info["size"] for name, info in found.items()}
        return sum(sizes.values()) if total else sizes

    def expand_path(self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> Any:
        paths: list[Any] = [path] if is_one_path(path) else list(path)
        literal = {self._strip_protocol(each) for each in paths if self._is_literal(each)}
        others = [each for each in paths if self._strip_protocol(each) not in literal] if literal else paths
        return sorted(
            {*literal, *(super().expand_path(others, recursive, maxdepth, **kwargs) if others or not literal else ())}
        )

    def glob(self, path: str, maxdepth: int | None = None, **kwargs: Any) -> Any:
        pattern = stringify_path(path)
        if self._is_literal(pattern):
            info = self._stat_if_there(pattern)
            return self._sorted({self._strip_protocol(pattern): info} if info else {}, kwargs.get("detail", False))
        has_arguments = bool(kwargs.keys() - {"detail", "withdirs"})
        if "**" in pattern or maxdepth is not None or has_arguments or not has_wildcards(pattern):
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
        scheme = self._scheme_of(names[0]) if names else ""
        self._internals.expect(self._uri(name) for name in names if not found[name].is_dir)
        return {name: self._describe(name, found[name], scheme) for name in names} if detail else names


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
