"""BlockCache as one thread sees it."""

import gc
import threading
import time
from collections import OrderedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmfs import DataLossError, FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from warmfs.cache import BlockCache

DATA = b"0123456789abcdefgh"


class Store:
    """A fetcher that notes its calls, and a clock."""

    def __init__(self):
        self.files = dict.fromkeys("abc", DATA)
        self.calls = []
        self.now = 0

    def __call__(self, name, offset, size):
        self.calls.append((name, offset, size))
        return self.files[name][offset : offset + size]

    def clock(self):
        return self.now


@pytest.fixture
def store():
    return Store()


def pruners():
    return {thread for thread in threading.enumerate() if thread.name == "warmfs-pruner"}


def test_a_read_fetches_each_aligned_block_once_and_guesses_nothing(store):
    cache = BlockCache(4, 100, store)
    assert cache.read("a", 3, 6) == DATA[3:9]
    assert cache.read("a", 0, 12) == DATA[:12]
    assert store.calls == [("a", 0, 4), ("a", 4, 4), ("a", 8, 4)]
    assert cache.size == 12


@pytest.mark.parametrize(("block_size", "max_bytes"), [(4, 100), (6, 100), (0, 100), (4, 3), (4, 4)])
class TestOutcomesCachedOrNot:
    def test_a_read_across_the_end_is_short(self, store, block_size, max_bytes):
        assert BlockCache(block_size, max_bytes, store).read("a", 15, 9) == b"fgh"

    @pytest.mark.parametrize("offset", [18, 19, 20, 500])
    def test_a_read_from_the_end_is_out_of_range(self, store, block_size, max_bytes, offset):
        with pytest.raises(OutOfRangeError, match=f"a: offset {offset}"):
            BlockCache(block_size, max_bytes, store).read("a", offset, 5)

    def test_a_fetcher_may_raise_past_the_end(self, block_size, max_bytes):
        def fetch(name, offset, size):
            if offset >= 12:
                raise OutOfRangeError("past the end")
            return DATA[:12][offset : offset + size]

        cache = BlockCache(block_size, max_bytes, fetch)
        assert cache.read("a", 10, 8) == b"ab"
        with pytest.raises(OutOfRangeError):
            cache.read("a", 12, 8)

    def test_size_zero_fetches_nothing(self, store, block_size, max_bytes):
        assert BlockCache(block_size, max_bytes, store).read("a", 500, 0) == b""
        assert store.calls == []

    def test_the_fetchers_exception_is_raised_and_not_cached(self, store, block_size, max_bytes):
        cache = BlockCache(block_size, max_bytes, store)
        with pytest.raises(KeyError, match="new"):
            cache.read("new", 0, 5)
        store.files["new"] = DATA
        assert cache.read("new", 0, 5) == DATA[:5]

    @pytest.mark.parametrize("reply", [DATA, None, "text"])
    def test_too_much_or_no_bytes_is_data_loss(self, block_size, max_bytes, reply):
        cache = BlockCache(block_size, max_bytes, lambda *_: reply)
        with pytest.raises(DataLossError, match="the fetcher returned"):
            cache.read("a", 0, 5)
        assert cache.size == 0


@pytest.mark.parametrize(("block_size", "max_bytes", "enabled"), [(0, 100, False), (8, 7, False), (4, 4, True)])
def test_what_cannot_be_cached_goes_straight_to_the_fetcher(store, block_size, max_bytes, enabled):
    cache = BlockCache(block_size, max_bytes, store)
    assert cache.read("a", 1, 5) == cache.read("a", 1, 5) == DATA[1:6]
    assert (store.calls, cache.size, cache.enabled) == ([("a", 1, 5)] * 2, 0, enabled)


def test_a_fetcher_may_reuse_its_buffer():
    buffer = bytearray(b"old!")
    cache = BlockCache(4, 8, lambda *_: buffer)
    cache.read("a", 0, 4)
    buffer[:] = b"new!"
    assert cache.read("a", 0, 4) == b"old!"


@pytest.mark.parametrize("max_bytes", [100, 4])
@pytest.mark.parametrize("shrunk", [b"xy", b""])
def test_a_fetched_short_block_below_cached_bytes_drops_the_file(store, shrunk, max_bytes):
    cache = BlockCache(4, max_bytes, store)
    cache.read("a", 8, 4)
    store.files["a"] = shrunk
    with pytest.raises(FailedPreconditionError, match="has changed"):
        cache.read("a", 0, 4)
    assert cache.size == 0
    store.files["a"] = b"xy"
    assert cache.read("a", 0, 4) == b"xy"


def test_a_cached_short_block_below_cached_bytes_drops_the_file(store):
    cache = BlockCache(4, 100, store)
    store.files["a"] = b"01"
    cache.read("a", 0, 4)
    store.files["a"] = DATA
    cache.read("a", 8, 4)
    with pytest.raises(FailedPreconditionError):
        cache.read("a", 0, 1)
    assert cache.read("a", 0, 4) == b"0123"


def test_empty_blocks_and_other_files_are_not_later_bytes(store):
    cache = BlockCache(4, 100, store)
    store.files["a"] = b"01"
    cache.read("b", 8, 4)
    with pytest.raises(OutOfRangeError):
        cache.read("a", 8, 4)
    assert cache.read("a", 0, 4) == b"01"


def test_the_least_recently_used_block_goes(store):
    cache = BlockCache(4, 8, store)
    for name in "abacab":
        cache.read(name, 0, 4)
    assert [name for name, *_ in store.calls] == list("abcb")


def test_a_block_is_fresh_at_max_staleness_and_then_takes_its_file_with_it(store):
    with BlockCache(4, 100, store, max_staleness=10, clock=store.clock) as cache:
        cache.read("a", 4, 4)
        store.now = 10
        cache.read("a", 0, 8)
        cache.read("b", 0, 4)
        assert len(store.calls) == 3
        store.files["a"] = store.files["b"] = b"x" * 8
        store.now = 10.5
        assert cache.read("a", 0, 8) == b"x" * 8
        assert cache.read("b", 0, 4) == b"0123"


def test_the_pruner_frees_stale_files_with_no_read(store):
    with BlockCache(4, 100, store, max_staleness=10, clock=store.clock) as cache:
        cache.read("a", 0, 4)
        store.now = 5
        cache.read("a", 4, 4)
        cache.read("b", 16, 2)
        store.now = 11
        deadline = time.monotonic() + 10
        while cache.size > 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        assert cache.size == 2


@pytest.mark.parametrize("closed", [True, False])
def test_the_pruner_ends_with_its_cache(store, closed):
    before, cache = pruners(), BlockCache(4, 100, store, max_staleness=10)
    cache.read("a", 0, 4)
    (thread,) = pruners() - before
    if closed:
        cache.close()
    else:
        del cache
        gc.collect()
    thread.join(10)
    assert not thread.is_alive()


def test_only_a_changed_signature_drops_the_file(store):
    cache = BlockCache(4, 100, store)
    cache.read("a", 0, 4)
    cache.read("b", 16, 2)
    results = [(cache.validate_signature("a", signature), cache.size) for signature in (None, None, 2, 2)]
    assert results == [(True, 6), (True, 6), (False, 2), (True, 2)]


def test_forgetting_the_oldest_signature_drops_its_file(store):
    cache = BlockCache(4, 100, store)
    cache.read("a", 16, 2)
    cache.read("b", 0, 4)
    for name in ["a", "b", *map(str, range(65_534)), "a", "c"]:
        cache.validate_signature(name, 1)
    assert cache.size == 2
    assert cache.validate_signature("b", 2)


def test_reads_work_after_close(store):
    cache = BlockCache(4, 100, store, max_staleness=1)
    cache.read("a", 0, 4)
    cache.close()
    cache.close()
    assert cache.size == 0
    assert cache.read("a", 0, 4) == b"0123"


def test_the_arguments_are_read_only_attributes(store):
    arguments = {"block_size": 4, "max_bytes": 9, "fetcher": store, "max_staleness": 2.5, "clock": store.clock}
    cache = BlockCache(**arguments)
    for name, value in arguments.items():
        assert getattr(cache, name) == value
        with pytest.raises(AttributeError):
            setattr(cache, name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [("block_size", -1), ("block_size", 1.5), ("max_bytes", "9"), ("max_staleness", float("nan")), ("fetcher", 1)],
)
def test_a_bad_argument_is_named(store, name, value):
    with pytest.raises(InvalidArgumentError, match=name):
        BlockCache(**{"block_size": 4, "max_bytes": 9, "fetcher": store, name: value})


@pytest.mark.parametrize(("offset", "size"), [(-1, 1), (0, -1), (0.5, 1), (0, None)])
def test_a_bad_range_is_invalid(store, offset, size):
    with pytest.raises(InvalidArgumentError, match="offset and size"):
        BlockCache(4, 9, store).read("a", offset, size)


class Model:
    """The contract, with one ordered dict."""

    def __init__(self, block_size, max_bytes, fetch):
        self.block_size, self.max_bytes, self.fetch = block_size, max_bytes, fetch
        self.blocks = OrderedDict()

    @property
    def size(self):
        return sum(map(len, self.blocks.values()))

    def remove_file(self, name):
        self.blocks = OrderedDict(item for item in self.blocks.items() if item[0][0] != name)

    def clear(self):
        self.blocks.clear()

    def read(self, name, offset, size):
        if not 0 < self.block_size <= self.max_bytes or size > self.max_bytes:
            data = self.fetch(name, offset, size)
        else:
            first, data = offset - offset % self.block_size, b""
            for start in range(first, offset + size, self.block_size):
                data += (block := self.block(name, start))
                if len(block) < self.block_size:
                    break
            data = data[offset - first :][:size]
        if not data:
            raise OutOfRangeError(name)
        return data

    def block(self, name, start):
        block = self.blocks.pop((name, start), None) or self.fetch(name, start, self.block_size)
        if len(block) < self.block_size and any(other == name and at > start for other, at in self.blocks):
            self.remove_file(name)
            raise FailedPreconditionError(name)
        if block:
            self.blocks[name, start] = block
        while self.size > self.max_bytes:
            self.blocks.popitem(last=False)
        return block


def outcome(cache, action, arguments):
    try:
        return getattr(cache, action)(*arguments)
    except (FailedPreconditionError, OutOfRangeError) as error:
        return type(error)


NAMES = st.sampled_from("ab")
READS = st.tuples(st.just("read"), NAMES, st.integers(0, 22), st.integers(1, 12))
WRITES = st.tuples(st.just("write"), NAMES, st.binary(max_size=24))
DROPS = st.tuples(st.just("remove_file"), NAMES) | st.just(("clear",))


@given(st.integers(0, 6), st.integers(0, 30), st.lists(st.lists(READS, min_size=3) | st.tuples(WRITES | DROPS)))
def test_any_run_gives_the_models_results_fetches_and_size(block_size, max_bytes, runs):
    store, model_store = Store(), Store()
    cache, model = BlockCache(block_size, max_bytes, store), Model(block_size, max_bytes, model_store)
    for action, *arguments in (step for run in runs for step in run):
        if action == "write":
            store.files[arguments[0]] = model_store.files[arguments[0]] = arguments[1]
        else:
            assert outcome(cache, action, arguments) == outcome(model, action, arguments)
        assert (store.calls, cache.size) == (model_store.calls, model.size)
