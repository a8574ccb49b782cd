"""Remembers which pairs of files were found or made equal, so that the next sync needs only its listings.

No two stores share a kind of version, and times cannot show that two files are equal. So this keeps, on this machine,
a hash of each pair's path and versions. Losing it costs comparisons, never a wrong result.
"""

import contextlib
import hashlib
import os
import time
import warnings
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from warmfs.core.errors import cause_of

_LIFE = 90 * 24 * 3600  # seconds after its last sync, when a journal is removed


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Journal:
    """One line for each pair, added as it is settled. Any thread may call it."""

    def __init__(self, trees: object) -> None:
        self._path = platformdirs.user_cache_path("warmfs") / "sync" / f"{_digest(trees)}.pairs"
        self._earlier, self._current, self._has_warned = set[str](), set[str](), False
        with contextlib.suppress(OSError):
            self._earlier = set(self._path.read_text("latin-1").split())

    def has(self, pair: object) -> bool:
        if found := (line := _digest(pair)) in self._earlier:
            self._current.add(line)
        return found

    def add(self, pair: object) -> None:
        self._current.add(line := _digest(pair))
        self._write(self._path, "a", [line])

    def compact(self) -> None:
        """Keeps only the pairs that this sync has met, and only the journals that are still in use."""
        with contextlib.suppress(OSError):
            if self._current != self._earlier and self._write(
                new := self._path.with_suffix(f".{os.getpid()}"), "w", self._current
            ):
                new.replace(self._path)
            self._path.touch()
            for other in self._path.parent.glob("[0-9a-f]" * 32 + ".*"):
                if other.stat().st_mtime < time.time() - _LIFE:
                    other.unlink()

    def _write(self, path: Path, mode: str, lines: Iterable[str]) -> bool:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with path.open(mode) as file:
                file.writelines(f"{line}\n" for line in lines)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                message = f"{path.parent} cannot be written ({cause_of(error)}), so the next sync will compare bytes"
                warnings.warn(f"warmfs: {message}", RuntimeWarning, stacklevel=2)
            return False
        return True
