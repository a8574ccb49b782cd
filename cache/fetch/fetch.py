"""What all fetches share: they run once, end their flights whatever happens, and can be sent again."""

import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from warmfs.cache.fetch.link_estimator import LinkEstimator
from warmfs.core.file_info import Body, FileInfo, Reason, Source
from warmfs.core.sync.completion import Completion

if TYPE_CHECKING:
    from warmfs.cache.engine import Engine

T = TypeVar("T")


class CancelToken:
    """Stands for whoever asked for some fetches. Cancelling stops those that no reader has come to need."""

    __slots__ = ("cancelled", "outage_since", "paid")

    def __init__(self) -> None:
        self.cancelled = False
        self.outage_since = 0.0  # when it began to wait for others' fetches that have all failed
        self.paid = False  # its wait has been counted as a miss


class JobFlight(Completion[T]):
    """A flight, with the job that is to end it."""

    __slots__ = ("index", "job")

    def __init__(self, job: "Fetch[T]", index: int) -> None:
        super().__init__()
        self.job = job
        self.index = index


class _Abandoned(BaseException):
    """Nobody needs the rest of this job. Not an Exception, so that nothing on its way retries or translates it."""


class Fetch(Generic[T]):
    """One request, run once, by a worker or by a reader. It ends all its flights, whatever happens.

    A twin fetches the same flights again, and whichever is first ends each.
    """

    def __init__(
        self, engine: "Engine", origin: Source, link: LinkEstimator, reason: Reason, ticket: CancelToken | None
    ) -> None:
        self.engine, self.origin, self.link, self.reason, self.ticket = engine, origin, link, reason, ticket
        self.after: Callable[[int], None] | None = None  # told how many of its flights came to nothing
        self.flights: deque[JobFlight[T]] = deque()  # in order; dropped as they end, so that they pin no blocks
        self.wanted = False  # a reader needs it, so it is not cancelled with its ticket
        self.awaited_bytes = 0  # that must arrive before it next shows progress
        self.takeovers = self.hedges = 0
        self.held_up = False  # by our own limit or by a retry, which a hedge would only add to
        self.progress_at = time.monotonic()
        self.timed_from = (0.0, 0)  # when its body began, and the link's count of bytes then
        self._unstarted = [None]

    @property
    def started(self) -> bool:
        return not self._unstarted

    def twin(self, reason: Reason) -> "Fetch[T]":
        twin = self._again(reason)
        twin.flights.extend(self.flights.copy())
        twin.wanted = True
        return twin

    def perform(self) -> None:
        try:
            self._unstarted.pop()
        except IndexError:
            return  # it was queued twice: as a guess, and again when a reader needed it
        error = None
        try:
            self._pulse()
            self._fetch()
        except _Abandoned:
            pass
        except Exception as failure:
            error = failure
        finally:
            unfinished = len(self.flights)
            while self.flights:
                # A hedge that fails, or a job that was taken over and given up, leaves the flight to the other.
                if (flight := self.flights.popleft()).job is self or (error and self.reason != "hedge"):
                    self._leave(flight)
                    flight.end(error=error)
            self._let_go()
            if self.after:
                self.after(unfinished)

    def _pulse(self) -> None:
        """Shows that this job's thread is alive, and gives the job up if it has no use any more."""
        self.progress_at = time.monotonic()
        while self.flights and self.flights[0].done:
            self.flights.popleft()
        if not self.flights or (self.ticket and self.ticket.cancelled and not self.wanted):
            raise _Abandoned

    def _wait_our_turn(self) -> None:
        self.held_up = True
        self._pulse()

    def _request(self, offset: int, size: int, known: FileInfo | None) -> Body:
        received = self.link.received
        body = self.origin.fetch(offset, size, known, self.reason, self._wait_our_turn)
        self.link.replied(body.latency)
        self.held_up = False
        # A reply that came whole can only be timed together with its latency.
        now = time.monotonic()
        self.timed_from = (now, self.link.received) if body.streamed else (now - body.latency, received)
        return body

    def _again(self, reason: Reason) -> "Fetch[T]":
        raise NotImplementedError

    def _fetch(self) -> None:
        raise NotImplementedError

    def _leave(self, flight: JobFlight[T]) -> None:
        pass

    def _let_go(self) -> None:
        """Releases what the job still holds at its end. Only the thread that ran it calls this."""
