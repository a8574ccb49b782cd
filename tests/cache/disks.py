"""What the tests of the disk tier share."""

import multiprocessing
import random

from warmfs.cache.disk.tier import DiskTier
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.source import FileKey

BLOCK = 2**16
INFO = FileInfo(size=2**30, version="1", mtime=1.5)
FORK = multiprocessing.get_context("fork")


def name(path):
    return FileKey("store", f"{path}?signature=secret", f"test://{path}")


def content(path, index, size=BLOCK):
    return random.Random(f"{path} {index}").randbytes(size)


class Loan:
    """A block that has left memory, and so is lost unless it is pinned."""

    def __init__(self, path, index, size=BLOCK):
        self.offset, self.size, self.data = index * size, size, content(path, index, size)
        self.cached = self.pinned = False

    def pin(self):
        self.pinned = True

    def unpin(self):
        self.pinned = False

    def read(self, action):
        if self.cached or self.pinned:
            action(memoryview(self.data))


def claims(file, index):
    return bool(file.claim(range(index, index + 1)))


class Disk(DiskTier):
    def __init__(self, folder, max_bytes=2**30):
        self.recorder = Recorder()
        super().__init__(str(folder), max_bytes, self.recorder)

    def open(self, path, info=INFO, size=BLOCK):
        return self.file(name(path), info, size)

    def put(self, path, *indexes, info=INFO, size=BLOCK):
        file = self.open(path, info, size)
        file.remember()
        for index in indexes:
            file.save(Loan(path, index, size))
        assert self.flush(10)

    def get(self, path, index, info=INFO, size=BLOCK):
        view = memoryview(bytearray(size))
        return bytes(view) if self.open(path, info, size).readinto(index, view) else None

    def count(self, metric="disk_errors_total"):
        return self.recorder.snapshot({}).value(metric)


def block_paths(folder):
    return sorted(folder.glob("warmfs-v2/*/*/*-*-*"))


def occupied(folder):
    """The greater of the apparent size and what du says."""
    statuses = [path.stat() for path in (folder, *folder.rglob("*"))]
    return max(sum(each.st_size for each in statuses), sum(each.st_blocks * 512 for each in statuses))


def run(target, *args, context=FORK):
    process = context.Process(target=target, args=args, daemon=True)
    process.start()
    process.join(15)
    return process.exitcode
