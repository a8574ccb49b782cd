"""Serves `warmfs run --stats`: each process leaves its counts in a folder, and the command adds them up."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
import weakref
from collections import defaultdict
from pathlib import Path

from warmfs._runtime import Runtime
from warmfs.core.metrics import METRICS, Metrics, Series
from warmfs.core.process import forking
from warmfs.core.process.exiting import AtExit
from warmfs.core.sync.threads import pool

_INTERVAL = 0.2  # seconds of counts that a killed process can lose


class Tally:
    """Saves the counts of every client in this process: as it goes, at exit, and when a pool ends its worker."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._exit = AtExit(self._save)
        self._begin()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._path = Path(self._folder, os.urandom(8).hex())
        self._lock = threading.RLock()
        self._numbers: weakref.WeakKeyDictionary[Runtime, int] = weakref.WeakKeyDictionary()
        self._latest: dict[int, Metrics] = {}  # outlives the clients
        self._saved: dict[int, Metrics] = {}
        self._arrange()
        if util := sys.modules.get("multiprocessing.util"):  # a forked worker is about to drop its finalizers
            util.register_after_fork(self, Tally._arrange)
        pool.try_submit(self._keep_saving)

    def _arrange(self) -> None:
        self._exit.arrange()
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and "multiprocessing" in sys.modules and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminated)

    def _terminated(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            self._save()
        finally:
            signal.raise_signal(number)

    def _keep_saving(self) -> None:
        while True:
            time.sleep(_INTERVAL)
            self._save()

    def _save(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # a process may outlive the command, and so the folder
            for runtime in forking.subjects():
                if isinstance(runtime, Runtime):
                    self._latest[self._numbers.setdefault(runtime, len(self._latest))] = runtime.metrics()
            if self._latest != self._saved:
                rows = [
                    [[name, *labels.values()], value] for each in self._latest.values() for name, labels, value in each
                ]
                self._path.write_text(json.dumps(rows))
                self._path.replace(self._path.with_suffix(".json"))
                self._saved = dict(self._latest)


def total(folder: str) -> Metrics:
    """The sum of the counters. A gauge is the largest of any client, since they may all describe one disk."""
    sums: defaultdict[Series, float] = defaultdict(int)
    for file in Path(folder).glob("*.json"):
        for labels, value in json.loads(file.read_text()):
            series = tuple(labels)
            is_gauge = series[0] in METRICS and METRICS[series[0]].kind == "gauge"
            sums[series] = max(sums[series], value) if is_gauge else sums[series] + value
    return Metrics(sums)
