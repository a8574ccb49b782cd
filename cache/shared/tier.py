"""The shared tier. Import this module only once a server is named, since it loads Valkey's client library.

Its calls wait for the network, so only fetches make those that look something up. `invalidate` does not reach it: all
that it holds is keyed by version, and is other machines' too.
"""

from warmfs.cache.shared import layout
from warmfs.cache.shared.address import parse_address
from warmfs.cache.shared.file import SharedFile
from warmfs.cache.shared.leases import taking
from warmfs.cache.shared.outbox import Outbox
from warmfs.cache.shared.server import Server
from warmfs.cache.tier import Tier, Unlock
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.source import FileKey


class SharedTier(Tier):
    """One client's use of a server, to which it connects when it is first needed."""

    def __init__(self, url: str, max_age: float, recorder: Recorder) -> None:
        self._server, self._recorder = Server(parse_address(url), recorder), recorder
        self._outbox = Outbox(self._server, max_age)

    def is_available(self) -> bool:
        return self._server.is_available()

    def file(self, key: FileKey, info: FileInfo, block_size: int) -> SharedFile:
        return SharedFile(self._server, self._outbox, self._recorder, key, info, block_size)

    def knows(self, key: FileKey) -> bool:
        return any(self._server.run([("EXISTS", layout.record_key(key))]) or ())

    def try_lock_opening(self, key: FileKey) -> Unlock | None:
        lease = layout.lease_key(layout.record_key(key))
        if not (replies := self._server.takes_writes() and self._server.run([taking(lease)], writes=True)):
            return lambda: None
        return (lambda: self._outbox.remove([lease])) if replies[0] else None

    def flush(self, timeout: float) -> bool:
        return self._outbox.writer.flush(timeout)

    def close(self) -> None:
        try:
            self._outbox.writer.close()
        finally:
            self._server.close()
