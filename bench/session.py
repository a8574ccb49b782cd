"""What a pattern is given in the measured process: a way to open files, a clock and a memory meter."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import KIB
from bench.readers import READERS


class MemoryMeter:
    """How far this process's resident memory has risen since the meter was made. Needs Linux."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # lowers the recorded peak to the present size
        self._idle = self._peak()

    def peak_growth(self) -> int:
        return self._peak() - self._idle

    @staticmethod
    def _peak() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * KIB


class Session:
    def __init__(self, reader: str, start_counting: Callable[[], None] = lambda: None) -> None:
        self.reader = reader
        self.open = READERS[reader].connect()
        self._start_counting = start_counting

    def warm_up(self, key: str) -> None:
        """Keeps a reader's lazy imports and client set-up out of the figures."""
        with self.open(key) as file:
            file.read()
        self._zero()

    @contextmanager
    def timed(self, *, fresh_counts: bool = True) -> Iterator[None]:
        """Times the block. Without `fresh_counts`, the traffic and memory of the reads before it count too."""
        if fresh_counts:
            self._zero()
        start, cpu_start = time.perf_counter(), time.process_time()
        yield
        self.seconds, self.cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        self.memory = self._meter.peak_growth()

    def _zero(self) -> None:
        self._start_counting()
        self._meter = MemoryMeter()
