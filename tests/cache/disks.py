"""What the tests of the disk tier share."""

import multiprocessing
import random

from warmfs.cache.disk.tier import DiskTier
from warmfs.cache.memory.blocks import Block, CachedFile, FileKey
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder

BLOCK = 2**16
INFO = FileInfo(size=2**30, version="1", mtime=1.5)
FORK = multiprocessing.get_context("fork")


def name(path):
    return FileKey("store", f"{path}?signature=secret", f"test://{path}")


def content(path, index, size=BLOCK):
    return random.Random(f"{path} {index}").randbytes(size)


def block(path, index, size=BLOCK):
    return Block(CachedFile(name(path), INFO, size), index, content(path, index, size), size)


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
            file.save(block(path, index, size))
        assert self.flush(10)

    def get(self, path, index, info=INFO, size=BLOCK):
        view = memoryview(bytearray(size))
        return bytes(view) if self.open(path, info, size).readinto(index, view) else None

    def count(self, metric="disk_errors_total"):
        return self.recorder.snapshot({}).value(metric)


def block_paths(folder):
    return sorted(folder.glob("warmfs-v1/*/*-*-*"))


def occupied(folder):
    """The greater of the apparent size and what du says."""
    statuses = [path.stat() for path in (folder, *folder.rglob("*"))]
    return max(sum(each.st_size for each in statuses), sum(each.st_blocks * 512 for each in statuses))


def run(target, *args, context=FORK):
    process = context.Process(target=target, args=args, daemon=True)
    process.start()
    process.join(15)
    return process.exitcode
