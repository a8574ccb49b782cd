"""Whatever is wrong with the server is a miss, a counter and one warning."""

import contextlib
import errno
import itertools
import pickle
import signal
import types
import warnings

import pytest

from tests.servers.fake_store import pattern
from tests.servers.process import free_port, until
from tests.shared.support import BLOCK, DATA, MIB, Clock, errors, fetched, fill, hits, settle
from warmfs.cache.shared.health import Calls, Pause
from warmfs.cache.shared.server import Server


@contextlib.contextmanager
def one_warning(cause):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    [message] = [str(each.message) for each in caught if each.category is RuntimeWarning]
    assert "the shared cache has a problem" in message
    assert cause in message


def test_a_server_that_is_down_is_skipped_and_later_tried_again(machine, make_valkey, store):
    client = machine(f"valkey://127.0.0.1:{(port := free_port())}")
    clock = Clock(client)
    with one_warning("refused"):
        assert [client.read(store.put(name, DATA)) for name in "abc"] == [DATA] * 3
        assert errors(client) == 1
        clock.time += 1
        until(lambda: not clock.server.is_available() and errors(client) == 2)
    valkey = make_valkey(port=port)
    assert not clock.server.is_available()
    clock.time += 2
    until(clock.server.is_available)
    client.prefetch(store.put("d", DATA))
    assert len(valkey.block_keys()) == 21


@pytest.mark.parametrize("when", ["from the start", "part way"])
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_server_that_is_killed_or_stopped(machine, valkey, store, fate, when):
    fill(machine(valkey), uri := store.put("f", DATA))
    client = machine(valkey, readahead="off")
    if when == "part way":
        assert client.read(uri, 0, BLOCK) == DATA[:BLOCK]
    valkey.process.send_signal(fate)
    with one_warning(""):
        assert client.read(uri) == DATA
        client.close()
    assert errors(client) >= 1


def test_a_full_server_still_gives_what_it_has(machine, valkey, store):
    fill(machine(valkey), old := store.put("old", DATA))
    valkey.call("CONFIG SET", "maxmemory", valkey.call("INFO", "memory")["used_memory"] + MIB)
    client = machine(valkey)
    with one_warning("maxmemory"):
        assert client.read(store.put("new", large := pattern(8 * MIB))) == large
        settle(client)
    assert client.read(old) == DATA
    assert (hits(client), errors(client) > 0) == (21, True)


def test_a_replica_gives_what_it_has(machine, valkey, store):
    fill(machine(valkey), old := store.put("old", DATA))
    valkey.call("REPLICAOF", "127.0.0.1", 1)
    client = machine(valkey)
    with one_warning("read only"):
        assert client.read(store.put("new", DATA)) == client.read(old) == DATA
    assert hits(client) == 21


@pytest.mark.filterwarnings("error")
def test_a_server_that_is_flushed_part_way(machine, valkey, store):
    fill(machine(valkey), uri := store.put("f", DATA))
    with machine(valkey, readahead="off").open(uri) as file:
        head = file.read(3 * BLOCK)
        valkey.call("FLUSHALL")
        assert head + file.read() == DATA


@pytest.mark.parametrize(
    "spoil",
    [
        lambda value, other: value[:-1] + bytes([value[-1] ^ 1]),
        lambda value, other: value[:-1],
        lambda value, other: value + b"\0",
        lambda value, other: b"",
        lambda value, other: other,
        lambda value, other: b"\2" + value[1:],
        lambda value, other: value[:1] + bytes(8) + value[9:],
        lambda value, other: pickle.dumps(value),
    ],
    ids=["flipped", "short", "long", "empty", "another key's", "another format", "another offset", "a pickle"],
)
def test_a_bad_value_is_a_miss_and_is_replaced(machine, valkey, store, spoil):
    fill(machine(valkey), uri := store.put("f", DATA))
    key, other = valkey.block_keys()[3:5]
    valkey.call("SET", key, spoil(good := valkey.call("GET", key), valkey.call("GET", other)))
    with one_warning("damaged"), machine(valkey) as client:
        assert client.read(uri) == DATA
    assert (fetched(client), errors(client), valkey.call("GET", key)) == (BLOCK + 1, 1, good)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda good, _: good[:-1] + bytes([good[-1] ^ 1]),
        lambda good, _: good[:-1],
        lambda *_: b"",
        lambda _, other: other,
    ],
    ids=["flipped", "short", "empty", "another key's"],
)
def test_so_is_one_that_is_long_enough_to_be_read_in_parts(machine, valkey, store, spoil):
    fill(machine(valkey, block_size="3MiB"), uri := store.put("f", data := DATA * 6))
    key, other, _ = valkey.block_keys()
    valkey.call("SET", key, spoil(good := valkey.call("GET", key), valkey.call("GET", other)))
    with one_warning("damaged"), machine(valkey, block_size="3MiB") as client:
        assert client.read(uri) == data
    assert (fetched(client), hits(client), errors(client)) == (3 * 2**20 + 1, 2, 1)
    assert valkey.call("GET", key) == good


def between_parts(monkeypatch, action):
    """Calls `action` with the count of each request for a part, before it is sent."""
    run, counts = Server.run, itertools.count()

    def hooked(server, commands, *args, **kwargs):
        if commands[0][0] == "GETRANGE":
            action(next(counts))
        return run(server, commands, *args, **kwargs)

    monkeypatch.setattr(Server, "run", hooked)


@pytest.mark.filterwarnings("error")
def test_a_value_that_is_stored_anew_between_parts_is_not_damaged(machine, valkey, store, monkeypatch):
    fill(machine(valkey, block_size="3MiB"), uri := store.put("f", data := DATA * 2))
    good = valkey.call("GET", key := valkey.block_keys()[0])
    changes = {1: ("DEL", key), 2: ("SET", key, good)}
    between_parts(monkeypatch, lambda count: count in changes and valkey.call(*changes[count]))
    assert (client := machine(valkey, block_size="3MiB")).read(uri) == data
    assert (fetched(client), errors(client)) == (1, 0)


def test_each_part_that_arrives_counts_as_progress(machine, valkey, store, monkeypatch):
    fill(machine(valkey, block_size="8MiB"), uri := store.put("f", data := DATA * 6))
    services, began = (client := machine(valkey, block_size="8MiB"))._runtime.engine.services, []
    between_parts(
        monkeypatch,
        lambda _: began.extend(filter(None, (each.in_tier_since for each in services.hedger._running.copy()))),
    )
    assert client.read(uri) == data
    assert len(set(began)) == len(began) == 5


def test_a_block_that_cannot_be_copied_for_the_server_ends_its_lease(machine, valkey, store, monkeypatch):
    def no_room(*arguments):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr("warmfs.cache.shared.layout.encode", no_room)
    with one_warning("allocate"), machine(valkey) as client:
        assert client.read(store.put("f", DATA)) == DATA
        settle(client)
        assert [key for key in valkey.call("KEYS", "*:lease") if b"opened" not in key] == []


def test_nothing_is_claimed_or_written_while_address_space_is_short(machine, valkey, store, monkeypatch):
    monkeypatch.setattr("warmfs.cache.shared.file.address_space", types.SimpleNamespace(is_below=lambda size: True))
    leases = []
    store.before_read = lambda *request: leases.extend(valkey.call("KEYS", "*[0-9]:lease"))
    with one_warning("address space"), machine(valkey) as client:
        assert client.open(store.put("f", DATA)).read() == DATA
    assert valkey.block_keys() == leases == []


def test_a_key_of_another_type_is_a_miss_and_is_replaced(machine, valkey, store):
    fill(machine(valkey), uri := store.put("f", DATA))
    good = valkey.call("GETDEL", key := valkey.block_keys()[3])
    valkey.call("LPUSH", key, "other")
    with one_warning("damaged"), machine(valkey) as client:
        assert client.read(uri) == DATA
    assert valkey.call("GET", key) == good


@pytest.mark.filterwarnings("error")
def test_a_warning_that_is_an_error_fails_no_read(machine, store, capfd):
    assert machine(f"valkey://127.0.0.1:{free_port()}").read(store.put("f", DATA)) == DATA
    assert "the shared cache has a problem" in capfd.readouterr().err


def test_a_call_that_is_stuck_ends_the_session_and_the_next_waits_for_it(machine, valkey, store, gate, monkeypatch):
    client = machine(valkey)
    clock = Clock(client)
    client.prefetch(store.put("f", DATA))
    monkeypatch.setattr(clock.server._session, "run", lambda commands: gate() or [0] * len(commands))
    with one_warning("too slowly"):
        assert client.read(store.put("g", DATA)) == DATA  # by a duplicate of the stuck fetch
        clock.time += 3
        assert not clock.server.is_available()
    clock.time += 100
    assert not clock.server.is_available()
    assert not clock.server._is_connecting
    gate.open()
    until(clock.server.is_available)


def test_the_pause_doubles_while_failures_go_on_and_starts_afresh_after_a_recovery():
    pause, now, lengths = Pause(), 0, []
    for gap in [0] * 7 + [31]:
        pause.begin(now := now + gap)
        pause.begin(now + 0.5)  # another call of the same outage
        lengths.append(next(seconds for seconds in range(100) if pause.is_over(now + seconds)))
        now += lengths[-1]
    assert lengths == [1, 2, 4, 8, 16, 30, 30, 1]


@pytest.mark.parametrize(
    ("calls", "is_slow"),
    [
        ([(0, 0.5), (0.5, 1), (1, 1.5)], True),
        ([(0, 0.5), (0.5, 1), (1, 1.01), (1.1, 1.6)], False),
        ([(0, 1.5), (0, 1.6), (0, 3)], False),  # all were under way while the process was paused
    ],
)
def test_a_server_is_too_slow_once_every_call_has_been_for_a_second(calls, is_slow):
    health = Calls()
    for began, ended in calls:
        health.began(call := object(), 0, began)
        health.ended(call, ended)
    assert health.are_too_slow(ended) == is_slow
