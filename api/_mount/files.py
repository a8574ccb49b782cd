"""An open file of the mount."""

import threading

from warmfs._files.version_pin import VersionPin

_MOST_RUNS = 16


class OpenFile:
    """Any thread may call it. The kernel sends no seeks, so a read that starts where another ended goes on with it."""

    def __init__(self, pin: VersionPin) -> None:
        self.pin = pin
        self._lock = threading.Lock()
        self._run_starts: dict[int, int] = {}  # by where the run has got to

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            run_start = self._run_starts[offset + size] = self._run_starts.pop(offset, offset)
            if len(self._run_starts) > _MOST_RUNS:
                del self._run_starts[next(iter(self._run_starts))]
        return self.pin.run(lambda reader: reader.read(offset, size, run_start))
