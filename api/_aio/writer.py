"""The async file for modes w, x and a."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from warmfs._aio.file import AsyncFile
from warmfs._files.writer import BinaryWriter, TextWriter
from warmfs._leftovers import ABORT_WAIT_SECONDS
from warmfs._loop.offload import Call
from warmfs.core.errors import FailedPreconditionError
from warmfs.core.sync.completion import Completion

T = TypeVar("T")


def abort(file: BinaryWriter | TextWriter) -> None:
    file.__exit__(BaseException, None, None)


class AsyncWriter(AsyncFile[Any]):
    """Makes the plain writer's calls on threads, in order. After a cancelled write, the file is never written.

    Nor is it if the writer is dropped unclosed, since that is how a cancelled task leaves it.
    """

    def __init__(self, file: BinaryWriter | TextWriter) -> None:
        super().__init__(file.name, file.mode)
        self._file = file
        self._last: Completion[Any] | None = None
        self._was_cancelled = False
        self._binary: BinaryWriter = getattr(file, "buffer", file)  # type: ignore[arg-type]
        self._binary.commit_if_dropped = False

    def __del__(self) -> None:
        """It comes before the plain writer's finaliser, which would keep the loop waiting for the abort."""
        if not self.closed:
            drop = functools.partial(self._binary.dropped, wait=False)
            if self._last:
                self._last.on_done(drop)
            else:
                drop()

    async def write(self, data: Any, /) -> int:
        self._check_open()
        self._check_sound()
        try:
            return await self._queue(functools.partial(self._file.write, data)).outcome()
        except asyncio.CancelledError:
            self._was_cancelled = True
            raise

    async def flush(self) -> None:
        """It publishes nothing."""
        self._check_open()

    def tell(self) -> int:
        self._check_open()
        return self._file.tell()

    async def close(self) -> None:
        """Commits the file. Cancelling it does not stop the commit."""
        if not self.closed:
            self.closed = True
            await self._queue(self._commit).outcome()

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            await self.close()
        elif not self.closed:
            self.closed = True
            aborting = self._queue(functools.partial(abort, self._file))
            if kind is GeneratorExit:  # a coroutine that is being collected cannot wait
                return
            with contextlib.suppress(TimeoutError):  # a stuck write must not hold up a cancellation
                async with asyncio.timeout(None if issubclass(kind, Exception) else ABORT_WAIT_SECONDS):
                    await aborting.outcome()

    def _queue(self, action: Callable[[], T]) -> Call[T]:
        call = self._last = Call(action, self.name, self._last)
        return call

    def _commit(self) -> None:
        with self._file:
            self._check_sound()

    def _check_sound(self) -> None:
        if self._was_cancelled:
            message = f"{self.name}: an earlier write was cancelled, so the file is not written"
            raise FailedPreconditionError(message, filename=self.name)
