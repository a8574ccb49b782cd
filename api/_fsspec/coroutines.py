"""fsspec's coroutines on the adapter. Reads and stats run on the caller's loop, and the rest on threads."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any

from fsspec.asyn import AbstractAsyncStreamedFile, AsyncFileSystem, get_loop

from warmfs._aio.client import AsyncInternals
from warmfs._aio.file import AsyncFile
from warmfs._fsspec.batching import RangeGroups, kept_results, raise_first
from warmfs._fsspec.paths import is_one_path
from warmfs._fsspec.transfers import TransferFileSystem
from warmfs._loop.offload import in_thread, iterate_in_thread
from warmfs._ops.tree import MISSING
from warmfs._storage_options import TUNING
from warmfs.core.errors import InvalidArgumentError, IsDirectoryError

_FORGETTING = ("invalidate_cache", "refresh")
_READS_AT_ONCE = 256
_MOST_RANGES_ON_A_LOOP = 1024  # to group; more would hold it for over a millisecond


class _EitherMode:
    """Stands for both values of `asynchronous`.

    fsspec's wrappers refuse a filesystem whose mode is not their own, and Zarr rebuilds one from JSON unless it is
    true. The adapter needs no loop of its own, so each instance serves both.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, bool | _EitherMode)

    def __xor__(self, other: object) -> bool:
        return False

    __rxor__ = __xor__

    def __hash__(self) -> int:
        return hash(True)


def _on_a_thread(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    async def call(self: TransferFileSystem, *args: Any, batch_size: object = None, **kwargs: Any) -> Any:
        return await in_thread(functools.partial(getattr(self, name), *args, **kwargs), _host_uri(self, *args))

    return call


def _host_uri(filesystem: TransferFileSystem, path: object = None, *_: object) -> str | None:
    """A URI on the host that a call is for, by which threads are shared."""
    if isinstance(path, list | tuple | dict):
        path = next(iter(path), None)
    with contextlib.suppress(InvalidArgumentError):  # the call itself reports it
        return filesystem._uri(os.fspath(path)) if isinstance(path, str | os.PathLike) else None
    return None


class CoroutineFileSystem(TransferFileSystem, AsyncFileSystem):  # type: ignore[misc]
    """The plain methods stay on the caller's thread: fsspec's shared loop hangs after a fork and under h5py."""

    mirror_sync_methods = False
    asynchronous = _EitherMode()
    batch_size = None

    @property
    def loop(self) -> Any:
        """For libraries that run the coroutines from a thread."""
        return get_loop()

    @property
    def _aio(self) -> AsyncInternals:
        return AsyncInternals(self._client)

    def _needs_a_thread(self, arguments: dict[str, Any]) -> bool:
        """Options and versions of one call are left to the plain methods."""
        return self.version_aware or any(name not in TUNING or name in _FORGETTING for name in arguments)

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> Any:
        if self._needs_a_thread(kwargs):
            return await _on_a_thread("cat_file")(self, path, start, end, **kwargs)
        try:
            return await self._aio.read_slice(self._uri(path), start or 0, end)
        except IsDirectoryError as error:
            raise self._for_a_folder(error) from None

    async def _cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", batch_size: object = None, **kwargs: Any
    ) -> Any:
        paths = await self._expand_path(path, recursive=recursive)
        if is_one_path(path) and paths == [self._strip_protocol(path)]:
            return await self._cat_file(paths[0], **kwargs)
        return kept_results(paths, await _outcomes(lambda each: self._cat_file(each, **kwargs), paths), on_error)

    async def _cat_ranges(
        self,
        paths: list[str],
        starts: Any,
        ends: Any,
        max_gap: object = None,
        batch_size: object = None,
        on_error: str = "return",
        **kwargs: Any,
    ) -> Any:
        if self._needs_a_thread(kwargs):
            return await _on_a_thread("cat_ranges")(self, paths, starts, ends, on_error=on_error, **kwargs)
        is_long = isinstance(paths, list | tuple) and len(paths) > _MOST_RANGES_ON_A_LOOP
        group = functools.partial(RangeGroups, paths, starts, ends)
        ranges = await in_thread(group) if is_long else group()
        found = await _outcomes(lambda each: self._aio.read_slices(self._uri(each[0]), each[1]), ranges.groups)
        results = await in_thread(lambda: ranges.in_order(found)) if is_long else ranges.in_order(found)
        return results if on_error == "return" else raise_first(results)

    async def _info(self, path: str, refresh: bool = False, **kwargs: Any) -> Any:
        if refresh or self._needs_a_thread(kwargs):
            return await _on_a_thread("info")(self, path, refresh, **kwargs)
        info = await self._aio.client.stat(self._uri(path))
        return self._describe(self._strip_protocol(path), info, self._scheme_of(path), self._resolve(path))

    async def _exists(self, path: str, **kwargs: Any) -> Any:
        if self._needs_a_thread(kwargs):
            return await _on_a_thread("exists")(self, path, **kwargs)
        return await self._aio.client.exists(self._uri(path))

    async def _isfile(self, path: str) -> Any:
        if self.version_aware:
            return await _on_a_thread("isfile")(self, path)
        return await self._aio.client.isfile(self._uri(path))

    async def _isdir(self, path: str) -> Any:
        try:
            info = await self._aio.client.stat(self._uri(path))
        except MISSING:
            return False
        return info.is_dir or (info.size == 0 and await _on_a_thread("isdir")(self, path))

    def _walk(self, path: str, *args: Any, **kwargs: Any) -> AsyncIterator[tuple[str, Any, Any]]:
        return iterate_in_thread(functools.partial(self.walk, path, *args, **kwargs), _host_uri(self, path))

    async def open_async(self, path: str, mode: str = "rb", **kwargs: Any) -> Any:
        if kwargs.pop("compression", None) or ("r" in mode and "b" not in mode):
            raise InvalidArgumentError("open_async is for plain bytes; warmfs.aio.open has text and compression too")
        if "r" not in mode:
            return await self._aio.open_writer(
                functools.partial(self.open, path, mode, **kwargs), _host_uri(self, path)
            )
        call = (
            await in_thread(lambda: self._resolve(path, kwargs))
            if self._needs_a_thread(kwargs)
            else self._resolve(path)
        )
        file = await AsyncInternals(call.internals.client).client.open(call.uri, mode)
        return _StreamedFile(self, self._strip_protocol(path), file, await file.seek(0, 2))

    _checksum = _on_a_thread("checksum")
    _copy = _on_a_thread("copy")
    _cp_file = _on_a_thread("cp_file")
    _du = _on_a_thread("du")
    _expand_path = _on_a_thread("expand_path")
    _find = _on_a_thread("find")
    _get = _on_a_thread("get")
    _get_file = _on_a_thread("get_file")
    _getxattr = _on_a_thread("getxattr")
    _glob = _on_a_thread("glob")
    _ls = _on_a_thread("ls")
    _makedirs = _on_a_thread("makedirs")
    _metadata = _on_a_thread("metadata")
    _mkdir = _on_a_thread("mkdir")
    _mv = _on_a_thread("mv")
    _mv_file = _on_a_thread("mv_file")
    _pipe = _on_a_thread("pipe")
    _pipe_file = _on_a_thread("pipe_file")
    _put = _on_a_thread("put")
    _put_file = _on_a_thread("put_file")
    _rm = _on_a_thread("rm")
    _rm_file = _on_a_thread("rm_file")
    _rmdir = _on_a_thread("rmdir")
    _touch = _on_a_thread("touch")
    _url = _on_a_thread("url")


class _StreamedFile(AbstractAsyncStreamedFile):  # type: ignore[misc]
    """fsspec's async file, whose `seek` is no coroutine."""

    def __init__(self, filesystem: CoroutineFileSystem, path: str, file: AsyncFile[bytes], size: int) -> None:
        self._file = file
        super().__init__(filesystem, path, "rb", cache_type="none", size=size)

    async def read(self, length: int | None = -1) -> Any:
        return await self._from_position(self._file.read, length)

    async def readline(self, size: int | None = -1) -> Any:
        return await self._from_position(self._file.readline, size)

    async def _from_position(self, read: Callable[[int | None], Coroutine[Any, Any, Any]], size: int | None) -> Any:
        await self._file.seek(self.loc)
        data = await read(size)
        self.loc += len(data)
        return data

    async def close(self) -> None:
        self.closed = True
        await self._file.close()

    def __del__(self) -> None:
        """The file below has a finaliser, and the inherited one would not await `close`."""


async def _outcomes(action: Callable[[Any], Coroutine[Any, Any, Any]], items: Iterable[Any]) -> list[Any]:
    """Each item's result or exception."""
    results = list(items)
    numbered = enumerate(results)

    async def work() -> None:
        for number, item in numbered:
            try:
                results[number] = await action(item)
            except Exception as error:
                results[number] = error

    await asyncio.gather(*(work() for _ in results[:_READS_AT_ONCE]))
    return results
