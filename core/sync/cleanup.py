"""Giving up an upload, without making an interrupted program wait."""

import sys
import warnings
from collections.abc import Callable

from warmfs.core.errors import UnavailableError, printable
from warmfs.core.process import signals
from warmfs.core.sync.background import Background

_AFTER_AN_INTERRUPTION = 2.0


def abort_or_warn(abort: Callable[[], None], name: str | None = None, *, may_be_slow: bool = True) -> None:
    """Runs `abort`. Its failure is a warning, since it must not hide the error that caused it.

    While Ctrl-C or its like is being handled, it gets two seconds, and then goes on in the background.
    """
    try:
        if not (may_be_slow and signals.is_interruption(sys.exception())):
            abort()
            return
        work = Background(abort)
        work.start()
        if not work.wait_through_stalls(_AFTER_AN_INTERRUPTION):
            raise UnavailableError("the program was interrupted, and the store did not answer in time", filename=name)
        work.result()
    except OSError as error:
        if signals.raised_by_handler(error) is error:
            raise
        message = f"an unfinished upload may be left in the store: {printable(str(error))}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
