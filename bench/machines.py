"""The patterns for the shared tier. Each process stands for a machine, and has no folder in common with another."""

import multiprocessing
import random
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

from bench import BUCKET
from bench.datasets import PROBE, WARM_UP, Dataset
from bench.patterns import combine, read_at, sample
from bench.session import MemoryMeter, Session

SPAWN = multiprocessing.get_context("spawn")
MACHINES = 8


def together(session: Session, data: Dataset) -> int:
    """The time runs from when all of them are ready."""
    with SPAWN.Manager() as manager, ProcessPoolExecutor(MACHINES, SPAWN, max_tasks_per_child=1) as pool:
        barrier = manager.Barrier(MACHINES + 1)
        workers = [pool.submit(read_on_signal, session.reader, data, barrier) for _ in range(MACHINES)]
        barrier.wait()
        with session.timed():
            barrier.wait()
            checksums, growths, times = zip(*(worker.result() for worker in workers), strict=True)
    session.memory += sum(growths)
    session.cpu_seconds += sum(times)
    return hash(checksums)


def read_on_signal(reader: str, data: Dataset, barrier: Barrier) -> tuple[int, int, float]:
    (session := Session(reader)).warm_up(WARM_UP.key)
    barrier.wait()
    memory, began = MemoryMeter(), time.process_time()
    barrier.wait()
    with session.open(data.key) as file:
        return sample(file), memory.peak_growth(), time.process_time() - began


def after_another(pattern: Callable[[Session, Dataset], int], session: Session, data: Dataset) -> int:
    if session.reader == "warmfs-shared":
        with ProcessPoolExecutor(1, SPAWN) as pool:
            pool.submit(prefetch, data).result()
    return pattern(session, data)


def prefetch(data: Dataset) -> None:
    import warmfs

    warmfs.prefetch(f"s3://{BUCKET}/{data.key}")


def scattered(session: Session, data: Dataset) -> int:
    offsets = random.Random(0).sample(range(data.arguments[0] - PROBE), 100)
    with session.timed(), session.open(data.key) as file:
        return combine(read_at(file, offset, PROBE) for offset in offsets)
