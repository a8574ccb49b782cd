"""Reading many whole files, in order, while those that follow are fetched."""

import functools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from warmfs._locator import Locator
from warmfs._ops import reading
from warmfs._ops.parallel import in_order
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.cache.block_reader import BlockReader
from warmfs.cache.task import ReadSteps
from warmfs.core.errors import Error, UnavailableError
from warmfs.core.process.collector import StalledError
from warmfs.core.uri import UriLike

_FIRST_WIDTH = 16
_MOST_FILES = 64
_MOST_HELD = 64 * 2**20
_LEAST_HELD = 4 * 2**20
_SHORT_WAIT = 1.0  # seconds for which an outage is held, or bytes when `stat_max_age` is 0


def each_uri(uris: UriLike | Iterable[UriLike]) -> Iterable[UriLike]:
    """A lone string or path is one URI. So is anything else that is not iterable, which locating it then refuses."""
    is_single = isinstance(uris, str | bytes | os.PathLike) or not isinstance(uris, Iterable)
    return cast(Iterable[UriLike], [uris] if is_single else uris)


class Fetched(NamedTuple):
    file: ResolvedUri
    began: float = 0
    data: bytes | None = None  # None if it is to be read in its turn
    outage: tuple[float, UnavailableError] | None = None  # and when it was raised


class Window:
    """How many files to read ahead, and how much of each may be held. A race between threads only blurs that."""

    def __init__(self, runtime: Runtime) -> None:
        self._engine = runtime.engine
        self.now = runtime.engine.services.now
        self._budget = max(min(self._engine.memory.max_bytes // 4, _MOST_HELD), _LEAST_HELD)
        self._sizes: deque[int] = deque(maxlen=_MOST_FILES)
        self._most = _FIRST_WIDTH

    def width(self) -> int:
        return max(min(self._most, self._budget // max([1, *self._sizes.copy()])), 2)

    def read_ahead(self) -> reading.Read[bytes | None]:
        """Reads a file if it is within its share. A larger one is only begun, in the cache."""
        share = self._budget // self.width()

        def steps(reader: BlockReader) -> ReadSteps[bytes | None]:
            self._sizes.append(size := reader.file.size or 0)
            return None if size > share or reader.file.size is None else (yield from reader.read(0, None, 0))

        return reading.Read(0, share, steps)

    def failed(self, file: ResolvedUri, error: Error) -> Fetched:
        """Any error but an outage may no longer be true by its turn, and is quick to ask for again."""
        return Fetched(file, outage=(self.now(), error) if isinstance(error, UnavailableError) else None)

    def current(self, fetched: Fetched) -> bytes | None:
        """The bytes, unless they waited for their turn until they were stale, or the file was written meanwhile."""
        if fetched.outage and self.now() - fetched.outage[0] < _SHORT_WAIT:
            raise fetched.outage[1]
        if fetched.data is None:
            return None
        engine, max_age = self._engine, fetched.file.read_options.max_age
        is_stale = self.now() - fetched.began > (max_age or _SHORT_WAIT)
        self._most = max(self._most // 2, 2) if is_stale else min(self._most + 1, _MOST_FILES)
        try:
            was_written = engine.mutex.run(
                engine.services.checks.invalidations.since, fetched.file.remote.stat_key, fetched.began
            )
        except StalledError:
            return None
        return None if is_stale or was_written else fetched.data


def read_many(locate: Locator, uris: UriLike | Iterable[UriLike]) -> Iterator[bytes]:
    runtime, window = locate.runtime, Window(locate.runtime)

    def fetch(uri: UriLike, read: reading.Read[bytes | None]) -> Fetched:
        if not (file := locate(uri)._replace(purpose="held")).remote.handle.kind.cacheable:
            return Fetched(file)
        try:
            return Fetched(file, window.now(), read.run(runtime, file))
        except Error as error:
            return window.failed(file, error)

    for fetched in in_order(
        (functools.partial(fetch, uri, window.read_ahead()) for uri in each_uri(uris)), window.width
    ):
        data = window.current(fetched)
        yield reading.to_end(0).run(runtime, fetched.file) if data is None else data
