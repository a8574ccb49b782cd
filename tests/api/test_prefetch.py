import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmfs
from tests.servers.fake_store import WAIT, pattern
from tests.servers.simulation import client_on, threads_with_clock

BLOCK = 2**18
FRAGMENT = 2**14
DATA = pattern(64 * BLOCK)


@pytest.fixture
def client(store):
    make_client = functools.partial(client_on, threads_with_clock(lambda: 0))  # no request is ever late, or hedged
    with store.client(make_client, max_bytes="512MiB") as client:
        client.stat(store.put("f", DATA))
        yield client


def pieces(ranges):
    return [DATA[offset : offset + size] for offset, size in ranges]


def test_near_ranges_share_a_request(store, client):
    ranges = [(12 * BLOCK + 5, 100), (10 * BLOCK, 100), (10 * BLOCK + 50, 100)]
    assert client.read_ranges("fake://f", ranges) == pieces(ranges)
    assert store.reads == [("f", 10 * BLOCK, 2 * BLOCK + 4096)]


def test_far_ranges_are_fetched_at_once(store, client):
    ranges = [(index * BLOCK, 100) for index in (50, 10, 30)]
    together = threading.Barrier(len(ranges))
    store.before_read = lambda *request: together.wait(WAIT)
    assert client.read_ranges("fake://f", ranges) == pieces(ranges)
    assert sorted(store.reads) == [("f", offset, FRAGMENT) for offset, _ in sorted(ranges)]


def test_ranges_that_share_one_round_trip_do_not_fetch_the_whole_file(store, simulation, simulated_client):
    client, ranges = simulated_client(), [(index * BLOCK, 100) for index in range(3, 64, 6)]
    client.stat(store.put("f", DATA))
    store.before_read = lambda path, offset, size: store.elapse(offset / len(DATA) / 50)  # they arrive in order
    assert client.read_ranges("fake://f", ranges) == pieces(ranges)
    simulation.settle()
    assert store.bytes_asked == len(ranges) * FRAGMENT


def test_ranges_larger_than_the_cache_are_read(client):
    client.configure(max_bytes=8 * BLOCK)
    ranges = [(30 * BLOCK, 20 * BLOCK), (7, 25 * BLOCK), (9, 0), (len(DATA) - 1, 100)]
    assert client.read_ranges("fake://f", ranges) == pieces(ranges)


def test_ranges_are_of_one_version(store, client):
    client.read("fake://f", 0, 1)
    new = DATA[::-1]
    store.put("f", new)
    assert client.read_ranges("fake://f", [(0, 100), (40 * BLOCK, 100)]) == [new[:100], new[40 * BLOCK :][:100]]


def test_prefetch_takes_a_lone_string_and_leaves_nothing_to_fetch(store, client):
    client.prefetch("fake://f")
    assert client.metrics().value("cached_bytes") == len(DATA)
    assert client.read("fake://f") == DATA
    assert store.bytes_asked == len(DATA)


def test_prefetch_fetches_files_at_once_and_waits_for_them(store, client, gate):
    uris = [store.put(f"small{size}", DATA[:size]) for size in (0, 1, 100, BLOCK)]
    store.before_read = gate
    with ThreadPoolExecutor(1) as pool:
        prefetching = pool.submit(client.prefetch, iter(uris))
        gate.wait_for(len(uris))
        waited = not prefetching.done()
        gate.open()
        prefetching.result()
    assert waited
    assert client.metrics().value("cached_bytes") == 101 + BLOCK


def test_prefetch_raises_the_first_error(client):
    with pytest.raises(warmfs.NotFoundError, match="fake://missing"):
        client.prefetch(["fake://f", "fake://missing", "fake://absent"])


def test_prefetch_raises_a_failure_in_the_middle_of_a_file(store, client):
    def refuse_the_end(path, offset, size):
        if offset + size > 60 * BLOCK:
            raise PermissionError(13, "refused")

    store.before_read = refuse_the_end
    with pytest.raises(warmfs.PermissionDeniedError, match="fake://f"):
        client.prefetch("fake://f")


def test_prefetch_of_more_than_fits_stays_within_the_budget(client):
    client.configure(max_bytes=16 * BLOCK)
    client.prefetch("fake://f")
    assert 0 < client.metrics().value("cached_bytes") <= 16 * BLOCK


def test_an_interrupted_prefetch_stops_downloading(store, client, gate):
    def uris():
        yield store.put("large", DATA * 20)
        gate.wait_for()
        raise KeyboardInterrupt

    client.configure(max_bytes="16MiB")
    store.before_read = gate
    with pytest.raises(KeyboardInterrupt):
        client.prefetch(uris())
    gate.open()
    client.prefetch(store.put("as long again", DATA * 20))
    assert sum(size for path, _, size in store.reads if path == "large") < len(DATA)
