import pytest

import warmfs
from tests.servers.fake_store import WAIT, FakeStore, pattern

BLOCK = 1024
DATA = pattern(64 * BLOCK)
LATE = 40 * BLOCK


@pytest.fixture
def store():
    return FakeStore(piece=BLOCK)


@pytest.fixture
def client(store, make_client, monkeypatch):
    """Has made enough requests to have earned hedges. Only a hedge can get it past a stall."""
    monkeypatch.setattr("warmfs.cache.engine.STALL_TIMEOUT", 2 * WAIT)
    client = store.client(make_client, block_size=BLOCK, readahead="off", stat_max_age="1h")
    uri = store.put("f", DATA)
    for offset in range(0, LATE, BLOCK):
        client.read(uri, offset, 1)
    store.reads.clear()
    return client


def in_turn(*hooks):
    """A hook that hands each call to the next of `hooks`, and lets the later ones pass."""
    remaining = iter(hooks)
    return lambda *request: next(remaining, lambda: None)()


def hedged_bytes(client):
    return client.metrics().value("fetched_bytes_total", reason="hedge")


@pytest.mark.parametrize("stalls", [1, 2])
def test_a_stalled_request_is_sent_again(store, client, gate, stalls):
    store.before_read = in_turn(*[gate] * stalls)
    assert client.read("fake://f", LATE, BLOCK) == DATA[LATE : LATE + BLOCK]
    assert set(store.reads) == {("f", LATE, BLOCK)}
    assert hedged_bytes(client) >= BLOCK


def test_the_first_request_for_a_file_is_hedged_too(store, client, gate):
    store.before_read = in_turn(gate)
    assert client.read(store.put("new", DATA[:100])) == DATA[:100]
    assert hedged_bytes(client) >= 100


def test_a_body_that_stalls_is_hedged_from_where_it_stopped(store, client, gate):
    stall = in_turn(gate)
    store.before_piece = lambda path, offset: offset == LATE + 2 * BLOCK and stall()
    assert client.read("fake://f", LATE, 4 * BLOCK) == DATA[LATE : LATE + 4 * BLOCK]
    assert store.reads[-1] == ("f", LATE + 2 * BLOCK, 2 * BLOCK)


def test_a_hedge_that_fails_does_not_fail_the_read(store, client, gate):
    def refuse():
        gate.open()
        raise PermissionError(13, "refused")

    store.before_read = in_turn(gate, refuse)
    assert client.read("fake://f", LATE, BLOCK) == DATA[LATE : LATE + BLOCK]


def test_a_hedge_never_brings_bytes_of_another_version(store, client, gate):
    def replace_and_stall():
        store.put("f", pattern(len(DATA), seed=1))
        gate()

    with client.open("fake://f") as file:
        file.read(1)
        store.before_read = in_turn(replace_and_stall, lambda: None, gate.open)
        try:
            data = file.pread(LATE, BLOCK)
        except warmfs.FileChangedError:
            data = None
    assert data in (None, DATA[LATE : LATE + BLOCK])
    assert hedged_bytes(client) == 0
