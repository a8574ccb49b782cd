import random

import pytest

import warmfs
from tests.servers.fake_store import FakeStore, pattern

BLOCK = 1024
DATA = pattern(64 * BLOCK)
LATE = 40 * BLOCK
STALL = 10  # seconds


@pytest.fixture
def store():
    return FakeStore(piece=BLOCK)


@pytest.fixture
def client(store, simulated_client):
    """Has made enough requests to have earned hedges."""
    client = simulated_client(block_size=BLOCK, readahead="off", stat_max_age="1h")
    uri = store.put("f", DATA)
    for offset in range(0, LATE, BLOCK):
        client.read(uri, offset, 1)
    store.reads.clear()
    return client


@pytest.fixture
def stall(store):
    return lambda: store.elapse(STALL)


def in_turn(*hooks):
    """A hook that hands each call to the next of `hooks`, and lets the later ones pass."""
    remaining = iter(hooks)
    return lambda *request: next(remaining, lambda: None)()


def hedged_bytes(client):
    return client.metrics().value("fetched_bytes_total", reason="hedge")


@pytest.mark.parametrize("stalls", [1, 2])
def test_a_stalled_request_is_sent_again(store, client, simulation, stall, stalls):
    store.before_read = in_turn(*[stall] * stalls)
    assert client.read("fake://f", LATE, BLOCK) == DATA[LATE : LATE + BLOCK]
    assert store.reads == [("f", LATE, BLOCK)] * (1 + stalls)
    assert (hedged_bytes(client), simulation.now() < STALL) == (BLOCK, True)


def test_the_first_request_for_a_file_is_hedged_too(store, client, stall):
    store.before_read = in_turn(stall)
    assert client.read(store.put("new", DATA[:100])) == DATA[:100]
    assert hedged_bytes(client) == 100


def test_so_is_a_first_reply_whose_body_never_begins(store, client, simulation, stall):
    store.before_piece = in_turn(stall)
    assert client.read(store.put("new", DATA), 0, BLOCK) == DATA[:BLOCK]
    assert (hedged_bytes(client), simulation.now() < STALL) == (BLOCK, True)


def test_a_body_that_stalls_is_hedged_from_where_it_stopped(store, client, stall):
    stall_once = in_turn(stall)
    store.before_piece = lambda path, offset: offset == LATE + 2 * BLOCK and stall_once()
    assert client.read("fake://f", LATE, 4 * BLOCK) == DATA[LATE : LATE + 4 * BLOCK]
    assert store.reads[-1] == ("f", LATE + 2 * BLOCK, 2 * BLOCK)


def test_a_request_whose_hedge_is_arriving_gets_no_second(store, client, simulation, stall):
    store.before_read = in_turn(stall)
    store.before_piece = lambda path, offset: store.elapse(0.03)
    assert client.read("fake://f", LATE, 20 * BLOCK) == DATA[LATE : LATE + 20 * BLOCK]
    assert (len(store.reads), simulation.now() < STALL) == (2, True)


def test_a_hedge_that_fails_does_not_fail_the_read(store, client, stall):
    def refuse():
        raise PermissionError(13, "refused")

    store.before_read = in_turn(stall, refuse, refuse)
    assert client.read("fake://f", LATE, BLOCK) == DATA[LATE : LATE + BLOCK]
    assert len(store.reads) == 3


def test_a_hedge_never_brings_bytes_of_another_version(store, client, stall):
    def replace_and_stall():
        store.put("f", pattern(len(DATA), seed=1))  # this request has the old bytes already
        stall()

    with client.open("fake://f") as file:
        file.read(1)
        store.before_read = in_turn(replace_and_stall)
        assert file.pread(LATE, BLOCK) == DATA[LATE : LATE + BLOCK]
        assert (len(store.reads), hedged_bytes(client)) == (3, 0)
        with pytest.raises(warmfs.FileChangedError):
            file.pread(LATE + BLOCK, 1)


def test_a_request_that_is_being_retried_is_not_hedged(store, client, stall):
    def reset():
        raise ConnectionResetError

    store.before_read = in_turn(reset, stall)
    assert client.read("fake://f", LATE, BLOCK) == DATA[LATE : LATE + BLOCK]
    assert len(store.reads) == 2


@pytest.fixture
def download(store, simulated_client, stall):
    """An open file whose download has just begun, and the offset at which one request of it has stalled."""
    client, late = simulated_client(block_size=2**16, stat_max_age="1h"), []
    for number in range(40):
        client.read(store.put(f"earns-hedges/{chr(65 + number)}", b"x"))

    def stall_one_long_request(path, offset, size):
        if size > 2**20 and offset > 2**23 and not late:
            late.append(offset)
            stall()

    store.before_read = stall_one_long_request
    store.before_piece = lambda path, offset: store.elapse(2e-4 * bool(late))
    with client.open(store.put("big", bytes(2**25))) as file:
        offsets = iter(random.Random(0).sample(range(2**17, 2**25, 2**17), 40))
        while not late:
            file.pread(next(offsets), 10)
        yield file, late[0]


def requests_from(store, offset):
    return sum(each[1] == offset and each[0] == "big" for each in store.reads)


def test_a_late_part_of_a_whole_file_is_hedged_while_the_reader_waits_for_another(store, simulation, download):
    file, late = download
    simulation.run_for(0.2)
    assert requests_from(store, late) == 1
    offset, size = next((at, size) for _, at, size in store.reads if size > 2**20 and at != late)
    file.pread(offset + size - 1, 1)
    assert requests_from(store, late) == 2


def test_a_part_whose_hedge_is_arriving_gets_no_second(store, simulation, download):
    file, late = download
    size = next(size for _, at, size in store.reads if at == late)
    file.pread(late + size - 1, 1)
    assert simulation.now() < STALL
    assert sum(late <= at < late + size and length > 2**16 for _, at, length in store.reads) == 2
