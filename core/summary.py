"""Metrics as a short table for people: what the caches saved, where the time went, and what would help."""

from collections import Counter
from collections.abc import Iterator
from typing import Protocol

_FEWEST_REQUESTS = 20  # below this, no cause is worth naming
_CAUSES = {"check": "checks", "data": "bytes", "list": "listings"}


class Snapshot(Protocol):
    def value(self, name: str, **labels: str) -> float: ...
    def __iter__(self) -> Iterator[tuple[str, dict[str, str], float]]: ...


def summarise(metrics: Snapshot) -> str:
    value, by_op = metrics.value, Counter[str]()
    for name, labels, count in metrics:
        if name == "requests_total":
            by_op[labels["op"]] += int(count)
    requests, guessed = value("requests_total"), value("fetched_bytes_total", reason="guess")
    failed = requests - value("requests_total", code="OK")
    tiers = ["memory", "disk", *(["shared"] if value("lookups_total", tier="shared") else []), "stat"]
    rows = {f"{tier} hit rate": _hit_rate(metrics, tier) for tier in tiers}
    rows["saved"] = _saved(metrics)
    rows["waited"] = _waited(metrics)
    rows["requests"] = f"{requests:,.0f} ({failed:,.0f} failed, {value('retries_total'):,.0f} retries)"
    rows["by operation"] = ", ".join(f"{count:,} {op}" for op, count in by_op.most_common() if count) or "-"
    for reason in ("demand", "guess", "hedge"):
        rows[f"fetched: {reason}"] = as_size(value("fetched_bytes_total", reason=reason))
    rows["guesses wasted"] = as_size(max(guessed - value("guessed_bytes_read_total"), 0))
    for tier in ("memory", "disk"):
        rows[f"cached: {tier}"] = as_size(value("cached_bytes", tier=tier))
    for tier in ("disk", "shared"):
        if errors := value(f"{tier}_errors_total"):
            rows[f"{tier} errors"] = f"{errors:,.0f}"
    if advice := _advice(metrics):
        rows["main cost"] = advice
    return "\n".join(f"{label:<17}{text}" for label, text in rows.items())


def as_size(count: float) -> str:
    power = min(max(int(abs(count)).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:,.1f} {'KMGT'[power - 1]}iB" if power else f"{count:.0f} B"


def _hit_rate(metrics: Snapshot, tier: str) -> str:
    lookups = metrics.value("lookups_total", tier=tier)
    hits = metrics.value("lookups_total", tier=tier, result="hit")
    return f"{hits / lookups:.1%} of {lookups:,.0f}" if lookups else "-"


def _saved(metrics: Snapshot) -> str:
    """Against a reader that fetches exactly what it reads, with a request for each look-up."""
    value, read = metrics.value, metrics.value("read_bytes_total")
    lookups = value("lookups_total", tier="memory") + value("lookups_total", tier="stat")
    requests = max(lookups - value("requests_total", op="read") - value("requests_total", op="stat"), 0)
    return f"{as_size(max(read - value('fetched_bytes_total'), 0))} of {as_size(read)} read, {requests:,.0f} requests"


def _waited(metrics: Snapshot) -> str:
    parts = {word: metrics.value("wait_seconds_total", cause=cause) for cause, word in _CAUSES.items()}
    shares = ", ".join(f"{seconds:,.2f} s for {word}" for word, seconds in parts.items() if seconds)
    return f"{sum(parts.values()):,.2f} s ({shares})" if shares else "-"


def _advice(metrics: Snapshot) -> str | None:
    """Names the cause of more than half of the waiting, if there is one that an option can mend."""
    value, half = metrics.value, metrics.value("wait_seconds_total") / 2
    if value("requests_total") < _FEWEST_REQUESTS:
        return None
    if value("throttled_seconds_total") > half:
        return "throttling: the store asked for fewer requests; lower max_connections"
    if value("wait_seconds_total", cause="check") > half:
        return "checks that files are unchanged; raise stat_max_age, or set immutable if they never change"
    refetched = value("refetched_bytes_total") / max(value("fetched_bytes_total"), 1)
    if refetched * value("wait_seconds_total", cause="data") > 0.8 * half:  # a second pass can only be half of all
        option = "raise disk_max_bytes" if value("cached_bytes", tier="disk") else "raise max_bytes, or set cache_dir"
        return f"a cache too small: {refetched:.0%} of the bytes were fetched again; {option}"
    return None
