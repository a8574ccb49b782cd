"""A limit on how many requests are under way, shared fairly among hosts."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar, TypeVarTuple

from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError

T = TypeVar("T")
Args = TypeVarTuple("Args")

MOST_EXTRA_HOSTS = 4
_MOST_WAITING_GUESSES = 256  # for one host
_MOST_GUESSES = 32  # for one host: enough to fill 10 Gbit/s from an object store; more only contend for the interpreter


class SlotClaim(Completion[None]):
    """A request for one slot. It is done when the slot is granted.

    An `exempt` claim is granted whatever the limit. A guess also waits while its host has `width` guesses under way.
    """

    __slots__ = ("exempt", "held", "host", "is_guess", "released", "width")

    def __init__(
        self, host: Hashable, *, is_guess: bool = False, exempt: bool = False, width: int | None = None
    ) -> None:
        super().__init__()
        self.host, self.is_guess, self.exempt = host, is_guess, exempt
        self.width = width or _MOST_GUESSES
        self.held = self.released = False


class _Host:
    __slots__ = ("demand", "guesses", "held", "held_for_guesses")

    def __init__(self) -> None:
        self.demand: OrderedDict[SlotClaim, None] = OrderedDict()
        self.guesses: OrderedDict[SlotClaim, None] = OrderedDict()
        self.held = self.held_for_guesses = 0


class _Caller(threading.local):
    holds_slot = False


class Slots:
    """Any thread may call it. Only `acquire`, `hold` and `take` wait.

    A free slot goes to the waiting host that holds the fewest, and within a host to demand before guesses. Slow
    transfers can hold every slot for minutes, so a host that holds none may go past the limit, as may a few more.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._releases = 0
        self._mutex = Mutex(self._recount)
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._caller = _Caller()
        self._claims: dict[SlotClaim, None] = {}  # waiting or held, oldest first; all below is derived from it
        self._recount()

    @property
    def guesses_per_host(self) -> int:
        return max(1, min(_MOST_GUESSES, self.limit * 3 // 4))

    @property
    def held(self) -> int:
        return self._held

    @property
    def held_by_caller(self) -> bool:
        """True inside a plugin's request. If the plugin calls warmfs, waiting for a second slot could be for ever."""
        return self._caller.holds_slot

    def held_for(self, host: Hashable) -> int:
        return state.held if (state := self._hosts.get(host)) else 0

    def held_for_demand(self, host: Hashable) -> int:
        return state.held - state.held_for_guesses if (state := self._hosts.get(host)) else 0

    def has_room_for_guess(self, host: Hashable) -> bool:
        """False while so many guesses wait that more would only be out of date by their turn."""
        return (state := self._hosts.get(host)) is None or len(state.guesses) < _MOST_WAITING_GUESSES

    def resize(self, limit: int) -> None:
        self.limit = limit
        self._mutex.post(self._grant_all)

    def request(self, claim: SlotClaim) -> None:
        self._mutex.post(self._request, claim)

    def promote(self, claim: SlotClaim, *, exempt: bool) -> None:
        """Makes a waiting claim demand."""
        self._mutex.post(self._promote, claim, exempt)

    def release(self, claim: SlotClaim) -> None:
        """Gives back a slot, or stops waiting for one. It may be called again."""
        self._mutex.post(self._release, claim)

    def acquire(
        self, claim: SlotClaim, timeout: float | None = None, waiting: Callable[[], None] | None = None
    ) -> None:
        """Waits for a slot. It goes ahead without one after a stall, or if none is released for `timeout` seconds.

        Either way, release the claim.
        """
        self.request(claim)
        releases = None
        with contextlib.suppress(StalledError):
            while releases != self._releases and not claim.done:
                releases = self._releases
                claim.wait(timeout, waiting)

    def hold(self, host: Hashable, timeout: float | None, action: Callable[[], T]) -> T:
        """Runs `action` on this thread, in a slot."""
        claim = SlotClaim(host, exempt=self.held_by_caller)
        try:
            self.acquire(claim, timeout)
            result = self.as_holder(action)
            self.release(claim)
            return result
        except BaseException:  # not `finally`, in which a signal handler could raise before the release
            self.release(claim)
            raise

    def as_holder(self, action: Callable[[*Args], T], *args: *Args) -> T:
        """Runs `action` for a claim that has been granted."""
        caller = self._caller
        outer = caller.holds_slot
        try:
            caller.holds_slot = True
            return action(*args)
        finally:
            caller.holds_slot = outer

    def take(self, waiting: Callable[[], None] | None = None) -> Callable[[], None]:
        """Waits for a slot, calling `waiting` now and then meanwhile. Returns the function that gives it back."""
        claim = SlotClaim(None)
        try:
            self.acquire(claim, None, waiting)
        except BaseException:
            self.release(claim)
            raise
        return lambda: self.release(claim)

    def _request(self, claim: SlotClaim) -> None:
        if not claim.released and claim not in self._claims:
            claim.held = claim.exempt or not (claim.is_guess or self._waiting or self._held >= self.limit)
            self._claims[claim] = None
            self._count(claim)
            if claim.held:
                claim.finish()
                return
        self._grant_all()

    def _promote(self, claim: SlotClaim, exempt: bool) -> None:
        if claim.held:
            return
        if queued := claim in self._claims:
            self._uncount(claim)
        claim.is_guess, claim.exempt = False, claim.exempt or exempt
        if queued:
            self._count(claim)
            if claim.exempt:
                self._grant(claim)
            self._grant_all()

    def _release(self, claim: SlotClaim) -> None:
        self._releases += claim.held and not claim.released
        claim.released = True
        if claim in self._claims:
            del self._claims[claim]
            self._uncount(claim)
        self._grant_all()

    def _grant_all(self) -> None:
        while self._waiting and (claim := self._next()):
            self._grant(claim)

    def _grant(self, claim: SlotClaim) -> None:
        self._uncount(claim)
        claim.held = True
        self._count(claim)
        if claim.host in self._waiting:
            self._waiting[claim.host] = self._waiting.pop(claim.host)  # hosts that hold equally many take turns
        claim.finish()

    def _next(self) -> SlotClaim | None:
        if self._held >= self.limit + MOST_EXTRA_HOSTS:
            return None
        eligible = [host for host in self._waiting.values() if self._may_start(host)]
        host = min(eligible, key=lambda each: (each.held, not each.demand), default=None)
        return next(iter(host.demand or host.guesses)) if host else None

    def _may_start(self, host: _Host) -> bool:
        if not host.held or self._held >= self.limit:
            return not host.held
        if host.demand:
            return True
        width = min(next(iter(host.guesses)).width, self.guesses_per_host)
        return host.held_for_guesses < width and self._held_for_guesses < max(1, self.limit * 3 // 4)

    def _count(self, claim: SlotClaim) -> None:
        host = self._hosts.get(claim.host) or self._hosts.setdefault(claim.host, _Host())
        if claim.held:
            self._add_held(host, claim, 1)
        else:
            (host.guesses if claim.is_guess else host.demand)[claim] = None
            self._waiting[claim.host] = host

    def _uncount(self, claim: SlotClaim) -> None:
        host = self._hosts[claim.host]
        if claim.held:
            self._add_held(host, claim, -1)
        else:
            del (host.guesses if claim.is_guess else host.demand)[claim]
        if not (host.demand or host.guesses):
            self._waiting.pop(claim.host, None)
            if not host.held:
                del self._hosts[claim.host]

    def _add_held(self, host: _Host, claim: SlotClaim, change: int) -> None:
        host.held += change
        self._held += change
        if claim.is_guess:
            host.held_for_guesses += change
            self._held_for_guesses += change

    def _recount(self) -> None:
        self._hosts: dict[Hashable, _Host] = {}
        self._waiting: dict[Hashable, _Host] = {}
        self._held = self._held_for_guesses = 0
        for claim in self._claims:
            claim.held |= claim.exempt
            self._count(claim)
            if claim.held:
                claim.finish()
        self._grant_all()
