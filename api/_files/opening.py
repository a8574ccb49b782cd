"""Finds out which version of a file to read, and holds a reader to it."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from warmfs._runtime import ResolvedUri, Runtime
from warmfs.cache.engine import Engine, Part
from warmfs.cache.fetch import first_request
from warmfs.cache.fetch.first_request import FirstRequest
from warmfs.cache.file_reader import FileReader
from warmfs.cache.memory.blocks import CachedFile, FileKey
from warmfs.cache.prefetch.parquet.hints import ParquetHints
from warmfs.cache.prefetch.readahead import Readahead
from warmfs.cache.spans import LONGEST_RUN
from warmfs.core.errors import FileChangedError, IsDirectoryError, NotFoundError
from warmfs.core.file_info import LARGEST_FILE, FileInfo, same_file
from warmfs.core.sync.locks import STALL_TIMEOUT

T = TypeVar("T")

_MOST_FRESH_STARTS = 4  # a file that changes faster than it can be read must still end in an error
_POLL = 0.004
_HABIT = 2  # files in a row that were read through, after which the next probably is too
_READ_FROM_THE_END = (".parquet", ".parq", ".pq", ".orc", ".zip", ".npz", ".whl")


def _max_age(resolved: ResolvedUri) -> float:
    if not resolved.remote.handle.kind.cacheable:
        return 0
    return math.inf if resolved.options.immutable else resolved.options.stat_max_age


def stat(runtime: Runtime, resolved: ResolvedUri, *, fresh: bool = False) -> FileInfo:
    target = resolved.remote
    if fresh or not target.handle.kind.cacheable:
        return target.stat()
    return runtime.stats.info(
        resolved.key,
        target.handle.credentials,
        _max_age(resolved),
        lambda: _trusted_info(runtime.engine, resolved) or target.stat(),
    )


def _trusted_info(engine: Engine, resolved: ResolvedUri) -> FileInfo | None:
    return engine.disk.known_info(resolved.name) if engine.disk and resolved.options.immutable else None


def _first_request(engine: Engine, name: FileKey, mode: str, offset: int, size: int | None) -> FirstRequest:
    block_size, link = engine.block_size, engine.link(name)
    if size is None and mode == "auto" and engine.keeps:
        if engine.habits.read_through >= _HABIT and engine.memory.max_bytes >= 32 * LONGEST_RUN:
            return first_request.for_scan(block_size, link)
        if name.label.removesuffix("?***").lower().endswith(_READ_FROM_THE_END):
            return first_request.for_footer(block_size)
    return first_request.for_range(min(offset, LARGEST_FILE), size or 1, block_size, link)


@contextlib.contextmanager
def _turn_to_open(engine: Engine, name: FileKey) -> Iterator[bool]:
    """Gives True if no cache knows the file and no other process is opening it."""
    disk = engine.disk
    if engine.knows(name) or disk is None:
        yield not engine.knows(name)
    elif unlock := disk.try_lock_opening(name):
        try:
            yield disk.known_info(name) is None
        finally:
            # The next process must find the file's record, which may still be in the queue.
            on_disk = file.disk if (file := engine.catalog.get(name)) else None
            if on_disk:
                on_disk.remember(unlock)
            else:
                unlock()
    else:
        deadline = time.monotonic() + STALL_TIMEOUT
        yield False
        # By the time that it has a record or lets go, the other has locked the blocks that its request brings.
        while time.monotonic() < deadline and not engine.knows(name) and not disk.known_info(name):
            if unlock := disk.try_lock_opening(name):
                return unlock()
            time.sleep(_POLL)


def open_feed(runtime: Runtime, resolved: ResolvedUri, offset: int = 0, size: int | None = None) -> FileReader:
    """Opens the current version with at most one request, which also fetches the first bytes.

    `size` is given for a single read from `offset`, after which no other will come.
    """
    target, name, cacheable = resolved.remote, resolved.name, resolved.remote.handle.kind.cacheable
    engine = runtime.engine if cacheable else runtime.direct_engine
    mode = resolved.options.readahead
    opened: list[tuple[CachedFile, list[Part]]] = []

    def ask() -> FileInfo:
        if info := _trusted_info(engine, resolved):
            return info
        with _turn_to_open(engine, name) as first:
            # Unless this is the first open anywhere, the bytes may well be here already, or on their way.
            if not first and (info := target.stat()).version is not None:
                return info
            opened.append(engine.open(name, target, _first_request(engine, name, mode, offset, size)))
            return opened[0][0].info

    credentials = target.handle.credentials
    info = (
        runtime.stats.info(resolved.key, credentials, _max_age(resolved), ask, versioned=True) if cacheable else ask()
    )
    if info.is_dir:
        raise IsDirectoryError(f"{target.uri}: it is a folder", filename=target.uri)
    file, parts = opened.pop() if opened else (engine.file(name, info, engine.block_size), [])
    return FileReader(
        engine, file, target, Readahead(engine, file, target, mode, ParquetHints, size is not None), parts
    )


def read_once(
    runtime: Runtime, resolved: ResolvedUri, offset: int, size: int | None, action: Callable[[FileReader], T]
) -> T:
    """Runs `action` on one version, starting over if the file changes meanwhile."""
    tries_left = _MOST_FRESH_STARTS
    while True:
        feed = None
        try:
            feed = open_feed(runtime, resolved, offset, size)
            return action(feed)
        except FileChangedError:
            runtime.forget(resolved)
            if not (tries_left := tries_left - 1):
                raise
        finally:
            if feed:
                feed.close()


class VersionPin:
    """The one version that a handle reads. Any thread may call it.

    It is settled by the first result that the caller gets. Until then, a change of the file is mended by opening
    it again. With `expected`, the version is settled already and the file is opened on first use.
    """

    def __init__(self, runtime: Runtime, locate: Callable[[], ResolvedUri], expected: FileInfo | None = None) -> None:
        self._runtime, self._locate, self._expected = runtime, locate, expected
        self._settled: dict[None, FileReader] = {}
        self._resolved: ResolvedUri | None = None
        self.feed = None if expected else self._open()

    @property
    def info(self) -> FileInfo:
        info = self.feed.file.info if self.feed else self._expected
        assert info
        return info

    def run(self, action: Callable[[FileReader], T]) -> T:
        tries_left = _MOST_FRESH_STARTS
        while True:
            feed = self._settled.get(None) or self.feed or self._reopen()
            try:
                result = action(feed)
            except FileChangedError:
                self._forget(feed)
                if self._settled.get(None) is feed or self._expected or not (tries_left := tries_left - 1):
                    raise
                if not self._settled:
                    feed.close()
                    self._reopen()
            else:
                self.feed = self._settled.setdefault(None, feed)
                if self.feed is feed:  # else another thread settled on another version first
                    return result

    def close(self) -> None:
        if self.feed:
            self.feed.close()

    def _open(self) -> FileReader:
        resolved = self._resolved = self._resolved or self._locate()
        tries_left = _MOST_FRESH_STARTS
        while True:
            try:
                return open_feed(self._runtime, resolved)
            except FileChangedError:
                if not (tries_left := tries_left - 1):
                    raise

    def _reopen(self) -> FileReader:
        try:
            feed = self._open()
            if self._expected and not same_file(self._expected, feed.file.info):
                self._forget(feed)  # it may be this process's stat that is out of date
                feed = self._open()
        except (NotFoundError, IsDirectoryError):
            feed = None
        if feed is None or (self._expected and not same_file(self._expected, feed.file.info)):
            assert self._resolved
            raise self._resolved.remote.changed()
        self.feed = feed
        return feed

    def _forget(self, feed: FileReader) -> None:
        assert self._resolved
        self._runtime.stats.delete(self._resolved.key)
        if self._resolved.options.immutable:  # the disk would vouch for the old version again
            self._runtime.forget(self._resolved)
        feed.drop()
