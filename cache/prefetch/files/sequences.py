"""Which files will be opened next. Pure: no I/O, clock or threads.

Guesses that are never opened number at most `_FIRST_CREDIT`, plus one for every twenty opens, plus one for each guess
that was opened. At most `MOST_AHEAD` are unopened at a time.
"""

import enum
import heapq
import itertools
import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from warmfs.cache.invalidations import StatKey
from warmfs.cache.prefetch.files.names import Place
from warmfs.cache.task import CancelToken

MOST_AHEAD = 96
_FIRST_CREDIT = 6
_CREDIT_PER_OPEN = 0.05
_FIRST_WINDOW = 4
_REFILL_AT = 0.875  # of the window, so that a wide one is refilled by several guesses at once
_SURE_HITS = 4  # in a row
_MOST_TRACKS = 1024
_RECENT_OPENS = 128  # on one track: enough for 32 threads that each have a part of it
_STRIDES_TO_TRY = 3
_STEPS_APART = 4
_CROWD = 32  # opens
_PATIENCE = 32  # opens, besides those that should come before a guess's own


class Timing(enum.Enum):
    """How a guess stood when its file was opened."""

    LATE = enum.auto()
    IN_TIME = enum.auto()
    STALE = enum.auto()


@dataclass(slots=True)
class _Track:
    opened: dict[int, int] = field(default_factory=dict)  # by position, the count of opens then; the oldest first
    guessed: set[int] = field(default_factory=set)
    stride: int = 1
    window: int = _FIRST_WINDOW
    hits_in_a_row: int = 0
    is_proven: bool = False  # it has had `_SURE_HITS`


@dataclass(slots=True, eq=False)
class Guess:
    key: StatKey
    track: _Track
    shape: Hashable
    position: int
    stride: int
    size: int  # that it is expected to fetch
    due: int  # the count of opens after which it is given up
    token: CancelToken = field(default_factory=CancelToken)
    is_free: bool = False  # it took no request


class FileSequences:
    """One client's opens. Not thread-safe.

    A file is part of a sequence if its track's last opens led up to it in even steps, or if it was guessed. The window
    of files ahead widens when the reader has to wait for a guess, and narrows when one goes stale or unused.
    """

    def __init__(self) -> None:
        self.ahead: dict[StatKey, Guess] = {}
        self._tracks: OrderedDict[Hashable, _Track] = OrderedDict()
        self._ends: OrderedDict[tuple[Hashable, bool], int] = OrderedDict()  # by shape and direction: a wrong guess
        self._opens = 0
        self._unordered = 0  # opens since the last that was part of a sequence
        self._credit = float(_FIRST_CREDIT)
        self._next_due = 0

    def is_worth_a_look(self, key: StatKey) -> bool:
        """Whether to pass an open to `opened`. It needs no lock.

        Of a reader that has long shown no order, only short runs are looked at, and now and then a long one.
        """
        count = self._unordered = self._unordered + 1
        return count % (8 * _RECENT_OPENS) <= _RECENT_OPENS or count % 16 < 3 or key in self.ahead

    def expect_order(self) -> None:
        self._unordered = 0

    def opened(self, key: StatKey, places: Sequence[Place], timing: Timing, size: int, room: int) -> list[Guess]:
        """The files to fetch now. Each is expected to take `size` bytes, and all that are ahead may take `room`."""
        self._opens += 1
        hit = self.ahead.get(key)
        if hit:
            self._take_hit(hit, timing)
        self._credit = min(self._credit + _CREDIT_PER_OPEN, MOST_AHEAD)
        if self._opens > self._next_due:
            self._give_up_overdue()
        guesses: list[Guess] = []
        for place in places:
            track = self._track(place.track)
            if hit and hit.track is track:
                stride = (abs(hit.stride) > 1 and _stride_of_crowd(track, place.position)) or hit.stride
            else:
                stride = _stride_to(track, place.position, search=not hit)
                track.hits_in_a_row = 0
            if stride:
                track.stride, self._unordered = stride, 0
                guesses += self._guess(key[0], track, place, size, room)
            track.opened.pop(place.position, None)
            track.opened[place.position] = self._opens
            if len(track.opened) > _RECENT_OPENS:
                del track.opened[next(iter(track.opened))]
        return guesses

    def unneeded(self, guess: Guess) -> None:
        """Its file was at hand already."""
        if not guess.is_free:
            guess.is_free, guess.size = True, 0
            self._credit += 1

    def failed(self, guess: Guess) -> None:
        """Its file is missing or cannot be had, which ends the run until a reader goes that far."""
        if self.ahead.get(guess.key) is guess:
            self._end_run_at(guess)
            for other in list(self.ahead.values()):
                if other.track is guess.track and (other.position - guess.position) * guess.stride >= 0:
                    self._drop(other)

    def give_up_all(self) -> None:
        for guess in list(self.ahead.values()):
            self._drop(guess)

    def _take_hit(self, hit: Guess, timing: Timing) -> None:
        self.ahead.pop(hit.key, None)
        track = hit.track
        track.guessed.discard(hit.position)
        track.hits_in_a_row += 1
        track.is_proven |= track.hits_in_a_row >= _SURE_HITS
        if timing is Timing.STALE:
            track.window = max(track.window // 2, 1)
        elif not hit.is_free:  # a shuffled reader opens some guesses by chance, which must not earn more of them
            self._credit += 2 if track.hits_in_a_row >= _SURE_HITS else 1
        if timing is Timing.LATE:
            track.window = min(2 * track.window, MOST_AHEAD)

    def _guess(self, scheme: str, track: _Track, place: Place, size: int, room: int) -> list[Guess]:
        stride, here, ahead = track.stride, place.position, self.ahead
        end = self._ends.get((place.shape, stride > 0))
        if end is not None and (here - end) * stride >= 0:
            del self._ends[place.shape, stride > 0]
            end = None
        # Sequences that are read in turn share the room.
        turn = min(self._opens - track.opened.get(here - stride, self._opens - 1), MOST_AHEAD)
        depth = min(track.window, max(min(MOST_AHEAD, room // max(size, 1)) // turn, 1))
        if not track.is_proven and (abs(stride) > 1 or len(track.opened) > 2 + track.hits_in_a_row):
            # Among few files, chance often puts three opens in a line. So begin with one guess.
            depth = min(depth, track.hits_in_a_row + 1)
        if len(track.guessed) > depth * _REFILL_AT and here + stride in track.guessed:
            return []
        room -= sum([each.size for each in ahead.values()])
        guesses, is_first_pass = [], here not in track.opened
        for steps in range(1, depth + 1):
            if (position := here + steps * stride) in track.guessed:
                continue
            if is_first_pass and track.opened.get(position, -_PATIENCE) > self._opens - _PATIENCE:
                continue  # another thread has just opened it
            if self._credit < 1 or room < size or len(ahead) >= MOST_AHEAD:
                break
            if (end is not None and (position - end) * stride >= 0) or (path := place.path_at(position)) is None:
                break
            if (key := (scheme, path)) not in ahead:
                due = self._opens + 2 * steps * turn + _PATIENCE
                guesses.append(Guess(key, track, place.shape, position, stride, size, due))
                ahead[key] = guesses[-1]
                track.guessed.add(position)
                self._credit, room, self._next_due = self._credit - 1, room - size, min(self._next_due, due)
        return guesses

    def _give_up_overdue(self) -> None:
        for guess in [each for each in self.ahead.values() if each.due < self._opens]:
            if not guess.is_free:
                guess.track.window = max(guess.track.window // 2, 1)
                self._end_run_at(guess)
            self._drop(guess)
        self._next_due = min((each.due for each in self.ahead.values()), default=self._opens + _PATIENCE)

    def _end_run_at(self, guess: Guess) -> None:
        key, nearer = (guess.shape, guess.stride > 0), min if guess.stride > 0 else max
        self._ends[key] = nearer(self._ends.get(key, guess.position), guess.position)
        if len(self._ends) > _MOST_TRACKS:
            self._ends.popitem(last=False)

    def _drop(self, guess: Guess) -> None:
        guess.token.cancelled = True
        guess.track.guessed.discard(guess.position)
        self.ahead.pop(guess.key, None)

    def _track(self, name: Hashable) -> _Track:
        if (track := self._tracks.get(name)) is None:
            track = self._tracks[name] = _Track()
            if len(self._tracks) > _MOST_TRACKS:
                self._tracks.popitem(last=False)
        self._tracks.move_to_end(name)
        return track


def _stride_to(track: _Track, position: int, *, search: bool) -> int:
    """The step by which recent opens led up to a position, or 0.

    Two steps will do if nothing came between them. Else it takes `_STEPS_APART`, in order, which chance seldom gives.
    """
    opened = track.opened
    if len(opened) < 2:
        return 0
    latest = reversed(opened)
    last, before = next(latest), next(latest)
    if position - last == last - before:
        return position - last
    nearest = heapq.nsmallest(_STRIDES_TO_TRY, [position - each for each in opened], key=abs) if search else []
    for stride in (track.stride, *nearest):
        if position - stride in opened:
            times = [opened.get(position - steps * stride, 0) for steps in range(1, _STEPS_APART + 1)]
            if times[-1] and all(later > earlier for later, earlier in itertools.pairwise(times)):
                return stride
    return _stride_of_crowd(track, position) if search else 0


def _stride_of_crowd(track: _Track, position: int) -> int:
    """Threads on one queue open files only roughly in order. The step, if this one leads and few are left behind."""
    gaps = [position - each for each in itertools.islice(reversed(track.opened), _CROWD)]
    if len(gaps) < _CROWD // 4 or min(gaps) * max(gaps) <= 0:
        return 0
    stride = math.gcd(*gaps)
    return (stride if gaps[0] > 0 else -stride) if max(map(abs, gaps)) <= 2 * stride * len(gaps) else 0
