"""The fsspec adapter: `warm://s3/bucket/key` and, after `install`, plain `s3://bucket/key`."""

import contextlib
import functools
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.core import get_compression
from fsspec.utils import isfilelike

from warmfs._fsspec.listing import MISSING, Listing
from warmfs._fsspec.storage_options import refuse_versions, translate
from warmfs._internals import COMPRESSIONS, commit_if_dropped, has_wildcards
from warmfs._ops.parallel import map_in_parallel
from warmfs.core.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, UnsupportedError
from warmfs.fs_plugins._objectstore.store import ObjectStore
from warmfs.registry.options.values import FrozenMapping

_AT_ONCE = 32


class _Batch(threading.local):
    """fsspec works out which file goes where, one by one. Those calls are gathered here, to be run in parallel."""

    calls: list[Callable[[], object]] | None = None
    left_behind: list[str] | None = None  # in a move, the folders to remove once they are empty


_batch = _Batch()


class WarmFileSystem(Listing):
    """Synchronous, and safe for any thread. `storage_options` are warmfs's options, or the usual ones of s3fs."""

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: object = None,
        cache_options: object = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        if "r" not in mode and not kwargs.get("autocommit", not self._intrans):
            raise UnsupportedError("transactions (autocommit=False) are not supported; each file appears at its close")
        compression = get_compression(self._strip_protocol(path), compression)
        if compression not in (None, *COMPRESSIONS):
            return super().open(path, mode, compression=compression, **kwargs)
        return self._open(path, mode, compression=compression, **kwargs)

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> Any:
        uri = self._uri(path)
        how = {name: kwargs.pop(name, None) for name in ("encoding", "errors", "newline", "compression")}
        if "b" in mode:
            how = {"compression": how["compression"]}
        scheme = uri.partition(":")[0]
        options = translate(scheme, kwargs)
        if "upload_headers" in options:  # an ACL for one file must not drop the filesystem's encryption
            shared = self._internals.overrides_for(scheme).get("upload_headers", {})
            options["upload_headers"] = FrozenMapping({**shared, **options["upload_headers"]})
        open_file = functools.partial(self._client.open, uri, mode, **how, **options)
        file = open_file() if "r" in mode else self._with_parents(path, open_file)
        commit_if_dropped(file)  # programs rely on it: write_parquet(fs.open(path, "wb"))
        file.fs, file.path = self, self._strip_protocol(path)
        return file

    def _with_parents(self, path: str, action: Callable[[], Any]) -> Any:
        """Programs written for object stores do not make folders."""
        try:
            return action()
        except FileNotFoundError:
            if self._is_flat(path):
                raise
        self.makedirs(self._parent(path), exist_ok=True)
        return action()

    def _is_flat(self, path: str) -> bool:
        return issubclass(self._location(path).plugin_class, ObjectStore)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        refuse_versions(kwargs)
        return self._internals.read_slice(self._uri(path), start or 0, end)

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        paths = self.expand_path(path, recursive=recursive)
        if not isinstance(path, list) and paths == [self._strip_protocol(path)]:
            return self.cat_file(paths[0], **kwargs)
        results = dict(zip(paths, _each(lambda each: self.cat_file(each, **kwargs), paths), strict=True))
        for each, result in list(results.items()):
            if isinstance(result, Exception) and on_error != "return":
                # Only what is not there may be left out: to Zarr, an absent chunk is one of fill values.
                if not isinstance(result, IsADirectoryError) and not (
                    on_error == "omit" and isinstance(result, MISSING)
                ):
                    raise result
                del results[each]
        return results

    def cat_ranges(
        self, paths: list[str], starts: Any, ends: Any, max_gap: object = None, on_error: str = "return", **kwargs: Any
    ) -> list[Any]:
        starts, ends = (each if isinstance(each, list | tuple) else [each] * len(paths) for each in (starts, ends))
        if not isinstance(paths, list | tuple) or not len(paths) == len(starts) == len(ends):
            raise InvalidArgumentError("paths must be a list, with as many starts and ends")
        results = _each(lambda each: self.cat_file(*each), zip(paths, starts, ends, strict=True))
        if on_error != "return" and (error := next((each for each in results if isinstance(each, Exception)), None)):
            raise error
        return results

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **kwargs: Any) -> None:
        def write() -> None:
            with self._open(path, "xb" if mode == "create" else "wb", **kwargs) as file:
                file.write(value)

        _now_or_with_the_batch(write)

    def get_file(
        self, rpath: str, lpath: Any = None, callback: Any = DEFAULT_CALLBACK, outfile: Any = None, **kwargs: Any
    ) -> None:
        refuse_versions(kwargs)
        if isfilelike(lpath) or outfile is not None:
            with self._open(rpath) as file:
                shutil.copyfileobj(file, lpath if outfile is None else outfile, 2**21)
            return
        _refuse_escape(rpath)

        def get() -> None:
            info = self.info(rpath)
            os.makedirs(
                lpath if info["type"] == "directory" else os.path.dirname(os.path.abspath(lpath)), exist_ok=True
            )
            if info["type"] == "file":
                callback.set_size(info["size"])
                self._internals.download(self._uri(rpath), lpath, callback.relative_update)

        _now_or_with_the_batch(get)

    def put_file(
        self, lpath: str, rpath: str, callback: Any = DEFAULT_CALLBACK, mode: str = "overwrite", **kwargs: Any
    ) -> None:
        def put() -> None:
            with open(lpath, "rb") as source, self._open(rpath, "xb" if mode == "create" else "wb", **kwargs) as target:
                callback.set_size(os.fstat(source.fileno()).st_size)
                while data := source.read(2**21):
                    callback.relative_update(target.write(data))

        if os.path.isdir(lpath):
            self.makedirs(rpath, exist_ok=True)
        else:
            _now_or_with_the_batch(put)

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        refuse_versions(kwargs)
        left_behind = _batch.left_behind
        transfer = self._client.copy if left_behind is None else self._client.rename
        _refuse_escape(path1)

        def copy() -> None:
            if self.info(path1)["type"] == "directory":  # raises before any folder is made for a missing source
                self.makedirs(path2, exist_ok=True)
                if left_behind is not None and self._uri(path1) != self._uri(path2):
                    left_behind.append(path1)
            else:
                self._with_parents(path2, lambda: transfer(self._uri(path1), self._uri(path2)))

        _now_or_with_the_batch(copy)

    def pipe(self, *args: Any, **kwargs: Any) -> None:
        with _batched():
            super().pipe(*args, **kwargs)

    def get(self, *args: Any, **kwargs: Any) -> None:
        with _batched():
            super().get(*args, **kwargs)

    def put(self, *args: Any, **kwargs: Any) -> None:
        self._made.clear()
        with _batched():
            super().put(*args, **kwargs)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._made.clear()
        with _batched(tolerate=(FileNotFoundError,) if on_error == "ignore" else ()):
            super().copy(path1, path2, recursive, maxdepth, **kwargs)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """Each file is renamed. The inherited copy, then remove, loses a file that is moved onto itself."""
        if self._strip_protocol(path1) == self._strip_protocol(path2):
            return
        folders: list[str] = []
        with _batched(left_behind=folders):
            super().copy(path1, path2, recursive, maxdepth)
        for each in sorted(folders, reverse=True):
            with contextlib.suppress(FileNotFoundError, FailedPreconditionError):  # gone, or not emptied
                self.rmdir(each)

    def rm_file(self, path: str) -> None:
        # s3fs passes over what is not a file.
        with contextlib.suppress(*(*MISSING, IsADirectoryError) if self.scheme else ()):
            self._client.remove(self._uri(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        paths = list(path) if isinstance(path, list | tuple | set) else [path]
        self._made.clear()
        if not paths:
            return
        if not recursive:
            globbed = any(has_wildcards(str(each)) for each in paths)
            results = _each(self.rm_file, self.expand_path(paths))
            errors = [each for each in results if each and not (globbed and isinstance(each, IsADirectoryError))]
        elif maxdepth is not None:
            results = _each(self.rm_file, self.expand_path(paths, recursive=True, maxdepth=maxdepth))
            errors = [each for each in results if each and not isinstance(each, IsADirectoryError)]
        else:
            results = _each(self._remove_whatever, self.expand_path(paths))
            errors = [each for each in results if each and not isinstance(each, NotFoundError)]
            errors = errors or (results if all(results) else [])  # some may have gone with their parents
        if errors:
            raise errors[0]

    def _remove_whatever(self, path: str) -> None:
        try:
            self._client.rmtree(self._uri(path))
        except NotADirectoryError:
            self._client.remove(self._uri(path))

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        if self._is_flat(path):
            self._made.append(self._strip_protocol(path))
        else:
            (self._client.makedirs if create_parents else self._client.mkdir)(self._uri(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not self._is_flat(path):  # where it is, there is nothing to make, and looking would cost two requests
            self._client.makedirs(self._uri(path), exist_ok=exist_ok)

    def rmdir(self, path: str) -> None:
        self._made.clear()
        self._client.rmdir(self._uri(path))


class S3FileSystem(WarmFileSystem):
    protocol: ClassVar[Any] = ("s3", "s3a")
    scheme = "s3"


class GcsFileSystem(WarmFileSystem):
    protocol: ClassVar[Any] = ("gs", "gcs")
    scheme = "gs"


class AzureFileSystem(WarmFileSystem):
    protocol: ClassVar[Any] = ("abfs", "az", "abfss")
    scheme = "az"


def _each(action: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Each item's result or exception."""

    def outcome(item: Any) -> Any:
        try:
            return action(item)
        except Exception as error:
            return error

    items = list(items)
    return map_in_parallel(outcome, items, _AT_ONCE) if len(items) > 1 else [*map(outcome, items)]


@contextlib.contextmanager
def _batched(*, left_behind: list[str] | None = None, tolerate: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    def run(call: Callable[[], object]) -> None:
        with contextlib.suppress(*tolerate):
            call()

    calls: list[Callable[[], object]] = []
    _batch.calls, _batch.left_behind = calls, left_behind
    try:
        yield
    finally:
        _batch.calls, _batch.left_behind = None, None
    if len(calls) == 1:
        run(calls[0])
    else:
        map_in_parallel(run, calls, _AT_ONCE // 2)


def _now_or_with_the_batch(call: Callable[[], object]) -> None:
    if _batch.calls is None:
        call()
    else:
        _batch.calls.append(call)


def _refuse_escape(source: str) -> None:
    if _batch.calls is not None and ".." in str(source).split("/"):
        raise InvalidArgumentError("a name with a '..' segment could land outside the target; use get_file or cp_file")
