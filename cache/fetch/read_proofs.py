"""Which credentials have lately read which versions from their stores. Only those may use the shared tier."""

from collections import OrderedDict
from collections.abc import Hashable

from warmfs.core.file_info import FileInfo
from warmfs.core.source import Source

PROOF_MAX_AGE = 60.0  # seconds
_TURN = 0.25  # for which a request for a proof keeps others from sending their own
_MOST_PROOFS = 4096


def _name(source: Source, info: FileInfo) -> Hashable:
    return source.key, source.credentials, info.version, info.size


class ReadProofs:
    """The engine's lock guards it. A stat is no proof, since it does not need the right to decrypt."""

    def __init__(self) -> None:
        self._read_at: OrderedDict[Hashable, float] = OrderedDict()
        self._asked_at: OrderedDict[Hashable, float] = OrderedDict()

    def holds(self, source: Source, info: FileInfo, now: float) -> bool:
        return (read_at := self._read_at.get(_name(source, info))) is not None and now <= read_at + PROOF_MAX_AGE

    def add(self, source: Source, info: FileInfo, asked_at: float) -> None:
        _note(self._read_at, _name(source, info), asked_at)

    def take_turn(self, source: Source, info: FileInfo, now: float) -> bool:
        """False if another fetch has just asked for this proof."""
        if (asked_at := self._asked_at.get(name := _name(source, info))) is not None and now < asked_at + _TURN:
            return False
        _note(self._asked_at, name, now)
        return True


def _note(times: OrderedDict[Hashable, float], name: Hashable, time: float) -> None:
    times[name] = max(time, times.pop(name, time))
    if len(times) > _MOST_PROOFS:
        times.popitem(last=False)
