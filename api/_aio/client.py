"""A client's calls as coroutines."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, overload

from warmfs._aio import writer
from warmfs._aio.decompressing import DecompressedReader
from warmfs._aio.file import AsyncFile, Opening
from warmfs._aio.local_copy import local_path
from warmfs._aio.read_many import Uris, read_many
from warmfs._aio.reader import AsyncReader
from warmfs._aio.text import AsyncTextReader
from warmfs._client import Client
from warmfs._default import default_client, default_client_if_made
from warmfs._files.modes import parse_mode
from warmfs._files.typed import ReadBinary, ReadText, WriteBinary, WriteText
from warmfs._files.writer import check_bytes, open_binary_writer, open_writer
from warmfs._locator import Locator
from warmfs._loop import loops, reads
from warmfs._loop.offload import in_thread, iterate_in_thread
from warmfs._ops import prefetching, reading
from warmfs._ops.sync.running import Sync
from warmfs._ops.tree import MISSING
from warmfs.cache.task import CancelToken
from warmfs.core.errors import InvalidArgumentError
from warmfs.core.file_info import FileInfo
from warmfs.core.uri import UriLike

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

P = ParamSpec("P")
T = TypeVar("T")

_ENTRIES_AT_ONCE = 128


def _on_a_thread(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        uri = next(iter((*args, *kwargs.values())), None)
        return await in_thread(lambda: method(self._client(), *args, **kwargs), uri)

    return call


class AsyncClient:
    """The calls of `client`, or of the default client, as coroutines. Any number of loops may use it.

    Arguments, results and errors are those of `Client`. A change to a store that has begun is not stopped by
    cancelling it, unless it is a write that has not reached its commit.
    """

    def __init__(self, client: Client | None = None) -> None:
        if not isinstance(client, Client | None):
            raise InvalidArgumentError(f"AsyncClient wraps a warmfs.Client, not {type(client).__name__}")
        self._given = client

    def _client(self) -> Client:
        return self._given or default_client()

    async def _locator(self) -> Locator:
        return (self._given or default_client_if_made() or await in_thread(default_client))._locate

    async def _read(self, uri: UriLike, read: reading.Read[T]) -> T:
        locator = await self._locator()
        return await reads.read_once(locator.runtime, await reads.locate(locator, uri), read)

    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: ReadBinary | WriteBinary = ...,
        *,
        encoding: None = ...,
        errors: None = ...,
        newline: None = ...,
        compression: str | None = ...,
        **per_file_options: Any,
    ) -> Opening[bytes]: ...
    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: ReadText | WriteText,
        *,
        encoding: str | None = ...,
        errors: str | None = ...,
        newline: str | None = ...,
        compression: str | None = ...,
        **per_file_options: Any,
    ) -> Opening[str]: ...
    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: str,
        *,
        encoding: str | None = ...,
        errors: str | None = ...,
        newline: str | None = ...,
        compression: str | None = ...,
        **per_file_options: Any,
    ) -> Opening[Any]: ...
    def open(
        self,
        /,
        uri: UriLike,
        mode: str = "rb",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        compression: str | None = None,
        **per_file_options: Any,
    ) -> Opening[Any]:
        """As `Client.open`, for `async with` or `await`.

        The file has the coroutines `read`, `pread`, `readline`, `seek`, `write` and `close`, a plain `tell`, and
        lines for `async for`.
        """

        async def open_file() -> AsyncFile[Any]:
            locator = await self._locator()
            runtime, file = locator.runtime, await reads.locate(locator, uri, per_file_options)
            parsed = parse_mode(mode, encoding, errors, newline, compression, name := file.remote.uri)
            if parsed.action != "r":
                return writer.AsyncWriter(
                    await in_thread(lambda: open_writer(runtime, file, parsed), name, writer.abort)
                )
            binary: AsyncFile[bytes] = AsyncReader(await reads.pin_version(runtime, file.to_read()), name)
            if parsed.compression:
                binary = DecompressedReader(binary, parsed.compression)
            return AsyncTextReader(binary, parsed) if parsed.encoding else binary

        return Opening(open_file)

    async def read(self, uri: UriLike, offset: int = 0, size: int | None = None) -> bytes:
        """As `Client.read`."""
        if size is not None:
            return (await self.read_ranges(uri, [(offset, size)]))[0]
        return await self._read(uri, reading.to_end(offset))

    async def read_ranges(self, uri: UriLike, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """As `Client.read_ranges`."""
        checked, locator = reading.Ranges(), await self._locator()
        for batch in reading.checked_batches(ranges):
            checked += batch
            await loops.take_turns()
        file = await reads.locate(locator, uri)
        read = reading.of_ranges(file.remote.uri, checked)
        return await reads.read_once(locator.runtime, file, read) if read else [b""] * len(checked)

    def read_many(self, uris: Uris) -> AsyncIterator[bytes]:
        """As `Client.read_many`, for `async for`. `uris` may be asynchronous too."""
        return read_many(self._locator, uris)

    async def prefetch(self, uris: UriLike | Iterable[UriLike]) -> None:
        """As `Client.prefetch`. Cancelling it stops the downloads."""
        locator, token = await self._locator(), CancelToken()
        try:
            await in_thread(lambda: prefetching.prefetch(locator, uris, token), uris)
        finally:
            token.cancelled = True

    async def sync(self, src: UriLike, dst: UriLike, *, delete: bool = False) -> None:
        """As `Client.sync`. Cancelling it stops the copies."""
        locator, token = await self._locator(), CancelToken()
        try:
            await in_thread(lambda: Sync(locator, src, dst, delete, token).run(), dst)
        finally:
            token.cancelled = True

    def local_path(self, uri: UriLike) -> AbstractAsyncContextManager[Path]:
        """As `Client.local_path`, for `async with`. Cancelling it stops the download."""
        return local_path(self._locator, uri)

    async def write(self, /, uri: UriLike, data: "ReadableBuffer", **per_file_options: Any) -> FileInfo:
        """As `Client.write`."""
        check_bytes(data)
        locator = await self._locator()
        target = await reads.locate(locator, uri, per_file_options)
        plain = await in_thread(lambda: open_binary_writer(locator.runtime, target), target.remote.uri, writer.abort)
        async with writer.AsyncWriter(plain) as file:
            await file.write(data)
        return plain.written

    async def stat(self, uri: UriLike) -> FileInfo:
        """As `Client.stat`."""
        locator = await self._locator()
        return await reads.stat(locator.runtime, await reads.locate(locator, uri))

    async def exists(self, uri: UriLike) -> bool:
        """As `Client.exists`."""
        return await self._stat_if_there(uri) is not None

    async def isfile(self, uri: UriLike) -> bool:
        """As `Client.isfile`."""
        return (info := await self._stat_if_there(uri)) is not None and not info.is_dir

    async def isdir(self, uri: UriLike) -> bool:
        """As `Client.isdir`."""
        return (info := await self._stat_if_there(uri)) is not None and info.is_dir

    async def _stat_if_there(self, uri: UriLike) -> FileInfo | None:
        try:
            return await self.stat(uri)
        except MISSING:
            return None

    def scandir(self, uri: UriLike, *, recursive: bool = False) -> AsyncIterator[tuple[str, FileInfo]]:
        """As `Client.scandir`, for `async for`."""
        return iterate_in_thread(lambda: self._client().scandir(uri, recursive=recursive), uri, _ENTRIES_AT_ONCE)

    def walk(self, uri: UriLike) -> AsyncIterator[tuple[str, list[str], list[str]]]:
        """As `Client.walk`, for `async for`."""
        return iterate_in_thread(lambda: self._client().walk(uri), uri)

    attributes = _on_a_thread(Client.attributes)
    copy = _on_a_thread(Client.copy)
    glob = _on_a_thread(Client.glob)
    invalidate = _on_a_thread(Client.invalidate)
    listdir = _on_a_thread(Client.listdir)
    makedirs = _on_a_thread(Client.makedirs)
    mkdir = _on_a_thread(Client.mkdir)
    remove = _on_a_thread(Client.remove)
    rename = _on_a_thread(Client.rename)
    rmdir = _on_a_thread(Client.rmdir)
    rmtree = _on_a_thread(Client.rmtree)
    sign = _on_a_thread(Client.sign)
    versions = _on_a_thread(Client.versions)


class AsyncInternals:
    """As `ClientInternals`: what the adapter's coroutines may use beyond the public ones."""

    def __init__(self, client: Client) -> None:
        self.client = AsyncClient(client)

    async def read_slice(self, uri: str, start: int, end: int | None) -> bytes:
        """As `data[start:end]`."""
        return await self.client._read(uri, reading.of_slice(start, end))

    async def read_slices(self, uri: str, slices: list[tuple[int, int | None]]) -> list[bytes]:
        return await self.client._read(uri, reading.of_slices(slices))

    async def open_writer(self, open_plain: Callable[[], Any], uri: str | None) -> AsyncFile[bytes]:
        return writer.AsyncWriter(await in_thread(open_plain, uri, writer.abort))
