"""The fsspec adapter: `warm://s3/bucket/key` and, after `install`, plain `s3://bucket/key`."""

import contextlib
import functools
import os
import shutil
from collections.abc import Callable
from typing import Any, ClassVar

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.core import get_compression
from fsspec.utils import isfilelike

from warmfs._fsspec.batching import (
    RangeGroups,
    batch,
    current_batch,
    kept_results,
    outcomes,
    raise_first,
    run_or_queue,
)
from warmfs._fsspec.coroutines import CoroutineFileSystem
from warmfs._internals import commit_if_dropped, has_wildcards, serves_compression
from warmfs._ops.tree import MISSING
from warmfs._storage_options import refuse_versions
from warmfs.core.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, UnsupportedError
from warmfs.fs_plugins._objectstore.store import ObjectStore

_COPY_BUFFER = 2**21


class WarmFileSystem(CoroutineFileSystem):
    """Safe for any thread and any loop. `storage_options` are warmfs's options, or the usual ones of s3fs."""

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
        if compression is not None and not serves_compression(compression):
            return super().open(path, mode, compression=compression, **kwargs)
        return self._open(path, mode, compression=compression, **kwargs)

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> Any:
        uri = self._uri(path)
        formatting = {name: kwargs.pop(name, None) for name in ("encoding", "errors", "newline", "compression")}
        if "b" in mode:
            formatting = {"compression": formatting["compression"]}
        options = self._file_options(uri, kwargs)
        open_file = functools.partial(self._client.open, uri, mode, **formatting, **options)
        file: Any = open_file() if "r" in mode else self._with_parents(path, open_file)
        commit_if_dropped(file)  # programs rely on it: write_parquet(fs.open(path, "wb"))
        file.fs, file.path = self, self._strip_protocol(path)
        return file

    def _with_parents(self, path: str, action: Callable[[], Any]) -> Any:
        """Runs `action`, making the parents if they are missing: programs written for object stores make none."""
        try:
            return action()
        except FileNotFoundError:
            if self._is_object_store(path):
                raise
        self.makedirs(self._parent(path), exist_ok=True)
        return action()

    def _is_object_store(self, path: str) -> bool:
        return issubclass(self._location(path).plugin_class, ObjectStore)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        refuse_versions(kwargs)
        return self._internals.read_slice(self._uri(path), start or 0, end)

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        paths = self.expand_path(path, recursive=recursive)
        if not isinstance(path, list) and paths == [self._strip_protocol(path)]:
            return self.cat_file(paths[0], **kwargs)
        return kept_results(paths, outcomes(lambda each: self.cat_file(each, **kwargs), paths), on_error)

    def cat_ranges(
        self, paths: list[str], starts: Any, ends: Any, max_gap: object = None, on_error: str = "return", **kwargs: Any
    ) -> list[Any]:
        ranges = RangeGroups(paths, starts, ends)
        results = ranges.in_order(
            outcomes(lambda each: self._internals.read_slices(self._uri(each[0]), each[1]), ranges.groups)
        )
        return results if on_error == "return" else raise_first(results)

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **kwargs: Any) -> None:
        def write() -> None:
            with self._open(path, "xb" if mode == "create" else "wb", **kwargs) as file:
                file.write(value)

        run_or_queue(write)

    def get_file(
        self, rpath: str, lpath: Any = None, callback: Any = DEFAULT_CALLBACK, outfile: Any = None, **kwargs: Any
    ) -> None:
        refuse_versions(kwargs)
        if isfilelike(lpath) or outfile is not None:
            with self._open(rpath) as file:
                shutil.copyfileobj(file, lpath if outfile is None else outfile, _COPY_BUFFER)
            return
        _refuse_parent_segment(rpath)

        def get() -> None:
            info = self.info(rpath)
            os.makedirs(
                lpath if info["type"] == "directory" else os.path.dirname(os.path.abspath(lpath)), exist_ok=True
            )
            if info["type"] == "file":
                callback.set_size(info["size"])
                self._internals.download(self._uri(rpath), lpath, callback.relative_update)

        run_or_queue(get)

    def put_file(
        self, lpath: str, rpath: str, callback: Any = DEFAULT_CALLBACK, mode: str = "overwrite", **kwargs: Any
    ) -> None:
        def put() -> None:
            with open(lpath, "rb") as source, self._open(rpath, "xb" if mode == "create" else "wb", **kwargs) as target:
                callback.set_size(os.fstat(source.fileno()).st_size)
                while data := source.read(_COPY_BUFFER):
                    callback.relative_update(target.write(data))

        if os.path.isdir(lpath):
            self.makedirs(rpath, exist_ok=True)
        else:
            run_or_queue(put)

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        refuse_versions(kwargs)
        moved_folders = current_batch.moved_folders
        transfer = self._client.copy if moved_folders is None else self._client.rename
        _refuse_parent_segment(path1)

        def copy() -> None:
            if self.info(path1)["type"] == "directory":  # raises before any folder is made for a missing source
                self.makedirs(path2, exist_ok=True)
                if moved_folders is not None and self._uri(path1) != self._uri(path2):
                    moved_folders.append(path1)
            else:
                self._with_parents(path2, lambda: transfer(self._uri(path1), self._uri(path2)))

        run_or_queue(copy)

    def pipe(self, *args: Any, **kwargs: Any) -> None:
        with batch():
            super().pipe(*args, **kwargs)

    def get(self, *args: Any, **kwargs: Any) -> None:
        with batch():
            super().get(*args, **kwargs)

    def put(self, *args: Any, **kwargs: Any) -> None:
        self._made_folders.clear()
        with batch():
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
        self._made_folders.clear()
        with batch(ignore=(FileNotFoundError,) if on_error == "ignore" else ()):
            super().copy(path1, path2, recursive, maxdepth, **kwargs)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """Each file is renamed. The inherited copy, then remove, loses a file that is moved onto itself."""
        if self._strip_protocol(path1) == self._strip_protocol(path2):
            return
        folders: list[str] = []
        with batch(moved_folders=folders):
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
        self._made_folders.clear()
        if not paths:
            return
        if not recursive:
            globbed = any(has_wildcards(str(each)) for each in paths)
            results = outcomes(self.rm_file, self.expand_path(paths))
            errors = [each for each in results if each and not (globbed and isinstance(each, IsADirectoryError))]
        elif maxdepth is not None:
            results = outcomes(self.rm_file, self.expand_path(paths, recursive=True, maxdepth=maxdepth))
            errors = [each for each in results if each and not isinstance(each, IsADirectoryError)]
        else:
            results = outcomes(self._remove_file_or_tree, self.expand_path(paths))
            errors = [each for each in results if each and not isinstance(each, NotFoundError)]
            errors = errors or (results if all(results) else [])  # some may have gone with their parents
        if errors:
            raise errors[0]

    def _remove_file_or_tree(self, path: str) -> None:
        try:
            self._client.rmtree(self._uri(path))
        except NotADirectoryError:
            self._client.remove(self._uri(path))

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        if self._is_object_store(path):
            self._made_folders.append(self._strip_protocol(path))
        else:
            (self._client.makedirs if create_parents else self._client.mkdir)(self._uri(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not self._is_object_store(path):  # an object store needs no folders, and checking costs two requests
            self._client.makedirs(self._uri(path), exist_ok=exist_ok)

    def rmdir(self, path: str) -> None:
        self._made_folders.clear()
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


def _refuse_parent_segment(source: str) -> None:
    if current_batch.calls is not None and ".." in str(source).split("/"):
        raise InvalidArgumentError("a name with a '..' segment could land outside the target; use get_file or cp_file")
