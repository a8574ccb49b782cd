"""An open file of the mount."""

import threading

from warmfs._files.version_pin import VersionPin
from warmfs.cache.opening import PARQUET_SUFFIXES
from warmfs.cache.prefetch.parquet.hints import MAGIC

_MOST_RUNS = 16
_LONGEST_WAIT = 0.05  # for a block whose reply has begun


class OpenFile:
    """Any thread may call it. The kernel sends no seeks, so a read that starts where another ended goes on with it."""

    def __init__(self, pin: VersionPin) -> None:
        self.pin = pin
        self._lock = threading.Lock()
        self._run_starts: dict[int, int] = {}  # by where the run has got to

    def is_parquet(self) -> bool:
        """By its name, or by the first bytes if opening it has brought them. It makes no request."""
        file = self.pin.current().file
        if file.block_count > 1 and (arriving := file.pending.get(0)):
            arriving.wait_through_stalls(_LONGEST_WAIT)
        return file.key.path.lower().endswith(PARQUET_SUFFIXES) or file.peek(0, len(MAGIC)) == MAGIC

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            run_start = self._run_starts[offset + size] = self._run_starts.pop(offset, offset)
            if len(self._run_starts) > _MOST_RUNS:
                del self._run_starts[next(iter(self._run_starts))]
        return self.pin.run(lambda reader: reader.read(offset, size, run_start))
