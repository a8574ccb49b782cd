"""GetObject and HeadObject."""

import asyncio
import contextlib
import email.utils
import mimetypes
import socket
from collections.abc import Mapping

from aiohttp import web

from warmfs._files.version_pin import MOST_FRESH_STARTS, VersionPin, stat_with_size
from warmfs._loop import reads
from warmfs._loop.offload import in_thread
from warmfs._runtime import ResolvedUri
from warmfs._serve.buckets import Bucket
from warmfs._serve.conditions import bounds_in, is_unchanged, span_of
from warmfs._serve.documents import etag_of, time_of
from warmfs._serve.listings import has_marker
from warmfs._serve.open_files import OpenFiles
from warmfs._serve.refusals import Refusal, no_such_key, refusal_for
from warmfs.cache.block_reader import BlockReader
from warmfs.cache.read_plan import Demand
from warmfs.core.errors import DataLossError, FileChangedError
from warmfs.core.file_info import FOLDER, FileInfo

_OVERRIDDEN = (
    "Cache-Control",
    "Content-Disposition",
    "Content-Encoding",
    "Content-Language",
    "Content-Type",
    "Expires",
)
PARAMETERS = {f"response-{name.lower()}": name for name in _OVERRIDDEN}
_IN_PIECES = 8 * 2**20  # bytes for all bodies together: each holds one piece while its client is slow
_SMALLEST_PIECE, _LARGEST_PIECE = 2**16, 2**20


class Objects:
    """For one loop."""

    def __init__(self) -> None:
        self._files = OpenFiles()
        self._bodies = 0  # under way

    def close(self) -> None:
        self._files.close()

    async def reply(
        self, request: web.BaseRequest, bucket: Bucket, key: str, query: Mapping[str, str]
    ) -> web.StreamResponse:
        runtime, address = bucket.locate.runtime, bucket.top.address
        if not bucket.admits(key) or (
            bucket.may_have_links and await in_thread(lambda: bucket.leads_outside(key), address)
        ):
            raise no_such_key()
        if key.endswith("/"):
            if not await in_thread(lambda: has_marker(bucket, key), address):
                raise no_such_key()
            return _head(request, key, query, FOLDER, 0)[0]
        file = await reads.locate(bucket.locate, bucket.address(key))
        if request.method == "HEAD":
            info = await reads.stat(runtime, file)
            if info.size is None:
                info = await in_thread(lambda: stat_with_size(runtime, file), address)
            if info.is_dir:
                raise no_such_key()
            return _head(request, key, query, info, info.size or 0)[0]
        self._bodies += 1
        try:
            for _ in range(MOST_FRESH_STARTS - 1):
                with contextlib.suppress(FileChangedError):  # nothing has been sent, so the new version will do
                    return await self._get(request, bucket, file, key, query)
            return await self._get(request, bucket, file, key, query)
        finally:
            self._bodies -= 1

    async def _get(
        self, request: web.BaseRequest, bucket: Bucket, file: ResolvedUri, key: str, query: Mapping[str, str]
    ) -> web.StreamResponse:
        start, stop = bounds_in(request.headers) or (0, None)
        first = (start, min(stop - start, _LARGEST_PIECE)) if stop else (start, _SMALLEST_PIECE) if start > 0 else None
        async with self._files.open(bucket.locate.runtime, file, first) as pin:
            size = await reads.read_pinned(pin, BlockReader.size)
            response, start, stop = _head(request, key, query, pin.settle(), size)
            announced = Demand()
            try:
                await self._send(request, response, pin, range(start, stop), announced)
            except Exception as error:
                if not response.prepared:
                    raise
                if request.transport:
                    cut(request.transport)
                if not isinstance(error, ConnectionError):  # else it is the client that has gone
                    refusal_for(error)
            finally:
                announced.cancelled = True
            return response

    async def _send(
        self, request: web.BaseRequest, response: web.StreamResponse, pin: VersionPin, span: range, token: Demand
    ) -> None:
        """The head waits for the first piece, so that a failure until then is still an error of its own."""
        position = announced_to = span.start
        while position < span.stop:
            size = min(max(_IN_PIECES // self._bodies, _SMALLEST_PIECE), _LARGEST_PIECE)
            size = min(size - position % _SMALLEST_PIECE, span.stop - position)
            if span.start and announced_to < min(position + 2 * size, span.stop) and len(span) > size:
                announced_to = pin.current().shared.announce(position, span.stop, self._bodies, token)
            piece = await reads.read_pinned(pin, lambda reader: reader.read(position, size, span.start))  # noqa: B023
            if not piece:
                raise DataLossError("the file ended before its size did")
            position += len(piece)
            await response.prepare(request)
            await response.write(piece)


def _head(
    request: web.BaseRequest, key: str, query: Mapping[str, str], info: FileInfo, size: int
) -> tuple[web.StreamResponse, int, int]:
    """The reply without its body, and where that starts and stops."""
    etag, modified = etag_of(info), None if info.mtime is None else time_of(info)
    headers = {"Last-Modified": email.utils.formatdate(time_of(info), usegmt=True)}  # clients insist on one
    headers |= {"ETag": etag} if etag else {}
    if is_unchanged(request.headers, etag, modified):
        return web.StreamResponse(status=304, headers=headers), 0, 0
    kind, encoding = mimetypes.guess_type("file." + key.rpartition("/")[2])
    headers |= {"Accept-Ranges": "bytes", "Content-Type": kind if kind and not encoding else "binary/octet-stream"}
    for parameter in PARAMETERS.keys() & query.keys():
        if not query[parameter].isprintable():
            raise Refusal(400, "InvalidArgument", f"{parameter} holds a control character.")
        headers[PARAMETERS[parameter]] = query[parameter]
    span = span_of(request.headers, size, etag, modified)
    start, stop = span or (0, size)
    headers |= {"Content-Length": str(stop - start)} | (
        {"Content-Range": f"bytes {start}-{stop - 1}/{size}"} if span else {}
    )
    return web.StreamResponse(status=206 if span else 200, headers=headers), start, stop


def cut(transport: asyncio.Transport) -> None:
    """The client then has fewer bytes than it was promised, and cannot take them for the whole."""
    with contextlib.suppress(OSError):  # closing would not be enough, if a forked child has the socket too
        transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    transport.abort()
