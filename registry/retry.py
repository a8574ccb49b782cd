"""The one retry loop, and the context through which a plugin sees it."""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from warmfs.core.errors import UnavailableError, cause_of, kind_of, printable
from warmfs.core.metrics import Recorder
from warmfs.core.sync.slots import Slots

T = TypeVar("T")

log = logging.getLogger("warmfs")

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_PULSE_EVERY = 0.5
_GRACE = 3.0  # how far past `timeout` the last try may run, so that it is not uselessly short
_jitter = random.SystemRandom()  # forked workers must not back off in step


class _Current(threading.local):
    timeout: float | None = None  # set while this thread is inside an attempt
    op = "call"
    uri = ""


class Context:
    """What a plugin may know of the client that runs it.

    `timeout` is how many seconds of silence the current attempt allows. `connections` and `uploads` are the client's
    slots: `limit` is their number, and `take()` waits for one and returns the function that gives it back. Every
    call into the plugin that `stat`, `stream` or `retry` makes already holds a connection slot.
    """

    def __init__(
        self, scheme: str, timeout: float, retries: int, connections: Slots, uploads: Slots, recorder: Recorder
    ) -> None:
        self.connections = connections
        self.uploads = uploads
        self._scheme = scheme
        self._timeout = timeout
        self._retries = retries
        self._recorder = recorder
        self._current = _Current()

    @property
    def timeout(self) -> float:
        return self._current.timeout or self._timeout


def label_requests(context: Context, op: str, uri: str) -> None:
    """Names the operation that this thread's next `FileSystem.retry` calls belong to, for metrics and the log."""
    context._current.op, context._current.uri = op, uri


def labelled(context: Context, action: Callable[[], T]) -> Callable[[], T]:
    """`action`, for another thread to run under this thread's label."""
    op, uri = context._current.op, context._current.uri

    def run() -> T:
        label_requests(context, op, uri)
        return action()

    return run


class Attempts:
    """The tries of one operation. One thread at a time may use it.

    It gives up after `retries` failures in a row or `timeout` seconds without progress; progress resets both.
    """

    def __init__(self, context: Context, op: str | None = None, uri: str | None = None) -> None:
        self._context = context
        self._op = op or context._current.op
        self._uri = uri or context._current.uri
        self.recorder = context._recorder
        self._failures = 0
        self._silence = 0.0
        self.began = 0.0  # of the current try, or its last progress

    def run(self, call: Callable[[], T]) -> T:
        """Calls until it succeeds, holding a connection slot during each try."""
        if self._context._current.timeout is not None:
            return call()  # the attempt that this one is nested in does the retrying
        while True:
            give_back = self.take_slot()
            try:
                try:
                    result = self.attempt(call)
                finally:
                    give_back()
            except Exception as error:
                self.count(error)
                self.recover(error)
            else:
                self.count(None)
                return result

    def take_slot(self, pulse: Callable[[], None] | None = None) -> Callable[[], None]:
        """Waits for a connection slot. Queueing behind requests that get no answer counts as silence."""
        slots, began = self._context.connections, time.monotonic()
        give_back = slots.take(pulse)
        self._silence += min(max(time.monotonic() - max(began, slots.progress_at), 0), self._context._timeout / 2)
        return give_back

    def attempt(self, call: Callable[[], T]) -> T:
        """One try, with its time-out shown to the plugin."""
        current = self._context._current
        outer, self.began = current.timeout, time.monotonic()
        try:
            current.timeout = self._allowance()
            return call()
        finally:
            current.timeout = outer

    def progressed(self) -> None:
        self._failures, self._silence = 0, 0.0

    def heard(self) -> None:
        """Notes that the store is not silent."""
        self.began = self._context.connections.progress_at = time.monotonic()

    def count(self, error: Exception | None, detail: str = "") -> None:
        """Records the outcome of one request."""
        code = "OK" if error is None else kind_of(error).code
        if code != UnavailableError.code:
            self._context.connections.progress_at = time.monotonic()
        self.recorder.add(("requests_total", self._context._scheme, self._op, code))
        if log.isEnabledFor(logging.DEBUG):
            milliseconds = 1000 * (time.monotonic() - self.began)
            log.debug("%s %s%s: %s in %.0f ms", self._op, printable(self._uri), detail, code, milliseconds)

    def recover(self, error: Exception, pulse: Callable[[], None] | None = None) -> None:
        """Pauses before the next try, calling `pulse` meanwhile, or raises if there is to be none."""
        if not issubclass(kind_of(error), UnavailableError):
            raise error
        context = self._context
        # A try that outlasted its time-out was moving bytes for the rest of the time.
        self._silence += min(time.monotonic() - self.began, self._allowance())
        self._failures += 1
        if self._failures > context._retries or self._silence >= context._timeout:
            limit = "retries" if self._failures > context._retries else "timeout"
            tries = "1 try" if self._failures == 1 else f"{self._failures} tries"
            message = f"{cause_of(error)} (gave up after {tries}; the option {limit!r} sets this limit)"
            raise UnavailableError(message) from error
        longest = min(_FIRST_PAUSE * 2 ** min(self._failures - 1, 16), _LONGEST_PAUSE)
        self._pause(min(_jitter.uniform(longest / 2, longest), context._timeout - self._silence), pulse)
        self.recorder.add(("retries_total", context._scheme))

    def _pause(self, seconds: float, pulse: Callable[[], None] | None) -> None:
        self._silence += seconds
        while seconds > 0:
            if pulse:
                pulse()
            time.sleep(min(seconds, _PULSE_EVERY))
            seconds -= _PULSE_EVERY

    def _allowance(self) -> float:
        timeout = self._context._timeout
        if self._failures == 0 and self._context._retries:
            return timeout / 2  # a silent first try leaves room for another
        return min(timeout, max(timeout - self._silence, 0) + _GRACE)
