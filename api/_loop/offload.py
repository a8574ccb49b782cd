"""Calls that block, made for a coroutine on a bounded number of pool threads."""

import contextvars
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar

from warmfs._loop import loops
from warmfs.core.process import collector
from warmfs.core.sync.background import Background
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.slots import SlotClaim, Slots
from warmfs.core.sync.threads import pool

T = TypeVar("T")

MOST_CALLS = 64

_slots = Slots(MOST_CALLS)


class Call(Background[T]):
    """Starts when `after` is done and a thread is free. The threads are shared fairly among the hosts of `uri`."""

    __slots__ = ("_claim",)

    def __init__(self, action: Callable[[], T], uri: object = "", after: Completion[Any] | None = None) -> None:
        super().__init__(functools.partial(contextvars.copy_context().run, action))
        host = tuple(uri.split("/", 3)[:3]) if isinstance(uri, str) and "://" in uri else None
        self._claim = claim = SlotClaim(host)
        claim.on_done(functools.partial(pool.submit, self.run))
        self.on_done(functools.partial(_slots.release, claim))
        if after:
            after.on_done(functools.partial(_slots.request, claim))
        else:
            _slots.request(claim)

    async def outcome(self) -> T:
        """Returns or raises as the action did. If the waiter is cancelled, the action still runs."""
        while not self.done:
            try:
                await loops.wait(self)
            except collector.StalledError:
                if self._claim.done and not collector.is_stalled():
                    self.run()  # no thread can be started, and blocking the loop is better than waiting for ever
        return self.result()


async def in_thread(action: Callable[[], T], uri: object = "", discard: Callable[[T], object] | None = None) -> T:
    """If the waiter is cancelled, an action that has begun goes on, and its result is passed to `discard`."""
    call = Call(action, uri)
    try:
        return await call.outcome()
    except BaseException:
        call.cancel()
        if discard:
            Call(lambda: call.value is not None and discard(call.value), uri, call)
        raise


async def iterate_in_thread(begin: Callable[[], Iterator[T]], uri: object, most: int = 1) -> AsyncIterator[T]:
    """Takes up to `most` items at a time. With 1, each is taken only when it is asked for, so a walk can be pruned."""
    items, count = await in_thread(begin, uri), 1
    while True:
        batch, failure = list[T](), None
        try:
            await in_thread(functools.partial(batch.extend, itertools.islice(items, count)), uri)
        except Exception as error:
            failure = error
        for item in batch:
            yield item
        if failure:
            raise failure
        if len(batch) < count:
            return
        count = min(2 * count, most)
