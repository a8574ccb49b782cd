"""The retry rules, and the context through which a plugin sees them."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple, NoReturn, TypeVar

from warmfs.core.errors import (
    DeclinedError,
    FailedPreconditionError,
    ThrottledError,
    UnavailableError,
    cause_of,
    kind_of,
    printable,
)
from warmfs.core.metrics import Recorder
from warmfs.core.process import signals
from warmfs.core.source import RetryLater
from warmfs.core.sync import threads
from warmfs.core.sync.executor import Executor
from warmfs.core.sync.slots import Slots
from warmfs.registry.throttling import Delay, Throttles

T = TypeVar("T")

log = logging.getLogger("warmfs")

_SHORTEST_PAUSE = 0.001
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_GRACE = 3.0  # how far past `timeout` the last try may run, so that it is not uselessly short
_FAILURES_IN_AN_OUTAGE = 3
_MOST_FAILING_HOSTS = 1024


class Label(NamedTuple):
    """What a request is for: for metrics, the log and the sharing of slots."""

    op: str = "call"
    uri: str = ""
    host: Hashable = None
    is_guess: bool = False
    is_clean_up: bool = False  # it cannot wait for a throttling host, since the process may be about to end
    abandoned: threading.Event | None = None  # ends a wait between tries


class _Current(threading.local):
    timeout: float | None = None  # set while this thread is inside a try
    is_guess = False  # of that try
    label = Label()


class _Failures(NamedTuple):
    """A host's failed tries since it last answered."""

    since: float
    tries: int
    cause: str


class _Outage(UnavailableError):
    """A request that has used up its time in the queue of a failing or throttling host, and is not sent."""


class Context:
    """What a plugin may know of the client that runs it.

    `timeout` is how many seconds of silence the current attempt allows. `connections` and `uploads` are the client's
    slots: `limit` is their number, and `take()` waits for one and returns the function that gives it back. Every
    call into the plugin that `stat`, `stream` or `retry` makes already holds a connection slot.
    """

    def __init__(
        self,
        scheme: str,
        timeout: float,
        retries: int,
        connections: Slots,
        uploads: Slots,
        recorder: Recorder,
        executor: Executor = threads.pool,
        throttles: Throttles | None = None,
    ) -> None:
        self.connections = connections
        self.uploads = uploads
        self._scheme = scheme
        self._timeout = timeout
        self._retries = retries
        self._recorder = recorder
        self._executor = executor
        self._throttles = throttles or Throttles()
        self._current = _Current()
        self._failing: dict[Hashable, _Failures] = {}  # by host; a race between threads only loses a count

    @property
    def timeout(self) -> float:
        return self._current.timeout or self._timeout


def label_requests(context: Context, label: Label) -> None:
    """Names the operation that this thread's next `FileSystem.retry` calls belong to."""
    context._current.label = label


def current_label(context: Context) -> Label:
    return context._current.label


def is_guess(context: Context) -> bool:
    """Whether this thread's try is one that nobody asked for, and whose error nobody will see."""
    return context._current.is_guess


def labelled(context: Context, action: Callable[[], T], abandoned: threading.Event | None = None) -> Callable[[], T]:
    """`action`, for another thread to run under this thread's label."""
    label = current_label(context)._replace(abandoned=abandoned)

    def run() -> T:
        label_requests(context, label)
        return action()

    return run


class Attempts:
    """The tries of one operation. One thread at a time may use it.

    It gives up after `retries` failures in a row or `timeout` seconds without progress; progress resets both. The
    first try may be silent for all of `timeout`, and is then still followed by a short one. Throttling counts
    towards `timeout` alone, unless `retries` is 0.
    """

    def __init__(self, context: Context, label: Label | None = None, queued_at: float | None = None) -> None:
        self.recorder, self.now = context._recorder, context._executor.now
        self.began = 0.0  # of the current try, or its last progress
        self._context = context
        self._label = label or current_label(context)
        self._queued_at: float | None = self.now() if queued_at is None else queued_at
        self._failures = 0
        self._throttled = 0
        self._held_back = self._held_back_at = 0.0  # the silence that others' refusals caused, and when it last grew
        self._silence = 0.0

    def run(self, call: Callable[[], T]) -> T:
        """Calls on this thread until it succeeds, holding a connection slot during each try."""
        if self._context._current.timeout is not None:
            return call()  # the try that this one is nested in does the retrying
        began = self.now()
        try:
            return self._run_until_done(call)
        finally:
            if self._label.op == "list":
                self.recorder.add(("wait_seconds_total", "list"), self.now() - began)

    def _run_until_done(self, call: Callable[[], T]) -> T:
        context = self._context
        while True:
            try:
                # The time-out ends the wait too, since the slots may be held by calls that wait for this thread.
                return context.connections.hold(self._label.host, context._timeout, functools.partial(self.once, call))
            except RetryLater as retry:
                pause = retry.seconds
            if self._label.abandoned is None:
                time.sleep(pause)
            elif self._label.abandoned.wait(pause):
                raise FailedPreconditionError("the request was abandoned")

    def once(self, call: Callable[[], T]) -> T:
        """One counted try. RetryLater if it failed and another should follow."""
        try:
            result = self.attempt(call)
        except Exception as error:
            self.count(error)
            self.fail(error)
        self.count(None)
        return result

    def attempt(self, call: Callable[[], T]) -> T:
        """One try, with its time-out shown to the plugin."""
        current = self._context._current
        outer, self.began = (current.timeout, current.is_guess), self.now()
        self._count_time_in_queue()
        if (delay := self._context._throttles.delay(self._label.host, self.began)) and not self._label.is_clean_up:
            self._wait_for_host(delay)
        if self._failures or self._throttled:
            self.recorder.add(("retries_total", self._context._scheme))
        try:
            current.timeout, current.is_guess = self._allowance(), self._label.is_guess
            return call()
        except Exception as error:
            signals.pass_on(error)
            raise
        finally:
            current.timeout, current.is_guess = outer

    def progressed(self) -> None:
        self._failures, self._throttled, self._silence, self._held_back = 0, 0, 0.0, 0.0

    def heard(self) -> None:
        """Notes that the store is not silent."""
        self.began = self.now()
        self._context._failing.pop(self._label.host, None)

    def count(self, error: Exception | None, detail: str = "") -> None:
        """Records the outcome of one request."""
        if isinstance(error, _Outage):
            return
        op, uri, host, *_ = self._label
        code = "OK" if error is None else kind_of(error).code
        if code != UnavailableError.code:
            self._context._failing.pop(host, None)
            self._context._throttles.answered(host, self.now())
        self.recorder.add(("requests_total", self._context._scheme, op, code))
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s %s%s: %s in %.0f ms", op, printable(uri), detail, code, 1000 * (self.now() - self.began))

    def fail(self, error: Exception) -> NoReturn:
        """Raises RetryLater if there is to be another try, and else the final error."""
        if isinstance(error, _Outage):
            raise UnavailableError(str(error))
        if not issubclass(kind_of(error), UnavailableError):
            raise error
        context, now = self._context, self.now()
        # A try that outlasted its time-out was moving bytes for the rest of the time.
        silent_for = min(now - self.began, self._allowance())
        self._silence += silent_for
        if isinstance(error, ThrottledError):
            self._back_off(error, silent_for)
        self._note_failure(now - silent_for, cause_of(error))
        self._failures += 1
        if self._failures > context._retries or (self._silence >= context._timeout and self._failures > 1):
            limit = "retries" if self._failures > context._retries else "timeout"
            tries = "1 try" if self._failures == 1 else f"{self._failures} tries"
            message = f"{cause_of(error)} (gave up after {tries}; the option {limit!r} sets this limit)"
            raise UnavailableError(message) from error
        pause = self._random_pause(self._failures)
        if isinstance(error, DeclinedError):
            self._count_throttled(silent_for + pause)
        self._retry_in(pause)

    def _back_off(self, error: ThrottledError, silent_for: float) -> NoReturn:
        context, asked = self._context, error.retry_after or 0.0
        cause = cause_of(error) + (f", and asked for a wait of {asked:.0f} s" if asked else "")
        context._throttles.refused(self._label.host, cause, self.began, self.now(), asked, context._timeout)
        self._throttled += 1
        if not context._retries:
            raise UnavailableError(f"{cause} (gave up after 1 try; the option 'retries' sets this limit)") from error
        if self._silence + asked >= context._timeout:
            raise UnavailableError(f"{cause} (gave up waiting; the option 'timeout' sets this limit)") from error
        pause = max(asked, self._random_pause(self._throttled))
        self._count_throttled(silent_for + pause)
        self._retry_in(pause)

    def _wait_for_host(self, delay: Delay) -> NoReturn:
        if delay.answered_at > self._held_back_at:  # a queue that moves is not silence
            self._silence, self._held_back = self._silence - self._held_back, 0.0
        seconds = max(delay.seconds, _SHORTEST_PAUSE)
        if self._silence + seconds > self._context._timeout:
            raise _Outage(f"{delay.cause} (gave up waiting; the option 'timeout' sets this limit)")
        self._held_back, self._held_back_at = self._held_back + seconds, self.began
        self._count_throttled(seconds)
        self._retry_in(seconds)

    def _random_pause(self, tries: int) -> float:
        context, longest = self._context, min(_FIRST_PAUSE * 2 ** min(tries - 1, 16), _LONGEST_PAUSE)
        return min(context._executor.random.uniform(longest / 2, longest), max(context._timeout - self._silence, 0))

    def _count_throttled(self, seconds: float) -> None:
        self.recorder.add(("throttled_seconds_total", self._context._scheme), seconds)

    def _retry_in(self, pause: float) -> NoReturn:
        self._silence += pause
        self._queued_at = self.now() + pause
        raise RetryLater(pause)

    def _note_failure(self, silent_since: float, cause: str) -> None:
        failing = self._context._failing
        if len(failing) >= _MOST_FAILING_HOSTS:
            failing.clear()
        since, tries, _ = failing.get(self._label.host, (silent_since, 0, ""))
        failing[self._label.host] = _Failures(since, tries + 1, cause)

    def _count_time_in_queue(self) -> None:
        """Waiting behind requests that fail is silence too, or many readers would take turns to time out."""
        queued_at, self._queued_at = self._queued_at, None
        if queued_at is None or (failures := self._context._failing.get(self._label.host)) is None:
            return
        timeout, waited = self._context._timeout, max(self.began - max(queued_at, failures.since), 0)
        self._silence += waited
        if self._silence >= timeout and waited >= min(timeout, _GRACE) and failures.tries >= _FAILURES_IN_AN_OUTAGE:
            raise _Outage(f"{failures.cause} (gave up behind other requests; the option 'timeout' sets this limit)")

    def _allowance(self) -> float:
        timeout = self._context._timeout
        return min(timeout, max(timeout - self._silence, 0) + _GRACE)
