"""Facts about a file, and the shape in which its bytes pass from a store to the cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

Reason = Literal["demand", "guess", "hedge"]

LARGEST_FILE = 2**62  # stands for "to the end", and still fits a signed 64-bit offset when one is added


@dataclass(frozen=True, kw_only=True, slots=True)
class FileInfo:
    """What a store says about a file or folder.

    `size` is None if unknown, and `mtime` is Unix seconds. `version` must change whenever the bytes do: it lets
    cached bytes be reused across opens. `validator` is a weaker mark, such as a weak ETag, that is only compared
    between the replies to one handle. With `is_link`, the rest describes what a symbolic link leads to.
    """

    size: int | None
    version: str | None = None
    validator: str | None = None
    mtime: float | None = None
    is_dir: bool = False
    is_link: bool = False


def same_file(known: FileInfo, seen: FileInfo) -> bool:
    """False if anything in `seen` shows that it describes other bytes than `known` does."""
    if seen.is_dir or (known.size != seen.size and known.size is not None and seen.size is not None):
        return False
    if known.version is not None and seen.version is not None:
        return known.version == seen.version
    # One reply may give as a validator the mark that another gave as a version.
    if (mark := known.version if known.validator is None else known.validator) is not None:
        return mark in (seen.validator, seen.version)
    return known.mtime is None or known.mtime == seen.mtime


def is_unmarked(info: FileInfo) -> bool:
    """True if nothing but the size could show a change."""
    return info.version is None and info.validator is None and info.mtime is None


class Body(Protocol):
    """The checked bytes of one range of one version, resumed when cut. One thread at a time may use it."""

    info: FileInfo
    position: int  # in the file, of the next byte
    end: int | None  # where its bytes stop; None at the end of a file of unknown size
    whole: bool  # the store sends no ranges: this body starts at 0 and runs to the end, whatever was asked
    reason: Reason  # under which the next bytes are counted
    pulse: Callable[[], None] | None  # see `Source.fetch`
    latency: float  # seconds that the reply took to begin
    streamed: bool  # False if the bytes had all arrived by then

    def readinto(self, view: memoryview) -> int:
        """Stores at least one byte, or returns 0 at the end of the range or of the file."""

    def park(self) -> None:
        """Gives back the connection slot, because the next read may be a long time coming."""

    def close(self) -> None: ...


class Source(Protocol):
    """One remote file, as the cache sees it. Any thread may call it."""

    def fetch(
        self, offset: int, size: int, known: FileInfo | None, reason: Reason, pulse: Callable[[], None] | None = None
    ) -> Body:
        """Starts a read. FileChangedError, now or later, if the file is not the `known` one.

        With no `known` file, a negative `offset` asks for that many bytes at the end if the store can send them, and
        else for `size` bytes from 0. `pulse` is called at least once a second while the read waits for its turn or
        for a retry; it may raise to give the read up.
        """

    def changed(self) -> Exception:
        """The error to raise when the cache itself finds that the file has changed."""
