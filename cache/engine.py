"""The engine behind every read: turns wanted blocks into jobs, and waits for them without ever hanging."""

import copy
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

from warmfs.cache.fetch.fetch import CancelToken, Fetch, JobFlight
from warmfs.cache.fetch.first_request import FirstRequest
from warmfs.cache.fetch.link_estimator import SHORTEST_HEDGE_DELAY, LinkEstimator
from warmfs.cache.fetch.open_fetch import OpenFetch
from warmfs.cache.fetch.range_fetch import RangeFetch
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.memory.blocks import Block, CachedFile, FileKey
from warmfs.cache.memory.buffers import BufferPool
from warmfs.cache.memory.catalog import Catalog
from warmfs.cache.memory.receive_buffer import ReceiveBuffer
from warmfs.cache.memory.tier import MemoryTier
from warmfs.cache.prefetch.access_history import AccessHistory
from warmfs.core.errors import UnavailableError
from warmfs.core.file_info import Body, FileInfo, Reason, Source
from warmfs.core.process import forking
from warmfs.core.sync.locks import STALL_TIMEOUT

if TYPE_CHECKING:
    from warmfs.cache.disk.tier import DiskTier

T = TypeVar("T")
Part = Block | JobFlight[Block]

_BOOKKEEPING = 1024  # about what a block and its file's record take besides the payload
_UNCACHED_BLOCK = 2**16
_SLOW_LOAD = 0.002  # seconds for a block: the system's own cache takes a tenth of that
_MOST_LINKS = 256
_MOST_HEDGES = 2  # of one run: the first hedge may be unlucky too
_MOST_TAKEOVERS = 2  # of one run: a collection stops one thread, and more tries would outlast the time-out


class Engine:
    """Any thread may call it. With no `workers` it caches nothing, and readers fetch for themselves."""

    def __init__(self, block_size: int = 0, max_bytes: int = 0, workers: Scheduler | None = None) -> None:
        self.workers = workers
        self.memory = MemoryTier(0, _BOOKKEEPING)
        self.catalog = Catalog(self.memory)
        self.habits = AccessHistory()
        self.disk: DiskTier | None = None
        self.disk_hits = self.disk_misses = 0
        self._slow_loads = 0  # in a row
        self.progress_at = 0.0  # when any job last received bytes
        self._links: dict[str, LinkEstimator] = {}
        self._pools: dict[int, BufferPool] = {}
        self._openings: dict[CancelToken, FileKey] = {}
        self.configure(block_size, max_bytes)
        forking.watch(self)

    def after_fork(self) -> None:
        self._openings = {}
        self.disk_hits = self.disk_misses = 0

    def configure(self, block_size: int, max_bytes: int) -> None:
        """Open files keep the block size that they have."""
        self.block_size = block_size or _UNCACHED_BLOCK
        self.keeps = 0 < block_size <= max_bytes - _BOOKKEEPING
        self.memory.resize(max_bytes if self.keeps else 0)
        self._pools = {size: pool for size, pool in self._pools.copy().items() if size == block_size and self.keeps}

    def use_disk(self, disk: "DiskTier | None") -> None:
        old, self.disk = self.disk, disk
        for file in self.catalog.files():
            file.disk = None
        if old:
            old.close()

    @property
    def disk_is_quick(self) -> bool:
        """Whether a reader does better to load blocks itself than to have workers load them ahead."""
        return self._slow_loads < 4

    @property
    def width(self) -> int:
        """How many requests one reader may spread its work over."""
        return self.workers.width if self.workers else 1

    def link(self, name: FileKey) -> LinkEstimator:
        if len(self._links) > _MOST_LINKS:
            self._links = {}
        return self._links.get(name.site) or self._links.setdefault(name.site, LinkEstimator())

    def close(self) -> None:
        self.use_disk(None)
        self.forget_matching(lambda _: True)
        self.configure(0, 0)

    def knows(self, name: FileKey) -> bool:
        """Whether some version of a file has bytes in memory."""
        return (file := self.catalog.get(name)) is not None and bool(file.blocks)

    def file(self, name: FileKey, info: FileInfo, block_size: int) -> CachedFile:
        file = (self.catalog.file if self.keeps else self.catalog.private_file)(name, info, block_size)
        if (disk := self.disk) and file.disk is None and info.version is not None and info.size is not None:
            file.disk = on_disk = disk.file(name, info, block_size)
            on_disk.remember()
        return file

    def forget(self, name: FileKey) -> None:
        self._cancel_openings(name.__eq__)
        self.catalog.forget(name)

    def forget_matching(self, matches: Callable[[FileKey], bool]) -> None:
        self._cancel_openings(matches)
        self.catalog.forget_matching(matches)

    def _cancel_openings(self, matches: Callable[[FileKey], bool]) -> None:
        for ticket, name in self._openings.copy().items():
            ticket.cancelled |= matches(name)

    def open(self, name: FileKey, origin: Source, plan: FirstRequest) -> tuple[CachedFile, list[Part]]:
        """Learns a file's version from the reply to a request for the bytes that will be read first."""
        while True:
            job = OpenFetch(self, origin, "demand", name, plan)
            flight = JobFlight(job, 0)
            job.flights.append(flight)
            assert job.ticket
            self._openings[job.ticket] = name
            try:
                self.start(job)
                if opened := self.wait(flight, job.ticket):
                    return opened
            finally:
                self._openings.pop(job.ticket, None)
                flight.end()  # after Ctrl-C, this stops the job

    def request(
        self, file: CachedFile, origin: Source, blocks: range, run_length: int, reason: Reason, ticket: CancelToken
    ) -> list[Part]:
        """Each block, or its flight. Those that nobody is fetching yet are started, `run_length` to a request."""
        cached = list(map(file.blocks.get, blocks))
        if all(cached):
            return cast(list[Part], cached)
        parts, run = [], RangeFetch(self, origin, reason, ticket, file)
        try:
            for index in blocks:
                parts.append(part := run.claim(index))
                joined = isinstance(part, JobFlight) and part.job is run
                if not joined and reason == "demand" and isinstance(part, JobFlight):
                    self.hurry(part.job)
                if run.flights and (not joined or len(run.flights) == run_length):
                    self.start(run)
                    run = RangeFetch(self, origin, reason, ticket, file)
        finally:
            if run.flights:
                self.start(run)
        return parts

    def hurry(self, job: Fetch[T]) -> None:
        """Makes someone else's job, perhaps a guess, as good as this reader's own."""
        if not job.wanted:
            job.wanted = True
            if job.reason == "guess" and not job.started and self.workers:
                self.workers.submit(job.perform, urgent=True)

    def start(self, job: Fetch[T]) -> None:
        if not (self.workers and self.workers.submit(job.perform, urgent=job.reason != "guess")):
            job.perform()

    def wait(self, flight: JobFlight[T], ticket: CancelToken) -> T | None:
        """The flight's value, or None if the caller should ask again. The failure of its own job is raised."""
        began = ticket.outage_since or time.monotonic()
        while not flight.done:
            job = flight.job
            # A job in the queue is waiting its turn for as long as the jobs before it move.
            silence = time.monotonic() - max(job.progress_at, 0 if job.started else self.progress_at)
            if job.takeovers >= _MOST_TAKEOVERS:
                flight.wait(STALL_TIMEOUT)
            elif silence < STALL_TIMEOUT:
                flight.wait(min(STALL_TIMEOUT - silence, self._hedge_if_late(job, silence)))
            else:
                self._take_over(job, flight)
        ticket.outage_since = began if flight.value is None else 0.0
        if flight.value is None and (error := flight.error):
            if flight.job.ticket is ticket:
                raise error
            if isinstance(error, UnavailableError) and time.monotonic() - began > STALL_TIMEOUT:
                raise copy.copy(error)  # to ask again would be to wait out the time-out a second time
        return flight.value

    def _hedge_if_late(self, job: Fetch[T], silence: float) -> float:
        """Sends a job's request again if it is far later than usual. Returns when to look again."""
        if job.held_up or job.takeovers or job.hedges >= _MOST_HEDGES:
            return STALL_TIMEOUT
        if silence < SHORTEST_HEDGE_DELAY or not job.started:  # most waits end before any sums are needed
            return SHORTEST_HEDGE_DELAY - (silence if job.started else 0)
        if (delay := job.link.hedge_delay(job.awaited_bytes)) is None:
            return SHORTEST_HEDGE_DELAY
        if silence < (due := delay * (1 + 2 * job.hedges)):
            return due - silence
        job.hedges += 1
        job.link.hedged()
        self.start(job.twin("hedge"))
        return delay

    def _take_over(self, job: Fetch[T], awaited: JobFlight[T]) -> None:
        twin = job.twin("demand")
        twin.takeovers = job.takeovers + 1
        if awaited not in twin.flights:  # the job's thread stopped just as it was ending this one
            twin.flights.appendleft(awaited)
        for flight in twin.flights:
            flight.job = twin
        twin.perform()

    def load_into(self, file: CachedFile, index: int, view: memoryview) -> bool:
        """Fills a block's worth of `view` from the disk tier, if the block is there and sound."""
        began = time.monotonic()
        if (disk := file.disk) is None or not disk.readinto(index, view):
            return False
        self._slow_loads = self._slow_loads + 1 if time.monotonic() - began > _SLOW_LOAD else 0
        self.disk_hits += 1
        return True

    def load(self, file: CachedFile, index: int, landing: ReceiveBuffer) -> Block | None:
        blocks = landing.fill(lambda view: len(view) * self.load_into(file, index, view))
        return blocks[0] if blocks else None

    def save(self, block: Block) -> None:
        """Sends a downloaded block on to the disk tier."""
        if disk := block.file.disk:
            self.disk_misses += 1
            disk.save(block)

    def landing(self, file: CachedFile, index: int, most: int) -> ReceiveBuffer:
        size = file.block_size
        pool = self._pools.get(size) or self._pools.setdefault(size, BufferPool(size))
        return ReceiveBuffer(self.memory, pool, file, index, most)

    def park(self, file: CachedFile, body: Body) -> None:
        """Leaves a download that cannot be split into ranges for a reader to go on with."""
        body.park()
        file.whole |= body.whole
        if file.parked.setdefault(None, body) is not body:
            body.close()
