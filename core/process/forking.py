"""Gives a forked child new locks, threads and connections.

Only the forking thread lives on in a child. Any other may have been holding a lock or halfway through a change, so
`after_fork` must take no lock and must rebuild what it keeps.
"""

import functools
import logging  # noqa: F401 (its fork hook takes a lock that imports need, so it must be registered first, to run last)
import os
import sys
import time
import weakref
from collections.abc import Callable
from threading import get_ident
from typing import Protocol, TypeVar

T = TypeVar("T")

_LONGEST_WAIT = 10.0  # an SDK can take seconds to import from a cold disk


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_watched: dict[int, weakref.ref[ForkAware]] = {}
_delaying: dict[object, int] = {}  # each action that forks wait for, and its thread
_forking: dict[object, int] = {}
_inherited: list[object] = []
generation = 0  # how many forks lie between this process and the one that imported warmfs


def watch(subject: ForkAware) -> None:
    """Calls `subject.after_fork()` in every child, for as long as the subject lives."""
    # Not a Python function, since a Ctrl-C that lands in a callback is lost. The dead reference is pop's default.
    forget = functools.partial(_watched.pop, id(subject))
    _watched[id(subject)] = weakref.ref(subject, forget)


def subjects() -> list[ForkAware]:
    """All that are watched and still alive, oldest first."""
    return [subject for reference in _watched.copy().values() if (subject := reference()) is not None]


def delaying_forks(action: Callable[[], T]) -> T:
    """Runs `action` while other threads' forks wait, for ten seconds at most.

    It is for code that takes locks which a child cannot renew, as an import and OpenSSL do.
    """
    token = object()
    try:
        if get_ident() not in _delaying.copy().values():
            _wait_for_others(_forking)
        _delaying[token] = get_ident()
        return action()
    finally:
        _delaying.pop(token, None)


def _wait_for_others(threads: dict[object, int]) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT
    while set(threads.copy().values()) - {get_ident()} and time.monotonic() < deadline:
        time.sleep(0.002)


def _before_fork() -> None:
    _forking[get_ident()] = get_ident()
    _wait_for_others(_delaying)


def _renew_all() -> None:
    global generation
    generation += 1
    # Without any proxy variable urllib, which the SDKs use, asks macOS for its settings, and that crashes a child.
    if sys.platform == "darwin" and not any(
        name.lower().endswith("_proxy") and os.environ[name] for name in os.environ
    ):
        os.environ["no_proxy"] = "warmfs.invalid"
    _forking.clear()
    _delaying.clear()
    for subject in subjects():
        # What a subject drops may hold a request of the parent's, whose clean-up must not run here.
        _inherited.append(dict(vars(subject)))
        subject.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _forking.pop(get_ident(), None), after_in_child=_renew_all
    )
