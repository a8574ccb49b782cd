"""A client over an object store that others change too, against a dict and each key's history."""

import contextlib
import fnmatch
import itertools
import math
import tempfile
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import warmfs
from tests.servers.fake_store import pattern
from tests.servers.simulation import client_on, threads_with_clock
from warmfs.fs_plugins import memory

BLOCK, MAX_AGE = 1024, 5
ROOT = "model"

# `d` is both a file and a folder, and `dd` and `d-e` only begin as it does.
NAMES = ["d", "d/f", "d/e/f", "d-e/f", "dd"]
FOLDERS = ["d", "d/e", "d-e"]
names, folders = st.sampled_from(NAMES), st.sampled_from(FOLDERS)
# Few sizes, so that versions often differ in their bytes alone.
sizes = st.sampled_from([0, 1, BLOCK, 3 * BLOCK + 7, 40 * BLOCK])
offsets = st.sampled_from([0, 1, BLOCK - 1, BLOCK, 3 * BLOCK, 20 * BLOCK + 5, 40 * BLOCK - 1, 40 * BLOCK])
lengths = st.sampled_from([1, 9, BLOCK + 1, 12 * BLOCK])
patterns = st.lists(st.sampled_from(["*", "**", "d", "d*", "?", "[ef]", "f"]), min_size=1, max_size=3)


class Cached(memory.MemoryFileSystem):
    cacheable = True


class Careless(Cached):
    """Ignores the version asked for, and leaves copying and moving to the client."""

    copy, rename = warmfs.FileSystem.copy, warmfs.FileSystem.rename

    def stream(self, path, offset, size, *, version=None):
        return super().stream(path, offset, size)


@dataclass(eq=False)
class Version:
    data: bytes | None  # None while there is no such file
    ended: float = math.inf


@dataclass
class Handle:
    file: object
    name: str
    versions: list  # those that agree with all that it has given
    has_given: bool = False  # until then, it may move on to a later version


def uri(name):
    return f"store://{ROOT}/{name}"


def matches(segments, parts):
    if not segments or not parts:
        return not parts and all(segment == "**" for segment in segments)
    if segments[0] == "**":
        return matches(segments[1:], parts) or matches(segments, parts[1:])
    return fnmatch.fnmatchcase(parts[0], segments[0]) and matches(segments[1:], parts[1:])


class ClientModel(RuleBasedStateMachine):
    def __init__(self, disk):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        self.cache_dir = self.cleanup.enter_context(tempfile.TemporaryDirectory()) if disk else None
        self.history = {name: [Version(None)] for name in NAMES}
        self.now, self.handles, self.seeds = 0.0, [], itertools.count()

    def teardown(self):
        self.cleanup.close()
        for name in NAMES:
            memory.discard(f"{ROOT}/{name}")

    @initialize(
        plugin=st.sampled_from([Cached, Careless]),
        blocks=st.sampled_from([4, 16, 200]),
        readahead=st.sampled_from(["off", "auto"]),
        first_sizes=st.tuples(*[sizes] * len(NAMES)),
    )
    def start(self, plugin, blocks, readahead, first_sizes):
        self.plugin, self.options = plugin, {"max_bytes": blocks * BLOCK, "readahead": readahead}
        for name, size in zip(NAMES, first_sizes, strict=True):
            self.overwrite_outside(name, size)
        self.connect()
        for name in NAMES:
            self.read(name, 0)

    def connect(self):
        disk = {"cache_dir": self.cache_dir, "disk_max_bytes": "512KiB"}
        client = client_on(
            threads_with_clock(lambda: self.now),
            block_size=BLOCK,
            stat_max_age=MAX_AGE,
            max_connections=4,
            **disk,
            **self.options,
        )
        self.client = self.cleanup.enter_context(client)
        client.register("store", self.plugin)
        self.forget(NAMES)

    @property
    def files(self):
        return {name: past[-1].data for name, past in self.history.items() if past[-1].data is not None}

    def below(self, folder):
        return [name for name in self.files if name.startswith(folder + "/")]

    def children(self, folder):
        """The names of a folder's subfolders, and of its files."""
        rests = [name.removeprefix(folder + "/").partition("/") for name in self.below(folder)]
        return [sorted({head for head, slash, _ in rests if slash == kind}) for kind in ("/", "")]

    def absence(self, name):
        return IsADirectoryError if self.below(name) else FileNotFoundError

    def new_data(self, size):
        return pattern(size, next(self.seeds))

    def changed(self, name, data):
        self.history[name][-1].ended = self.now
        self.history[name].append(Version(data))

    def changed_by_client(self, name, data):
        self.changed(name, data)
        self.forget([name])

    def forget(self, names):
        for name in names:
            del self.history[name][:-1]

    def fresh(self, name):
        """The contents that the client may still take for current."""
        return [each for each in self.history[name] if each.data is not None and self.now <= each.ended + MAX_AGE]

    def observe(self, name, call, expect):
        """Checks that `call` gives what `expect` makes of a fresh version, or fails as the store would now."""
        try:
            result = call(uri(name))
        except warmfs.OutOfRangeError:
            result = warmfs.OutOfRangeError
        except self.absence(name):
            assert name not in self.files
            return
        assert any(result == expect(each.data) for each in self.fresh(name))

    @rule(name=names, size=sizes)
    def overwrite_outside(self, name, size):
        memory.put(f"{ROOT}/{name}", data := self.new_data(size))
        self.changed(name, data)

    @rule(name=names)
    def delete_outside(self, name):
        memory.discard(f"{ROOT}/{name}")
        self.changed(name, None)

    @rule(seconds=st.sampled_from([1, MAX_AGE, MAX_AGE + 1]))
    def let_time_pass(self, seconds):
        self.now += seconds
        for name in NAMES:
            self.stat(name)

    @rule(name=names, size=sizes, mode=st.sampled_from(["wb", "ab", "xb"]))
    def write(self, name, size, mode):
        data, old = self.new_data(size), self.files.get(name)
        try:
            with self.client.open(uri(name), mode) as file:
                file.write(data)
        except (FileExistsError, IsADirectoryError):
            assert (mode == "xb" and old is not None) or (mode != "wb" and old is None and self.below(name))
        else:
            assert mode != "xb" or old is None
            self.changed_by_client(name, (old or b"") + data if mode == "ab" else data)
            self.read(name, 0)

    @rule(name=names, mode=st.sampled_from(["wb", "ab"]))
    def abandon_a_write(self, name, mode):
        with pytest.raises((KeyError, IsADirectoryError)), self.client.open(uri(name), mode) as file:  # noqa: PT012
            file.write(b"never seen")
            raise KeyError

    @rule(name=names, offset=offsets)
    def read(self, name, offset):
        self.observe(name, lambda uri: self.client.read(uri, offset), lambda data: data[offset:])

    @rule(name=names, ranges=st.lists(st.tuples(offsets, lengths), min_size=1, max_size=3))
    def read_ranges(self, name, ranges):
        def expect(data):
            pieces = [data[offset : offset + size] for offset, size in ranges]
            return pieces if all(pieces) else warmfs.OutOfRangeError

        self.observe(name, lambda uri: self.client.read_ranges(uri, ranges), expect)

    @rule(name=names)
    def stat(self, name):
        if self.client.isdir(uri(name)):
            assert name not in self.files
            assert self.below(name)
        else:
            self.observe(name, lambda uri: self.client.stat(uri).size, len)

    @rule(name=names)
    def open(self, name):
        try:
            file = self.cleanup.enter_context(self.client.open(uri(name)))
        except self.absence(name):
            assert name not in self.files
        else:
            assert self.fresh(name)
            self.handles = [*self.handles[-2:], Handle(file, name, self.fresh(name))]

    @precondition(lambda self: self.handles)
    @rule(which=st.integers(0, 2), offset=offsets, size=lengths, seek=st.booleans())
    def read_handle(self, which, offset, size, seek):
        handle = self.handles[which % len(self.handles)]
        if not handle.has_given and handle.name in self.files:
            handle.versions.append(self.history[handle.name][-1])
        try:
            if seek:
                handle.file.seek(offset)
            result = handle.file.read(size) if seek else handle.file.pread(offset, size)
        except warmfs.FileChangedError:
            handle.versions = [each for each in handle.versions if each.ended < math.inf]
        else:
            handle.versions = [each for each in handle.versions if each.data[offset : offset + size] == result]
            handle.has_given = True
        assert handle.versions

    @rule(name=names, offsets=st.tuples(offsets, offsets), size=lengths)
    def overwrite_under_a_handle(self, name, offsets, size):
        """Single steps seldom meet in this order, with a file too large to be cached whole."""
        self.client.write(uri(name), data := self.new_data(400 * BLOCK))
        self.changed_by_client(name, data)
        self.open(name)
        self.read_handle(-1, offsets[0], size, seek=False)
        self.overwrite_outside(name, 400 * BLOCK)
        self.read_handle(-1, 300 * BLOCK + offsets[1], size, seek=False)
        self.write(name, 40 * BLOCK, "wb")

    @rule(source=names, destination=names, move=st.booleans())
    def copy_or_rename(self, source, destination, move):
        call = self.client.rename if move else self.client.copy
        if source not in self.files:
            with pytest.raises(self.absence(source)):
                call(uri(source), uri(destination))
            return
        call(uri(source), uri(destination))
        if source != destination:
            self.changed_by_client(destination, self.files[source])
            if move:
                self.changed_by_client(source, None)
        self.read(source, 0)
        self.read(destination, 0)

    @rule(name=names)
    def remove(self, name):
        with contextlib.nullcontext() if name in self.files else pytest.raises(self.absence(name)):
            self.client.remove(uri(name))
            self.changed_by_client(name, None)
        self.read(name, 0)

    def expecting_folder(self, folder):
        if self.below(folder):
            return contextlib.nullcontext()
        return pytest.raises(NotADirectoryError if folder in self.files else FileNotFoundError)

    @rule(folder=folders)
    def rmtree(self, folder):
        with self.expecting_folder(folder):
            self.client.rmtree(uri(folder))
        for name in self.below(folder):
            self.changed_by_client(name, None)
            self.read(name, 0)

    @rule(folder=folders)
    def list_and_walk(self, folder):
        def steps(top):
            subfolders, files = self.children(top)
            return [(uri(top), subfolders, files), *(step for each in subfolders for step in steps(f"{top}/{each}"))]

        with self.expecting_folder(folder):
            assert self.client.listdir(uri(folder)) == sorted(itertools.chain(*self.children(folder)))
        with self.expecting_folder(folder):
            assert list(self.client.walk(uri(folder))) == steps(folder)

    @rule(segments=patterns.filter(lambda segments: segments[-1] != "**"), only_folders=st.booleans())
    def glob(self, segments, only_folders):
        paths = {*filter(self.below, FOLDERS), *(() if only_folders else self.files)}
        slash = "/" * only_folders
        expected = sorted(uri(path) + slash for path in paths if matches(segments, path.split("/")))
        assert self.client.glob(uri("/".join(segments)) + slash) == expected

    @rule(top=st.none() | names | folders)
    def invalidate(self, top):
        self.client.invalidate(top and uri(top))
        for name in NAMES:
            if top in (None, name) or name.startswith(f"{top}/"):
                self.forget([name])
                self.read(name, 0)

    @rule()
    def restart(self):
        self.client.close()
        self.handles = []
        self.connect()

    @invariant()
    def the_store_holds_the_models_files(self):
        stored = {path: data for path, (data, _) in memory._files.items() if path.startswith(f"{ROOT}/")}
        assert stored == {f"{ROOT}/{name}": data for name, data in self.files.items()}

    @invariant()
    def the_cache_is_sound_and_within_its_budget(self):
        metrics = self.client.metrics()
        assert metrics.value("cached_bytes", tier="memory") <= self.options["max_bytes"]
        assert metrics.value("disk_errors_total") == 0


@pytest.mark.parametrize(("disk", "examples"), [(False, 30), (True, 12)], ids=["memory", "disk"])
def test_any_run_gives_only_what_the_store_lately_held(disk, examples):
    run_state_machine_as_test(
        lambda: ClientModel(disk), settings=settings(max_examples=examples, stateful_step_count=40)
    )
