"""The job that brings neighbouring blocks, from the disk tier or with one request."""

import dataclasses
import sys
import time
from typing import TYPE_CHECKING

from warmfs.cache.fetch.fetch import CancelToken, Fetch, JobFlight
from warmfs.cache.memory.blocks import DEMANDED, GUESSED, Block, CachedFile
from warmfs.cache.memory.receive_buffer import ReceiveBuffer
from warmfs.core.file_info import Body, Reason, Source
from warmfs.core.sync.locks import STALL_TIMEOUT
from warmfs.core.sync.singleflight import leave

if TYPE_CHECKING:
    from warmfs.cache.disk.tier import DiskFile
    from warmfs.cache.engine import Engine

_FIRST_POLL, _LONGEST_POLL = 0.002, 0.016  # seconds between looks for a block that another process is fetching


class RangeFetch(Fetch[Block]):
    """Fetches neighbouring blocks with one request. Each is readable as soon as it has arrived."""

    def __init__(
        self, engine: "Engine", origin: Source, reason: Reason, ticket: CancelToken | None, file: CachedFile
    ) -> None:
        super().__init__(engine, origin, engine.link(file.name), reason, ticket)
        self.file = file
        self.body: Body | None = None  # if the request is already made
        self.first_guess = 0 if reason == "guess" else sys.maxsize  # the first block that nobody asked for
        self._locked: dict[int, DiskFile] = {}  # blocks whose lock on disk is this run's to release

    def claim(self, index: int) -> Block | JobFlight[Block]:
        """The block if it is cached, or else its flight, which joins this run if it is new."""
        file = self.file
        if (block := file.blocks.get(index)) is not None:
            return block
        mine = JobFlight(self, index)
        while (flight := file.flights.setdefault(index, mine)).done:
            leave(file.flights, index, flight)
        assert isinstance(flight, JobFlight)
        if flight is not mine:
            return flight
        if (block := file.blocks.get(index)) is not None:  # a flight ended between the two looks
            self._leave(mine)
            mine.end(block)
            return block
        self.flights.append(mine)
        return mine

    def _again(self, reason: Reason) -> "RangeFetch":
        return RangeFetch(self.engine, self.origin, reason, self.ticket, self.file)

    def _leave(self, flight: JobFlight[Block]) -> None:
        leave(self.file.flights, flight.index, flight)

    def lock_on_disk(self, disk: "DiskFile") -> int:
        """Tells other processes that the next blocks are being fetched here. Returns the first that is not."""
        flights = self.flights.copy()
        stop = flights[0].index if flights else 0
        for flight in flights:
            if flight.index != stop or not (stop in self._locked or disk.try_lock(stop)):
                break
            self._locked[stop] = disk
            if flight is not flights[0] and disk.has(stop):
                self._locked.pop(stop).unlock(stop)
                break
            stop += 1
        return stop

    def _let_go(self) -> None:
        while self._locked:
            index, disk = self._locked.popitem()
            disk.unlock(index)

    def _fetch(self) -> None:
        # A twin is sent because something is stuck, which may be the disk or another process.
        if (disk := self.file.disk) and not (self.body or self.takeovers or self.reason == "hedge"):
            self._share_through(disk)
        if self.flights and (self.body or not self.file.whole):
            self._download(self.flights[-1].index + 1)

    def _share_through(self, disk: "DiskFile") -> None:
        """Takes what other processes have fetched or are fetching, and fetches the rest, until one of them stalls."""
        waited, pause = 0.0, _FIRST_POLL
        while self.flights and waited < STALL_TIMEOUT and not self.file.whole:
            self._pulse()
            index = self.flights[0].index
            if self._load(index):
                waited, pause = 0.0, _FIRST_POLL
            elif not disk.try_lock(index):
                self.held_up = True
                began = time.monotonic()
                time.sleep(pause)
                waited, pause = waited + time.monotonic() - began, min(2 * pause, _LONGEST_POLL)
            else:
                self._locked[index] = disk
                if self._load(index):  # it was published between the look and the lock
                    self._locked.pop(index).unlock(index)
                else:
                    self._download(self.lock_on_disk(disk))

    def _load(self, index: int) -> bool:
        with self.engine.landing(self.file, index, 1) as landing:
            if block := self.engine.load(self.file, index, landing):
                self.progress_at = self.engine.progress_at = time.monotonic()
                self._deliver([block], GUESSED, landing)
        return block is not None

    def _download(self, stop: int) -> None:
        file = self.file
        assert file.size is not None
        offset, end = self.flights[0].index * file.block_size, min(stop * file.block_size, file.size)
        self.held_up = False
        # Without a size that was learned since, the body would take an early end for the file's.
        known = file.info if file.info.size is not None else dataclasses.replace(file.info, size=file.size)
        body = self.body or self._request(offset, end - offset, known)
        if body.whole:
            self.engine.park(file, body)
            return
        try:
            while body.position < end:
                self._pulse()
                self._receive(body, stop)
        finally:
            body.close()
        if not self.held_up:
            (began, received), now = self.timed_from, time.monotonic()
            self.link.transferred(end - offset, now - began, self.link.received - received, now)

    def _receive(self, body: Body, stop: int) -> None:
        """Takes a few of the blocks before `stop`."""
        index = body.position // self.file.block_size
        if index >= self.first_guess:
            body.reason = "guess"
        else:
            stop = min(stop, self.first_guess)
        state = GUESSED if body.reason == "guess" else DEMANDED
        with self.engine.landing(self.file, index, stop - index) as landing:
            self.awaited_bytes = landing.size
            while blocks := landing.fill(body.readinto, self._progressed):
                for block in blocks if self.file.disk else ():  # first, so that a flush after the read finds it
                    self._locked.pop(block.index, None)
                    self.engine.save(block)
                self._deliver(blocks, state, landing)

    def _progressed(self, count: int) -> None:
        self.progress_at = self.engine.progress_at = time.monotonic()
        self.link.received += count

    def _deliver(self, blocks: list[Block], state: int, landing: ReceiveBuffer) -> None:
        arrived = {block.index: block for block in blocks}
        # Some may be no business of this run: a twin was first, or another reader had claimed them.
        arrivals = [(arrived[flight.index], flight) for flight in self.flights.copy() if flight.index in arrived]
        for block, _ in arrivals:
            block.state = state
        landing.store(arrivals)
        for block, flight in arrivals:
            self._leave(flight)
            flight.end(block)
            self.flights.remove(flight)
