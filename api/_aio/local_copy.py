"""`local_path` on a loop."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from warmfs._locator import Locator
from warmfs._loop import reads
from warmfs._loop.offload import Call, in_thread
from warmfs._ops.local_copy import hold
from warmfs.cache.task import CancelToken
from warmfs.core.uri import UriLike


@contextlib.asynccontextmanager
async def local_path(find_locator: Callable[[], Awaitable[Locator]], uri: UriLike) -> AsyncIterator[Path]:
    locator, token = await find_locator(), CancelToken()
    file = await reads.locate(locator, uri)
    try:
        held = await in_thread(lambda: hold(locator.runtime, file, token), file.remote.uri, lambda late: late.release())
    finally:
        token.cancelled = True
    try:
        yield Path(held.path)
    finally:
        await Call(held.release).outcome()  # it runs even if this is cancelled
