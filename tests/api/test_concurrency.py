import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers.fake_store import WAIT, FakeStore, pattern

BLOCK = 1024
DATA = pattern(64 * BLOCK)


@pytest.fixture
def client(store, make_client):
    store.put("f", DATA)
    return store.client(make_client, block_size=BLOCK, readahead="off")


@pytest.fixture
def file(store, client):
    with client.open("fake://f") as file:
        file.read(1)
        store.reads.clear()
        yield file


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def block(index):
    return DATA[index * BLOCK : (index + 1) * BLOCK]


def test_many_callers_of_one_block_make_one_fetch(store, file, pool, gate, waiters):
    store.before_read = gate
    reads = [pool.submit(file.pread, 9 * BLOCK, BLOCK) for _ in range(8)]
    waiters(8)
    gate.open()
    assert [read.result() for read in reads] == [block(9)] * 8
    assert store.reads == [("f", 9 * BLOCK, BLOCK)]


@pytest.mark.parametrize("call", [lambda client: client.read("fake://f", 0, 9), lambda client: client.stat("fake://f")])
def test_many_callers_of_one_cold_file_make_one_request(store, client, pool, gate, waiters, call):
    store.before_read = store.before_stat = gate
    calls = [pool.submit(call, client) for _ in range(8)]
    waiters(7)
    gate.open()
    assert len({each.result() for each in calls}) == 1
    assert len(store.reads + store.stats) == 1


def test_four_callers_of_four_blocks_are_inside_the_plugin_at_once(store, file, pool):
    barrier = threading.Barrier(4, timeout=WAIT)
    store.before_read = lambda *request: barrier.wait()
    assert list(pool.map(lambda index: file.pread(index * BLOCK, BLOCK), [3, 9, 20, 40])) == [
        *map(block, [3, 9, 20, 40])
    ]


def test_a_failed_fetch_hands_over_to_one_waiter(store, file, pool, gate, waiters):
    def fail_first(*request):
        if len(store.reads) == 1:
            gate()
            raise PermissionError("once")

    store.before_read = fail_first
    reads = [pool.submit(file.pread, 9 * BLOCK, BLOCK) for _ in range(5)]
    waiters(5)
    gate.open()
    assert [read.result() for read in reads if not read.exception()] == [block(9)] * 4
    assert len(store.reads) == 2


@pytest.mark.parametrize("already_open", [True, False])
def test_a_file_dropped_during_a_fetch_stays_dropped(store, client, pool, gate, already_open):
    if already_open:
        client.stat("fake://f")
    store.before_read = gate
    read = pool.submit(client.read, "fake://f", 0, BLOCK)
    gate.wait_for()
    client.invalidate("fake://f")
    gate.open()
    assert read.result() == block(0)
    store.files["f"] = (b"x" * len(DATA), store.files["f"][1])  # other bytes under the same version
    assert client.read("fake://f", 0, 2) == b"xx"


def test_a_stat_dropped_while_under_way_stays_dropped(store, client, pool, gate):
    store.before_stat = gate
    stat = pool.submit(client.stat, "fake://f")
    gate.wait_for()
    client.invalidate(store.put("f", b"new"))
    gate.open()
    assert stat.result().size == len(DATA)
    assert client.stat("fake://f").size == 3


def test_registering_and_configuring_during_a_read_leave_it_working(store, client, file, pool, gate):
    store.before_read = gate
    read = pool.submit(file.pread, 9 * BLOCK, 3 * BLOCK)
    gate.wait_for()
    other = FakeStore()
    client.register("fake", other.plugin(), replace=True)
    client.configure(block_size=300, max_bytes="8KiB", max_connections=2, stat_max_entries=1)
    assert client.read(other.put("f", b"other")) == b"other"
    client.unregister("fake")
    gate.open()
    assert read.result() == DATA[9 * BLOCK : 12 * BLOCK]
    assert file.read() == DATA[1:]
    assert client.metrics().value("cached_bytes") <= 8192


def test_blocks_are_readable_before_their_request_ends(make_client, gate):
    store = FakeStore(piece=BLOCK)
    client = store.client(make_client, block_size=BLOCK)
    store.before_piece = lambda path, offset: offset == 2 * BLOCK and gate()
    with client.open(store.put("f", DATA)) as file:
        assert file.read(BLOCK) + file.read(BLOCK) == DATA[: 2 * BLOCK]
        gate.wait_for()
        assert any(offset == BLOCK and size > BLOCK for _, offset, size in store.reads)


def test_requests_stay_within_max_connections(store, make_client, pool, gate):
    client = store.client(make_client, max_connections=3)
    inside, most = set(), []

    def count(path, *request):
        inside.add(path)
        most.append(len(inside))
        gate()
        inside.remove(path)

    store.before_read = store.before_stat = count
    calls = [pool.submit([client.read, client.stat][n % 2], store.put(f"f{n}", b"x")) for n in range(12)]
    gate.wait_for(3)
    gate.open()
    assert all(call.result() for call in calls)
    assert max(most) == 3


def test_threads_under_a_tight_budget_get_right_bytes(store, make_client, pool):
    size = 2**16  # large enough for buffers to be reused
    client, data = store.client(make_client, block_size=size, max_bytes=6 * size), pattern(40 * size)
    store.put("f", data)

    def scan(number):
        with client.open("fake://f") as file:
            file.seek(start := number * 70_001)
            return b"".join(iter(lambda: file.read(30_000 + number), b"")) == data[start:]

    assert all(pool.map(scan, range(24)))


def test_a_first_request_that_overlaps_cached_blocks_puts_each_block_in_its_place(store, client, pool, gate):
    store.before_read = lambda path, offset, size: size > BLOCK and gate()
    client.configure("fake", stat_max_age=0)
    whole = pool.submit(client.read, "fake://f")
    gate.wait_for()
    for index in (2, 5, 6):
        assert client.read("fake://f", index * BLOCK, BLOCK) == block(index)
    gate.open()
    assert whole.result() == DATA
