"""What a pattern is given in the measured process: a way to open files, a clock and a memory meter."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import KIB, daemons
from bench.readers import READERS


def processes() -> list[Path]:
    return [Path("/proc", str(pid)) for pid in ("self", *(daemon.pid for daemon in daemons.started))]


def cpu_time() -> float:
    fields = ((each / "stat").read_text().rpartition(")")[2].split() for each in processes()[1:])
    return time.process_time() + sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


class MemoryMeter:
    """How far the resident memory of this process and its daemons has risen since the meter was made. Needs Linux."""

    def __init__(self) -> None:
        for process in processes():
            (process / "clear_refs").write_text("5")  # lowers the recorded peak to the present size
        self._idle = self._peak()

    def peak_growth(self) -> int:
        return self._peak() - self._idle

    @staticmethod
    def _peak() -> int:
        return sum(int(re.findall(r"VmHWM:\s*(\d+)", (each / "status").read_text())[0]) for each in processes()) * KIB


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
        start, cpu_start = time.perf_counter(), cpu_time()
        yield
        self.seconds, self.cpu_seconds = time.perf_counter() - start, cpu_time() - cpu_start
        self.memory = self._meter.peak_growth()

    def _zero(self) -> None:
        self._start_counting()
        self._meter = MemoryMeter()
