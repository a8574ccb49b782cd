"""The blocks and fragments that the server holds of one version of one file."""

import functools
import itertools
from collections.abc import Iterable, Iterator

from warmfs.cache.shared import layout
from warmfs.cache.shared.leases import taking
from warmfs.cache.shared.outbox import Batch, Outbox
from warmfs.cache.shared.server import BYTES_IN_A_CALL, Server
from warmfs.cache.spans import blocks_of, first_run
from warmfs.cache.tier import Loan, Piece, TierFile, Unlock
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.process import address_space
from warmfs.core.source import FileKey
from warmfs.core.sync.completion import Completion

_HIT, _MISS = ("lookups_total", "shared", "hit"), ("lookups_total", "shared", "miss")


class SharedFile(TierFile):
    def __init__(
        self, server: Server, outbox: Outbox, recorder: Recorder, key: FileKey, info: FileInfo, block_size: int
    ) -> None:
        self._server, self._outbox, self._recorder = server, outbox, recorder
        self._keys, self._record = layout.BlockKeys(key, info, block_size), layout.record_key(key)
        self._block_size, self._size = block_size, info.size or 0
        self._was_hit = False

    def has(self, index: int) -> bool:
        key = self._keys[index]
        return any(self._server.run([("EXISTS", key, layout.fragment_key(key))]) or ())

    def is_warm(self) -> bool:
        return self._was_hit

    def is_behind(self) -> bool:
        return self._outbox.writer.backlog > 0

    def load(self, blocks: range, *, or_fragment: bool) -> list[Piece]:
        blocks = self._keys.on_one_node(blocks)[: max(BYTES_IN_A_CALL // self._block_size, 1)]
        keys = [] if self._is_long(blocks.start) else [self._keys[index] for index in blocks]
        asked = [*keys, layout.fragment_key(self._keys[blocks.start])] if or_fragment else keys
        pieces: list[Piece] = []
        if asked and (replies := self._server.run([("MGET", *asked)], min(len(asked) * self._block_size, self._size))):
            values = dict(zip(asked, replies[0], strict=False))
            for index, key in zip(blocks, keys, strict=False):
                if not (piece := self._checked(index, key, values.get(key), is_whole=True)):
                    break
                pieces.append(piece)
            if or_fragment and not pieces:
                piece = self._checked(blocks.start, asked[-1], values.get(asked[-1]), is_whole=False)
                pieces = [piece] if piece else []
        self._was_hit = bool(pieces)
        self._recorder.add(_HIT, len(pieces))
        return pieces

    def has_long(self, index: int) -> bool:
        return self._is_long(index) and self._server.run([("TYPE", self._keys[index])]) == [b"string"]

    def read_in_parts(self, index: int, view: memoryview) -> Iterator[bool | None]:
        """A reply is copied several times outside the memory budget, so each is kept short."""
        key, run, is_whole = self._keys[index], self._server.run, True
        for at in range(0, len(view), BYTES_IN_A_CALL):
            part, first = view[at : at + BYTES_IN_A_CALL], layout.HEAD_SIZE + at
            replies = run([("GETRANGE", key, first, first + len(part) - 1)], len(part)) or [b""]
            if not (is_whole := len(replies[0]) == len(part)):
                break
            part[:] = replies.pop()
            yield None
        asked = [("GETRANGE", key, 0, layout.HEAD_SIZE - 1), ("EXISTS", key), ("STRLEN", key)]
        head, exists, length = run(asked) or (b"", 0, 0)
        is_hit = self._was_hit = is_whole and head == layout.head_of(key, index * self._block_size, view)
        if is_hit:
            self._recorder.add(_HIT)
        elif exists and (is_whole or length != layout.HEAD_SIZE + len(view)):  # else it was gone for a while
            self._discard(key)
        yield is_hit

    def claim(self, blocks: range) -> range:
        """Not only leading blocks: a machine that finds those taken goes on to the first that are free."""
        if _lacks_room_for(self._block_size):
            return blocks  # with no lease, since nobody should wait for blocks that will not be stored
        claimed, download = range(blocks.start, blocks.start), object()
        while (rest := self._keys.on_one_node(range(claimed.stop, blocks.stop))) and self._server.takes_writes():
            if (taken := self._take(rest, adjoining=bool(claimed))) is None:
                break
            self._outbox.leases.add(download, self._leases(taken))
            claimed = range(claimed.start if claimed else taken.start, taken.stop)
            if taken.stop < rest.stop:
                return claimed
        return claimed if claimed or not rest else blocks  # with no server to ask, everyone downloads

    def unclaim(self, indexes: Iterable[int]) -> None:
        self._outbox.remove(self._leases(indexes))

    def save(self, loan: Loan) -> None:
        blocks = blocks_of(loan.offset, loan.offset + loan.size, self._block_size)
        self._recorder.add(_MISS, len(blocks))
        self._was_hit, leases = False, self._leases(blocks)
        if self._may_write(loan):
            self._outbox.leases.arrived(leases)
            write = self._outbox.submit(functools.partial(self._add_saved, loan, leases), loan)
            write.on_done(functools.partial(self._outbox.leases.drop, leases))
        else:
            self._outbox.remove(leases)

    def offer(self, loan: Loan) -> Completion[None] | None:
        if not self._may_write(loan):
            return None
        return self._outbox.submit(lambda batch: self._add_values(batch, batch.offered, loan), loan, is_vital=True)

    def remember(self, then: Unlock | None = None) -> None:
        write = self._outbox.submit(lambda batch: batch.values.setdefault(self._record, b""))
        if then:
            write.on_done(then)

    def _may_write(self, loan: Loan) -> bool:
        if not self._server.takes_writes():
            return False
        if is_short := _lacks_room_for(loan.size):
            self._server.report("too little address space is left to write to it")
        return not is_short

    def _leases(self, indexes: Iterable[int]) -> list[bytes]:
        return [layout.lease_key(self._keys[index]) for index in indexes]

    def _bounds(self, index: int) -> tuple[int, int]:
        return index * self._block_size, min((index + 1) * self._block_size, self._size)

    def _is_long(self, index: int) -> bool:
        start, end = self._bounds(index)
        return end - start > BYTES_IN_A_CALL

    def _checked(self, index: int, key: bytes, value: bytes | None, *, is_whole: bool) -> Piece | None:
        if value is None:
            return None
        start, end = self._bounds(index)
        if piece := layout.decode(key, value):
            is_inside = start <= piece.offset <= end - len(piece.data)
            if is_inside and is_whole == (len(piece.data) == end - start):
                return piece
        self._discard(key)
        return None

    def _discard(self, key: bytes) -> None:
        self._server.report("a value was damaged")
        self._server.run([("DEL", key)], writes=True)  # now, so that it can be claimed

    def _take(self, blocks: range, *, adjoining: bool) -> range | None:
        """The first run that is neither leased nor stored, or None after a failure.

        With no such run, an empty one at the end of `blocks`; or at their start, if it must adjoin what came before.
        """
        nothing = blocks[:0] if adjoining else blocks[len(blocks) :]
        if (free := self._worth_trying(blocks)) is None:
            return None
        if not free or (adjoining and free[0] != blocks.start):
            return nothing
        leases = dict(zip(free, self._leases(free), strict=True))
        tries = [command for index in free for command in (taking(leases[index]), ("TYPE", self._keys[index]))]
        if not (replies := self._server.run(tries, writes=True)):
            return None
        won, kinds = list(itertools.compress(free, replies[::2])), dict(zip(free, replies[1::2], strict=True))
        if set(kinds.values()) - {b"string", b"none"}:
            self._server.report("a value was damaged")
        run = first_run([index for index in won if kinds[index] != b"string"])
        if not run or (adjoining and run.start != blocks.start):
            run = nothing
        if unused := [leases[index] for index in won if index not in run]:
            self._server.run([("DEL", *unused)], writes=True)
        return run

    def _worth_trying(self, blocks: range) -> list[int] | None:
        """Those without a lease. A machine that waits asks again and again, so this spares it a command for each."""
        if not (held := self._server.run([("MGET", *self._leases(blocks))])):
            return None
        free = [index for index, lease in zip(blocks, held[0], strict=False) if lease is None]
        if not free or free[0] == blocks.start:
            return free
        stored = self._server.run([("EXISTS", *(self._keys[index] for index in free))])
        return stored and ([] if stored[0] == len(free) else free)

    def _add_saved(self, loan: Loan, leases: list[bytes], batch: Batch) -> None:
        self._add_values(batch, batch.values, loan)
        batch.removed += leases

    def _add_values(self, batch: Batch, values: dict[bytes, layout.Value], loan: Loan) -> None:
        def add(data: memoryview) -> None:
            for index in blocks_of(loan.offset, loan.offset + loan.size, self._block_size):
                start, end = self._bounds(index)
                offset = max(start, loan.offset)
                piece = data[offset - loan.offset : end - loan.offset]
                key = self._keys[index] if len(piece) == end - start else layout.fragment_key(self._keys[index])
                values[key] = layout.encode(key, offset, piece)
            batch.values[self._record] = b""

        try:
            loan.read(add)
        except (OSError, MemoryError) as error:  # the rest of the batch must still be sent, to end its leases
            self._server.report(error)


def _lacks_room_for(size: int) -> bool:
    """Under `ulimit -v`, a block that waits to be written and its copy must leave room for the reader's next."""
    return address_space.is_below(4 * size)
