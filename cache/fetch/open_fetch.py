"""The fetch that finds out which version a file has."""

import contextvars
from collections.abc import Callable

from warmfs.cache.fetch.first_request import FirstRequest
from warmfs.cache.fetch.hedging import TIER_TIMEOUT
from warmfs.cache.fetch.range_fetch import RangeFetch
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.fetch.shared_fetch import FIRST_POLL, LONGEST_POLL
from warmfs.cache.memory.blocks import DEMANDED, GUESSED, CachedFile, PendingBlock
from warmfs.cache.read_options import ReadOptions
from warmfs.cache.spans import blocks_of
from warmfs.cache.task import CancelToken, Cause, Task, TaskResult, TaskSteps
from warmfs.cache.tier import NO_TIER, NO_TIER_FILE, Check, Tier, Unlock
from warmfs.core.file_info import FileInfo
from warmfs.core.source import Body, Reason, Source
from warmfs.core.sync.completion import Completion

_NEVER = -1e15  # the time of a check that was not made; finite, since an age may be infinite
_ALWAYS_ROOM = 32 * 2**20
_SMALL_FILE = 2**17


class Lookup(TaskResult[FileInfo]):
    """The answer to an open or a stat. With `plan`, it may be learned from a request for the first bytes."""

    __slots__ = (
        "asked_at",
        "context",
        "file",
        "identity",
        "invalidated",
        "is_check",
        "is_for_tier",
        "on_answer",
        "options",
        "plan",
        "source",
    )

    def __init__(self, task: "OpenFetch", plan: FirstRequest | None, options: ReadOptions) -> None:
        super().__init__(task)
        self.source, self.plan, self.options = task.source, plan, options
        self.context = contextvars.copy_context()  # a plugin's `stat` sees its caller's context variables
        self.asked_at: float | None = None  # when its fetch began to run, or the time of the check that it relies on
        self.is_check = True  # the store itself was asked about this file
        self.identity: str | None = None  # of who asked, for other processes
        self.is_for_tier = False  # the lower tier is to share the check
        self.file: CachedFile | None = None  # that the first bytes go to
        self.invalidated = False  # the file was forgotten meanwhile, so nothing of this answer may be kept
        self.on_answer: Callable[[Lookup], None] | None = None  # called under the lock, however it ends

    @property
    def cause(self) -> Cause:
        return "check" if self.file is None else "data"

    def finish(self, value: FileInfo | None = None, error: BaseException | None = None) -> None:
        super().finish(value, error)
        if self.on_answer:
            self.on_answer(self)
            self.on_answer = None


class OpenFetch(RangeFetch):
    """Finishes its lookup as soon as the reply names the version, and then brings that reply's blocks."""

    __slots__ = ("_is_contended", "_relies_on", "_unlocks", "lookup")

    lookup: Lookup

    def __init__(self, services: FetchServices, source: Source, token: CancelToken, reason: Reason = "demand") -> None:
        super().__init__(services, source, token, reason, None)
        self._relies_on: float | None = None  # the time of an earlier check that answers the lookup
        self._is_contended = False  # another process or machine is opening the file
        self._unlocks: dict[Tier, Unlock] = {}  # each ends its claim on the file's first request

    def is_needed(self) -> bool:
        if self.lookup.done:  # bytes that are on their way are worth having, whoever asked for them
            return bool(self.remaining())
        return Task.is_needed(self) and not (self.is_guess and self._retried)  # a guess adds nothing to an outage

    def is_awaited(self) -> bool:
        return super().is_awaited() if self.lookup.done else not self.is_guess

    def duplicate(self, reason: Reason) -> RangeFetch:
        if self.lookup.done:
            return super().duplicate(reason)
        duplicate = self._duplicate = OpenFetch(self.services, self.source, self.token, reason)
        duplicate.lookup, duplicate.tokens, duplicate.is_duplicate = self.lookup, self.tokens, True
        return duplicate

    def steps(self) -> TaskSteps[None]:
        lookup = self.lookup
        if not self.is_duplicate:
            lookup.asked_at = self.services.now()
            self.services.hedger.watch(self)
            info = yield from self._answer_without_bytes()
        else:
            info = None if lookup.plan else (yield from self._stat())
        if info:
            self.table.mutex.run(self._answer, info)
        elif lookup.plan:
            yield from self._request_first_bytes(lookup.plan)

    def finish(self, error: BaseException | None) -> None:
        while self._unlocks:
            self._unlocks.popitem()[1]()
        super().finish(error)

    def _end(self, error: BaseException | None) -> None:
        if not self.lookup.done and not self.is_duplicate:
            self.token.error = error
            self.lookup.finish(error=error)
        super()._end(error)

    def _answer_without_bytes(self) -> TaskSteps[FileInfo | None]:
        """The file's info, from the lower tier or a stat. None if a request for the first bytes should give it."""
        plan, shared_tier = self.lookup.plan, self.table.shared_tier
        if earlier := (yield from self._earlier_check()):
            self._relies_on = earlier.asked_at
            return earlier.info
        tier = None
        if plan and not self._is_in_memory() and (tier := self._in_tier(self._tier_that_may_serve)) is None:
            return None
        info = (yield from self._read_one_byte(None)) if tier and shared_tier.is_available() else None
        if info is None or info.size is None:  # some servers give the size only to a stat
            info = yield from self._stat()
        self._learn_identity(info)
        if plan and info.version is None:
            return None  # nothing cached can serve it
        if tier and self._is_contended:
            yield from self._wait_for_other_opener(tier)
        return info

    def _tier_that_may_serve(self) -> Tier | None:
        """Bytes are asked for only if no tier knows the file, and no other user of one is about to fetch them."""
        key, tier, shared_tier = self.key, self.table.tier, self.table.shared_tier
        if not self._lock_opening(tier) or tier.knows(key):
            return tier
        if shared_tier.is_available() and (shared_tier.knows(key) or not self._lock_opening(shared_tier)):
            return shared_tier
        return None

    def _lock_opening(self, tier: Tier) -> bool:
        if unlock := tier.try_lock_opening(self.key):
            self._unlocks[tier] = unlock
        self._is_contended = unlock is None
        return not self._is_contended

    def _earlier_check(self) -> TaskSteps[Check | None]:
        """What lets this lookup go without a request: the option `immutable`, another process's check or a listing."""
        key, tier, lookup, checks = self.key, self.table.tier, self.lookup, self.services.checks
        shared = None
        may_inherit = lookup.options.max_age and checks.may_inherit(self.source.stat_key)
        identity = self.source.identity() if may_inherit else None
        if identity and (inherited := self.table.mutex.run(checks.inherited, self.source, lookup.options, identity)):
            lookup.identity = identity
            return inherited
        if tier is not NO_TIER and lookup.options.max_age:
            self.in_tier_since = self.services.now()
            trusted = tier.known_info(key) if lookup.options.immutable else None
            shared = None if trusted else tier.last_check(key, self.source.identity)
            self.in_tier_since = None
            if trusted:
                return Check(trusted, _NEVER)
        if not shared and not (lookup.plan and self.table.latest(key)):
            return None
        opening = lookup if lookup.plan else None
        found = self.table.mutex.run(checks.confirm, self.source, lookup.options, shared, opening)
        if isinstance(found, Completion):
            yield found
            found = self.table.mutex.run(checks.confirm, self.source, lookup.options, shared, opening)
        return found if isinstance(found, Check) else None

    def _learn_identity(self, info: FileInfo) -> None:
        """Call it once the store has answered. A stat alone leaves no record of a file that has none."""
        tier, lookup = self.table.tier, self.lookup
        if lookup.options.max_age and info.version is not None and info.size is not None and not info.is_dir:
            lookup.identity = self.source.identity()
            lookup.is_for_tier = tier is not NO_TIER and bool(lookup.plan or tier.known_info(self.key))

    def _answer(self, info: FileInfo) -> None:
        if not (lookup := self.lookup).done:
            if self._relies_on is not None:
                lookup.asked_at, lookup.is_check = self._relies_on, False
            lookup.finish(info)

    def _stat(self) -> TaskSteps[FileInfo]:
        return self._retrying(self.lookup.context.copy().run, self.source.stat_request(self._queued_at))

    def _is_in_memory(self) -> bool:
        return (file := self.table.latest(self.key)) is not None and bool(file.blocks or file.fragments)

    def _wait_for_other_opener(self, tier: Tier) -> TaskSteps[None]:
        """By the time that it has left a record or let go, it has claimed the blocks that its request brings."""
        key, now, pause = self.key, self.services.now, 2 * FIRST_POLL
        deadline = now() + TIER_TIMEOUT
        while now() < deadline and not self._is_in_memory():
            if self._in_tier(lambda: tier.knows(key) or self._lock_opening(tier)):
                return
            yield pause
            pause = min(2 * pause, LONGEST_POLL)

    def _request_first_bytes(self, plan: FirstRequest) -> TaskSteps[None]:
        size = plan.block_size
        body = yield from self._connect(-plan.tail or plan.offset, plan.end - plan.offset, None)
        self._learn_identity(body.info)
        if plan.is_awaited and self._is_small_file(body, size):
            yield from self._receive_small_file(body, size)
            return
        self._first_guess = min(self._first_guess, plan.first_guess)
        was_duplicate = self.is_duplicate
        if not self.table.mutex.run(self._publish, body, size):
            return
        if was_duplicate:
            self.services.hedger.watch(self)
        self._in_tier(self._claim_first_blocks)
        self.silent_since = self.services.now()
        # Blocks that nobody waits for yet are not worth going over the budget for.
        memory = self.table.memory
        if self.blocks and (memory.arriving + size <= max(memory.max_bytes, _ALWAYS_ROOM) or self.is_awaited()):
            yield from self._receive_blocks(body, self._bounds_of(self.blocks[-1])[1])

    def _claim_first_blocks(self) -> None:
        file, table = self.file, self.table
        tiers = (table.tier, file.tier, self._claims), (table.shared_tier, file.shared_tier, self._shared_claims)
        blocks = range(self.blocks[0].index, self.blocks[-1].index + 1) if self.blocks else range(0)
        for tier, part, claims in tiers:
            if blocks and part is not NO_TIER_FILE:
                claims.take(part, blocks)
            if unlock := self._unlocks.pop(tier, None):
                part.remember(unlock)  # the next opener must find the file's record

    def _publish(self, body: Body, block_size: int) -> bool:
        """Lists the file and the blocks of the reply, and finishes the lookup. False if a duplicate was first."""
        if (lookup := self.lookup).done:
            return False
        self._list_file(body.info, block_size)
        self.is_duplicate = False  # these blocks are its own
        self.token = CancelToken()  # and their fetch outlives the open
        self.tokens = [self.token]
        if not body.whole and body.info.size is not None:
            self.assign(self._missing_blocks(body.position, body.end or 0))
            self.list_as_pending()
        elif body.whole or body.position % block_size == (body.end or 0) % block_size == 0:
            self._pause_download(body)  # but never a fragment, whose end would pass for the file's
        lookup.finish(body.info)
        return True

    def _is_small_file(self, body: Body, block_size: int) -> bool:
        size = body.info.size or 0
        is_all = body.position == 0 and body.end == size and body.info.version is not None
        has_tier = self.table.tier is not NO_TIER or self.table.shared_tier.is_available()
        return is_all and 0 < size <= min(block_size, _SMALL_FILE) and not has_tier

    def _receive_small_file(self, body: Body, block_size: int) -> TaskSteps[None]:
        """Answers the lookup only when the bytes are in, so that the reader wakes once and finds them cached."""
        data = memoryview(bytearray(body.end or 0))
        self.awaited_bytes = len(data)
        while body.position < len(data):
            if not (yield from self._receive(body, data[body.position :])):
                raise self.source.changed()
        self._measure_transfer(len(data))
        self.body = None
        body.close()
        self.table.mutex.run(self._publish_small_file, body.info, block_size, data)

    def _publish_small_file(self, info: FileInfo, block_size: int, data: memoryview) -> None:
        if not self.lookup.done:
            self._list_file(info, block_size)
            block = self.table.memory.put_copy(self.file, data, GUESSED if self.reason == "guess" else DEMANDED)
            self.services.refetches.fetched(block)
            self.lookup.finish(info)

    def _list_file(self, info: FileInfo, block_size: int) -> None:
        if self.lookup.invalidated:
            self.table.add(file := CachedFile(self.key, info, block_size))
        else:
            file = self.table.file(self.key, info, block_size)
        if self.lookup.options.purpose == "prefetch":
            file.tier.keep()
        self.file = self.lookup.file = file

    def _missing_blocks(self, offset: int, end: int) -> list[PendingBlock]:
        file, blocks = self.file, []
        for index in blocks_of(offset, end, file.block_size):
            first, last = file.bounds_of(index)
            span = (max(first, offset), min(last, end)) if offset > first or end < last else None
            has_fragment = index in file.fragments or index in file.pending_fragments
            if not (index in file.blocks or index in file.pending or (span and has_fragment)):
                blocks.append(PendingBlock(self, index, span))
        return blocks
