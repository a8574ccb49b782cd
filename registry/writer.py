"""The part of the plugin contract that makes a file."""

from typing import Protocol

from warmfs.core.file_info import FileInfo


class Writer(Protocol):
    """What `FileSystem.create` returns: a file in the making, which nobody can see before `commit`.

    One thread at a time calls it, only in the process that made it. Pass each request through the plugin's `retry`.
    """

    def write(self, data: bytes, /) -> object:
        """Takes all of `data`, in bounded memory."""

    def commit(self) -> FileInfo | None:
        """Makes the whole file appear at once. It may describe the new file, from this write's own reply."""

    def abort(self) -> None:
        """Leaves the old file, and nothing of this one. Also called after a `write` or `commit` that failed."""
