"""Cleaning up after a failure, without making an interrupted program wait."""

import sys
from collections.abc import Callable

from warmfs.core.errors import UnavailableError
from warmfs.core.process import signals
from warmfs.core.sync.background import Background

_AFTER_AN_INTERRUPTION = 2.0


def clean_up(action: Callable[[], None]) -> None:
    """Runs `action`. While Ctrl-C or its like is being handled, UnavailableError if that takes over two seconds.

    The action then goes on in the background for as long as the process lives.
    """
    if not signals.is_interruption(sys.exception()):
        action()
        return
    work = Background(action)
    work.start()
    if not work.wait_through_stalls(_AFTER_AN_INTERRUPTION):
        raise UnavailableError("the program was interrupted, and the store did not answer in time")
    work.result()
