"""The open files that requests share, so that neighbouring ranges of one object feed the same readahead."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator

from warmfs._files.version_pin import VersionPin
from warmfs._loop import reads
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.core.errors import FileChangedError

_MOST_KEPT = 64


class OpenFiles:
    """For one loop. A file is closed when it is neither among the latest nor in use."""

    def __init__(self) -> None:
        self._latest: dict[object, VersionPin] = {}  # the least recently used first
        self._users = Counter[VersionPin]()

    @contextlib.asynccontextmanager
    async def open(
        self, runtime: Runtime, file: ResolvedUri, first: tuple[int, int] | None
    ) -> AsyncIterator[VersionPin]:
        """Each use is checked as an open is. `first` is the offset and size that the caller will read first."""
        name = file.remote.handle, file.remote.path
        # That way, the request that finds the version also brings those bytes.
        opened_there = await reads.pin_version(runtime, file, *first) if first else None
        with contextlib.closing(opened_there) if opened_there else contextlib.nullcontext():
            pin = self._shared(name, opened_there) if opened_there else None
            if pin is None:
                fresh = await reads.pin_version(runtime, file)
                if pin := self._shared(name, fresh):
                    fresh.close()
                else:
                    pin = fresh
            self._users[pin] += 1
            try:
                self._keep(name, pin)
                yield pin
            except FileChangedError:
                if self._latest.get(name) is pin:
                    self._release(self._latest.pop(name))
                raise
            finally:
                self._release(pin)

    def close(self) -> None:
        while self._latest:
            self._release(self._latest.popitem()[1])

    def _shared(self, name: object, fresh: VersionPin) -> VersionPin | None:
        pin = self._latest.get(name)
        return pin if pin and pin.current().file is fresh.current().file and pin.settle().version else None

    def _keep(self, name: object, pin: VersionPin) -> None:
        self._users[pin] += 1
        if replaced := self._latest.pop(name, None):
            self._release(replaced)
        self._latest[name] = pin
        if len(self._latest) > _MOST_KEPT:
            self._release(self._latest.pop(next(iter(self._latest))))

    def _release(self, pin: VersionPin) -> None:
        self._users[pin] -= 1
        if not self._users[pin]:
            del self._users[pin]
            pin.close()
