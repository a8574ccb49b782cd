"""Hands a client's metrics to prometheus_client, which formats and serves them."""

import importlib
from collections.abc import Iterator
from typing import Any

from warmfs._client import Client
from warmfs._default import default_client
from warmfs.core.errors import InvalidArgumentError, UnsupportedError
from warmfs.core.metrics import BUCKETS, METRICS

_PREFIX = "warmfs_"


def prometheus_collector(client: Client | None = None) -> Any:
    """A collector for a `prometheus_client` registry, of a client's metrics or by default the default client's.

    Each name starts with `warmfs_`. UnsupportedError if the `prometheus` extra is not installed.
    """
    if not isinstance(client, Client | None):
        raise InvalidArgumentError(f"client must be a warmfs.Client or None, not {type(client).__name__}")
    try:
        family = importlib.import_module("prometheus_client").Metric
    except ImportError as error:
        raise UnsupportedError('this needs prometheus_client: pip install "warmfs[prometheus]"') from error
    return _Collector(client or default_client(), family)


class _Collector:
    def __init__(self, client: Client, family: Any) -> None:
        self._client, self._family = client, family

    def collect(self) -> Iterator[Any]:
        samples = sorted(self._client.metrics(), key=_sample_order)
        for name, metric in METRICS.items():
            family = self._family(_PREFIX + name.removesuffix("_total"), metric.description, metric.kind)
            for series, labels, value in samples:
                if name == (series.rpartition("_")[0] if metric.kind == "histogram" else series):
                    family.add_sample(_PREFIX + series, labels, value)
            yield family


def _sample_order(sample: tuple[str, dict[str, str], float]) -> tuple[object, ...]:
    """A histogram's samples must come together for each set of labels, with the buckets rising."""
    name, labels, _ = sample
    return [value for label, value in labels.items() if label != "le"], name, BUCKETS.get(labels.get("le", ""), 0)
