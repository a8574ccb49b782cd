"""The interface of a cache below memory. These base classes are also the tier that keeps nothing.

Any thread may call a tier, and it never raises for a fault of its own: that is a miss.
"""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from warmfs.cache.task import CancelToken
from warmfs.core.file_info import FileInfo
from warmfs.core.source import FileKey
from warmfs.core.sync.completion import Completion

Unlock = Callable[[], None]
Consume = Callable[[memoryview], object]  # it must not keep the view
Download = Callable[[Consume], None]  # passes on all of a file's bytes, in order


class Held(NamedTuple):
    """A local file that stays until it is released."""

    path: str
    release: Callable[[], None]


class Loan(Protocol):
    """A fragment or some neighbouring blocks in memory, which a tier may copy later."""

    offset: int
    size: int

    def pin(self) -> None:
        """Keeps the bytes from being lost to eviction, until `unpin`."""

    def unpin(self) -> None: ...

    def read(self, action: Callable[[memoryview], object]) -> None:
        """Calls `action` with the bytes, unless they are gone. It must not keep the view."""


class Piece(NamedTuple):
    """A block or a fragment, in memory that the budget does not cover."""

    offset: int
    data: memoryview


class Check(NamedTuple):
    """A store's answer about one file, to a request that needed the right to read it."""

    info: FileInfo
    asked_at: float


class TierFile:
    """A tier's blocks of one version of one file."""

    def has(self, index: int) -> bool:
        """Whether the block is there now. It may yet fail its check."""
        return False

    def is_quick(self) -> bool:
        """Whether a reader does better to load blocks itself than to have fetches load them ahead."""
        return False

    def is_warm(self) -> bool:
        """Whether the last block that was looked for was there."""
        return False

    def is_behind(self) -> bool:
        """Whether blocks are waiting to be saved, and so should not be discarded early."""
        return False

    def readinto(self, index: int, view: memoryview) -> bool:
        """Fills `view`, which is exactly the block's length. After False, its contents mean nothing."""
        return False

    def read_run(self, index: int, view: memoryview) -> int:
        """Fills the start of `view` with as many whole blocks as one load brings, and says how many."""
        return 0

    def read_bytes(self, blocks: range) -> bytes | None:
        """Whole blocks, if one load can bring exactly these without a further copy."""
        return None

    def fragment(self, index: int) -> tuple[int, bytes] | None:
        """The offset and the bytes of a block's fragment."""
        return None

    def load(self, blocks: range, *, or_fragment: bool) -> list[Piece]:
        """The leading blocks that one round trip to a distant tier brings, or else the first one's fragment."""
        return []

    def has_long(self, index: int) -> bool:
        """Whether a distant tier has the block, and it is too long for `load`. Then `read_in_parts` brings it."""
        return False

    def read_in_parts(self, index: int, view: memoryview) -> Iterator[bool | None]:
        """As `readinto`, a round trip at a time. It gives None after each, and then the result."""
        yield False

    def claim(self, blocks: range) -> range:
        """Tells the tier's other users that these blocks are being downloaded here, without waiting for them.

        Returns neighbouring ones that were free to claim. It stops before a later block that is there already.
        """
        return blocks

    def unclaim(self, indexes: Iterable[int]) -> None:
        """Gives up blocks that were claimed and will not be saved."""

    def save(self, loan: Loan) -> None:
        """Stores what is lent in the background, or skips it, and then ends any claims on its blocks."""

    def offer(self, loan: Loan) -> Completion[None] | None:
        """Stores the blocks that it lacks, in the background and in order. They stay in memory until it is done."""
        return None

    def keep(self) -> None:
        """Says that what is saved from now on is meant to stay, whatever was evicted before. This does no I/O."""

    def remember(self, then: Unlock | None = None) -> None:
        """Makes this the file's known version, in the background. `then` follows, whatever the outcome."""
        if then:
            then()


class LoadOnly(TierFile):
    """Gives the whole blocks that a tier has, and adds none."""

    def __init__(self, file: TierFile) -> None:
        self._file = file

    def has(self, index: int) -> bool:
        return self._file.has(index)

    def is_quick(self) -> bool:
        return self._file.is_quick()

    def readinto(self, index: int, view: memoryview) -> bool:
        return self._file.readinto(index, view)


class Tier:
    def is_available(self) -> bool:
        """False while a distant tier is being left alone after a failure. It does not wait."""
        return False

    def file(self, key: FileKey, info: FileInfo, block_size: int) -> TierFile:
        """`info` has a version and a size. This does no I/O."""
        return NO_TIER_FILE

    def known_info(self, key: FileKey) -> FileInfo | None:
        """The version that was last remembered, by any of the tier's users."""
        return None

    def knows(self, key: FileKey) -> bool:
        """Whether any of the tier's users has opened the file."""
        return self.known_info(key) is not None

    def last_check(self, key: FileKey, identity: Callable[[], str | None]) -> Check | None:
        """The latest that any of the tier's users made as this identity, in Unix time."""
        return None

    def share_check(self, key: FileKey, identity: str, check: Check) -> None:
        """Remembers the check and its version, in the background. It has a size, and is in Unix time."""

    def hold_whole(
        self, key: FileKey, info: FileInfo, suffix: str, download: Download, patience: float, token: CancelToken
    ) -> Held | None:
        """This version as a local file, which one of the tier's users downloads. None if it cannot be kept now.

        It waits for another's download until that is silent for `patience` seconds. It raises what `download` does,
        and ResourceExhaustedError for a file that could never fit.
        """
        return None

    def try_lock_opening(self, key: FileKey) -> Unlock | None:
        """Claims a file's first request. The function that ends the claim, or None if another user has it."""
        return lambda: None

    def forget(self, key: FileKey) -> None:
        """Removes a file, and cancels its queued writes."""

    def forget_matching(self, matches: Callable[[str], bool] | None) -> None:
        """Forgets the files whose label matches, or with None all of them."""

    def size(self) -> int:
        """The bytes that it occupies."""
        return 0

    def census(self) -> tuple[int, int, int]:
        """How many files and blocks there are, and the bytes that they occupy, by looking at each."""
        return 0, 0, 0

    @property
    def backlog(self) -> int:
        """Bytes that are waiting to be written."""
        return 0

    def flush(self, timeout: float) -> bool:
        """Waits for the writes queued so far. False if that takes more than `timeout` seconds."""
        return True

    def close(self) -> None:
        """Gives queued writes a short time, and drops the rest."""


def warn_of(problem: str, counter: str) -> None:
    """For a tier's first problem."""
    message = f"warmfs: {problem}. Reads go on from the store; further problems are only counted, in {counter}."
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    except Exception:  # warnings are errors here, but the cache must never fail a read
        with contextlib.suppress(OSError):
            os.write(2, f"{message}\n".encode(errors="replace"))


NO_TIER_FILE = TierFile()
NO_TIER = Tier()
