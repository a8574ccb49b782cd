"""Counters, gauges and a histogram, and frozen snapshots of them."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from threading import get_ident
from types import MappingProxyType
from typing import Literal, NamedTuple

from warmfs.core.errors import InvalidArgumentError
from warmfs.core.process import forking
from warmfs.core.summary import summarise

Series = tuple[str, ...]  # a metric's name, then the values of its labels


class Metric(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    description: str


METRICS = {
    "requests_total": Metric("counter", ("scheme", "op", "code"), "Attempts sent to a store, by outcome."),
    "retries_total": Metric("counter", ("scheme",), "Attempts that followed a failed one."),
    "fetched_bytes_total": Metric("counter", ("scheme", "reason"), "Bytes received: demand, guess or hedge."),
    "read_bytes_total": Metric("counter", (), "Bytes handed to the program."),
    "guessed_bytes_read_total": Metric("counter", (), "Bytes fetched as a guess whose block was then read."),
    "refetched_bytes_total": Metric("counter", (), "Bytes that this process had fetched before."),
    "wait_seconds_total": Metric("counter", ("cause",), "Time that callers waited: for a check, data or a list."),
    "throttled_seconds_total": Metric("counter", ("scheme",), "Time lost to replies that asked for fewer requests."),
    "lookups_total": Metric("counter", ("tier", "result"), "Look-ups in memory, disk, shared or stat: hit or miss."),
    "evicted_bytes_total": Metric("counter", ("tier",), "Bytes removed from a cache to make room."),
    "disk_errors_total": Metric("counter", (), "Disk cache operations that failed, and damaged files found."),
    "shared_errors_total": Metric("counter", (), "Shared cache calls that failed, and damaged values found."),
    "cached_bytes": Metric("gauge", ("tier",), "Bytes that a cache holds now."),
    "inflight_bytes": Metric("gauge", (), "Bytes set aside for blocks that are arriving."),
    "first_byte_seconds": Metric("histogram", ("scheme",), "Time from asking for bytes to the start of the reply."),
}
BUCKETS = {f"{0.001 * 2**power:g}": 0.001 * 2**power for power in range(17)} | {"+Inf": math.inf}
_BUCKET_NAMES, _BUCKET_BOUNDS = tuple(BUCKETS), tuple(BUCKETS.values())


def _series_labels() -> dict[str, tuple[str, ...]]:
    labels: dict[str, tuple[str, ...]] = {}
    for name, metric in METRICS.items():
        if metric.kind == "histogram":
            labels |= {f"{name}_bucket": (*metric.labels, "le")}
            labels |= {f"{name}_sum": metric.labels, f"{name}_count": metric.labels}
        else:
            labels[name] = metric.labels
    return labels


_LABELS = _series_labels()


class Metrics:
    """A frozen snapshot of a client's metrics.

    Iteration gives `(name, labels, value)`. `later - earlier` is the change, in which gauges keep the later value.
    Printing one gives a short table.
    A histogram appears as in Prometheus: `NAME_bucket` (cumulative, with the label `le`), `NAME_sum`, `NAME_count`.
    """

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[Series, float]) -> None:
        self._values = MappingProxyType(dict(sorted(values.items())))

    def value(self, name: str, **labels: str) -> float:
        """The sum over the labels left out; for a histogram's own name, its count.

        InvalidArgumentError for an unknown metric or label.
        """
        if name in METRICS and METRICS[name].kind == "histogram":
            name += "_bucket" if "le" in labels else "_count"
        if name not in _LABELS:
            raise InvalidArgumentError(f"unknown metric {name!r}; the metrics are {', '.join(METRICS)}")
        if unknown := labels.keys() - _LABELS[name]:
            known = ", ".join(_LABELS[name]) or "none"
            raise InvalidArgumentError(f"{name} has no label {min(unknown)!r}; its labels are: {known}")
        return sum(value for each, its, value in self if each == name and labels.items() <= its.items())

    def __iter__(self) -> Iterator[tuple[str, dict[str, str], float]]:
        for (name, *labels), value in self._values.items():
            yield name, dict(zip(_LABELS[name], labels, strict=True)), value

    def __sub__(self, earlier: "Metrics") -> "Metrics":
        if not isinstance(earlier, Metrics):
            return NotImplemented
        gauges = {name for name, metric in METRICS.items() if metric.kind == "gauge"}
        before = {series: value for series, value in earlier._values.items() if series[0] not in gauges}
        return Metrics({series: value - before.get(series, 0) for series, value in self._values.items()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Metrics) and self._values == other._values

    def __hash__(self) -> int:
        return hash(tuple(self._values.items()))

    def __reduce__(self) -> tuple[type["Metrics"], tuple[dict[Series, float]]]:
        return Metrics, (dict(self._values),)

    def __str__(self) -> str:
        """A short table for people. Its layout may change."""
        return summarise(self)

    def __repr__(self) -> str:
        return f"Metrics({dict(self._values)!r})"


class Recorder:
    """Takes counts from any thread without a lock: each thread adds to a table of its own."""

    def __init__(self) -> None:
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        # The system reuses the ids of ended threads, which bounds the number of tables.
        self._tables: defaultdict[int, dict[Series, float]] = defaultdict(dict)

    def add(self, series: Series, amount: float = 1) -> None:
        table = self._tables[get_ident()]
        table[series] = table.get(series, 0) + amount

    def observe(self, name: str, label: str, value: float) -> None:
        """Adds one sample to a histogram."""
        self.add((f"{name}_sum", label), value)
        self.add((name, label, _BUCKET_NAMES[bisect.bisect_left(_BUCKET_BOUNDS, value)]))

    def snapshot(self, extra: Mapping[Series, float]) -> Metrics:
        """The counts so far, plus the gauges and counts that their owners keep."""
        totals: defaultdict[Series, float] = defaultdict(int, extra)
        for table in self._tables.copy().values():
            for series, amount in table.copy().items():
                if series[0] in _LABELS:
                    totals[series] += amount
                    continue
                name, label, bucket = series
                totals[f"{name}_count", label] += amount
                for text, bound in BUCKETS.items():
                    totals[f"{name}_bucket", label, text] += amount if bound >= BUCKETS[bucket] else 0
        return Metrics(totals)
