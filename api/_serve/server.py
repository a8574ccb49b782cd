"""The server's thread, and the way from a request to its operation."""

import asyncio
import contextlib
import logging
import mimetypes
import socket
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from warmfs._serve import listings, objects
from warmfs._serve.buckets import Bucket
from warmfs._serve.documents import document, element
from warmfs._serve.refusals import Refusal, refusal_for
from warmfs._serve.signatures import REGION, Keys, verify
from warmfs.core.process import forking

_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)  # it would quote malformed requests, signatures and all
_LONGEST_STOP = 5.0
_IDLE_CONNECTION = 75.0
_MAX_KEY_BYTES = 1024


class Server:
    """Owns `listener` from when it is made. Only `stop` is for other threads than its own."""

    def __init__(self, listener: socket.socket, buckets: Mapping[str, Bucket], keys: Keys) -> None:
        self._listener, self._buckets, self._keys = listener, buckets, keys
        self._listings, self._objects = listings.Listings(), objects.Objects()
        self._created = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        mimetypes.guess_type("")  # reads the system's tables
        started = Future[asyncio.AbstractEventLoop]()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._run(started),), name="warmfs-serve", daemon=True
        )
        self._thread.start()
        self._loop = started.result()
        forking.watch(self)

    def after_fork(self) -> None:
        self._listener.close()  # or the port would stay open, and silent, for as long as the child lives

    def stop(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has stopped already
            self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(_LONGEST_STOP)

    async def _run(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        loop = asyncio.get_running_loop()
        try:
            how = {"access_log": None, "logger": _SILENT, "keepalive_timeout": _IDLE_CONNECTION}
            handlers = web.Server(self._answer, handler_cancellation=True, **how)  # type: ignore[arg-type]
            # Out of descriptors, asyncio would report and retry as many accepts at a time as the backlog is long.
            server = await loop.create_server(handlers, sock=self._listener, backlog=1)
            self._listener.listen(socket.SOMAXCONN)
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(loop)
        await self._stopping.wait()
        server.close()
        for connection in handlers.connections:
            if connection.transport:
                objects.cut(connection.transport)
        await handlers.shutdown(0.1)
        self._objects.close()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._dispatch(request)
        except Exception as error:
            refusal = refusal_for(error)
        content = element("Code", refusal.code) + element("Message", refusal)
        response = document("Error", content, refusal.status, refusal.headers)
        if request.can_read_body:  # it may be waiting to be told to go on, and its body must not pass for a request
            response.force_close()
        return response

    async def _dispatch(self, request: web.BaseRequest) -> web.StreamResponse:
        raw_path, _, raw_query = request.raw_path.partition("?")
        pairs = parse_qsl(raw_query, keep_blank_values=True, errors="surrogateescape")
        verify(self._keys, request.method, raw_path, pairs, lambda name: request.headers.getall(name, []))
        if request.method not in ("GET", "HEAD"):
            message = "This endpoint is read-only. Write to the store itself."
            raise Refusal(405, "MethodNotAllowed", message, {"Allow": "GET, HEAD"})
        query = {name: value for name, value in pairs if not name.lower().startswith(("x-amz-", "x-id"))}
        name, _, key = unquote(raw_path, errors="surrogateescape").removeprefix("/").partition("/")
        if not (name or key):
            return self._list_buckets(query.get("prefix", ""))
        if (bucket := self._buckets.get(name)) is None:
            raise Refusal(404, "NoSuchBucket", "The specified bucket is not served by this endpoint.")
        if not key and (request.method == "HEAD" or "location" in query):
            return document("LocationConstraint", "", headers={"x-amz-bucket-region": REGION})
        if query.keys() - (objects.PARAMETERS if key else listings.PARAMETERS):
            raise Refusal(501, "NotImplemented", "This endpoint only lists objects and reads their current versions.")
        if len((key or query.get("prefix", "")).encode(errors="surrogateescape")) > _MAX_KEY_BYTES:
            raise Refusal(400, "KeyTooLongError", f"The key is longer than the limit of {_MAX_KEY_BYTES} bytes.")
        return await (self._objects.reply(request, bucket, key, query) if key else self._listings.page(bucket, query))

    def _list_buckets(self, prefix: str) -> web.Response:
        created = element("CreationDate", self._created)
        items = (
            f"<Bucket>{element('Name', name)}{created}</Bucket>"
            for name in sorted(self._buckets)
            if name.startswith(prefix)
        )
        owner = element("ID", "warmfs") + element("DisplayName", "warmfs")
        return document("ListAllMyBucketsResult", f"<Owner>{owner}</Owner><Buckets>{''.join(items)}</Buckets>")
