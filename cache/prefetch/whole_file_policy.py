"""When a file's scattered misses make it worth fetching whole. Pure: no I/O, clock or threads.

Bytes bought never exceed half the budget, plus `_REFUND` times the bytes of the blocks that readers asked for.
"""

from typing import NamedTuple

from warmfs.cache.fetch.link_estimator import Speed

_FEWEST_MISSES = 4  # three small reads never download a file
# A purchase runs beside the reads that it is to spare, so it need not wait until the rent equals its price.
_BUY_AT = 1 / 2
_GO_ON_AT = 1 / 4
_PROBE_REQUESTS = 4
_FIRST_LANES = 12
_EARNED = 4  # bytes that a file may buy for each byte that it missed, when the client's credit is gone
_REFUND = 16  # bytes of credit that come back for each bought byte that is read


class PrefetchBudget:
    """A client's credit for purchases, which only purchases that pay off restore."""

    def __init__(self) -> None:
        self.debt = 0


class Order(NamedTuple):
    requests: int  # how many to start now
    size: int  # of each, in bytes


class WholeFilePolicy:
    """One file's account, across all its handles. A race between threads only blurs it."""

    def __init__(self, purse: PrefetchBudget) -> None:
        self.misses = 0
        self.under_way = 0  # requests
        self._purse = purse
        self._missed_bytes = 0
        self._earned = 0
        self._debt = 0
        self._probed = False
        self._lanes = 0  # how many requests may be under way, once the purchase has begun

    def missed(self, size: int) -> None:
        """Takes a scattered read that had to fetch `size` bytes."""
        self.misses += 1
        self._missed_bytes += size
        self._earned += _EARNED * size

    def used(self, size: int) -> None:
        """Takes the first read of a bought block."""
        self._refund(_REFUND * size)

    def _refund(self, size: int) -> None:
        refund = min(size, self._debt)
        self._debt -= refund
        self._purse.debt -= refund

    def started(self, size: int) -> None:
        earned = min(size, self._earned)
        self._earned -= earned
        self._debt += size - earned
        self._purse.debt += size - earned
        self.under_way += 1

    def finished(self, unfetched: int = 0) -> None:
        self._refund(unfetched)
        self.under_way -= 1
        self._lanes += 2 * bool(self._lanes)

    def settle(self) -> None:
        """The file has been bought. Should it be evicted, the rent starts from nothing."""
        self.misses = self._missed_bytes = self._earned = self._lanes = 0

    def may_buy(self, file_size: int, missing: int, budget: int) -> bool:
        affordable = missing <= budget // 2 - self._purse.debt + self._earned
        return self.misses >= _FEWEST_MISSES and file_size <= budget // 2 and affordable

    def order(self, missing: int, speed: Speed, connections: int) -> Order:
        """What to request now, of a file that `may_buy` allows."""
        paid = self.misses * speed.latency + self._missed_bytes / speed.single
        price = speed.latency + missing / speed.total
        if paid < price * (_GO_ON_AT if self._lanes else _BUY_AT):
            self._lanes = 0
            return Order(0, 0)
        if not speed.probed and not self._probed:
            # The price is only a hope until several connections have run at once. A slow line shows itself here.
            self._probed = True
            return Order(min(_PROBE_REQUESTS, connections), int(speed.single * speed.latency / 3))
        if not self._lanes and self.under_way > 1:
            return Order(0, 0)  # the probe is not back; one straggler is not waited for
        self._lanes = self._lanes or _FIRST_LANES
        size = int(max(min(speed.pipe(), missing) / connections, min(speed.pipe() / 4, 2**20)))
        return Order(min(self._lanes, connections, int(speed.pipe() // max(size, 1))) - self.under_way, size)
