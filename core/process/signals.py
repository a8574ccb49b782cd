"""Tells what a signal handler raised from a failure of the call that it interrupted.

A handler may raise anything, such as the TimeoutError that would otherwise be retried as a network fault.
"""

import sys
from types import FrameType


class Interrupted(BaseException):
    """Carries a handler's exception, as its cause, past code that catches Exception. Never reaches users."""


def pass_on(error: BaseException) -> None:
    """Raises Interrupted if `error` comes from a handler. Call it before retrying or swallowing an error."""
    if original := raised_by_handler(error):
        raise Interrupted from original


def is_interruption(error: BaseException | None) -> bool:
    """Whether the program has been told to stop what it is doing, as by Ctrl-C."""
    return error is not None and (not isinstance(error, Exception) or raised_by_handler(error) is not None)


def raised_by_handler(error: BaseException) -> BaseException | None:
    """What a handler raised, if `error` is that or was raised while handling it."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        if _has_handler_frame(link):
            return link if link is error or not _is_being_handled(link, error) else None
        seen.append(link)
        link = link.__cause__ or link.__context__
    return None


def _has_handler_frame(error: BaseException) -> bool:
    """Python calls a handler with the frame that it interrupts, so a handler has its own caller as an argument."""
    entry = error.__traceback__
    while entry and (callee := entry.tb_next):
        for value in list(callee.tb_frame.f_locals.values()):
            if value is entry.tb_frame or (type(value) is tuple and value and value[-1] is entry.tb_frame):
                return True
        entry = callee
    return False


def _is_being_handled(earlier: BaseException, error: BaseException) -> bool:
    """Whether `earlier` was caught further out than `error`, which makes it no cause of this call's failure."""
    caught_in = earlier.__traceback__.tb_frame if earlier.__traceback__ else None
    frame: FrameType | None = error.__traceback__.tb_frame.f_back if error.__traceback__ else sys._getframe()
    while frame is not None and frame is not caught_in:
        frame = frame.f_back
    return frame is not None
