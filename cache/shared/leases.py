"""Short claims on keys, which make one machine download what the others then wait for."""

import contextlib
from collections.abc import Iterable, Sequence

from warmfs.cache.shared.session import Command
from warmfs.core.process import forking
from warmfs.core.sync.locks import Mutex, StalledError

LEASE_MILLISECONDS = 1500
_RENEW_EVERY = 0.4  # seconds


def taking(lease: bytes) -> Command:
    return "SET", lease, "", "NX", "PX", LEASE_MILLISECONDS


class HeldLeases:
    """Any thread may call it. A file's leases are renewed while its bytes arrive, so a stalled download loses them.

    They only save work. One that is lost or ends early costs a second download, and never a wrong byte.
    """

    def __init__(self) -> None:
        self._mutex = Mutex()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._files: dict[bytes, bytes] = {}  # by lease
        self._advanced: set[bytes] = set()  # files, since the last renewal
        self._renewed_at = 0.0

    def add(self, file: bytes, leases: Sequence[bytes]) -> None:
        self._mutex.post(self._files.update, dict.fromkeys(leases, file))

    def drop(self, leases: Sequence[bytes]) -> None:
        self._mutex.post(self._drop, leases)

    def renewals(self, advanced_files: Iterable[bytes], now: float) -> list[Command]:
        with contextlib.suppress(StalledError):
            return [("PEXPIRE", lease, LEASE_MILLISECONDS) for lease in self._mutex.run(self._due, advanced_files, now)]
        return []

    def _drop(self, leases: Sequence[bytes]) -> None:
        for lease in leases:
            self._files.pop(lease, None)

    def _due(self, advanced_files: Iterable[bytes], now: float) -> list[bytes]:
        self._advanced.update(advanced_files)
        if now < self._renewed_at + _RENEW_EVERY:
            return []
        advanced, self._advanced, self._renewed_at = self._advanced, set(), now
        return [lease for lease, file in self._files.items() if file in advanced]
