"""Lets a coroutine await what a thread would wait for."""

import asyncio
import contextlib
import functools
import threading
import weakref
from collections import deque
from time import monotonic
from typing import Any, TypeVar

from warmfs._loop import gil
from warmfs.cache.engine import Engine
from warmfs.cache.task import ReadSteps
from warmfs.core.process import collector
from warmfs.core.process.collector import StalledError
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.threads import pool

T = TypeVar("T")

_LONGEST_TURN = 0.001  # seconds for which reads that never wait may keep the loop


class _Turn(threading.local):
    began = 0.0
    others = 0  # tasks that have given way and will go on at once, and so share the turn


class _Waker:
    """Wakes one loop's waiters, many at a time. Any thread may call `wake`, and only the loop's the rest."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: dict[asyncio.Future[None], Completion[Any]] = {}
        self._ready: deque[asyncio.Future[None]] = deque()
        self._is_notified = self._is_polling = self._is_sharing = False
        self._sharer = gil.GilSharer()
        self._stalls = collector.StallWatch()

    async def wait(self, completion: Completion[Any]) -> None:
        future = self._loop.create_future()
        self._waiting[future] = completion
        try:
            if not self._is_polling:
                self._loop.call_later(collector.POLL, self._poll)
                self._is_polling = True
            if not self._is_sharing:
                self._loop.call_later(gil.LOOK_EVERY, self._share_gil)
                self._is_sharing = True
            completion.on_done(functools.partial(self.wake, future))
            await future
        finally:
            del self._waiting[future]

    def wake(self, future: asyncio.Future[None]) -> None:
        self._ready.append(future)
        if not self._is_notified:
            self._is_notified = True
            pool.submit(self._notify)  # waking a loop releases the GIL, and the caller may hold the engine's lock

    def _notify(self) -> None:
        pool.finishing()
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._resume)

    def _resume(self) -> None:
        self._is_notified = False  # first, so that what is added from now on is announced again
        while self._ready:
            if not (future := self._ready.popleft()).done():
                future.set_result(None)

    def _share_gil(self) -> None:
        self._is_sharing = bool(self._waiting)
        if self._is_sharing:
            self._loop.call_later(self._sharer.pause_if_busy(), self._share_gil)

    def _poll(self) -> None:
        """Does what a waiting thread does between its looks: see `Completion.wait`."""
        self._is_polling = bool(self._waiting)
        if self._is_polling:
            self._loop.call_later(collector.POLL, self._poll)
        self._ready.extend(future for future, completion in self._waiting.copy().items() if completion.done)
        self._resume()
        try:
            self._stalls.look()
            pool.check_threads()
        except StalledError:
            for future in self._waiting.copy():
                if not future.done():
                    future.set_exception(StalledError())


_wakers: weakref.WeakValueDictionary[int, _Waker] = weakref.WeakValueDictionary()  # each is kept by its loop's timer
_turn = _Turn()


async def wait(completion: Completion[Any]) -> None:
    """StalledError if it may never be done."""
    if not completion.done:
        loop = asyncio.get_running_loop()
        await (_wakers.get(id(loop)) or _wakers.setdefault(id(loop), _Waker(loop))).wait(completion)
        _turn.began = monotonic()


async def take_turns() -> None:
    """Lets the loop's other tasks run, unless they just have."""
    if (monotonic() - _turn.began) * (1 + _turn.others) > _LONGEST_TURN:
        _turn.others += 1
        try:
            await asyncio.sleep(0)
        finally:
            _turn.others = max(_turn.others - 1, 0)
        _turn.began = monotonic()


async def run(engine: Engine, steps: ReadSteps[T]) -> T:
    """As `Engine.run`. The steps must do no I/O."""
    try:
        while True:
            try:
                result = next(steps)
            except StopIteration as end:
                value: T = end.value
                break
            if result is None:
                await take_turns()
            else:
                began = engine.services.now()
                await wait(result)
                engine.services.waited(result, began)
                result.raise_if_stalled()
    except BaseException:
        steps.close()
        raise
    await take_turns()
    return value
