"""Runs the workers, and makes trouble for them at the server, in both caches and with signals.

The seed fixes the files and each party's choices. How those interleave is up to the scheduler.
"""

import collections
import contextlib
import fcntl
import itertools
import json
import multiprocessing
import multiprocessing.connection
import os
import random
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from tests.servers.faulty import Fault
from tests.soak.checker import Bystander, Objects
from tests.soak.worker import CALM, INTERRUPT, OVER, STORM, Worker

SPAWN = multiprocessing.get_context("spawn")
TICK = 0.05
SAMPLES = 30


@dataclass(frozen=True)
class Plan:
    seconds: float
    seed: int = 0
    scale: int = 1
    workers: int = 3
    timeout: float = 1  # the clients' option
    patience: int = 45  # seconds after which one read counts as a hang
    reads: int = 0  # the faults go on after `seconds` until there have been this many
    has_endpoint: bool = False
    shared_period: int = 200  # ticks from one fault of the shared cache to the next


def is_locked(path):
    try:
        with open(path, "r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except (BlockingIOError, PermissionError):
        return True
    return False


def files_in(folder):
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def usage(pid):
    process = Path(f"/proc/{pid}")
    return {
        "memory MiB": int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "threads": len(os.listdir(process / "task")),
        "descriptors": len(os.listdir(process / "fd")),
    }


class Storm:
    """After `run`, `failures` lists the broken promises and `counts` says what happened.

    The first worker is never killed. `watch(seconds, pid)` is called with it at even intervals.
    """

    def __init__(self, plan, server, scratch, watch=lambda seconds, pid: None, *, shared=None, ca_bundle=None):
        self.plan, self.server, self.watch, self.shared = plan, server, watch, shared
        self.scratch = Path(scratch)
        self.options = {None: {"shared_cache": shared and shared.url}, "https": {"ca_bundle": ca_bundle}}
        self.folder, self.log = Path(scratch, "cache"), Path(scratch, "log")
        self.objects = Objects(plan.seed, SPAWN.RawArray("q", 24 * plan.scale))
        self.phase = SPAWN.RawValue("b", STORM)
        self.failures, self.counts = [], collections.Counter()
        self.rng, self._server_rng = random.Random(f"{plan.seed}/storm"), random.Random(f"{plan.seed}/server")
        self._numbers, self._workers, self._killed, self._done = itertools.count(), [], [], set()
        self._log_read, self._shared_ticks = 0, itertools.count()

    def run(self):
        self.log.touch()
        self.log.with_suffix(".hangs").touch()
        Bystander(self.scratch / "bystander").make()
        outside = self._outside()
        self.server.requests = collections.deque(maxlen=1)
        for file in range(len(self.objects)):
            self.server.put(str(file), self.objects.content(file, 0))
        self.server.always(self.misbehave)
        try:
            self._workers.extend(self._start() for _ in range(self.plan.workers))
            self._rage()
            self._calm_down()
        finally:
            self.phase.value = OVER
            for process in self._workers + self._killed:
                process.kill()
                process.join()
        if self._outside() != outside:
            self.failures.append("a file outside the cache has changed")
        return self

    def _outside(self):
        others = [path for path in files_in(self.scratch) if self.folder not in path.parents]
        return {path: None if path.stem == "log" else (path.read_bytes(), path.stat().st_mtime_ns) for path in others}

    def _start(self):
        number = next(self._numbers)
        origin, folder = self.server.origin, str(self.folder)
        worker = Worker(self.plan, number, self.objects, origin, self.phase, folder, self.log, self.options)
        process = SPAWN.Process(target=worker.main, name=str(number))
        process.start()
        return process

    def _rage(self):
        self._wait(lambda: self.counts, "no worker started")
        # Every so many ticks, so that even a short run has some of each.
        troubles = {self.replace: 3, self.damage: 2, self.kill: 23, self.release_stalls: 47, self.delete_folder: 71}
        troubles |= {self.interrupt: 1} | ({self.trouble_shared_cache: 1} if self.shared else {})
        start, samples = time.monotonic(), 0
        for tick in itertools.count(1):
            time.sleep(TICK)
            elapsed = time.monotonic() - start
            if not self._all_is_well() or (elapsed >= self.plan.seconds and self.counts["reads"] >= self.plan.reads):
                return
            if elapsed >= samples * self.plan.seconds / SAMPLES:
                samples += 1
                self.watch(elapsed, self._workers[0].pid)
            for trouble, period in troubles.items():
                if tick % period == 0:
                    trouble()

    def _calm_down(self):
        self.server.always(None)
        if self.shared:
            self.shared.mend()
        self.server.resume.set()
        self.phase.value = CALM
        self._wait(lambda: self._done >= {int(each.name) for each in self._workers}, "a worker did not finish")
        self._wait(lambda: not self._killed, "the child of a killed worker hung")
        self._wait(lambda: not any(map(is_locked, files_in(self.folder))), "a lock stayed held")
        self.phase.value = OVER
        self._wait(lambda: not any(each.is_alive() for each in self._workers), "a worker did not exit")

    def _wait(self, condition, complaint):
        deadline = time.monotonic() + 2 * self.plan.patience
        while self._all_is_well() and not condition():
            if time.monotonic() > deadline:
                self.failures.append(complaint)
            time.sleep(TICK)

    def _all_is_well(self):
        with self.log.open("rb") as log:
            log.seek(self._log_read)
            for line in itertools.takewhile(lambda line: line.endswith(b"\n"), log):
                self._log_read += len(line)
                # A kill can cut a line short, and the next is then joined to it.
                number, kind, value = json.loads(line[line.rindex(b"\x1e") + 1 :])
                if kind == "count":
                    self.counts.update(value)
                elif kind == "done":
                    self._done.add(number)
                else:
                    self.failures.append(f"worker {number}: {value}")
        # A sentinel is ready once the forked children, which inherit its other end, have gone too.
        gone = multiprocessing.connection.wait([each.sentinel for each in self._killed], 0)
        self._killed = [each for each in self._killed if each.sentinel not in gone]
        died = [f"worker {each.name} ended with status {each.exitcode}" for each in self._workers if each.exitcode]
        if not self.failures:
            stacks = self.log.with_suffix(".hangs").read_text()
            self.failures += [f"a process hung:\n{stacks}"] if stacks else died
        return not self.failures

    def misbehave(self, request):
        rng = self._server_rng
        place = rng.randrange(1, rng.choice((1_000, 70_000, 500_000)))
        faults = (
            (900, "proper replies", None),
            (35, "cuts", Fault(cut_after=place)),
            (10, "cuts", Fault(reset=True)),
            (10, "cuts", Fault(hang_up=True)),
            (20, "refusals", Fault(status=rng.choice((429, 500, 503)))),
            (3, "refusals", Fault(status=403)),
            (10, "stalls", Fault(trickle=(100_000, 0.02))),
            (2, "stalls", Fault(stall_after=place)),
            (1, "stalls", Fault(silent=True)),
        )
        [(_, name, fault)] = rng.choices(faults, [weight for weight, _, _ in faults])
        self.counts[name] += 1
        return fault

    def release_stalls(self):
        self.server.resume.set()
        self.server.resume.clear()

    def replace(self):
        file = self.rng.choice([each for each in range(len(self.objects)) if self.objects.changes(each)])
        self.server.put(str(file), self.objects.content(file, self.objects.versions[file] + 1))
        self.objects.versions[file] += 1
        self.counts["replacements"] += 1

    def damage(self):
        how, which, where = self.rng.choice(("flips", "truncations", "deletions")), self.rng.random(), self.rng.random()
        if not (paths := files_in(self.folder)):
            return
        path = paths[int(which * len(paths))]
        with contextlib.suppress(FileNotFoundError), path.open("r+b", buffering=0) as file:
            offset = int(where * os.fstat(file.fileno()).st_size)
            if how == "deletions":
                path.unlink()
            elif how == "truncations":
                file.truncate(offset)
            else:
                os.pwrite(file.fileno(), bytes(byte ^ 1 for byte in os.pread(file.fileno(), 1, offset)), offset)
            self.counts[how] += 1

    def delete_folder(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.counts["folders deleted"] += 1

    def interrupt(self):
        os.kill(self.rng.choice(self._workers).pid, INTERRUPT)

    def trouble_shared_cache(self):
        """It is well for most of the time, since workers leave it alone for a while after each fault."""
        tick = next(self._shared_ticks) % self.plan.shared_period
        if tick == self.plan.shared_period - 25:
            self.counts[f"shared cache {self.shared.begin_next_fault()}"] += 1
        elif tick == 0:
            self.shared.mend()
        elif self.shared.spoil_a_value(self.rng):
            self.counts["shared values spoilt"] += 1

    def kill(self):
        if len(self._workers) > 1:
            victim = self._workers.pop(self.rng.randrange(1, len(self._workers)))
            victim.kill()
            self._killed.append(victim)
            self._workers.append(self._start())
            self.counts["kills"] += 1
