"""The fsspec adapter's files, and its reads of whole files and ranges."""

import functools
import mimetypes
from collections.abc import Callable
from typing import Any

from fsspec.core import get_compression
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import read_block, stringify_path

from warmfs._fsspec.base import Call
from warmfs._fsspec.batching import RangeGroups, kept_results, outcomes, raise_first
from warmfs._fsspec.details import Info
from warmfs._fsspec.displaced import passes_on
from warmfs._fsspec.errors import OnlyAFolderError
from warmfs._fsspec.folders import FolderFileSystem
from warmfs._fsspec.paths import is_one_path
from warmfs._internals import FsspecReader, FsspecWriter, serves_compression
from warmfs._storage_options.translation import CannotHonourError
from warmfs.core.errors import FileChangedError, InvalidArgumentError, IsDirectoryError

AbstractBufferedFile.register(FsspecReader)
AbstractBufferedFile.register(FsspecWriter)

_TEXT = ("encoding", "errors", "newline")


class _CacheableFile(AbstractBufferedFile):  # type: ignore[misc]
    """Reads through its member `cache`, which `blockcache` replaces."""

    def __init__(self, reader: FsspecReader) -> None:
        self._reader, self._details = reader, reader.details
        super().__init__(reader.fs, reader.path, "rb", reader.blocksize, cache_type="none", size=reader.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._reader._fetch_range(start, end)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._reader.close()


class OpeningFileSystem(FolderFileSystem):
    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: Any = None,
        cache_options: object = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        autocommit = kwargs.pop("autocommit", not self._intrans)
        compression = get_compression(self._strip_protocol(path), compression)
        if compression is None or serves_compression(compression):
            try:
                file = self._open_own(path, mode, block_size, autocommit, compression, kwargs)
            except CannotHonourError:
                pass  # `_open` passes it on, or raises again
            else:
                if not autocommit and "r" not in mode:
                    self.transaction.files.append(getattr(file, "buffer", file))
                return file
        return super().open(path, mode, block_size, cache_options, compression, autocommit=autocommit, **kwargs)

    def _open(self, path: str, mode: str = "rb", block_size: Any = None, autocommit: bool = True, **kwargs: Any) -> Any:
        """What fsspec's own `open`, and its caching filesystems, build on."""
        try:
            file = self._open_own(path, mode, block_size, autocommit, kwargs.pop("compression", None), kwargs)
        except CannotHonourError as error:
            if not self._displaced.is_installed:
                raise
            self._displaced.warn_once(error)
            return self._open_displaced(
                path, {"mode": mode, "block_size": block_size, "autocommit": autocommit, **kwargs}
            )
        return _CacheableFile(file) if isinstance(file, FsspecReader) and kwargs.get("cache_type") == "none" else file

    def _open_displaced(self, path: str, arguments: dict[str, Any]) -> Any:
        def then_forget(publish: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            try:
                return publish(*args, **kwargs)
            finally:
                self.invalidate_cache(path)

        file = self._pass_on("_open", [path], arguments, changes=False)
        for name in () if "r" in arguments["mode"] else ("close", "commit"):
            setattr(file, name, functools.partial(then_forget, getattr(file, name)))
        return file

    def _open_own(
        self, path: str, mode: str, block_size: Any, autocommit: bool, compression: str | None, kwargs: dict[str, Any]
    ) -> Any:
        form = {name: None if "b" in mode else kwargs.get(name) for name in _TEXT} | {"compression": compression}
        arguments = {name: value for name, value in kwargs.items() if name not in _TEXT}
        if "r" in mode:
            call, expected = self._resolve_to_read(path, arguments)
            file, below = call.internals.open_for_fsspec(call.uri, mode, **form)
            below.version_id = call.options.get("version_id")
            if expected and below.version.version != expected.strip().strip('"'):
                file.close()
                raise FileChangedError(f"{below.name}: it is not at the version that was named", filename=below.name)
        else:
            file, below = self._create(path, mode, arguments, form)
            below.autocommit = below.commit_if_dropped = autocommit  # programs rely on write(fs.open(path, "wb"))
        file.fs = below.fs = self
        file.path = below.path = self._strip_protocol(path)
        below.blocksize = block_size if block_size and isinstance(block_size, int) else self.default_block_size
        return file

    def _resolve_to_read(self, path: str, arguments: dict[str, Any]) -> tuple[Call, str | None]:
        """Also gives the version that the file must be at."""
        expected = arguments.pop("IfMatch", None) or arguments.pop("if_generation_match", None)
        call = self._resolve(path, arguments)
        if self.version_aware and "version_id" not in call.options and call.internals.has_buckets(call.uri):
            # The file then stays readable when it is replaced.
            head, _ = call.internals.head(call.uri)
            if head.version_id not in (None, "null"):
                call = self._resolve(path, arguments | {"version_id": head.version_id})
        return call, expected and str(expected)

    def _create(self, path: str, mode: str, arguments: dict[str, Any], form: dict[str, Any]) -> tuple[Any, Any]:
        guessed = guess_content_type(path) if self.scheme == "gs" and "a" not in mode else {}  # as gcsfs does
        call = self._resolve(path, arguments, **guessed)
        if stringify_path(path).endswith("/") and self.isdir(path):
            raise folder_in_the_way(call)
        if call.exclusive and "a" in mode:
            raise InvalidArgumentError("a file cannot be appended to and also be required to be new")
        mode = mode.replace("w", "x") if call.exclusive else mode
        return self._with_parents(path, lambda: call.internals.open_for_fsspec(call.uri, mode, **form))

    def details_of(self, file: FsspecReader) -> Info:
        """Describes the version that a file reads."""
        call = self._resolve(file.path, {"version_id": file.version_id})
        return self._describe(file.path, file.version, self._scheme_of(file.path), call)

    @passes_on(changes=False)
    def cat_file(self, path: str, start: int | str | None = None, end: int | None = None, **kwargs: Any) -> Any:
        if isinstance(start, str):  # s3fs has the version in this place
            return self.cat_file(path, end, version_id=start, **kwargs)
        call = self._resolve(path, kwargs)
        try:
            return call.internals.read_slice(call.uri, start or 0, end)
        except IsDirectoryError as error:
            raise self._for_a_folder(error) from None

    def _for_a_folder(self, error: IsDirectoryError) -> IsDirectoryError:
        return OnlyAFolderError(str(error), filename=error.filename) if self.scheme else error

    def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", batch_size: object = None, **kwargs: Any
    ) -> Any:
        paths = self.expand_path(path, recursive=recursive)
        if is_one_path(path) and paths == [self._strip_protocol(path)]:
            return self.cat_file(paths[0], **kwargs)
        return kept_results(paths, outcomes(lambda each: self.cat_file(each, **kwargs), paths), on_error)

    def cat_ranges(
        self,
        paths: list[str],
        starts: Any,
        ends: Any,
        max_gap: object = None,
        on_error: str = "return",
        batch_size: object = None,
        **kwargs: Any,
    ) -> list[Any]:
        def read(path: str, slices: list[tuple[int, int | None]]) -> list[bytes]:
            try:
                call = self._resolve(path, kwargs)
            except CannotHonourError:
                return [self.cat_file(path, start, end, **kwargs) for start, end in slices]
            return call.internals.read_slices(call.uri, slices)

        ranges = RangeGroups(paths, starts, ends)
        results = ranges.in_order(outcomes(lambda each: read(*each), ranges.groups))
        return results if on_error == "return" else raise_first(results)

    def read_block(self, fn: str, offset: int, length: int | None, delimiter: bytes | None = None) -> Any:
        with self.open(fn) as file:
            rest = max(file.size - offset, 0)
            return read_block(file, offset, rest if length is None else min(length, rest), delimiter)


def guess_content_type(name: str) -> dict[str, str]:
    content_type, _ = mimetypes.guess_type(stringify_path(name))
    return {"content_type": content_type} if content_type else {}


def folder_in_the_way(call: Call) -> IsDirectoryError:
    uri = call.internals.locate(call.uri).shown + "/"
    return IsDirectoryError(f"{uri}: it names a folder, not a file", filename=uri)
