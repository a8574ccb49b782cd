"""The fetch that brings neighbouring blocks: from this machine's lower tier, the shared one, or the store."""

from warmfs.cache.fetch.hedging import TIER_TIMEOUT
from warmfs.cache.fetch.shared_fetch import FIRST_POLL, LONGEST_POLL, SharedFetch
from warmfs.cache.task import TaskSteps
from warmfs.cache.tier import NO_TIER_FILE
from warmfs.core.source import Reason


class RangeFetch(SharedFetch):
    """It is `Hedgeable`."""

    __slots__ = ()

    def last_progress_of_duplicate(self) -> float | None:
        return self._duplicate.silent_since if self._duplicate else None

    def is_worth_a_hedge(self) -> bool:
        return self.is_awaited()

    def duplicate(self, reason: Reason) -> "RangeFetch":
        duplicate = self._duplicate = RangeFetch(self.services, self.source, self.token, reason, self.file)
        duplicate.assign(self.blocks)
        duplicate.tokens, duplicate.is_duplicate = self.tokens, True
        return duplicate

    def steps(self) -> TaskSteps[None]:
        if not self.is_duplicate:  # a lower tier may be what is stuck
            self.services.hedger.watch(self)
            if self.file.tier is not NO_TIER_FILE and not (yield from self._share_through_tier()):
                return
        yield from self._fetch_from_afar()

    def _end(self, error: BaseException | None) -> None:
        self.services.hedger.forget(self)
        super()._end(error)

    def _share_through_tier(self) -> TaskSteps[bool]:
        """Takes what the tier's other users have fetched or are fetching, and fetches the rest, until one stalls.

        False if it is a guess that another user is making too. Its reader will find the blocks in the tier.
        """
        now = self.services.now
        progress_at, pause = now(), FIRST_POLL
        while (blocks := self._wanted()) and now() - progress_at < TIER_TIMEOUT:
            if (claimed := self._in_tier(lambda: self._load_or_claim(blocks))) is None:
                self._claims.give_up()
                yield None
            elif claimed:
                yield from self._fetch_from_afar(claimed)
            elif self.reason == "guess" and not self.is_awaited() and self.file.tier.is_quick():
                return False
            else:
                yield pause
                pause = min(2 * pause, LONGEST_POLL)
                continue
            progress_at, pause = now(), FIRST_POLL
        return True

    def _load_or_claim(self, blocks: range) -> range | None:
        """None if the first block was loaded."""
        if self._load(blocks.start):
            return None
        claimed = self._claims.take(self.file.tier, blocks)
        return None if claimed and self._load(blocks.start) else claimed  # it may have been stored before the claim

    def _load(self, index: int) -> bool:
        tier = self.file.tier
        if tier.has(index):
            (block,) = self._reserve_for_load(index)
            loaded = tier.readinto(index, block.view())
        elif self._by_index[index].span and (fragment := tier.fragment(index)):
            start, data = fragment
            (block,) = self._reserve_for_load(index, (start, start + len(data)))
            block.view()[:], loaded = data, True
        else:
            return False
        self.table.mutex.run(self._deliver, [block] if loaded else [], True)
        return loaded
