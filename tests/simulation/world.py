"""A store and a lower tier that misbehave at random, and that know what is true."""

import contextlib
import itertools
import math
from dataclasses import dataclass

import warmfs
from warmfs.cache.spans import blocks_of
from warmfs.cache.tier import Tier, TierFile

HOSTS = ("ranges", "other", "no-ranges", "no-size")


@dataclass
class Version:
    data: bytes
    name: str
    made: float
    replaced: float = math.inf


class Store:
    """Each path's versions. A request may be slow, stall, fail or be cut, as often as `trouble` says."""

    def __init__(self, simulation, block_size, trouble):
        self.simulation, self.random = simulation, simulation.random
        self.block_size, self.trouble = block_size, trouble
        self.history = {}
        self.open_bodies = 0
        self.faults = set()  # the kinds of error that it has given cause for
        self._blocking = []  # (host, since, until) for each call
        self._numbers = itertools.count()

    def replace(self, path):
        versions, now = self.history.setdefault(path, []), self.simulation.now()
        sizes = [0, 1, self.block_size, 8 * self.block_size, *[self.random.randrange(40 * self.block_size)] * 4]
        size = len(versions[-1].data) if versions and self.random.random() < 0.6 else self.random.choice(sizes)
        if versions:
            versions[-1].replaced = now
        versions.append(Version(self.random.randbytes(size), str(next(self._numbers)), now))

    def bytes_of(self, path, name):
        return next(version.data for version in self.history[path] if version.name == name)

    def busy_hosts(self):
        """The host of each call that is blocking now."""
        now = self.simulation.now()
        self._blocking = [call for call in self._blocking if now < call[2]]
        return [host for host, since, _ in self._blocking if since <= now]

    def _block_for(self, path, seconds):
        since = self.simulation.now()
        self.simulation.elapse(seconds)
        self._blocking.append((path.partition("/")[0], since, self.simulation.now()))

    def _answer(self, path, timeout):
        """Takes a while, and may fail."""
        dice = self.random.random() / self.trouble if self.trouble else 1
        if dice < 0.25:
            self._block_for(path, timeout)
            self._fail(TimeoutError("silent"), warmfs.UnavailableError)
        self._block_for(path, self.random.uniform(0.5, 2) if dice < 0.5 else self.random.uniform(0, 0.03))
        if 0.5 <= dice < 0.85:
            self._fail(ConnectionResetError("reset"), warmfs.UnavailableError)
        if 0.85 <= dice < 0.95:
            self._fail(PermissionError("refused"), warmfs.PermissionDeniedError)
        if 0.95 <= dice < 1:
            self._fail(SystemExit(), warmfs.Error)

    def _fail(self, error, reported_as):
        self.faults.add(reported_as)
        raise error

    def _current(self, path):
        if path not in self.history:
            raise FileNotFoundError(2, "no such file")
        version = self.history[path][-1]
        size = None if path.startswith("no-size/") else len(version.data)
        return version.data, warmfs.FileInfo(size=size, version=version.name)

    def plugin(self):
        store = self

        class Plugin(warmfs.FileSystem):
            abilities = ~warmfs.Ability.NONE

            def identity(self, path):
                return "everyone"

            def scandir(self, path, *, prefix=""):
                listing = [(each, store._current(each)[1]) for each in sorted(store.history) if each.startswith(path)]
                store.replace(store.random.choice(listing)[0])
                store.simulation.elapse(store.random.choice([0.01, 0.01, 0.15, 4]))
                return [(each.rpartition("/")[2], info) for each, info in listing]

            def stat(self, path):
                store._answer(path, self.context.timeout)
                return store._current(path)[1]

            @contextlib.contextmanager
            def stream(self, path, offset, size, *, version=None):
                store._answer(path, self.context.timeout)
                data, info = store._current(path)
                whole = path.startswith("no-ranges/")
                with self._reply(path, info, 0 if whole else offset, data if whole else data[offset:][:size]) as reply:
                    yield reply

            def stream_tail(self, path, size):
                store._answer(path, self.context.timeout)
                data, info = store._current(path)
                if not path.startswith("ranges/"):
                    raise warmfs.UnsupportedError("no suffix ranges")
                return self._reply(path, info, max(len(data) - size, 0), data[-size:])

            @contextlib.contextmanager
            def _reply(self, path, info, offset, data):
                def readinto(view):
                    nonlocal data
                    if store.random.random() < 0.3:
                        store._answer(path, 2)
                    count = min(len(view), len(data), store.random.randint(1, 6 * store.block_size))
                    view[:count], data = data[:count], data[count:]
                    return count

                store.open_bodies += 1
                try:
                    yield warmfs.Reply(info=info, offset=offset, readinto=readinto, whole=path.startswith("no-ranges/"))
                finally:
                    store.open_bodies -= 1

        return Plugin


class LowerTier(Tier):
    """Saves blocks late, loses some, and has other users that claim blocks and never bring them."""

    def __init__(self, simulation, store):
        self.simulation, self.random, self.store = simulation, simulation.random, store
        self.blocks, self.fragments, self.checks, self.claims = {}, {}, {}, set()

    def last_check(self, key, identity):
        return self.checks.get(key)

    def share_check(self, key, identity, check):
        self.simulation.call_later(self.random.uniform(0, 0.3), lambda: self.checks.update({key: check}))

    def file(self, key, info, block_size):
        return _LowerFile(self, key.path, info.version, block_size)

    def try_lock_opening(self, key):
        if key in self.claims or self.random.random() < 0.05:
            return None
        self.claims.add(key)
        return lambda: self.claims.discard(key)


class _LowerFile(TierFile):
    def __init__(self, tier, path, version, block_size):
        self.tier, self.path, self.version, self.block_size = tier, path, version, block_size

    def has(self, index):
        return (self.version, index) in self.tier.blocks

    def is_quick(self):
        return self.tier.random.random() < 0.5

    def readinto(self, index, view):
        if not self.has(index) or self.tier.random.random() < 0.1:
            self.tier.blocks.pop((self.version, index), None)
            view[:] = bytes(len(view))
            return False
        view[:] = self.tier.blocks[self.version, index]
        return True

    def claim(self, blocks):
        for count, index in enumerate(blocks):
            if (self, index) in self.tier.claims or self.tier.random.random() < 0.1:
                return blocks[:count]
            self.tier.claims.add((self, index))
        return blocks

    def unclaim(self, indexes):
        self.tier.claims -= {(self, index) for index in indexes}

    def read_run(self, index, view):
        return int(self.readinto(index, view[: self.block_size]))

    def fragment(self, index):
        return self.tier.fragments.get((self.version, index))

    def save(self, loan):
        size, right = self.block_size, self.tier.store.bytes_of(self.path, self.version)
        blocks = blocks_of(loan.offset, loan.offset + loan.size, size)

        def keep(view):
            assert view == right[loan.offset :][: loan.size], "the lower tier was handed wrong bytes"
            if view == right[blocks.start * size : blocks.stop * size]:
                self.tier.blocks |= {(self.version, index): right[index * size :][:size] for index in blocks}
            else:
                (index,) = blocks
                self.tier.fragments[self.version, index] = loan.offset, bytes(view)

        def write():
            loan.read(keep)
            loan.unpin()
            self.unclaim(blocks)

        if self.tier.random.random() < 0.5:
            loan.pin()
        self.tier.simulation.call_later(self.tier.random.uniform(0, 0.3), write)
