"""`read_many` on a loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable

from warmfs._locator import Locator
from warmfs._loop import reads
from warmfs._ops import reading
from warmfs._ops.read_many import Fetched, Window, each_uri
from warmfs.core.errors import Error
from warmfs.core.uri import UriLike

Uris = UriLike | Iterable[UriLike] | AsyncIterable[UriLike]


async def read_many(find_locator: Callable[[], Awaitable[Locator]], uris: Uris) -> AsyncIterator[bytes]:
    locator = await find_locator()
    runtime, window = locator.runtime, Window(locator.runtime)

    async def fetch(uri: UriLike, read: reading.Read[bytes | None]) -> Fetched:
        file = (await reads.locate(locator, uri))._replace(purpose="held")
        if not file.remote.handle.kind.cacheable:
            return Fetched(file)
        try:
            return Fetched(file, window.now(), await reads.read_once(runtime, file, read))
        except Error as error:
            return window.failed(file, error)

    remaining: AsyncIterator[UriLike] | None = _each(uris)
    tasks: deque[asyncio.Task[Fetched]] = deque()
    failure = None  # of `uris` itself, which is raised in its turn
    try:
        while True:
            while remaining and len(tasks) < window.width():
                try:
                    tasks.append(asyncio.create_task(fetch(await anext(remaining), window.read_ahead())))
                except StopAsyncIteration:
                    remaining = None
                except Exception as error:
                    remaining, failure = None, error
            if not tasks:
                break
            data = window.current(fetched := await tasks.popleft())
            yield await reads.read_once(runtime, fetched.file, reading.to_end(0)) if data is None else data
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # or asyncio would log it as never retrieved
    if failure:
        raise failure


async def _each(uris: Uris) -> AsyncIterator[UriLike]:
    if isinstance(uris, AsyncIterable):
        async for uri in uris:
            yield uri
    else:
        for uri in each_uri(uris):
            yield uri
