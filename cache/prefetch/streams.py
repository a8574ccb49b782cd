"""Recognises sequential reading on one handle. Pure: no I/O, no clock, no threads."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_MOST_STREAMS = 8
_SKIP_BLOCKS = 4  # a gap this short costs less to fetch than a round trip does
_SURE_AFTER = 4  # steps, after which what a stream skipped counts as read
_GROWTH = 4  # a window is this many times the bytes that its stream has read
_GROWTH_FROM_START = 16  # a reader that starts at the start of a file nearly always goes on


@dataclass(slots=True, eq=False)
class Stream:
    """Reads that move forward, with at most short skips."""

    start: int
    end: int
    evidence: int  # bytes known to have been read
    steps: int = 1
    guessed_to: int = 0  # the caller notes here the block at which its guesses end
    idle_turns: int = 0  # how often the reader has switched streams since this one's last read


class Advice(NamedTuple):
    stream: Stream
    window: int  # how far past the read is worth having; 0 if the read looks scattered
    abandoned: list[Stream]  # their guesses should be cancelled


class Streams:
    """Needs to see only the reads that miss or that are the first in their block. Not thread-safe."""

    def __init__(self, block_size: int) -> None:
        self._block_size = block_size
        self._streams: list[Stream] = []  # the last used first
        self._interleaved = False  # the reader has come back to a stream that it left
        self._lengths: deque[int] = deque(maxlen=8)  # of the streams that it left last
        self._amounts: deque[int] = deque(maxlen=8)  # that were read of those; chance makes one stream of two seeks
        self._longest = 0  # of those amounts

    def __iter__(self) -> Iterator[Stream]:
        return iter(self._streams)

    def observe(self, run_start: int, offset: int, end: int, *, eager: bool = True) -> Advice:
        """Takes a read of `offset` to `end`, by a reader that has not sought since it was at `run_start`.

        `eager` lets the very first read from the start of the file count as proof of a scan.
        """
        stream = next((each for each in self._streams if self._continues(each, run_start, end)), None)
        abandoned = [] if self._streams and stream is self._streams[0] else self._switch(stream)
        if stream is None:
            stream = Stream(run_start, end, end - run_start)
            self._streams.insert(0, stream)
        elif end > stream.end:
            stream.evidence += end - max(run_start, stream.end)
            stream.end = end
            stream.steps += 1
        return Advice(stream, self._window(stream, end - offset, eager), abandoned)

    def went_on(self, run_start: int, end: int) -> None:
        """Takes a read inside a fragment, which shows how far the reader really goes. It needs no lock."""
        for stream in self._streams[:1]:
            if stream.start == run_start and end > stream.end:
                stream.evidence, stream.end = stream.evidence + end - stream.end, end

    def expected_end(self, run_start: int, end: int) -> int | None:
        """How far a read that is not yet observed may go on. None if it is part of a scan. It needs no lock."""
        longest = self._longest
        for stream in self._streams[:1]:
            if not self._continues(stream, run_start, end):
                longest = max(longest, stream.evidence if stream.start else 0)
            elif stream.steps > 1:
                return None
        # Fetching too little costs a round trip, so go by the longest. Long reads would gain too little from it.
        return max(end, run_start + longest * 5 // 4) if longest <= 2 * self._block_size else end

    def usual_length(self) -> int:
        """How far this reader usually goes after a seek: a member of an archive, a chunk of an array."""
        lengths = sorted(self._lengths)
        if len(lengths) < 2:
            return 0
        # Reads that end inside their first block are seen as shorter than they are, so lean to the long side.
        return max(lengths[(len(lengths) - 1) // 2], min(lengths[-2], self._block_size))

    def _continues(self, stream: Stream, run_start: int, end: int) -> bool:
        return run_start <= stream.end + _SKIP_BLOCKS * self._block_size and end > max(
            stream.start, stream.end - self._block_size
        )

    def _switch(self, resumed: Stream | None) -> list[Stream]:
        if self._streams and self._streams[0].start:  # how far it read from the start says nothing about its seeks
            self._lengths.append(self._streams[0].end - self._streams[0].start)
            self._amounts.append(self._streams[0].evidence)
            self._longest = max(self._amounts)
        for stream in self._streams:
            stream.idle_turns += 1
        if resumed:
            self._interleaved |= resumed.guessed_to > 0 or resumed.steps > 2
            resumed.idle_turns = 0
            self._streams.remove(resumed)
            self._streams.insert(0, resumed)
        patience = 2 * _MOST_STREAMS if self._interleaved else 0
        forgotten = [] if resumed else self._streams[_MOST_STREAMS - 1 :]
        abandoned = [each for each in self._streams if each.idle_turns == patience + 1 or each in forgotten]
        del self._streams[len(self._streams) - len(forgotten) :]
        return abandoned

    def _window(self, stream: Stream, read_size: int, eager: bool) -> int:
        evidence = stream.end - stream.start if stream.steps >= _SURE_AFTER else stream.evidence
        if stream.start == 0 and eager:
            return _GROWTH_FROM_START * evidence if evidence >= self._block_size else 0
        evidence -= read_size if stream.steps < _SURE_AFTER else 0  # one read, however large, is no pattern
        if evidence < max(self._block_size, 2 * self.usual_length()) and not (self._interleaved and stream.steps > 2):
            return 0
        return _GROWTH * evidence
