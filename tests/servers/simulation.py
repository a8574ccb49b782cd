"""An executor that runs a whole engine on one thread, in a seeded random order and on a simulated clock.

def test_slow_store(store, simulation, simulated_client):
    client = simulated_client(max_connections=4)
    store.latency = 3                       # takes no real time
    client.read(store.put("f", b"data"))    # while the read waits, the simulation runs the engine's jobs
    simulation.settle()                     # until nothing is left to run
"""

import functools
import random
import types
from dataclasses import dataclass
from unittest import mock

import pytest

import warmfs
from warmfs._runtime import Runtime
from warmfs.core.sync.threads import pool

LONGEST_WAIT = 3600  # simulated seconds, after which a wait is taken to last for ever


@dataclass(eq=False)
class _Job:
    due: float
    steps: object


def _steps_of(job):
    yield from job() or ()


class Simulation:
    """A step that blocks calls `elapse`. Other jobs then run before its next step, as they would beside it."""

    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self.after_step = lambda: None  # runs inside `wait`, so it may raise there or make calls of its own
        self._time = self._elapsed = 0.0
        self._jobs = []

    def now(self):
        return self._time + self._elapsed

    def wall_time(self):
        return 1_700_000_000 + self.now()

    def elapse(self, seconds):
        self._elapsed += seconds

    def submit(self, job):
        self._jobs.append(_Job(self.now(), _steps_of(job)))

    def call_later(self, seconds, action):
        self._jobs.append(_Job(self.now() + seconds, _steps_of(lambda: action() and None)))

    def finishing(self):
        pass

    def wait(self, completion):
        deadline = self.now() + LONGEST_WAIT
        while not completion.done:
            assert self.now() < deadline, "a wait lasts for ever, while timers fire"
            assert self.step(), "a wait lasts for ever, with nothing left to run"
            self.after_step()

    def step(self):
        """Runs one step of a job that is due, or else of the next. False if there is none."""
        self._time, self._elapsed = self.now(), 0.0
        if not self._jobs:
            return False
        self._time = max(self._time, min(job.due for job in self._jobs))
        job = self.random.choice([job for job in self._jobs if job.due <= self._time])
        self._jobs.remove(job)
        if next(job.steps, job) is not job:
            job.due = self.now()
            self._jobs.append(job)
        self._elapsed = 0.0
        return True

    def run_for(self, seconds):
        end = self.now() + seconds
        while any(job.due <= end for job in self._jobs):
            self.step()
        self._time, self._elapsed = max(end, self.now()), 0.0

    def settle(self):
        deadline = self.now() + LONGEST_WAIT
        while self.step():
            assert self.now() < deadline, "the engine never comes to rest"
            self.after_step()

    def together(self, *calls):
        """The results of calls that all begin now. Each is made while the one before it waits."""
        results, remaining = {}, list(enumerate(calls))
        wait = self.wait

        def start_the_rest(completion=None):
            while remaining:
                number, call = remaining.pop(0)
                results[number] = call()
            if completion:
                wait(completion)

        with mock.patch.object(self, "wait", start_the_rest):
            start_the_rest()
        return [results[number] for number in range(len(calls))]


def client_on(executor, scopes=None, /, **options):
    with mock.patch("warmfs._client.Runtime", functools.partial(Runtime, executor=executor)):
        return warmfs.Client(scopes, **options)


def threads_with_clock(now):
    """Real threads, and a clock that the test sets."""
    methods = ("random", "submit", "call_later", "finishing", "wait")
    return types.SimpleNamespace(
        now=now, wall_time=lambda: 1_700_000_000 + now(), **{name: getattr(pool, name) for name in methods}
    )


@pytest.fixture
def simulation():
    return Simulation()


@pytest.fixture
def simulated_client(store, simulation):
    """Makes clients of `store` that run on `simulation`. The store answers after 30 ms, at 90 MB/s a connection."""
    store.elapse = simulation.elapse
    return functools.partial(store.client, functools.partial(client_on, simulation))
