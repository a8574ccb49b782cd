"""Reads that block the calling thread, with the one way out: a thread that is held up reads for itself."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from warmfs.cache import opening
from warmfs.cache.block_reader import BlockReader
from warmfs.cache.engine import Engine
from warmfs.cache.fetch.scheduler import CallerScheduler
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.pacing import Pacer
from warmfs.cache.read_options import ReadOptions
from warmfs.cache.task import CancelToken, ReadSteps
from warmfs.cache.tier import Consume, LoadOnly
from warmfs.core.errors import FailedPreconditionError
from warmfs.core.file_info import FileInfo
from warmfs.core.process import collector
from warmfs.core.process.collector import StalledError
from warmfs.core.source import Source

T = TypeVar("T")
Args = TypeVarTuple("Args")


def stat(engine: Engine, source: Source, options: ReadOptions) -> FileInfo:
    try:
        return engine.run(opening.stat(engine, source, options))
    except StalledError:
        return _stat_alone(source)


def open_file(
    engine: Engine, source: Source, options: ReadOptions, offset: int, size: int | None, *, may_block: bool
) -> "FileReader":
    """With `size`, one read from `offset` is all that follows. `may_block` is `BlockReader`'s."""
    try:
        file = engine.run(opening.open_file(engine, source, options, offset, size))
    except StalledError:
        file = CachedFile(source.key, opening.require_file(_stat_alone(source), source.key), engine.block_size)
        engine.mutex.post(engine.table.add, file)
    return FileReader(BlockReader(engine, file, source, options.readahead, size is not None, may_block=may_block))


def download(engine: Engine, source: Source, info: FileInfo, token: CancelToken, consume: Consume) -> None:
    """Passes on one version for a caller that stores it whole, so this machine does not keep its blocks as well."""
    file = CachedFile(source.key, info, engine.block_size, private=True)
    file.tier = LoadOnly(engine.tier.file(source.key, info, file.block_size))
    file.shared_tier = engine.shared_tier.file(source.key, info, file.block_size)
    engine.mutex.post(engine.table.add, file)
    reader = FileReader(BlockReader(engine, file, source, "off", True))
    try:
        reader.pass_all(consume, token)
    finally:
        reader.close()


class FileReader:
    """One handle's reads of one version. Any thread may call it. Its methods take the arguments of `BlockReader`'s."""

    def __init__(self, shared: BlockReader) -> None:
        self.shared, self.file, self.memory = shared, shared.file, shared.engine.memory
        self._alone: BlockReader | None = None  # during a stall

    def read(self, offset: int, size: int | None, run_start: int) -> bytes:
        if (data := self.shared.read_if_cached(offset, size, run_start)) is not None:
            return data
        return self.run(BlockReader.read, offset, size, run_start)

    def read_in_block(self, offset: int, size: int, run_start: int) -> bytes:
        return self.run(BlockReader.read_in_block, offset, size, run_start)

    def readinto(self, output: memoryview, offset: int, run_start: int) -> int:
        return self.run(BlockReader.readinto, output, offset, run_start)

    def size(self) -> int:
        return self.run(BlockReader.size) if self.file.size is None else self.file.size

    def load(self, pacer: Pacer) -> None:
        self.run(BlockReader.load, pacer)

    def pass_all(self, consume: Consume, token: CancelToken) -> None:
        """As `load`, for the caller rather than the tiers. FailedPreconditionError once `token` is cancelled."""
        position = 0

        def take(piece: memoryview) -> None:
            nonlocal position
            if token.cancelled:
                raise FailedPreconditionError("the download was interrupted")
            consume(piece)
            position += len(piece)

        self.run(lambda reader: reader.pass_on(position, take))  # after a stall, it goes on from there

    def drop(self) -> None:
        """Forgets this version, which the store no longer has."""
        engine = self.shared.engine
        engine.mutex.apply(engine.table.drop, self.file)

    def close(self) -> None:
        """It never waits, so a finaliser may call it."""
        self.shared.close()
        self._stop_reading_alone()

    def run(self, read: Callable[[BlockReader, *Args], ReadSteps[T]], *args: *Args) -> T:
        if self._alone and not collector.is_stalled():
            self._stop_reading_alone()
        reader = self._alone or self.shared
        while True:
            try:
                return reader.engine.run(read(reader, *args))
            except StalledError:
                self._stop_reading_alone()
                reader = self._alone = self._reader_that_shares_nothing()

    def _reader_that_shares_nothing(self) -> BlockReader:
        file, engine = self.file, Engine(CallerScheduler())
        copy = CachedFile(file.key, file.info, file.block_size)
        if file.size is not None:
            copy.set_size(file.size)
        copy.sequential, copy.checksums = file.sequential, file.checksums
        return BlockReader(engine, copy, self.shared.source, "off", False)

    def _stop_reading_alone(self) -> None:
        alone, self._alone = self._alone, None
        if alone:
            alone.close()


def _stat_alone(source: Source) -> FileInfo:
    engine = Engine(CallerScheduler())
    return engine.run(opening.stat(engine, source, ReadOptions()))
