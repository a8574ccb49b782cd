"""Times the disk cache's writes in a full folder of a given number of blocks, and a reader's hits meanwhile."""

import argparse
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable

from bench import KIB
from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.tier import DiskTier
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.source import FileKey

BLOCK = 4 * KIB  # small, so that the cost of eviction is not lost in that of the bytes
BLOCKS_PER_FILE = 16
INFO = FileInfo(size=BLOCK * BLOCKS_PER_FILE, version="1")
WRITES = 20_000


class Block:
    """A `Loan` that is always there."""

    size = BLOCK

    def __init__(self, index: int) -> None:
        self.offset = index * BLOCK

    def pin(self) -> None:
        pass

    unpin = pin

    def read(self, action: Callable[[memoryview], object]) -> None:
        action(memoryview(bytes(BLOCK)))


def key(name: object) -> FileKey:
    return FileKey("store", str(name), f"bench://{name}")


def fill(folder: str, blocks: int) -> int:
    """Makes sparse entries directly, which is far quicker than writing them. Returns what they are charged."""
    for number in range(blocks // BLOCKS_PER_FILE):
        name = layout.file_key(key(number))
        os.makedirs(home := os.path.join(folder, layout.VERSION_2.root, name[:2], name), 0o700)
        for index in range(BLOCKS_PER_FILE):
            with open(os.path.join(home, f"{layout.version_key(name, INFO)}-{BLOCK}-{index}"), "wb") as entry:
                entry.truncate(BLOCK + layout.SEAL_SIZE)
    return blocks * scan.file_cost(BLOCK + layout.SEAL_SIZE) + (blocks // BLOCKS_PER_FILE + 256) * scan.FOLDER_COST


def write(tier: DiskTier, name: object, index: int) -> float:
    began = time.perf_counter()
    tier.file(key(name), INFO, BLOCK).save(Block(index))
    tier.flush(600)
    return time.perf_counter() - began


def summary(seconds: list[float]) -> str:
    return f"{statistics.mean(seconds) * 1000:.2f} ms (longest {max(seconds) * 1000:.0f})"


def measure(blocks: int) -> str:
    with tempfile.TemporaryDirectory(prefix="warmfs-bench-") as folder:
        tier = DiskTier(folder, fill(folder, blocks), recorder := Recorder())
        write(tier, "hot", 0)  # the first write counts the folder, since `fill` leaves no ledger
        os.sync()
        hits, done = list[float](), threading.Event()

        def read() -> None:
            while not done.wait(0.005):
                began = time.perf_counter()
                if tier.file(key("hot"), INFO, BLOCK).readinto(0, memoryview(bytearray(BLOCK))):
                    hits.append(time.perf_counter() - began)

        (reader := threading.Thread(target=read)).start()
        writes = [write(tier, f"new{number // BLOCKS_PER_FILE}", number % BLOCKS_PER_FILE) for number in range(WRITES)]
        done.set()
        reader.join()
        evicted = recorder.snapshot({}).value("evicted_bytes_total") / BLOCK
        tier.close()
    return f"{blocks:,} blocks, {evicted:,.0f} evicted: a write takes {summary(writes)}, a hit {summary(hits)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("blocks", type=int, nargs="+")
    for count in parser.parse_args().blocks:
        print(measure(count), flush=True)
