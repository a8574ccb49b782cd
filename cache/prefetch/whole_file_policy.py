"""When a file's scattered misses make it worth fetching whole. Pure: no I/O, clock or threads.

The bytes that are fetched this way never exceed half the memory budget, plus `_REFUND` times the bytes of the blocks
that readers asked for.
"""

from typing import NamedTuple

from warmfs.cache.fetch.link_estimator import Speed
from warmfs.core.arithmetic import ceil_div

_FEWEST_MISSES = 4  # three small reads never download a file
# The download runs beside the reads that it is to spare, so it starts before the misses have taken as long as it will.
_START_AT = 1 / 2
_GO_ON_AT = 1 / 4
_PROBE_AT = 1 / 4  # so that the measurement is back by then
_LONGEST_SHORT_VISIT = 16  # misses
_MOST_FILES_IN_TURN = 64
_PROBE_REQUESTS = 4
_PROBE_PATIENCE = 3  # misses, after which the last of them is taken to have stalled
_FIRST_REQUESTS = 12
_PIPES_IN_ONE_ROUND = 4
_FEWEST_IN_ONE_ROUND = 8  # requests; fewer would be so long that a read of their last blocks is held up
_SPARE_REQUESTS = 3  # in one round, since the end of the file, the probe's blocks and the last miss each cut one short
_EARNED = 4  # bytes that a file may fetch for each byte that it missed, when the budget is used up
_REFUND = 16  # bytes that return to the budget for each prefetched byte that is read


class PrefetchBudget:
    """How much a client has fetched of whole files without reading it. At half of the memory budget, it stops."""

    def __init__(self) -> None:
        self.debt = 0
        self.misses = 0  # in all files
        self.short_visit = 0  # the round trips of the last reader that wasted a download, since one was completed

    def repay(self, size: int) -> None:
        self.debt = max(self.debt - size, 0)

    def fade(self, size: int) -> None:
        """Takes `size` other bytes that were read. By the time that they have filled the cache, no debt is left."""
        self.repay(size // 2)


class Plan(NamedTuple):
    requests: int  # how many to start now
    size: int  # of each, in bytes


class WholeFilePolicy:
    """For one file, across all its handles. Not thread-safe."""

    def __init__(self, budget: PrefetchBudget) -> None:
        self.misses = 0
        self.under_way = 0  # requests
        self._budget = budget
        self._missed_bytes = 0
        self._footer_trips = 0  # at most one
        self._earned = 0
        self._debt = 0  # this file's part of the budget's
        self._probed_at: int | None = None  # the count of misses then
        self._missed_at = 0  # the budget's count of misses at this file's last
        self._files_in_turn = 1.0  # how many are being missed in turn with this one, and so would share the link
        self._most_under_way = 0  # 0 until the download has begun
        self._reads_to_spare = 0.0  # until the download has saved as much time as it takes
        self._trips_at_completion = 0

    def missed(self, size: int) -> None:
        """Takes a scattered read that had to fetch `size` bytes."""
        self._budget.misses += 1
        if self._missed_at:
            turn = min(self._budget.misses - self._missed_at, _MOST_FILES_IN_TURN)
            self._files_in_turn = (self._files_in_turn + turn) / 2
        self._missed_at = self._budget.misses
        self.misses += 1
        self._missed_bytes += size
        self._earned += _EARNED * size

    def footer_was_read(self) -> None:
        """Takes a read of the end that `open` foresaw. It cost a round trip like a miss, but starts no download."""
        self._footer_trips = 1

    def used(self, size: int) -> bool:
        """Takes the first read of a prefetched block. False if this file has no debt left for it to repay."""
        self._reads_to_spare -= 1
        return self._refund(_REFUND * size) > 0

    def started(self, size: int) -> None:
        earned = min(size, self._earned)
        self._earned -= earned
        self._debt += size - earned
        self._budget.debt += size - earned
        self.under_way += 1

    def finished(self, unfetched: int = 0) -> None:
        self._refund(unfetched)
        self.under_way -= 1
        self._most_under_way += 2 * bool(self._most_under_way)

    def complete(self) -> None:
        """All of the file has been asked for. Should it be evicted, the count of misses starts again."""
        self._trips_at_completion = self._trips()
        self.misses = self._missed_bytes = self._footer_trips = 0
        self._earned = self._most_under_way = self._budget.short_visit = 0

    def abandoned(self) -> None:
        """The reader has left. If that wastes a download, later files must be missed more often than this one was."""
        # A reader that has made good use of a download also tends to leave just before its last bytes.
        is_little_used = self._debt > 0 and self._reads_to_spare > 0
        if self.under_way and (self.misses or is_little_used):
            trips = self._trips() if self.misses else self._trips_at_completion
            self._budget.short_visit = min(trips, _LONGEST_SHORT_VISIT)

    def allows(self, file_size: int, missing: int, max_bytes: int) -> bool:
        within_budget = missing <= max_bytes // 2 - self._budget.debt + self._earned
        return self._trips() >= self._fewest_misses() and file_size <= max_bytes // 2 and within_budget

    def plan(self, missing: int, speed: Speed, connections: int) -> Plan:
        """What to request now, of a file that `allows` lets through."""
        needs_probe = not speed.probed and self._probed_at is None
        probe_size = int(speed.single * speed.latency / 3)
        # A request is at least a block, which is what each miss counts for.
        is_probe_small = missing > speed.pipe() and probe_size * self.misses >= self._missed_bytes
        if self.misses < self._fewest_misses() and not (needs_probe and is_probe_small):
            return Plan(0, 0)  # only a probe may go early
        time_on_misses = self._trips() * speed.latency + self._missed_bytes / speed.single
        time_to_download = speed.latency + self._files_in_turn * missing / speed.total
        share = _PROBE_AT if needs_probe else _GO_ON_AT if self._most_under_way else _START_AT
        if time_on_misses < time_to_download * share:
            self._most_under_way = 0
            return Plan(0, 0)
        if needs_probe:
            # The total rate is an assumption until several connections have run at once, so measure it first.
            self._probed_at = self.misses
            return Plan(min(_PROBE_REQUESTS, connections), probe_size)
        needs_last = not speed.probed and self.misses < (self._probed_at or 0) + _PROBE_PATIENCE
        if not self._most_under_way and self.under_way > (0 if needs_last else 1):
            return Plan(0, 0)  # the measurement is not back
        if is_first_round := not self._most_under_way:
            # Misses that a short visit forced count as spared, or each late start would make the next one later.
            forced = self._fewest_misses() - _FEWEST_MISSES
            self._reads_to_spare = self._trips() * time_to_download / time_on_misses - forced
            self._most_under_way = _FIRST_REQUESTS
        return self._next_round(missing, speed, connections, is_first_round)

    def _next_round(self, missing: int, speed: Speed, connections: int, is_first_round: bool) -> Plan:
        most, pipe = min(self._most_under_way, connections), speed.pipe()
        is_wide = most >= _FEWEST_IN_ONE_ROUND and not speed.saturated
        if is_first_round and is_wide and pipe < missing <= _PIPES_IN_ONE_ROUND * pipe:
            # Requests that begin together end together, so the link would stand idle before a second round.
            return Plan(most + _SPARE_REQUESTS, ceil_div(missing, most))
        shortest = min(pipe / 4, max(speed.shortest_request(), 2**20))
        size = int(max(min(pipe, missing) / connections, shortest))
        return Plan(min(most, int(pipe // max(size, 1))) - self.under_way, size)

    def _trips(self) -> int:
        return self.misses + self._footer_trips

    def _fewest_misses(self) -> int:
        return _FEWEST_MISSES if self._most_under_way else max(_FEWEST_MISSES, self._budget.short_visit + 1)

    def _refund(self, size: int) -> int:
        refund = min(size, self._debt)
        self._debt -= refund
        self._budget.repay(refund)
        return refund
