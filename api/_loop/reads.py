"""Reads and stats on a loop. They are the steps that a thread takes, and wait without one.

What must block goes to a thread, as the plain call: a plugin that is not cacheable, and a read that has stalled.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from warmfs._files import version_pin
from warmfs._files.version_pin import MOST_FRESH_STARTS, VersionPin
from warmfs._locator import Locator
from warmfs._loop import loops
from warmfs._loop.offload import in_thread
from warmfs._ops.reading import Read
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.cache import opening
from warmfs.cache.block_reader import BlockReader
from warmfs.cache.file_reader import FileReader
from warmfs.cache.task import ReadSteps
from warmfs.core.errors import FileChangedError
from warmfs.core.file_info import FileInfo
from warmfs.core.process.collector import StalledError
from warmfs.core.uri import UriLike

T = TypeVar("T")


async def locate(locator: Locator, uri: UriLike, per_file: Mapping[str, Any] = {}) -> ResolvedUri:
    return locator.if_ready(uri, per_file) or await in_thread(functools.partial(locator.make_ready, uri, per_file), uri)


async def stat(runtime: Runtime, file: ResolvedUri) -> FileInfo:
    if file.remote.handle.kind.cacheable:
        with contextlib.suppress(StalledError):
            return await loops.run(runtime.engine, opening.stat(runtime.engine, file.remote, file.read_options))
    return await in_thread(lambda: version_pin.stat(runtime, file), file.remote.uri)


async def read_once(runtime: Runtime, file: ResolvedUri, read: Read[T]) -> T:
    """As `Read.run`."""
    tries_left = MOST_FRESH_STARTS
    while file.remote.handle.kind.cacheable:
        try:
            reader = await _open_reader(runtime, file, read.offset, read.size)
            try:
                return await loops.run(runtime.engine, read.steps(reader.shared))
            finally:
                reader.close()
        except FileChangedError:
            await in_thread(lambda: runtime.forget(file), file.remote.uri)
            if not (tries_left := tries_left - 1):
                raise
        except StalledError:
            break
    return await in_thread(lambda: read.run(runtime, file), file.remote.uri)


async def pin_version(runtime: Runtime, file: ResolvedUri, offset: int = 0, size: int | None = None) -> VersionPin:
    """With `size`, it is for that one read."""
    pin = functools.partial(VersionPin, runtime, lambda: file, may_block=False)
    if file.remote.handle.kind.cacheable:
        with contextlib.suppress(FileChangedError, StalledError):
            return pin(opened=await _open_reader(runtime, file, offset, size))
    return await in_thread(pin, file.remote.uri, VersionPin.close)


async def read_pinned(pin: VersionPin, steps: Callable[[BlockReader], ReadSteps[T]]) -> T:
    """As `VersionPin.run`, to which it leaves a file that has changed."""
    reader = pin.current()
    if reader.shared.engine.scheduler.runs_in_background:
        with contextlib.suppress(FileChangedError, StalledError):
            result = await loops.run(reader.shared.engine, steps(reader.shared))
            if pin.settles_on(reader):
                return result
    return await in_thread(lambda: pin.run(lambda each: each.run(steps)), reader.file.key.label)


async def _open_reader(runtime: Runtime, file: ResolvedUri, offset: int = 0, size: int | None = None) -> FileReader:
    engine, options = runtime.engine, file.read_options
    found = await loops.run(engine, opening.open_file(engine, file.remote, options, offset, size))
    return FileReader(BlockReader(engine, found, file.remote, options.readahead, size is not None, may_block=False))
