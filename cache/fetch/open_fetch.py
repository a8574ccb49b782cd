"""The job that makes the first request for a file."""

from typing import TYPE_CHECKING

from warmfs.cache.fetch.fetch import CancelToken, Fetch, JobFlight
from warmfs.cache.fetch.first_request import FirstRequest
from warmfs.cache.fetch.range_fetch import RangeFetch
from warmfs.cache.memory.blocks import Block, CachedFile, FileKey
from warmfs.cache.spans import blocks_of
from warmfs.core.file_info import Reason, Source

if TYPE_CHECKING:
    from warmfs.cache.engine import Engine


class OpenFetch(Fetch[tuple[CachedFile, list[Block | JobFlight[Block]]]]):
    """The first request for a file. Its flight ends as soon as the reply names the version; the blocks follow."""

    def __init__(self, engine: "Engine", origin: Source, reason: Reason, name: FileKey, plan: FirstRequest) -> None:
        super().__init__(engine, origin, engine.link(name), reason, CancelToken())
        self.name = name
        self.plan = plan
        self.wanted = True

    def _again(self, reason: Reason) -> "OpenFetch":
        twin = OpenFetch(self.engine, self.origin, reason, self.name, self.plan)
        twin.ticket = self.ticket
        return twin

    def _fetch(self) -> None:
        engine, (size, blocks, guesses, tail) = self.engine, self.plan
        body = self._request(-tail or blocks.start * size, len(blocks) * size, None)
        run = None
        try:
            self._pulse()
            assert self.ticket
            if self.ticket.cancelled:
                file = engine.catalog.private_file(self.name, body.info, size)
            else:
                file = engine.file(self.name, body.info, size)
                if self.ticket.cancelled:  # invalidated just now
                    engine.catalog.drop(file)
            parts: list[Block | JobFlight[Block]] = []
            if body.whole or file.size is None or body.info.size is None:
                engine.park(file, body)
                self.flights[0].end((file, parts))
                return
            run = RangeFetch(engine, self.origin, self.reason, None, file)
            run.body, run.timed_from = body, self.timed_from
            if tail and body.end == file.size:
                while body.position % size and body.readinto(memoryview(bytearray(-body.position % size))):
                    pass  # only whole blocks are cached
                blocks = blocks_of(body.position, file.size, size)
            else:
                run.first_guess = blocks.stop - guesses
            body.pulse = run._wait_our_turn
            parts += map(run.claim, range(blocks.start, min(blocks.stop, -(-file.size // size))))
            if disk := file.disk:
                run.lock_on_disk(disk)
            self.flights.popleft().end((file, parts))
            del parts
        except BaseException:
            body.close()
            raise
        finally:
            if run:
                run.perform()
                body.close()
