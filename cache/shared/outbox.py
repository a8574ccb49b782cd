"""Sends changes to the server in the background, many in one round trip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from warmfs.cache.shared import layout
from warmfs.cache.shared.leases import HeldLeases
from warmfs.cache.shared.server import BYTES_IN_A_CALL, Server
from warmfs.cache.shared.session import Command
from warmfs.cache.tier import Loan
from warmfs.cache.writer import Batching, Write, Writer

_CLOSING_SECONDS = 10.0  # other machines may be waiting for these blocks; a server that fails ends the wait sooner


@dataclass
class Batch:
    """What the writes of one round trip add up to. Values go first, so that a lease ends only after them."""

    values: dict[bytes, layout.Value] = field(default_factory=dict)
    offered: dict[bytes, layout.Value] = field(default_factory=dict)  # values that the server may have already
    removed: list[bytes] = field(default_factory=list)


class Outbox:
    """Any thread may call it, and it never waits. The batch belongs to the writer's thread."""

    def __init__(self, server: Server, max_age: float) -> None:
        self._server, self._milliseconds = server, round(max_age * 1000)
        self._batch = Batch()
        self.leases = HeldLeases()
        self.writer = Writer(self, server.report, Batching(BYTES_IN_A_CALL, self._send), _CLOSING_SECONDS)

    def submit(self, add: Callable[[Batch], object], loan: Loan | None = None, *, is_vital: bool = False) -> Write:
        write = Write("", "", lambda _: add(self._batch), loan, is_vital=is_vital)
        self.writer.submit(write)
        return write

    def remove(self, keys: Sequence[bytes]) -> None:
        self.leases.drop(keys)
        if keys and self._server.is_available():
            self.submit(lambda batch: batch.removed.extend(keys))

    def _send(self) -> None:
        batch, self._batch = self._batch, Batch()
        server, values = self._server, self._missing(batch) | batch.values
        removals: list[Command] = [("DEL", *keys) for keys in layout.by_node(batch.removed)]
        if values and server.takes_writes():
            stores: list[Command] = [("SET", key, value, "PX", self._milliseconds) for key, value in values.items()]
            renewals = self.leases.renewals(server.now())
            if server.run(stores + renewals + removals, sum(map(len, values.values())), writes=True):
                return
        if removals:
            server.run(removals, writes=True)  # a full server still takes these

    def _missing(self, batch: Batch) -> dict[bytes, layout.Value]:
        keys = [key for key in batch.offered if key not in batch.values]
        found = self._server.run([("EXISTS", key) for key in keys]) if keys else None
        return {key: batch.offered[key] for key, exists in zip(keys, found or (), strict=False) if not exists}
