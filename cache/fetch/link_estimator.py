"""What has been measured of the way to one store. Pure: callers bring the times."""

import math
from collections import deque
from statistics import median_low
from typing import NamedTuple

# What is assumed until there is a measurement: an object store, seen from its own region.
_LATENCY = 0.03
_RATE = 50e6
_SMALLEST_SAMPLE = 2**16  # a shorter body is over before it can be timed
_SAMPLE_LIFE = 60.0  # seconds, so that a link that was once full is tried again
_SUMMARY_LIFE = 1.0
_NEWS_AFTER = 0.02  # a summary takes long enough to show in the cost of a small file
_SAMPLES = 9  # for each degree of concurrency
_RATE_TO_CARRY = 600e6  # about what one interpreter can decrypt; it is raised as more is seen
_FEWEST_CONNECTIONS = 8
_FIRST_CONNECTIONS = 12  # at the assumed latency; a longer one makes more handshakes worth their cost
_CONNECTION_LIFE = 10.0  # seconds, for which a store is likely to keep an idle one open
_REQUESTS_PER_CONNECTION = 16  # a TLS handshake costs as much as this many small requests
_SHORT_REQUEST = 2**17  # these leave the interpreter idle, so a handshake delays nothing
_SHORT_REQUESTS_PER_CONNECTION = 4
_REQUESTS_PER_HEDGE = 10
_MOST_SAVED_HEDGES = 10
SHORTEST_HEDGE_DELAY = 0.05  # below this, a late reply is more likely our own scheduling


class Speed(NamedTuple):
    latency: float  # seconds to the first byte
    single: float  # bytes a second on one connection
    total: float  # on all together: measured if `saturated`, else what more connections should bring
    saturated: bool  # more connections were seen to bring no more
    probed: bool  # several connections have been seen at once

    def pipe(self) -> float:
        """Bytes under way that keep the link full. More would only queue in front of demand."""
        return self.total * max(3 * self.latency, 0.05)

    def shortest_request(self) -> float:
        """A connection that is asked for fewer bytes spends more time waiting than receiving."""
        return self.single * self.latency


class _Sample(NamedTuple):
    at: float
    concurrency: float  # how many bodies were arriving, on average
    total: float  # their joint rate


class LinkEstimator:
    """Any thread may call it: a race only blurs a measurement."""

    def __init__(self) -> None:
        self.received = 0  # bytes so far, on all connections
        self._latencies: deque[float] = deque(maxlen=48)
        self._rates: deque[float] = deque(maxlen=16)  # of one connection, however many ran at once
        self._by_concurrency: dict[int, deque[_Sample]] = {}  # keyed by the logarithm of the concurrency
        self._hedge_credit = self._replies = 0
        self._most_for_demand = (0, 0.0)  # connections at once, and when
        self._summary: tuple[float, Speed] | None = None  # when it was made; its total is the best that was seen
        self._widest, self._shortest_latency = 1.0, _LATENCY

    def demand_used(self, connections: int, now: float) -> None:
        """Takes how many requests that are no guesses were under way at once."""
        if connections >= self._open_for_demand(now):
            self._most_for_demand = connections, now

    def replied(self, latency: float) -> None:
        self._latencies.append(latency)
        self._replies += 1
        if self._replies <= 4:
            self._summary = None
        self._hedge_credit = min(self._hedge_credit + 1, _MOST_SAVED_HEDGES * _REQUESTS_PER_HEDGE)

    def transferred(self, size: int, seconds: float, size_of_all: int, requests: int, now: float) -> None:
        """Takes a body's size and duration, and what all `requests` that were under way received in that time."""
        if size >= _SMALLEST_SAMPLE and seconds > 0:
            # Bytes come in bursts, so a short body may see more of another's than travelled beside it.
            concurrency = max(min(size_of_all / size, requests), 1)
            self._rates.append(size / seconds)
            samples = self._by_concurrency.setdefault(round(math.log2(concurrency)), deque(maxlen=_SAMPLES))
            is_news = len(samples) < _SAMPLES or not self._summary or now - self._summary[0] > _NEWS_AFTER
            samples.append(_Sample(now, concurrency, concurrency * size / seconds))
            if is_news:
                self._summary = None

    def speed(self, connections: int, now: float) -> Speed:
        seen = self._seen(now)
        if seen.saturated or connections <= self._widest:
            return seen
        return seen._replace(total=seen.total * connections / self._widest)

    def width(self, request_size: int, now: float) -> int:
        """How many connections keep the interpreter busy. More would cost handshakes and bring nothing."""
        seen = self._seen(now)
        latency = self._shortest_latency  # the median grows with our own handshakes and load
        needed = max(_RATE_TO_CARRY, 1.25 * seen.total) * (latency / request_size + 1 / seen.single)
        per_connection = _SHORT_REQUESTS_PER_CONNECTION if request_size <= _SHORT_REQUEST else _REQUESTS_PER_CONNECTION
        paid_for = int(_FIRST_CONNECTIONS * max(latency / _LATENCY, 1)) + self._replies // per_connection
        # Once guesses work, the connections that were opened for demand would stand idle.
        spare = max(self._open_for_demand(now) - 1, 0)
        return max(min(math.ceil(needed), paid_for + spare), _FEWEST_CONNECTIONS)

    def _open_for_demand(self, now: float) -> int:
        connections, at = self._most_for_demand
        return connections if now - at < _CONNECTION_LIFE else 0

    def _seen(self, now: float) -> Speed:
        if (summary := self._summary) is None or abs(now - summary[0]) > _SUMMARY_LIFE:
            summary = self._summary = now, self._summarise(now)
        return summary[1]

    def _summarise(self, now: float) -> Speed:
        latencies = self._latencies.copy() or [_LATENCY]
        latency, self._shortest_latency = median_low(latencies), min(latencies)
        levels = []  # (concurrency, joint rate), narrowest first
        for level, samples in sorted(self._by_concurrency.copy().items()):
            if fresh := [each for each in samples.copy() if not level or now - each.at < _SAMPLE_LIFE]:
                levels.append(
                    (median_low(each.concurrency for each in fresh), median_low(each.total for each in fresh))
                )
        levels = levels or [(1, _RATE)]
        widest, best = levels[-1][0], max(total for _, total in levels)
        saturated = any(2.5 * concurrency <= widest and 1.5 * total > best for concurrency, total in levels)
        self._widest = widest
        return Speed(latency, max(total / concurrency for concurrency, total in levels), best, saturated, widest >= 2.5)

    def hedge_delay(self, awaited_bytes: int) -> float | None:
        """The silence after which a request is far later than recent ones. None if no hedge may be sent."""
        if self._hedge_credit < _REQUESTS_PER_HEDGE - 1:  # the late request itself is the last of its ten
            return None
        latencies = sorted(self._latencies.copy())
        usual = latencies[len(latencies) * 3 // 4] + awaited_bytes / median_low(self._rates.copy() or [_RATE])
        return max(3 * usual, SHORTEST_HEDGE_DELAY)

    def hedged(self) -> None:
        self._hedge_credit -= _REQUESTS_PER_HEDGE
