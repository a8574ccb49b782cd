"""A process whose threads read while its main thread takes signals, forks, clears the cache and watches for hangs."""

import faulthandler
import json
import logging
import math
import multiprocessing
import os
import random
import signal
import threading
import time
import traceback
import warnings

import warmfs
from tests.soak.checker import Bystander, Witness
from tests.soak.other_faces import AsyncReads, EndpointReads
from tests.soak.reads import Reads

STORM, CALM, OVER = range(3)
INTERRUPT = signal.SIGURG  # a process that has no handler yet ignores it


class Interruption(Exception):
    pass


class Worker:
    """Reports by appending lines to `log`, which needs no lock that a killed process could keep."""

    def __init__(self, plan, number, objects, origin, phase, folder, log, options):
        self.options, self.bystander, self.may_interrupt = options, Bystander(log.with_name("bystander")), False
        self.plan, self.number, self.objects, self.origin = plan, number, objects, origin
        self.phase, self.folder, self.log = phase, folder, log

    def report(self, kind, value):
        with open(self.log, "ab", buffering=0) as file:
            file.write(b"\x1e%b\n" % json.dumps([self.number, kind, value]).encode())

    def main(self):
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run ends its workers itself
        signal.signal(INTERRUPT, self.interrupt)
        # The alarm writes down where a process hung, then ends it. An orphan has no other way to say so.
        stacks = os.open(self.log.with_suffix(".hangs"), os.O_WRONLY | os.O_APPEND)
        faulthandler.register(signal.SIGALRM, stacks, chain=True)
        warnings.simplefilter("ignore")
        logging.disable()
        self.rng = random.Random(f"{self.plan.seed}/worker/{self.number}")
        self.client = warmfs.Client(
            cache_dir=self.folder,
            disk_max_bytes=self.plan.scale * 12 * 2**20,  # less than the files, as is the memory
            max_bytes="6MiB",
            block_size="64KiB",
            max_connections=12,
            stat_max_age=0.3 if self.number % 2 else 0,
            timeout=self.plan.timeout,
        )
        for scope, options in self.options.items():
            self.client.configure(scope, **options)
        self.checked(self.read_through_storm)
        self.checked(self.read_in_calm)
        self.report("done", None)
        while self.during(CALM):  # alive, so that a lock which it failed to release is still held
            time.sleep(0.02)
        if self.number % 2:
            self.client.close()

    def during(self, phase):
        return self.phase.value == phase and multiprocessing.parent_process().is_alive()

    def checked(self, action):
        try:
            action()
        except Exception:
            self.report("failure", traceback.format_exc())

    def read_through_storm(self):
        kinds = Reads, Reads, Reads, AsyncReads, *[EndpointReads] * self.plan.has_endpoint
        own, *others = (
            kind(self.client, self.objects, self.origin, random.Random(self.rng.random()), 4 * self.plan.scale)
            for kind in kinds
        )
        self.readers = [each for each in (own, *others) if not isinstance(each, EndpointReads)]  # for a forked child
        self.busy_since = dict.fromkeys(others, time.monotonic())
        threads = [threading.Thread(target=self.read, args=(each,), daemon=True) for each in others]
        for thread in threads:
            thread.start()
        child, before = None, self.client.metrics()
        while child or any(thread.is_alive() for thread in threads):
            signal.alarm(self.plan.patience + 1)
            until = time.monotonic() + 0.05
            while time.monotonic() < until:
                self.checked(lambda: self.read_through_signals(own))
            if time.monotonic() - min(self.busy_since.values()) > self.plan.patience:
                signal.raise_signal(signal.SIGALRM)
            if child:
                child = self.tend(child)
            elif self.during(STORM) and self.rng.random() < 0.15:
                child = self.fork()
            if self.during(STORM) and self.rng.random() < 0.03:
                self.client.invalidate(self.rng.choice((None, f"{self.origin}/{self.rng.randrange(8)}")))
                self.report("count", {"invalidations": 1})
            change, before = (now := self.client.metrics()) - before, now
            for tier in "disk", "shared":
                hits = change.value("lookups_total", tier=tier, result="hit")
                self.report("count", {f"{tier} hits": hits, f"{tier} errors": change.value(f"{tier}_errors_total")})

    def interrupt(self, number, frame):
        if self.may_interrupt:
            self.may_interrupt = False
            raise Interruption

    def read_through_signals(self, reads):
        try:
            self.may_interrupt = True
            outcome = reads.once()
            self.may_interrupt = False
        except Interruption:
            outcome = "interrupted by a signal"
        finally:
            self.may_interrupt = False
        self.tally(reads, outcome, "the main thread")

    def read_once(self, reads, face):
        with self.bystander.held_open():
            self.tally(reads, reads.once(), face)

    def tally(self, reads, outcome, face):
        count, reads.count = reads.count, 0
        self.report("count", {outcome: 1, "reads": count, f"reads by {face}": count})

    def read(self, reads):
        while self.during(STORM):
            self.busy_since[reads] = time.monotonic()
            self.checked(lambda: self.read_once(reads, reads.face))
        self.busy_since[reads] = math.inf

    def fork(self):
        if child := os.fork():
            return child
        try:
            signal.alarm(self.plan.patience)
            reads = self.rng.choice(self.readers)  # with the handles of a thread that may have been mid-read
            reads.count = 0
            for _ in range(6):
                self.checked(lambda: self.read_once(reads, "forked children"))
                signal.alarm(self.plan.patience)
        finally:
            os._exit(0)

    def tend(self, child):
        """The child's id while it runs."""
        if killed := self.rng.random() < 0.1:
            os.kill(child, signal.SIGKILL)
        ended, status = os.waitpid(child, 0 if killed else os.WNOHANG)
        if not ended:
            return child
        if (code := os.waitstatus_to_exitcode(status)) not in (0, -signal.SIGKILL, -signal.SIGALRM):
            self.report("failure", f"a forked child ended with status {code}")
        return None

    def read_in_calm(self):
        """With the faults over, no error is excused and only the latest version will do."""
        self.client.configure(stat_max_age=0, timeout=self.plan.patience)
        for file in range(len(self.objects)):
            signal.alarm(self.plan.patience)
            Witness(self.objects, file, fresh=True).saw(0, None, self.client.read(f"{self.origin}/{file}"))
        signal.alarm(3 * self.plan.patience)  # covers the wait for the others, and exit
