"""The table at the end of an info file, which says who last checked that version, and when. It does no I/O."""

import hashlib
import struct

from warmfs.cache.disk import layout
from warmfs.core.file_info import FileInfo

_SLOT = struct.Struct("<16sQ")  # a hash of the identity, and Unix time in microseconds
_SEALED = _SLOT.size + layout.SEAL_SIZE


class CheckTable:
    """Each slot has its own seal, so one that is torn, or left from another version, is simply empty."""

    def __init__(self, key: str, info: FileInfo, stored: bytes = b"") -> None:
        self._seed = layout.block_seed(key, info, 0)
        slots = (layout.unseal(stored[at : at + _SEALED], self._seed) for at in range(0, len(stored), _SEALED))
        self._times: dict[bytes, int] = dict(_SLOT.unpack(slot) for slot in slots if slot and len(slot) == _SLOT.size)

    def __bool__(self) -> bool:
        return bool(self._times)

    def time_of(self, identity: str) -> float | None:
        return None if (time := self._times.get(self._hash(identity))) is None else time / 1e6

    def with_check(self, identity: str, time: float) -> bytes:
        """The table to store. The oldest other check gives way."""
        others = sorted(self._times.items(), key=lambda each: -each[1])
        mine = self._hash(identity), max(int(time * 1e6), 0)
        slots = [_SLOT.pack(*each) for each in (mine, *(each for each in others if each[0] != mine[0]))]
        table = b"".join(slot + layout.seal(slot, self._seed) for slot in slots)
        return table[: layout.CHECKS_SIZE].ljust(layout.CHECKS_SIZE, b"\0")

    def _hash(self, identity: str) -> bytes:
        """The salt differs for each file and version, so no two tables show that they have a reader in common."""
        salt = self._seed.to_bytes(16, "little")
        return hashlib.blake2b(identity.encode(errors="surrogatepass"), digest_size=16, salt=salt).digest()
