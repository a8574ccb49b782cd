"""The access patterns. Each reads a dataset inside `session.timed()`, and returns a checksum of what it got."""

import asyncio
import multiprocessing
import os
import random
import tarfile
import time
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, BinaryIO
from zlib import crc32

from bench import BUCKET, KIB, MIB
from bench.datasets import PROBE, Dataset, probe_offsets
from bench.readers import READERS
from bench.session import MemoryMeter, Session

SAMPLE_STRIDE = 4093


def combine(parts: Iterable[Any]) -> int:
    checksum = 0
    for part in parts:
        checksum = crc32(part, checksum)
    return checksum


def sample(file: BinaryIO) -> int:
    """Reads to the end, checking the length and a byte of each page: checking all would take as long as reading."""
    position = checksum = 0
    while piece := file.read(MIB):
        checksum = crc32(piece[-position % SAMPLE_STRIDE :: SAMPLE_STRIDE], checksum)
        position += len(piece)
    return position << 32 | checksum


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def in_threads(threads: int, task: Callable[[int], int], items: Iterable[int]) -> int:
    with ThreadPoolExecutor(threads) as pool:
        return hash(tuple(pool.map(task, items)))


def stream(session: Session, data: Dataset) -> int:
    with session.timed(), session.open(data.key) as file:
        return sample(file)


def load(session: Session, data: Dataset) -> int:
    with session.timed(), session.open(data.key) as file:
        content = file.read()
    return crc32(content)


def lines(session: Session, data: Dataset) -> int:
    with session.timed(), session.open(data.key) as file:
        return combine(file)


def hdf5_survey(session: Session, data: Dataset) -> int:
    import h5py

    with session.timed(), session.open(data.key) as file, h5py.File(file) as root:
        catalogue = {name: (int(shot.attrs["exposure"]), shot["image"].shape) for name, shot in root.items()}
        images = [root[name]["image"][()] for name in random.Random(0).sample(sorted(catalogue), 3)]
    return combine([repr(catalogue).encode(), *images])


def hdf5_point(session: Session, data: Dataset) -> int:
    import h5py

    with session.timed(), session.open(data.key) as file, h5py.File(file) as root:
        return crc32(root["field"][:, 300, 400])


def parquet_columns(session: Session, data: Dataset, *, as_dataset: bool = False) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def load(file: Any) -> pa.Table:
        columns = ["field4", "field13"]
        if as_dataset:
            return pq.read_table(file, columns=columns)
        return pq.ParquetFile(file, pre_buffer=True).read(columns)

    rehearsal = pa.BufferOutputStream()  # pyarrow imports modules and starts threads on first use
    pq.write_table(pa.table({"field4": [0.0], "field13": [0.0]}), rehearsal)
    load(pa.BufferReader(rehearsal.getvalue()))
    with session.timed(), session.open(data.key) as file:
        table = load(file)
    return combine(column.to_numpy() for column in table.columns)


def zip_members(session: Session, data: Dataset, *, count: int) -> int:
    with session.timed(), session.open(data.key) as file, zipfile.ZipFile(file) as archive:
        return combine(map(archive.read, random.Random(0).sample(archive.infolist(), count)))


def tar_walk(session: Session, data: Dataset) -> int:
    with session.timed(), session.open(data.key) as file, tarfile.open(fileobj=file, mode="r:") as archive:
        return combine(archive.extractfile(member).read() for member in archive)


def tiles(session: Session, data: Dataset) -> int:
    rng = random.Random(0)
    by_popularity = rng.sample(range(0, data.arguments[0], PROBE), 2000)
    zipf = [rank**-1.2 for rank, _ in enumerate(by_popularity, 1)]
    offsets = rng.choices(by_popularity, zipf, k=1600)

    def tile(offset: int) -> int:
        with session.open(data.key) as file:
            return crc32(read_at(file, offset, PROBE))

    with session.timed():
        return in_threads(16, tile, offsets)


def probes(session: Session, data: Dataset) -> int:
    count, size, reads = data.arguments

    def probe(index: int) -> int:
        with session.open(f"{data.key}/{index}") as file:
            return combine(read_at(file, offset, PROBE) for offset in probe_offsets(index, size, reads))

    with session.timed():
        return in_threads(8, probe, range(count))


def whole_files(session: Session, data: Dataset, *, threads: int) -> int:
    def read(index: int) -> int:
        with session.open(f"{data.key}/{index}") as file:
            return crc32(file.read())

    with session.timed():
        return in_threads(threads, read, range(data.arguments[0]))


def gather(session: Session, data: Dataset) -> int:
    async def main() -> int:
        read, turns = READERS[session.reader].operations["read_async"](), asyncio.Semaphore(64)

        async def checksum(index: int) -> int:
            async with turns:
                return crc32(await read(f"{data.key}/{index}"))

        first, *rest = random.Random(0).sample(range(data.arguments[0]), data.arguments[0])
        await checksum(first)  # an asynchronous client sets itself up on its loop
        with session.timed():
            return hash(tuple(await asyncio.gather(*map(checksum, rest))))

    return asyncio.run(main())


def hot_reads(session: Session, data: Dataset) -> int:
    offsets = random.Random(0).choices(range(data.arguments[0] - 4 * KIB), k=200_000)
    with session.open(data.key) as file:
        sample(file)
        last_bytes = bytearray()
        with session.timed(fresh_counts=False):
            for offset in offsets:
                file.seek(offset)
                last_bytes.append(file.read(4 * KIB)[-1])
    return crc32(last_bytes)


def epochs(session: Session, data: Dataset) -> int:
    """The time includes starting the workers, as it does for a data loader."""
    with session.timed(), ProcessPoolExecutor(4, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        workers = [pool.submit(train, session.reader, data) for _ in range(4)]
        checksums, growths, times = zip(*(worker.result() for worker in workers), strict=True)
    session.memory += sum(growths)
    session.cpu_seconds += sum(times)
    return hash(checksums)


def train(reader: str, data: Dataset) -> tuple[int, int, float]:
    session, memory, checksums = Session(reader), MemoryMeter(), []
    for index in [*range(data.arguments[0])] * 3:
        with session.open(f"{data.key}/{index}") as file:
            checksums.append(sample(file))
    return hash(tuple(checksums)), memory.peak_growth(), time.process_time()


def warm_disk(session: Session, data: Dataset) -> int:
    """Another process reads the file first, so this one finds it on disk and not in its own memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(fill_disk, session.reader, data).result()
    os.sync()  # or the kernel writes the cache out during the measurement
    return stream(session, data)


def fill_disk(reader: str, data: Dataset) -> None:
    if reader in ("warmfs", "warm://"):  # a read may outrun the disk and leave blocks out, which prefetch does not
        import warmfs

        warmfs.prefetch(f"s3://{BUCKET}/{data.key}")
    else:
        stream(Session(reader), data)
