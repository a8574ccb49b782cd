import random

import pytest

from tests.servers.fake_store import pattern
from tests.servers.simulation import Simulation

MIB = 2**20
BLOCK = MIB // 4
FRAGMENT = 2**14
DATA = pattern(32 * MIB)
STALL = 5  # seconds
SCATTERED = [index * BLOCK for index in (90, 20, 120, 55, 8, 101, 37, 73)]


@pytest.fixture
def settle(simulation):
    return simulation.settle


@pytest.fixture
def connect(store, simulated_client):
    store.put("f", DATA)
    return lambda **options: simulated_client(**{"max_bytes": 512 * MIB, **options})


def fetched(client, **labels):
    return client.metrics().value("fetched_bytes_total", **labels)


def read_through(client, uri, step=BLOCK):
    with client.open(uri) as file:
        return b"".join(iter(lambda: file.read(step), b""))


@pytest.mark.parametrize("blocks", [(0, 1, 2), (10, 20, 30), (31, 0, 15)])
@pytest.mark.parametrize("handle", [True, False])
def test_three_small_reads_never_download_a_file(store, connect, settle, blocks, handle):
    client, uri = connect(), store.put("small", DATA[: 8 * MIB])
    with client.open(uri) as file:
        for offset in (index * BLOCK for index in blocks):
            assert (file.pread(offset, 100) if handle else client.read(uri, offset, 100)) == DATA[offset : offset + 100]
            settle()
    assert store.bytes_asked <= 6 * BLOCK


def test_a_small_read_does_not_download_a_file_after_others_were_read_through(store, connect, settle):
    client = connect()
    for name in "abc":
        read_through(client, store.put(name, DATA[: 2 * MIB]))
    settle()
    for number in range(10):
        store.reads.clear()
        with client.open(store.put(f"sniffed{number}", DATA[: 2 * MIB])) as file:
            assert file.read(100) == DATA[:100]
        settle()
        assert store.bytes_asked == BLOCK or number == 0  # the first may still be taken for one of the series


def test_scattered_reads_fetch_the_whole_file_once(store, connect, settle):
    client = connect()
    with client.open("fake://f") as file:
        for offset in SCATTERED:
            assert file.pread(offset, 100) == DATA[offset : offset + 100]
            settle()
    assert len(DATA) <= (asked := store.bytes_asked) <= len(DATA) + len(SCATTERED) * FRAGMENT
    assert fetched(client, reason="demand") <= (1 + len(SCATTERED)) * BLOCK
    assert client.read("fake://f") == DATA
    assert fetched(client, reason="demand") + fetched(client, reason="guess") == asked


@pytest.mark.parametrize("size", [8 * MIB, 32 * MIB])
def test_a_whole_file_for_many_single_reads_outlives_the_read_that_began_it(store, connect, settle, size):
    client, uri = connect(), store.put("g", DATA[:size])
    offsets = [index * BLOCK for index in (31, 0, 19, 7, 25)]
    for offset in offsets:
        store.before_read = lambda path, at, size, wanted=offset: (at, size) == (wanted, BLOCK) or store.elapse(1)
        client.read(uri, offset, 100)
    settle()
    assert client.metrics().value("cached_bytes") == size


@pytest.mark.parametrize("mode", ["sequential", "off"])
@pytest.mark.parametrize("offsets", [SCATTERED, range(10 * BLOCK, len(DATA), 10 * BLOCK)], ids=["scattered", "strided"])
def test_jumps_fetch_only_fragments_unless_readahead_is_auto(store, connect, settle, mode, offsets):
    client = connect()
    with client.open("fake://f", readahead=mode) as file:
        for offset in offsets:
            assert file.pread(offset, 100) == DATA[offset : offset + 100]
            settle()
    assert fetched(client, reason="demand") == store.bytes_asked == BLOCK + len(offsets) * FRAGMENT


@pytest.mark.parametrize("mode", ["auto", "sequential"])
def test_a_scan_is_fetched_ahead_once_in_large_requests(store, connect, settle, mode):
    client = connect(readahead=mode)
    assert read_through(client, "fake://f") == DATA
    settle()
    assert fetched(client, reason="demand") <= 2 * BLOCK
    assert fetched(client, scheme="fake") == store.bytes_asked == len(DATA)
    assert len(store.reads) <= len(DATA) // BLOCK // 3


def test_a_long_scan_has_two_requests_ahead_for_each_connection(store, connect, settle):
    uri = store.put("long", bytes(96 * MIB))
    with connect(max_connections=4).open(uri) as file:  # of which guesses may use three
        for _ in range(16):
            file.read(MIB)
        settle()
        assert 40 * MIB < store.bytes_asked - 16 * MIB <= 48 * MIB


def test_a_scan_with_readahead_off_is_all_demand(store, connect, settle):
    client = connect(readahead="off")
    with client.open("fake://f") as file:
        assert b"".join(file.read(BLOCK) for _ in range(20)) == DATA[: 20 * BLOCK]
        settle()
    assert fetched(client, reason="demand") == store.bytes_asked == 20 * BLOCK


@pytest.fixture
def scanning(store, connect, simulation):
    """A handle with one guess held at the store, more in the queue, and a connection free for demand."""
    client = connect(max_connections=2)
    store.before_read = lambda path, offset, size: offset == BLOCK and store.elapse(STALL)
    with client.open("fake://f") as file:
        file.read(BLOCK)
        simulation.run_for(0.01)
        assert len(store.reads) == 2
        yield file


def test_guesses_that_are_left_alone_are_all_sent(store, scanning, settle):
    settle()
    assert len(store.reads) > 2


def test_demand_goes_before_queued_guesses(store, scanning):
    offset = BLOCK + store.reads[1][2]  # the start of the first queued guess
    assert scanning.pread(offset, 100) == DATA[offset : offset + 100]
    assert [at for _, at, _ in store.reads] == [0, BLOCK, offset]


def test_closing_cancels_guesses(store, scanning, settle):
    scanning.close()
    settle()
    assert len(store.reads) == 2


def test_seeking_away_cancels_guesses(store, scanning, settle):
    scanning.seek(100 * BLOCK)
    assert scanning.read(100) == DATA[100 * BLOCK :][:100]
    settle()
    assert [at for _, at, _ in store.reads] == [0, BLOCK, 100 * BLOCK]


def test_a_scan_does_not_go_block_by_block_through_guesses_that_another_handle_gave_up(store, connect, settle):
    client = connect()
    with client.open("fake://f") as file:
        with client.open("fake://f") as other:
            store.before_read = lambda path, offset, size: offset > 8 * BLOCK and store.elapse(STALL)
            other.read(4 * BLOCK)
            data = file.read(6 * BLOCK)
        settle()
        store.reads.clear()
        assert data + b"".join(iter(lambda: file.read(BLOCK), b"")) == DATA
    assert sum(size == BLOCK for _, _, size in store.reads) <= 4


@pytest.mark.parametrize("read", [read_through, lambda client, uri: client.read(uri)], ids=["handle", "read"])
@pytest.mark.parametrize("size", [32 * MIB, 3 * MIB, 600_000, 100_000])
def test_a_long_scan_leaves_the_hot_set_cached(store, connect, settle, read, size):
    client, hot = connect(max_bytes=16 * MIB, stat_max_age="1h"), store.put("hot", DATA[: 4 * MIB])
    places = random.Random(0).sample(range(0, 4 * MIB, BLOCK), 16)

    def read_hot_set():
        with client.open(hot, readahead="off") as file:
            assert all(file.pread(at, 100) == DATA[at : at + 100] for at in places)

    read_hot_set()
    read_hot_set()
    data = DATA[:size]
    for number in range(64 * MIB // size):
        assert read(client, store.put(f"cold{number}", data)) == data
    settle()
    store.reads.clear()
    read_hot_set()
    assert store.reads == []


@pytest.mark.parametrize("simulation", [Simulation(seed) for seed in range(5)])
def test_a_whole_file_is_fetched_with_no_block_skipped_in_whatever_order_its_requests_end(connect, settle):
    client = connect()
    with client.open("fake://f") as file:
        for offset in SCATTERED[:5]:
            file.pread(offset, 100)
        settle()
    assert client.metrics().value("cached_bytes") == len(DATA)


def test_short_visits_do_not_lock_longer_ones_out_of_downloads(store, connect, settle):
    client, offsets = connect(), [index * BLOCK for index in (45, 10, 60, 27, 4, 52, 18, 36)]
    for name, reads in zip("fadbecqk", [5, 5, 6, 8, 8, 8, 8, 8], strict=True):
        store.reads.clear()
        with client.open(store.put(name, DATA[: 16 * MIB])) as file:
            for offset in offsets[:reads]:
                assert file.pread(offset, 100) == DATA[offset : offset + 100]
        settle()
    assert store.bytes_asked >= 16 * MIB


@pytest.mark.parametrize("evict", ["by reading", "invalidate"])
def test_whole_files_that_were_never_read_do_not_stop_later_ones_for_ever(store, connect, settle, evict):
    client, data = connect(max_bytes=80 * MIB), DATA

    def is_fetched_whole(name):
        store.reads.clear()
        with client.open(store.put(name, data)) as file:
            for offset in SCATTERED[:5]:
                file.pread(offset, 100)
                settle()
        return store.bytes_asked >= len(data)

    assert [is_fetched_whole(name) for name in "ab"] == [True, False]
    if evict == "invalidate":
        client.invalidate()
    else:
        for name in "xyz":
            client.read(store.put(name, data))
    assert is_fetched_whole("c")
