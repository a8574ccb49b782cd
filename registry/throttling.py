"""Throttling as a state of the host, which all of a client's requests to it respect."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from warmfs.core.sync.locks import Mutex, StalledError

_SHORTEST_PAUSE = 0.002
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_EASING = 0.8  # of the pause, at each answer
_LOOK_EVERY = 0.1  # while one request finds out whether the host has recovered
_FORGOTTEN_AFTER = 60.0
_MOST_HOSTS = 1024


class Delay(NamedTuple):
    seconds: float  # before asking again
    cause: str
    answered_at: float  # when the host last served a request, if it has since it began to throttle


@dataclass
class _Throttle:
    cause: str
    since: float  # the latest refusal
    retry_after_ends: float = 0.0  # what Retry-After asked for
    held_until: float = 0.0  # as much of that as is kept to
    answered_at: float = 0.0
    next_request: float = 0.0
    pause: float = 0.0


class Throttles:
    """Any thread may call it. Times are those of the callers' clock.

    Nothing is sent before a Retry-After is over. Without one, a host is held back from its second refusal in a row,
    for a pause that doubles. Then one request goes in each pause, and each answer shortens it until it is gone.
    """

    def __init__(self) -> None:
        self._lock = Mutex()  # guards `_hosts` and its values; while it is stalled, requests go unhindered
        self._hosts: dict[Hashable, _Throttle] = {}

    def delay(self, host: Hashable, now: float) -> Delay | None:
        """After None, the caller sends its request."""
        if host in self._hosts:
            with contextlib.suppress(StalledError):
                return self._lock.run(self._take_turn, host, now)
        return None

    def refused(self, host: Hashable, cause: str, began: float, now: float, asked: float, longest: float) -> None:
        """The host is tried again after `longest` seconds, so that one answer cannot shut it off for a day."""
        with contextlib.suppress(StalledError):
            self._lock.run(self._note_refusal, host, cause, began, now, asked, longest)

    def answered(self, host: Hashable, now: float) -> None:
        if host in self._hosts:
            with contextlib.suppress(StalledError):
                self._lock.run(self._note_answer, host, now)

    def _take_turn(self, host: Hashable, now: float) -> Delay | None:
        if (throttle := self._hosts.get(host)) is None:
            return None
        if now < throttle.held_until:
            return Delay(throttle.retry_after_ends - now, throttle.cause, throttle.answered_at)
        if now < throttle.next_request:
            return Delay(min(throttle.next_request - now, _LOOK_EVERY), throttle.cause, throttle.answered_at)
        if now > max(throttle.since, throttle.held_until) + _FORGOTTEN_AFTER:
            del self._hosts[host]
        throttle.next_request = now + throttle.pause
        return None

    def _note_refusal(self, host: Hashable, cause: str, began: float, now: float, asked: float, longest: float) -> None:
        if (throttle := self._hosts.get(host)) is None:
            if len(self._hosts) >= _MOST_HOSTS:
                del self._hosts[next(iter(self._hosts))]
            throttle = self._hosts[host] = _Throttle(cause, now)
        elif began >= throttle.since or not throttle.pause:  # requests that were sent together count once
            throttle.pause = min(max(2 * throttle.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        if asked:
            throttle.retry_after_ends = max(throttle.retry_after_ends if now < throttle.held_until else 0, now + asked)
            throttle.held_until = max(throttle.held_until, now + min(asked, longest))
            throttle.pause = max(throttle.pause, _FIRST_PAUSE)
        throttle.cause, throttle.since, throttle.next_request = cause, now, now + throttle.pause

    def _note_answer(self, host: Hashable, now: float) -> None:
        if (throttle := self._hosts.get(host)) is None:
            return
        throttle.answered_at = now
        if now >= throttle.held_until:
            throttle.pause = min(throttle.pause, _FIRST_PAUSE) * _EASING
            throttle.next_request = min(throttle.next_request, now + throttle.pause)
            if throttle.pause < _SHORTEST_PAUSE:
                del self._hosts[host]
