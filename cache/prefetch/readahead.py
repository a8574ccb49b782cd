"""Acts on what the policies advise: starts and cancels one handle's guesses."""

from collections import deque
from collections.abc import Iterable

from warmfs.cache.fetch import requests
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.prefetch.access_history import AccessHistory
from warmfs.cache.prefetch.hdf5.hints import Hdf5Hints
from warmfs.cache.prefetch.hints import Hints
from warmfs.cache.prefetch.parquet.hints import ParquetHints, footer_length
from warmfs.cache.prefetch.streams import Stream, Streams
from warmfs.cache.prefetch.strides import Strides
from warmfs.cache.prefetch.whole_file_prefetcher import WholeFilePrefetcher
from warmfs.cache.prefetch.zip_members import ZipMembers
from warmfs.cache.spans import Span, blocks_of, longest_run, run_length, run_unit, widened
from warmfs.cache.task import CancelToken
from warmfs.core.arithmetic import ceil_div, round_up
from warmfs.core.file_info import LARGEST_FILE
from warmfs.core.source import Source
from warmfs.core.sync.locks import Mutex

_ALL = (0, LARGEST_FILE)
_LONG_SCAN = 4 * 2**20
_LONGEST_FOOTER_ON_A_LOOP = 2**14  # about 2 ms of parsing
_MOST_DEFERRED = 256
_RUNS_PER_CONNECTION = 2
_INDEX_READ = 2**12  # a read of no more than this is of a node or a header
_HINTS_LOST_AFTER = 3  # misses in a row
_MOST_COUNTED_LATE = 16
_FORMATS = (ParquetHints, Hdf5Hints)


class Readahead:
    """One handle's guesses. Any thread may call it; while one is inside `observe`, the others go unobserved.

    The first policy that explains a read decides: a scan from the start, the file's format, a stream, a stride.
    A miss that none explains counts towards fetching the whole file. With `one_shot` no read will follow, so only
    that applies. Without `may_block`, a long Parquet footer is parsed on a pool thread.
    """

    def __init__(
        self,
        services: FetchServices,
        history: AccessHistory,
        file: CachedFile,
        source: Source,
        mode: str,
        one_shot: bool,
        may_block: bool,
    ) -> None:
        self._services, self._history, self._file, self._source = services, history, file, source
        self._mode, self._one_shot, self._may_block = mode, one_shot, may_block
        self.scanning = False  # whether a policy explained the last read
        self._handles_in_turn = 1.0  # how many handles are being read in turn with this one
        self._observed_at = history.observations
        self._mutex: Mutex | None = None  # for all that follows; a file of one block needs none of it
        if file.block_count > 1:
            self._mutex = Mutex()
            self._streams = Streams(file.block_size)
            self._strides = Strides(file.block_size)
            self._zip_members = ZipMembers(
                file.size or 0, file.peek, 2 * file.block_size, lambda: history.may_try_member(file)
            )
            self._hints: list[Hints] = []  # one for each format, made on need
            self._whole_file: WholeFilePrefetcher | None = None
            self._tokens: dict[object, CancelToken] = {}  # by the stream or policy that they are for
            self._deferred: deque[tuple[int, int, int, bool]] | None = None  # reads for a pool thread to observe
            self._is_catching_up = False
            self._misses_since_hint = self._hinted_index_reads = 0
            self._run_length = 1  # of the last guess for a stream
            history.handles.add(self)

    @property
    def columns_read(self) -> Iterable[int]:
        return [column for hints in self._hints for column in hints.columns_read] if self._mutex else ()

    def share(self) -> int:
        """This handle's part, in blocks, of the third of the memory that may be on its way."""
        sharers = max(self._handles_in_turn, len(self._history.long_reads))
        return int(self._services.table.memory.max_bytes / 3 / sharers) // self._file.block_size

    def window_limit(self) -> int:
        """The most blocks that this handle may have on their way."""
        return self._room_for(self._services.width(self._file.key) + 2)

    def worth_fetching(self, run_start: int, offset: int, end: int) -> Span | None:
        """What to fetch for a read that misses, if less than whole blocks. It takes no lock."""
        file, table = self._file, self._services.table
        if file.block_count <= 2 or not table.cache_enabled or table.smallest_fragment >= file.block_size:
            return None
        if offset - run_start >= file.block_size or (run_start == 0 and not self._one_shot):
            return None
        if (expected_end := self._expected_end(run_start, end)) is None:
            return None
        edges = (offset // file.block_size, (end - 1) // file.block_size)
        again = any(
            (index in file.fragments or index in file.pending_fragments)
            and not (file.cached(index, (offset, end)) or file.on_its_way(index, (offset, end)))
            for index in edges
        )
        if not self._history.allows_fragment(file, again):
            return None
        return widened(offset, expected_end if self._mode == "auto" else end, table.smallest_fragment)

    def went_on(self, run_start: int, end: int) -> None:
        """Takes a read that a fragment answered. It takes no lock."""
        if self._mutex:
            self._streams.went_on(run_start, end)

    def observe(self, run_start: int, offset: int, end: int, missed: bool) -> None:
        """Takes a read that missed, or was the first in a block. The reader last sought to `run_start`."""
        mutex, file = self._mutex, self._file
        if not mutex or file.size is None or not self._services.table.cache_enabled:
            return
        may_parse = not (self._may_block or self._one_shot) and self._deferred is None
        if may_parse and (footer_length(file.size, file.peek) or 0) > _LONGEST_FOOTER_ON_A_LOOP:
            self._deferred = deque(maxlen=_MOST_DEFERRED)
        if (deferred := self._deferred) is None:
            mutex.run_if_free(self._observe, run_start, offset, end, missed)
        else:
            deferred.append((run_start, offset, end, missed))
            if not self._is_catching_up:
                self._is_catching_up = True
                self._services.scheduler.executor.submit(lambda: mutex.post(self._observe_deferred))

    def close(self) -> bool:
        """Cancels the guesses, without waiting. Returns whether the handle was scanning, or read to the end."""
        if not self._mutex:
            return True
        self._mutex.post(self._close)
        return self.scanning

    def _room_for(self, runs: int) -> int:
        """The blocks in that many of the longest requests, as far as this handle's share allows."""
        return min(self.share(), runs * longest_run(self._file.block_size))

    def _expected_end(self, run_start: int, end: int) -> int | None:
        """As that of `Streams`. It takes no lock."""
        usual_end = self._streams.expected_end(run_start, end)
        if usual_end is None or not run_start or self._mode != "auto" or self._one_shot:
            return usual_end
        return max(self._zip_members.expected_end(run_start, usual_end) or 0, usual_end)  # it may read the next too

    def _observe_deferred(self) -> None:
        self._is_catching_up = False  # first, so that a read that comes from now on starts another job
        while self._deferred:
            self._observe(*self._deferred.popleft())

    def _observe(self, run_start: int, offset: int, end: int, missed: bool) -> None:
        services, file = self._services, self._file
        self._count_handles_in_turn()
        expected_end = self._expected_end(run_start, end) or end
        stream, window, abandoned = self._streams.observe(run_start, offset, end, eager=self._history.scans_go_on)
        for each in abandoned:
            self._cancel(each)
        if missed:  # its guesses were evicted, failed, or were another handle's and got cancelled
            stream.guessed_to = min(stream.guessed_to, ceil_div(end, file.block_size))
        self.scanning = self._guess(stream, window, offset, end, expected_end) or window > 0
        if self.scanning or self._mode != "auto":
            return
        if not missed and run_start and end == file.size:
            services.table.mutex.post(lambda: self._history.policy(file).footer_was_read())
        # A miss that the shared tier answers costs too little to be worth fetching the whole file.
        if missed and not file.shared_tier.is_warm():
            self._whole_file = self._whole_file or WholeFilePrefetcher(services, self._history, file, self._source)
            blocks = blocks_of(offset, end, file.block_size)
            for span in [*[blocks[-1:]] * self._late_misses(), blocks]:  # an index read is of one block
                services.table.mutex.post(self._whole_file.missed, span)

    def _late_misses(self) -> int:
        """Once hints have lost track of the reader, the index reads that they had explained count as misses too."""
        self._misses_since_hint += 1
        if self._misses_since_hint < _HINTS_LOST_AFTER:
            return 0
        count, self._hinted_index_reads = min(self._hinted_index_reads, _MOST_COUNTED_LATE), 0
        return count

    def _close(self) -> None:
        self._deferred = None
        for token in self._tokens.values():
            token.cancelled = True
        if self._whole_file:
            self._whole_file.close()
        history, size, block_size = self._history, self._file.size or 0, self._file.block_size
        reached = max((stream.end for stream in self._streams if stream.start == 0), default=0)
        finished = reached > max(size - block_size, 0)
        if any(self._streams) and not self._one_shot and self in history.handles:
            went_on = finished or reached > _LONG_SCAN
            history.files_read_through = history.files_read_through + 1 if went_on else 0
            if reached > block_size:
                history.scans_go_on = went_on
        self.scanning |= finished
        history.handles.discard(self)

    def _count_handles_in_turn(self) -> None:
        history = self._history
        history.observations += 1
        turn_length, self._observed_at = history.observations - self._observed_at, history.observations
        # It falls slowly, because threads read in bursts.
        self._handles_in_turn = max(1.0, min(len(history.handles), max(turn_length, self._handles_in_turn * 0.97)))

    def _guess(self, stream: Stream, window: int, offset: int, end: int, expected_end: int) -> bool:
        """Starts what is worth fetching after a read, and says whether a policy explains it."""
        if self._mode == "off" or self._one_shot or (end == self._file.size and stream.start == 0):
            return False
        automatic = self._mode == "auto"
        if automatic and stream.start and (hinted := self._ask_hints(offset, end)) is not None:
            self._fetch_ranges(hinted, Hints, exactly=True)
            self._misses_since_hint = 0
            self._hinted_index_reads += end - offset <= _INDEX_READ
            return True
        if window:
            self._follow(stream, end, window)
        elif automatic and stream.steps == 1:
            limit = self.window_limit() * self._file.block_size
            usual = min(self._streams.usual_length(), limit)
            beyond = round_up(end, self._file.block_size)  # the read's own request covers its last block
            self._fetch_ranges([(beyond, max(stream.start + usual, expected_end) - beyond)], stream, exactly=True)
            walk = self._strides.observe(stream.start, max(usual, end - stream.start), limit)
            self._fetch_ranges(walk, self._strides)
            if not self._strides.walking:
                self._cancel(self._strides)
            return bool(walk)
        return bool(window)

    def _ask_hints(self, offset: int, end: int) -> list[tuple[int, int]] | None:
        file = self._file
        self._hints = self._hints or [kind(file.size or 0, file.block_size, file.peek) for kind in _FORMATS]
        limit = self.window_limit() * file.block_size
        for hints in self._hints:
            if (ranges := hints.advise(offset, end, limit)) is not None:
                return ranges
        return None

    def _follow(self, stream: Stream, end: int, window: int) -> None:
        services, file = self._services, self._file
        size, width = file.block_size, services.width(file.key)
        here, last = ceil_div(end, size), file.block_count
        first = max(here, stream.guessed_to if stream in self._tokens else 0)
        others = sum(each.guessed_to > 0 and each in self._tokens for each in self._streams if each is not stream)
        # Requests that begin together end together. With no more queued behind them, the link would then be idle.
        blocks = min(window // size, self._room_for(_RUNS_PER_CONNECTION * width) // (others + 1))
        if first >= last or here + blocks < min(first + min(self._run_length, blocks // 2), last):
            return  # as on most reads: the window has no room for another run yet
        if (speed := services.link(file.key).speed(width, services.now())).saturated:
            blocks = min(blocks, max(int(2 * speed.pipe()) // size, 2))
        # Near the end of the file, shorter runs keep all of the connections busy.
        spread = max(2 * (last - first), width * int(speed.shortest_request()) // size)
        length = self._run_length = min(run_length(min(blocks, spread), size, width), max(blocks // 2, 1))
        if length >= (unit := run_unit(size)) and first % unit:
            aligned = stream.guessed_to = min(round_up(first, unit), last)
            self._fetch(range(first, aligned), requests.Wish(_ALL, None, length, width), stream)
            first = aligned
        stop = min(here + blocks, last)
        if stop < last:
            stop -= (stop - first) % length  # whole runs only, so that requests stay large
        if stop > first:
            stream.guessed_to = stop
            self._fetch(range(first, stop), requests.Wish(_ALL, None, length, width), stream)

    def _fetch_ranges(self, ranges: Iterable[tuple[int, int]], owner: object, *, exactly: bool = False) -> None:
        services, file = self._services, self._file
        for offset, size in ranges:
            span = offset, min(offset + size, file.size or 0)
            if blocks := blocks_of(*span, file.block_size):
                length = run_length(len(blocks), file.block_size, services.width(file.key))
                length += len(blocks) == length + 1  # an unaligned range touches one block more
                wanted = widened(*span, services.table.smallest_fragment) if exactly else None
                width = services.width(file.key, min(size, length * file.block_size))
                self._fetch(blocks, requests.Wish(span, wanted, length, width), owner)

    def _fetch(self, blocks: range, wish: requests.Wish, owner: object) -> None:
        services, token = self._services, self._tokens.get(owner) or self._tokens.setdefault(owner, CancelToken())
        services.table.mutex.post(
            requests.request_blocks, services, self._file, self._source, blocks, wish, "guess", token
        )

    def _cancel(self, owner: object) -> None:
        if token := self._tokens.pop(owner, None):
            token.cancelled = True
