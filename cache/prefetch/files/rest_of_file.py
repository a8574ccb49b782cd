"""Fetches what a guessed file's first request did not bring."""

from warmfs.cache.fetch import requests
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.prefetch.files.footprints import Footprint
from warmfs.cache.prefetch.parquet.hints import ParquetHints
from warmfs.cache.spans import Span, blocks_of, longest_run, merged_spans, widened
from warmfs.cache.task import CancelToken, Task, TaskSteps
from warmfs.core.source import Source

_MOST_SPANS = 64


def spans_of(footprint: Footprint, file_size: int, limit: int) -> list[Span]:
    """Where a footprint lies in another file, columns aside."""
    if footprint.is_whole:
        return [(0, min(file_size, limit))]
    spans = [(max(file_size - footprint.tail, 0), file_size), (0, footprint.head), *footprint.middle]
    return [(start, min(end, file_size)) for start, end in spans if start < min(end, file_size)]


class RestOfFile(Task):
    """A task, since it looks in the lower tier and may parse a footer. It asks for at most `limit` bytes."""

    def __init__(
        self,
        services: FetchServices,
        source: Source,
        file: CachedFile,
        footprint: Footprint,
        limit: int,
        token: CancelToken,
    ) -> None:
        super().__init__(file.key.host, token, is_guess=True)
        self._services, self._source, self._file, self._footprint, self._left = services, source, file, footprint, limit

    def steps(self) -> TaskSteps[None]:
        file, footprint = self._file, self._footprint
        size = file.size or 0
        self._fetch(spans := spans_of(footprint, size, self._left))
        if footprint.columns and footprint.tail:
            for index in blocks_of(*spans[0], file.block_size):
                if pending := file.on_its_way(index, spans[0]):
                    yield pending
            chunks = ParquetHints(size, file.block_size, file.peek).chunks_of(footprint.columns, self._left)
            ranges = [(start, end - start) for start, end in chunks]
            self._fetch(list(merged_spans(ranges, size, file.block_size, longest_run(file.block_size))))

    def _fetch(self, spans: list[Span]) -> None:
        services, file = self._services, self._file
        for start, end in spans[:_MOST_SPANS]:
            span = start, min(end, start + self._left)
            self._left -= span[1] - start
            blocks = blocks_of(*span, file.block_size)
            # A reader loads from a quick tier by itself, with one copy fewer.
            if blocks and not (file.tier.is_quick() and file.tier.has(blocks[-1])):
                length, width = longest_run(file.block_size), services.width(file.key, span[1] - start)
                wish = requests.Wish(span, widened(*span, services.table.smallest_fragment), length, width)
                services.table.mutex.run(
                    requests.request_blocks, services, file, self._source, blocks, wish, "guess", self.token
                )
