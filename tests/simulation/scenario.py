"""One seeded run of the whole engine against a model.

Calls of the public API overlap: while one waits, others are made. Further readers are the engine's own generators,
which interleave freely. After every step, `check` looks at the cached bytes and the limits.
"""

import collections
import contextlib
import functools
import math

import warmfs
from tests.servers.simulation import Simulation, client_on
from tests.simulation.world import HOSTS, LowerTier, Store
from warmfs.cache import opening
from warmfs.cache.block_reader import BlockReader
from warmfs.core.sync.slots import MOST_EXTRA_HOSTS

ACTIONS = 60
DEEPEST = 4  # calls that wait at once


class CtrlC(BaseException):
    pass


class Reading:
    """The model of one handle or call: the versions that all of its results so far could be of."""

    def __init__(self, scenario, path):
        self.store, self.path = scenario.store, path
        self.oldest = scenario.simulation.now() - scenario.max_age
        self.candidates = None

    def saw(self, agrees):
        known = self.candidates or [each for each in self.store.history[self.path] if each.replaced >= self.oldest]
        self.candidates = [version for version in known if agrees(version.data)]
        assert self.candidates, f"{self.path}: a result is of no fresh version, or not of the same one as before"

    def saw_bytes(self, offset, size, got):
        self.saw(lambda data: data[offset:][:size] == got)

    @contextlib.contextmanager
    def errors(self):
        try:
            yield
        except warmfs.FileChangedError:
            versions = self.store.history[self.path]
            assert any(self.oldest <= each.replaced < math.inf for each in versions), "it was not replaced"
        except warmfs.Error as error:
            assert type(error) in self.store.faults, repr(error)  # noqa: PT017
        except CtrlC:
            pass


class Scenario:
    def __init__(self, seed):
        self.simulation = simulation = Simulation(seed)
        self.random = random = simulation.random
        self.block_size = random.choice([256, 1000, 4096])
        self.max_age, self.connections = random.choice([0, 0.2, 5]), random.choice([1, 2, 4, 64])
        self.store = Store(simulation, self.block_size, random.choice([0, 0.02, 0.15]))
        self.client = client_on(
            simulation,
            block_size=self.block_size,
            max_bytes=self.some_budget(),
            max_connections=self.connections,
            stat_max_age=self.max_age,
            readahead=random.choice(["auto", "auto", "sequential", "off"]),
            timeout=3,
            retries=random.choice([0, 2, 8]),
        )
        self.client.register("sim", self.store.plugin())
        self.engine = self.client._runtime.engine
        self.engine.table.smallest_fragment = random.choice([16, 16, 100, 2**14])
        self.tier = LowerTier(simulation, self.store)
        if random.random() < 0.5:
            self.engine.use_tier(self.tier)
        self.hosts = hosts = random.sample(HOSTS, random.randint(1, len(HOSTS)))
        self.paths = [f"{host}/{name}" for host in hosts for name in ("a", "b.zip")]
        self.numbered = [f"{hosts[0]}/set/{number:02}" for number in range(12)]
        self.paths.append(self.numbered[5])
        for path in dict.fromkeys(self.paths + self.numbered):
            self.store.replace(path)
        self.handles = []  # those that no call is using
        self.actions_left, self.depth, self.generators = ACTIONS, 0, 0
        self.right_results = 0
        simulation.after_step = self.between_steps

    def run(self):
        while self.actions_left > 0:
            self.act()
            if self.random.random() < 0.3:
                self.simulation.run_for(self.random.choice([0.01, 0.3, 6]))
        self.simulation.settle()
        assert self.generators == 0, "a reader waits for ever"
        for file, _ in self.handles:
            file.close()
        self.simulation.settle()
        self.check_at_rest()
        return self

    def some_budget(self):
        return self.random.choice([0, 1, 3, 10, 100, 1000]) * (self.block_size + 512) + 2000

    def between_steps(self):
        self.check()
        if self.actions_left > 0 and self.depth < DEEPEST and self.random.random() < 0.05:
            self.act()
        if self.depth and self.random.random() < 0.004:
            raise CtrlC

    def act(self):
        weights = {self.open: 3, self.use_handle: 12, self.read_ranges: 3, self.stat: 1, self.start_generator: 3}
        weights |= {self.replace: 1, self.close: 1, self.invalidate: 0.7, self.resize: 0.3, self.read_folder: 1}
        (action,) = self.random.choices(list(weights), weights.values())
        self.actions_left -= 1
        self.depth += 1
        try:
            action(self.random.choice(self.paths))
        finally:
            self.depth -= 1

    def some_range(self):
        block = self.block_size
        return self.random.randrange(42 * block), self.random.choice([1, 10, block, 3 * block + 1, 30 * block])

    def open(self, path):
        with (reading := Reading(self, path)).errors():
            self.handles.append((self.client.open(f"sim://{path}"), reading))

    def use_handle(self, path):
        if not self.handles:
            return self.open(path)
        file, reading = handle = self.handles.pop(self.random.randrange(len(self.handles)))
        offset, size = self.some_range()
        with reading.errors():
            if self.random.random() < 0.4:
                file.seek(self.random.choice([0, offset]))
            for _ in range(self.random.choice([1, 1, 8])):
                self.read_somehow(file, reading, offset, size)
                self.right_results += 1
        return self.handles.append(handle)

    def read_somehow(self, file, reading, offset, size):
        position = file.tell()
        match self.random.choice(["read", "read", "read", "pread", "readinto", "readline", "rest", "size"]):
            case "read":
                reading.saw_bytes(position, size, file.read(size))
            case "pread":
                reading.saw_bytes(offset, size, file.pread(offset, size))
            case "readinto":
                count = file.readinto(buffer := bytearray(size))
                reading.saw_bytes(position, size, buffer[:count])
            case "readline":
                line = file.readline()
                reading.saw(lambda data: b"".join(data[position:].partition(b"\n")[:2]) == line)
            case "rest":
                reading.saw_bytes(position, None, file.read())
            case "size":
                length = file.size
                reading.saw(lambda data: len(data) == length)

    def read_ranges(self, path):
        ranges = [self.some_range() for _ in range(self.random.randint(1, 4))]
        with (reading := Reading(self, path)).errors():
            try:
                pieces = self.client.read_ranges(f"sim://{path}", ranges)
            except warmfs.OutOfRangeError:
                reading.saw(lambda data: len(data) <= max(ranges)[0])
                return
            for (offset, size), piece in zip(ranges, pieces, strict=True):
                reading.saw_bytes(offset, size, piece)
            self.right_results += 1

    def stat(self, path):
        with (reading := Reading(self, path)).errors():
            stored = self.store.bytes_of(path, self.client.stat(f"sim://{path}").version)
            reading.saw(lambda data: data is stored)

    def read_folder(self, path):
        """A loop over many files, which are guessed or confirmed by a listing, while some are replaced."""
        if self.random.random() < 0.5:
            self.client.listdir(f"sim://{self.hosts[0]}/set/")
        size = self.random.choice([10, None])
        for path in self.numbered[:: self.random.choice([1, 1, 2, -1])]:
            if self.random.random() < 0.2:
                self.store.replace(self.random.choice(self.numbered))
            if self.random.random() < 0.2:
                self.stat(path)
            with (reading := Reading(self, path)).errors():
                with self.client.open(f"sim://{path}") as file:
                    reading.saw_bytes(0, size, file.read(size))
                self.right_results += 1

    def start_generator(self, path):
        self.generators += 1
        self.simulation.submit(functools.partial(self.resume, self.generator(path)))

    def generator(self, path):
        source, reader = self.client._runtime.locate(f"sim://{path}").remote, None
        try:
            with (reading := Reading(self, path)).errors():
                file = yield from opening.open_file(self.engine, source, opening.ReadOptions(self.max_age))
                reader = BlockReader(self.engine, file, source, "auto", False, may_block=False)
                for offset, size in [self.some_range() for _ in range(5)]:
                    reading.saw_bytes(offset, size, (yield from reader.read(offset, size, offset)))
                    self.right_results += 1
        finally:
            self.generators -= 1
            if reader:
                reader.close()

    def resume(self, steps):
        """Drives a reader as an event loop would, and now and then cancels it."""
        if (completion := next(filter(None, steps), None)) and self.random.random() > 0.03:
            completion.on_done(lambda: self.simulation.submit(functools.partial(self.resume, steps)))
        else:
            steps.close()

    def replace(self, path):
        self.store.replace(path)

    def close(self, path):
        if self.handles:
            self.handles.pop(self.random.randrange(len(self.handles)))[0].close()

    def invalidate(self, path):
        self.client.invalidate(self.random.choice([None, f"sim://{path}"]))

    def resize(self, path):
        self.client.configure(max_bytes=self.some_budget())

    def check(self):
        memory, store = self.engine.memory, self.store
        blocks = memory.blocks()
        for block in self.random.sample(blocks, min(len(blocks), 3)):
            right = store.bytes_of(block.file.key.path, block.file.info.version)
            assert block.view() == right[block.start : block.end], "a cached block is wrong"
            assert block.home is block.file.fragments or block.end == min(block.start + self.block_size, len(right))
        assert memory.size == sum(block.size for block in blocks)
        assert not blocks or memory.size + memory.arriving <= memory.max_bytes, "memory is over its budget"
        assert self.engine.scheduler.slots.held <= self.connections + MOST_EXTRA_HOSTS, "too many slots are held"
        hosts = collections.Counter(store.busy_hosts())
        assert max(hosts.values(), default=0) <= self.connections, "a host gets too many requests at once"
        assert hosts.total() < self.connections + len(self.hosts), "too many requests at once"

    def check_at_rest(self):
        assert self.engine.scheduler.slots.held == 0, "a slot was never given back"
        assert self.engine.memory.arriving == 0, "reserved memory was never given back"
        assert not any(block.leases for block in self.engine.memory.blocks()), "a lease was never ended"
        assert not any(file.pending or file.pending_fragments or file.download for file in self.engine.table.files()), (
            "a block never arrives"
        )
        assert not self.tier.claims, "a claim in the lower tier was never ended"
        self.client.close()
        self.simulation.settle()
        assert self.store.open_bodies == 0, "a reply was never closed"


def run_seed(seed):
    try:
        return Scenario(seed).run()
    except Exception as error:
        error.add_note(f"seed {seed}; repeat it with: python -m tests.simulation --first {seed} --seeds 1")
        raise


def simulate(seeds):
    results = sum(run_seed(seed).right_results for seed in seeds)
    print(f"{len(seeds):,} schedules and {results:,} checked results: no wrong byte, broken limit or endless wait.")
