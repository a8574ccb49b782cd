"""What the system says of a file, as a FileInfo."""

import os
import stat

from warmfs.core.file_info import FileInfo


def version_of(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def describe(status: os.stat_result) -> FileInfo:
    if stat.S_ISDIR(status.st_mode):
        return FileInfo(size=0, mtime=status.st_mtime, is_dir=True)
    return FileInfo(size=status.st_size, version=version_of(status), mtime=status.st_mtime)
