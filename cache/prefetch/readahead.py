"""Acts on what the policies advise: starts and cancels one handle's guesses."""

import time
from collections.abc import Iterable

from warmfs.cache.engine import Engine
from warmfs.cache.fetch.fetch import CancelToken
from warmfs.cache.memory.blocks import GUESSED, Block, CachedFile
from warmfs.cache.prefetch.hints import Hints, HintSource
from warmfs.cache.prefetch.scan_evictor import ScanEvictor
from warmfs.cache.prefetch.streams import Stream, Streams
from warmfs.cache.prefetch.strides import Strides
from warmfs.cache.prefetch.whole_file_prefetcher import WholeFilePrefetcher
from warmfs.cache.spans import LONGEST_RUN, blocks_of, longest_run, run_length
from warmfs.core.file_info import Source

_BULK_BLOCKS = 4  # a read of more blocks than this is a scan in itself


class Readahead:
    """One handle's guesses. Any thread may call it; while one is inside `observe`, the others go unobserved.

    The first policy that explains a read decides: a scan from the start, the file's format, a stream, a stride.
    A miss that none explains pays rent. With `one_shot` no read will follow, so only rent applies.
    """

    def __init__(
        self, engine: Engine, file: CachedFile, origin: Source, mode: str, hints: HintSource | None, one_shot: bool
    ) -> None:
        self._engine, self._habits, self._file, self._origin = engine, engine.habits, file, origin
        self._mode = mode if engine.keeps else "off"
        self._one_shot = one_shot
        self._streams = Streams(file.block_size)
        self._strides = Strides(file.block_size)
        self._trail = ScanEvictor(engine.memory, file)
        self._hint_source = hints
        self._hints: Hints | None = None
        self._buyer: WholeFilePrefetcher | None = None
        self._tickets: dict[object, CancelToken] = {}  # by the stream or policy that they are for
        self._turn = [None]
        self._scanning = False
        self._run_length = 1  # of the last guess for a stream
        self._observed_at = self._habits.observations
        self._crowd = 1.0  # how many handles are taking turns with this one
        self._habits.handles.add(self)

    def window_limit(self) -> int:
        """The most blocks that this handle may have on their way."""
        engine, block_size = self._engine, self._file.block_size
        share = int(engine.memory.max_bytes / 3 / self._crowd) // block_size
        return min(share, engine.width * longest_run(block_size))

    def observe(self, since: int, offset: int, end: int, missed: bool) -> None:
        """Takes a read that missed, or was the first in a block. The reader last sought to `since`."""
        try:
            self._turn.pop()
        except IndexError:
            return
        try:
            self._measure_crowd()
            stream, window, abandoned = self._streams.observe(since, offset, end, eager=self._habits.scans_go_on)
            for each in abandoned:
                self._cancel(each)
            if missed:  # its guesses were evicted, failed, or were another handle's and got cancelled
                stream.guessed_to = min(stream.guessed_to, -(-end // self._file.block_size))
            explained = self._guess(stream, window, offset, end)
            self._scanning = explained or window > 0
            if missed and not self._scanning and self._mode == "auto":
                self._buyer = self._buyer or WholeFilePrefetcher(self._engine, self._file, self._origin)
                self._buyer.missed(blocks_of(offset, end, self._file.block_size))
        finally:
            self._turn.append(None)

    def first_read(self, block: Block, read_blocks: int) -> None:
        """Notes a block that nobody had read before, as part of a read of `read_blocks`."""
        if block.state == GUESSED and self._file.rent:
            self._file.rent.used(block.size)
        self._trail.add(block.index, scanning=self._scanning or read_blocks > _BULK_BLOCKS)

    def leave_no_trail(self) -> None:
        self._trail.keep = True

    def close(self) -> None:
        """Takes no lock, so a finaliser may call it."""
        for ticket in self._tickets.copy().values():
            ticket.cancelled = True
        if self._buyer:
            self._buyer.close()
        habits, size, block_size = self._habits, self._file.size or 0, self._file.block_size
        reached = max((stream.end for stream in self._streams if stream.start == 0), default=0)
        finished = reached > max(size - block_size, 0)
        if size > block_size and any(self._streams) and not self._one_shot:
            went_on = finished or reached > LONGEST_RUN
            habits.read_through = habits.read_through + 1 if went_on else 0
            if reached > block_size:
                habits.scans_go_on = went_on
        self._trail.end(scanning=finished or self._scanning)
        habits.handles.discard(self)

    def _measure_crowd(self) -> None:
        habits = self._habits
        habits.observations += 1
        turn_length, self._observed_at = habits.observations - self._observed_at, habits.observations
        # It falls slowly, because threads read in bursts.
        self._crowd = max(1.0, min(len(habits.handles), max(turn_length, self._crowd * 0.97)))

    def _guess(self, stream: Stream, window: int, offset: int, end: int) -> bool:
        """Starts what is worth fetching after a read, and says whether a policy other than rent explains it."""
        if self._mode == "off" or self._one_shot or (end == self._file.size and stream.start == 0):
            return False
        automatic = self._mode == "auto"
        if automatic and stream.start and (hinted := self._ask_hints(offset, end)) is not None:
            self._fetch(hinted, self._hints)
            return True
        if window:
            self._follow(stream, end, window)
        elif automatic and stream.steps == 1:
            limit = self.window_limit() * self._file.block_size
            usual = min(self._streams.usual_length(), limit)
            self._fetch([(stream.start, usual)], stream)
            walk = self._strides.observe(stream.start, max(usual, end - stream.start), limit)
            self._fetch(walk, self._strides)
            if not self._strides.walking:
                self._cancel(self._strides)
            return bool(walk)
        return bool(window)

    def _ask_hints(self, offset: int, end: int) -> list[tuple[int, int]] | None:
        file = self._file
        if self._hints is None and self._hint_source and file.size:
            self._hints = self._hint_source(file.size, file.block_size, file.peek)
        return self._hints.advise(offset, end, self.window_limit() * file.block_size) if self._hints else None

    def _follow(self, stream: Stream, end: int, window: int) -> None:
        engine, file = self._engine, self._file
        size = file.block_size
        here, last = -(-end // size), -(-(file.size or 0) // size)
        first = max(here, stream.guessed_to if stream in self._tickets else 0)
        streams = sum(each.guessed_to > 0 and each in self._tickets for each in self._streams if each is not stream)
        blocks = min(window // size, self.window_limit() // (streams + 1))
        if first >= last or here + blocks < min(first + min(self._run_length, blocks // 2), last):
            return  # as on most reads: the window has no room for another run yet
        if (speed := engine.link(file.name).speed(engine.width, time.monotonic())).saturated:
            blocks = min(blocks, max(int(2 * speed.pipe()) // size, 2))
        length = self._run_length = min(run_length(blocks, size, engine.width), max(blocks // 2, 1))
        stop = min(here + blocks, last)
        if stop < last:
            stop -= (stop - first) % length  # whole runs only, so that requests stay large
        if stop > first:
            stream.guessed_to = stop
            engine.request(file, self._origin, range(first, stop), length, "guess", self._ticket(stream))

    def _fetch(self, ranges: Iterable[tuple[int, int]], owner: object) -> None:
        engine, file = self._engine, self._file
        for offset, size in ranges:
            if blocks := blocks_of(offset, min(offset + size, file.size or 0), file.block_size):
                length = run_length(len(blocks), file.block_size, engine.width)
                engine.request(file, self._origin, blocks, length, "guess", self._ticket(owner))

    def _ticket(self, owner: object) -> CancelToken:
        return self._tickets.get(owner) or self._tickets.setdefault(owner, CancelToken())

    def _cancel(self, owner: object) -> None:
        if ticket := self._tickets.pop(owner, None):
            ticket.cancelled = True
