"""Opening a file and describing one, as steps."""

import functools

from warmfs.cache.engine import Engine
from warmfs.cache.fetch import first_request
from warmfs.cache.fetch.first_request import FirstRequest
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.read_options import ReadOptions
from warmfs.cache.task import ReadSteps
from warmfs.core.errors import IsDirectoryError
from warmfs.core.file_info import LARGEST_FILE, FileInfo
from warmfs.core.source import FileKey, Source

_FILES_IN_A_SERIES = 2  # that were read through, after which the next probably is too
_LEAST_MEMORY_FOR_SCANS = 128 * 2**20
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_READ_FROM_THE_END = (*PARQUET_SUFFIXES, ".orc", ".zip", ".npz", ".whl")


def stat(engine: Engine, source: Source, options: ReadOptions) -> ReadSteps[FileInfo]:
    found = yield from engine.lookups.look_up(source, options, None)
    return found.info if isinstance(found, CachedFile) else found


def open_file(
    engine: Engine, source: Source, options: ReadOptions, offset: int = 0, size: int | None = None
) -> ReadSteps[CachedFile]:
    """Finds the current version with at most one request, which also fetches the first bytes.

    `size` is given for a single read from `offset`, after which no other will come.
    """
    key = source.key
    planner = functools.partial(_first_request, engine, key, options.readahead, offset, size)
    observe = None
    if options.readahead == "auto" and options.max_age and engine.table.cache_enabled and options.purpose == "read":
        observe = functools.partial(engine.next_files.opened, source, options, engine.block_size, planner)
    found = yield from engine.lookups.look_up(source, options, planner, observe)
    if isinstance(found, CachedFile):
        return found
    info, table, block_size = require_file(found, key), engine.table, engine.block_size
    return table.ready(key, info, block_size) or engine.mutex.run(table.file, key, info, block_size)


def require_file(info: FileInfo, key: FileKey) -> FileInfo:
    if info.is_dir:
        raise IsDirectoryError(f"{key.label}: it is a folder", filename=key.label)
    return info


def _first_request(engine: Engine, key: FileKey, mode: str, offset: int, size: int | None) -> FirstRequest:
    block_size = engine.block_size
    speed = functools.partial(engine.services.link(key).speed, 1, engine.services.now())
    if size is None and mode == "auto" and engine.table.cache_enabled:
        if (
            engine.history.files_read_through >= _FILES_IN_A_SERIES
            and engine.memory.max_bytes >= _LEAST_MEMORY_FOR_SCANS
        ):
            return first_request.for_scan(block_size, speed)
        if key.label.removesuffix("?***").lower().endswith(_READ_FROM_THE_END):
            return first_request.for_footer(block_size)
    if size is None:
        return first_request.for_start(block_size)
    smallest = engine.table.smallest_fragment if engine.table.cache_enabled else 0
    return first_request.for_range(min(offset, LARGEST_FILE), size, block_size, smallest, speed)
