"""Slow, dead and odd stores, on the simulated clock."""

import asyncio
import functools

import pytest

import warmfs
from tests.servers.fake_store import FakeStore, pattern
from tests.servers.simulation import client_on
from warmfs.cache import opening
from warmfs.cache.block_reader import BlockReader
from warmfs.core.sync.slots import SlotClaim

DATA = pattern(1000)


def silent(store, client, path_prefix=""):
    """Makes the store use up each try's time-out, as a plugin sees it, for some paths."""
    plugin = client._runtime.locate("fake://any").remote.handle.plugin

    def time_out(path, *request):
        if path.startswith(path_prefix):
            store.elapse(plugin.context.timeout)
            raise TimeoutError("silent")

    store.before_read = time_out


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except warmfs.Error as error:
        return type(error)


@pytest.mark.parametrize("latency", [3, 20])
def test_many_readers_of_one_file_wait_for_one_slow_request(store, simulation, simulated_client, latency):
    client, uri, store.latency = simulated_client(), store.put("f", DATA), latency
    assert simulation.together(*[lambda: client.read(uri)] * 32) == [DATA] * 32
    assert (len(store.reads), store.stats) == (1, [])
    assert simulation.now() < latency + 0.1


def test_a_slow_store_gets_no_more_than_max_connections(store, simulation, simulated_client):
    client, store.latency, starts = simulated_client(max_connections=4), 3, []
    store.before_read = lambda *request: starts.append(simulation.now())
    reads = [functools.partial(client.read, store.put(f"f{number}", DATA)) for number in range(100)]
    assert simulation.together(*reads) == [DATA] * 100
    assert len(starts) == 100
    assert max(sum(start <= each < start + 3 for each in starts) for start in starts) == 4


def test_the_first_try_may_be_silent_for_all_of_the_time_out_and_a_short_one_follows(
    store, simulation, simulated_client
):
    silent(store, client := simulated_client())
    with pytest.raises(warmfs.UnavailableError, match=r"2 tries.*'timeout'"):
        client.read(store.put("f", DATA))
    simulation.settle()
    assert simulation.now() == pytest.approx(33, abs=0.1)


def test_readers_of_a_dead_host_do_not_take_turns_to_time_out(store, simulation, simulated_client):
    silent(store, client := simulated_client(max_connections=2))
    reads = [functools.partial(outcome, client.read, store.put(f"f{number}", DATA)) for number in range(60)]
    assert set(simulation.together(*reads)) == {warmfs.UnavailableError}
    simulation.settle()
    assert simulation.now() < 40


@pytest.mark.parametrize("trouble", ["slow", "dead"])
def test_a_bad_host_that_holds_every_connection_delays_no_other(store, simulation, simulated_client, trouble):
    client = simulated_client()
    store.before_piece = lambda path, offset: path.startswith("bad/") and store.elapse(50)
    if trouble == "dead":
        silent(store, client, "bad/")

    def read_from_a_healthy_host():
        simulation.run_for(1)
        assert len(store.reads) == 64
        return client.read(store.put("good/f", DATA)), simulation.now()

    reads = [functools.partial(outcome, client.read, store.put(f"bad/{number}", DATA)) for number in range(70)]
    assert simulation.together(*reads, read_from_a_healthy_host)[-1] == (DATA, pytest.approx(1.03, abs=0.01))


def test_a_back_off_holds_no_connection(store, simulation, simulated_client):
    def refuse_f(path, *request):
        if path == "f":
            raise ConnectionResetError

    client, store.before_read = simulated_client(max_connections=1), refuse_f
    failing = functools.partial(outcome, client.read, store.put("f", DATA))
    results = simulation.together(failing, lambda: (client.read(store.put("g", DATA)), simulation.now() < 0.1))
    assert results == [warmfs.UnavailableError, (DATA, True)]


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, GeneratorExit, StopIteration])
@pytest.mark.parametrize("where", ["before_read", "before_piece", "before_stat"])
def test_any_exception_from_a_plugin_is_one_error(store, simulated_client, error, where):
    def fail(*request):
        raise error

    client, uri = simulated_client(), store.put("f", DATA)
    setattr(store, where, fail)
    with pytest.raises(warmfs.Error, match=f"fake://f.*{error.__name__}"):
        (client.stat if where == "before_stat" else client.read)(uri)
    assert len(store.reads + store.stats) <= 1 + (where == "before_piece")


def test_a_plugin_may_read_through_its_own_client(store, simulated_client):
    client = simulated_client(max_connections=1)
    store.before_read = lambda path, *request: path == "outer" and client.read(store.put("inner", DATA))
    assert client.read(store.put("outer", b"outer")) == b"outer"


@pytest.mark.parametrize("first_to_end", ["old", "new"])
def test_racing_first_reads_and_the_pickle_of_one_handle_are_of_one_version(
    store, simulation, simulated_client, first_to_end
):
    old, new = pattern(4096, 1), pattern(4096, 2)
    client = simulated_client(block_size=1024, readahead="off")
    file = client.open(store.put("f", old))
    simulation.settle()
    store.before_piece = lambda path, offset: offset == 1024 and store.elapse(0.045 if first_to_end == "old" else 0.5)

    def replace_and_read():
        simulation.run_for(0.01)
        store.put("f", new)
        return outcome(file.pread, 2048, 9)

    results = simulation.together(lambda: outcome(file.pread, 1024, 9), replace_and_read)
    remake, arguments = file.__reduce_ex__(4)
    data = {"0": old, "1": new}[arguments[0].version]
    assert set(results) <= {data[1024:1033], data[2048:2057], warmfs.FileChangedError}
    assert file.pread(0, 9) == data[:9]
    assert outcome(remake(*arguments).read, 9) in (data[:9], warmfs.FileChangedError)


@pytest.mark.parametrize("already_open", [False, True])
def test_readers_do_not_take_turns_to_be_refused(store, simulation, simulated_client, already_open):
    def refuse(*request):
        raise PermissionError("no")

    client, uri = simulated_client(), store.put("f", DATA)
    source = client._runtime.locate(uri).remote
    if already_open:
        client.stat(uri)
    store.before_read, engine = refuse, client._runtime.engine

    def read():
        file = yield from opening.open_file(engine, source, opening.ReadOptions(5))
        yield from BlockReader(engine, file, source, "off", True).read(0, 1, 0)

    readers, errors = [read() for _ in range(32)], []
    while readers:  # in step, as threads would be
        for reader in readers.copy():
            if outcome(next, reader) is warmfs.PermissionDeniedError:
                errors.append(readers.remove(reader))
        simulation.settle()
    assert (len(errors), len(store.reads)) == (32, 2)


def test_guesses_that_never_get_a_turn_do_not_pile_up(store, simulation, simulated_client):
    client = simulated_client(max_connections=1, block_size=100)
    files = [client.open(store.put(f"f{number}", DATA)) for number in range(600)]
    simulation.settle()
    client._runtime.connections.request(SlotClaim(client._runtime.locate("fake://f").remote.key.host))
    for file in files:
        file.read(100)
        file.close()
    assert 0 < sum(bool(file.pending) for file in client._runtime.engine.table.files()) <= 256


def test_time_between_reads_of_an_open_download_is_no_silence(simulation):
    store = FakeStore(ranges=False, piece=100)
    client = store.client(functools.partial(client_on, simulation), block_size=100, max_bytes=3000)
    file, failures = client.open(store.put("f", DATA * 10)), iter(range(3))
    assert file.read(100) == DATA[:100]
    simulation.run_for(100)

    def reset(*request):
        if next(failures, None) is not None:
            raise ConnectionResetError

    store.before_piece = reset
    assert file.read(100) == DATA[100:200]
