"""Reading through asyncio and through the endpoint."""

import asyncio
import contextlib
import http.client
from urllib.parse import urlsplit

import warmfs
from tests.soak.checker import Violation
from tests.soak.reads import Reads
from warmfs.aio import AsyncClient


class AsyncReads(Reads):
    """Several tasks read one file at once, and one of them is cancelled."""

    face = "asyncio"

    def ways(self):
        return (self.on_a_loop,)

    def on_a_loop(self, url):
        with asyncio.Runner() as runner:
            runner.run(self._together(AsyncClient(self.client), url))

    async def _together(self, client, url):
        async def piece(witness):
            offset, size = self._span()
            try:
                witness.saw(offset, size, await client.read(url, offset, size))
            except warmfs.Error as error:
                witness.failed(error, offset)

        async def scatter(witness):
            async with client.open(url) as file:
                for _ in range(8):
                    span = self._span()
                    witness.saw(*span, await file.pread(*span))

        doomed = asyncio.create_task(self.rng.choice((piece, scatter))(self._new_witness(self._witness.file)))
        asyncio.get_running_loop().call_later(self.rng.random() / 100, doomed.cancel)
        pieces = [piece(self._new_witness(self._witness.file)) for _ in range(3)]
        for outcome in await asyncio.gather(doomed, scatter(self._witness), *pieces, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


class EndpointReads(Reads):
    face = "the endpoint"

    def __init__(self, client, objects, origin, *arguments):
        super().__init__(client, objects, origin, *arguments)
        self.endpoint = client.serve(f"b={origin}")

    def ways(self):
        return (self.over_http,)

    def over_http(self, url):
        offset, size = self.rng.choice(((0, None), self._span(), self._span()))
        address = urlsplit(self.endpoint.url(url))
        self._furthest = offset
        with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
            headers = {"Range": f"bytes={offset}-{offset + size - 1}"} if size else {}
            connection.request("GET", f"{address.path}?{address.query}", headers=headers)
            try:
                body = (reply := connection.getresponse()).read()
            except (http.client.IncompleteRead, ConnectionError):
                raise warmfs.UnavailableError("the reply was cut") from None
        refusals = {403: warmfs.PermissionDeniedError, 416: warmfs.OutOfRangeError, 503: warmfs.UnavailableError}
        if reply.status in refusals:
            raise refusals[reply.status]("the request was refused")
        if reply.status not in (200, 206):
            raise Violation(f"wrong status: {reply.status} {body[:300]}")
        self._witness.saw(offset, size, body)
