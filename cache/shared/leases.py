"""Short claims on keys, which make one machine download what the others then wait for."""

import contextlib
from collections.abc import Sequence

from warmfs.cache.shared.session import Command
from warmfs.core.process import forking
from warmfs.core.sync.locks import Mutex, StalledError

LEASE_MILLISECONDS = 1500
_RENEW_EVERY = 0.4  # seconds


def taking(lease: bytes) -> Command:
    return "SET", lease, "", "NX", "PX", LEASE_MILLISECONDS


class HeldLeases:
    """Any thread may call it. A download's leases are renewed while its blocks arrive, and until they are stored.

    They only save work. One that is lost or ends early costs a second download, and never a wrong byte.
    """

    def __init__(self) -> None:
        self._mutex = Mutex()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._downloads: dict[bytes, object] = {}  # by lease; None once the block has arrived
        self._advanced: set[object] = set()  # downloads, since the last renewal
        self._renewed_at = 0.0

    def add(self, download: object, leases: Sequence[bytes]) -> None:
        self._mutex.post(self._downloads.update, dict.fromkeys(leases, download))

    def arrived(self, leases: Sequence[bytes]) -> None:
        self._mutex.post(self._arrived, leases)

    def drop(self, leases: Sequence[bytes]) -> None:
        self._mutex.post(self._drop, leases)

    def renewals(self, now: float) -> list[Command]:
        with contextlib.suppress(StalledError):
            return [("PEXPIRE", lease, LEASE_MILLISECONDS) for lease in self._mutex.run(self._due, now)]
        return []

    def _arrived(self, leases: Sequence[bytes]) -> None:
        for lease in self._downloads.keys() & leases:
            self._advanced.add(self._downloads[lease])
            self._downloads[lease] = None

    def _drop(self, leases: Sequence[bytes]) -> None:
        for lease in leases:
            self._downloads.pop(lease, None)
        if not self._downloads:
            self._advanced.clear()

    def _due(self, now: float) -> list[bytes]:
        if now < self._renewed_at + _RENEW_EVERY:
            return []
        advanced, self._advanced, self._renewed_at = self._advanced, set(), now
        return [lease for lease, download in self._downloads.items() if download is None or download in advanced]
