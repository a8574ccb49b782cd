"""The patterns that read many files with a plain loop, or through Zarr."""

import multiprocessing
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from zlib import crc32

from bench.datasets import TABLE_REHEARSAL, Dataset
from bench.patterns import SAMPLE_STRIDE, combine, sample
from bench.readers import READERS
from bench.session import Session

FRESH_FOR = 5  # seconds: warmfs's default `stat_max_age`


def read(session: Session, key: str) -> bytes:
    with session.open(key) as file:
        return file.read()


def file_loop(session: Session, data: Dataset) -> int:
    list_keys = READERS[session.reader].operations["list"]
    with session.timed():
        return combine(read(session, key) for key in list_keys(data.key))


def numbered(session: Session, data: Dataset) -> int:
    checksums = []
    with session.timed():
        for index in range(data.arguments[0]):
            with session.open(f"{data.key}/{index}") as file:
                checksums.append(sample(file))
    return hash(tuple(checksums))


def second_epoch(session: Session, data: Dataset) -> int:
    keys = [f"{data.key}/{name}" for name in sorted(os.listdir(data.path))]
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(first_epoch, [session.reader] * 4, [keys[start::4] for start in range(4)]))
    time.sleep(FRESH_FOR)
    random.Random(0).shuffle(keys)
    with session.timed():
        return combine(read(session, key) for key in keys)


def first_epoch(reader: str, keys: list[str]) -> None:
    session = Session(reader)
    for key in keys:
        read(session, key)


def zarr_selection(session: Session, data: Dataset, *, selection: Any) -> int:
    import zarr

    array = zarr.open_array(READERS[session.reader].operations["zarr_store"](data.key), mode="r", zarr_format=3)
    with session.timed():
        values = array[selection].ravel()
    return crc32((values if values.size < SAMPLE_STRIDE else values[::SAMPLE_STRIDE]).tobytes())


def polars_scan(session: Session, data: Dataset, *, is_repeated: bool = False) -> int:
    import polars

    scan = READERS[session.reader].operations["scan"]()

    def sums(key: str) -> int:
        columns = polars.col("field2", "field7", "field8", "field15")
        return hash(tuple(scan(key).group_by("part").agg(columns.sum()).sort("part").collect().rows()))

    sums(data.key if is_repeated else TABLE_REHEARSAL.key)
    with session.timed():
        return sums(data.key)
