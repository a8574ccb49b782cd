"""What machines get from each other through the shared tier."""

import asyncio
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmfs
from tests.servers.fake_store import WAIT, FakeStore, pattern
from tests.servers.faulty import Fault
from tests.servers.process import until
from tests.shared.support import BLOCK, DATA, KIB, MIB, Clock, errors, fetched, fill, hits, settle
from warmfs.aio import AsyncClient
from warmfs.cache.fetch import read_proofs, shared_fetch
from warmfs.cache.shared import layout, leases
from warmfs.core.source import FileKey

pytestmark = pytest.mark.filterwarnings("error")


def by_handle(client, uri):
    with client.open(uri) as file:
        return b"".join(iter(lambda: file.read(50_000), b""))


def by_local_path(client, uri):
    with client.local_path(uri) as path:
        return path.read_bytes()


WAYS = {
    "read": lambda client, uri: client.read(uri),
    "handle": by_handle,
    "asyncio": lambda client, uri: asyncio.run(AsyncClient(client).read(uri)),
    "local_path": by_local_path,
}


@pytest.mark.parametrize("has_disk", [False, True])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("size", [900, len(DATA)])
def test_a_second_machine_downloads_one_byte(machine, valkey, store, tmp_path, way, has_disk, size):
    uri = store.put("f", DATA[:size])
    first, second = (machine(valkey, cache_dir=tmp_path / name if has_disk else None) for name in "ab")
    assert way(first, uri) == DATA[:size]
    settle(first)
    assert way(second, uri) == DATA[:size]
    assert (fetched(second), hits(second)) == (1, blocks := -(-size // BLOCK))
    assert first.metrics().value("lookups_total", tier="shared", result="miss") == blocks
    assert "shared hit rate  100.0%" in str(second.metrics())


def test_what_comes_from_the_tier_is_kept_on_disk(machine, valkey, store, tmp_path):
    fill(machine(valkey), uri := store.put("f", DATA))
    with machine(valkey, cache_dir=tmp_path) as client:
        client.read(uri)
    store.reads.clear()
    assert machine(None, cache_dir=tmp_path).read(uri) == DATA
    assert not store.reads


def test_a_scattered_read_is_shared_as_a_fragment(machine, valkey, store):
    uri, (first, second, third) = store.put("f", DATA), (machine(valkey) for _ in range(3))
    at = 7 * BLOCK + 100
    assert first.read(uri, at, 100) == DATA[at : at + 100]
    settle(first)
    assert second.read(uri, at, 100) == DATA[at : at + 100]
    assert (fetched(first), fetched(second)) == (16 * KIB, 1)
    assert third.read(uri, at + 40_000, 100) == DATA[at + 40_000 :][:100]


def test_a_new_version_is_never_served_from_the_old_ones_blocks(machine, valkey, store):
    fill(machine(valkey), uri := store.put("f", DATA))
    store.put("f", new := DATA[::-1])
    assert machine(valkey, immutable=True).read(uri) == new


def test_a_server_that_ignores_ranges_is_spared_too(make_client, valkey, faulty):
    faulty.always(Fault(ignore_range=True))
    fill(make_client(shared_cache=valkey.url), url := faulty.put("f", DATA))
    assert (second := make_client(shared_cache=valkey.url)).read(url) == DATA
    assert fetched(second) == 1


def test_machines_that_start_together_fetch_each_block_about_once(machine, valkey, store):
    uri, machines = store.put("f", data := pattern(24 * MIB)), [machine(valkey) for _ in range(6)]
    together = threading.Barrier(len(machines), timeout=WAIT)

    def read(client):
        together.wait()
        return by_handle(client, uri) == data

    with ThreadPoolExecutor(len(machines)) as pool:
        assert all(pool.map(read, machines))
    assert sum(map(fetched, machines)) <= 1.2 * len(data)


def test_a_machine_takes_the_blocks_that_no_other_has_claimed(machine, valkey, store, gate, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_MILLISECONDS", 60_000)
    uri, first, second = store.put("f", DATA), machine(valkey, readahead="off"), machine(valkey, readahead="off")
    first.read(uri, 0, BLOCK)
    settle(first)
    store.before_read = lambda path, offset, size: gate() if offset == 2 * BLOCK else None
    with ThreadPoolExecutor(2) as pool:
        held = pool.submit(first.read, uri, 2 * BLOCK, 2 * BLOCK)
        gate.wait_for()
        waiting = pool.submit(second.read, uri, 2 * BLOCK, 6 * BLOCK)
        until(lambda: ("f", 4 * BLOCK, 4 * BLOCK) in store.reads)
        gate.open()
        assert (held.result(), waiting.result()) == (DATA[2 * BLOCK : 4 * BLOCK], DATA[2 * BLOCK : 8 * BLOCK])
    assert fetched(second) == 4 * BLOCK + 1


def test_the_leases_of_a_machine_that_has_died_run_out_within_two_seconds(make_client, valkey, faulty):
    url = faulty.put("f", DATA)
    faulty.script(Fault(stall_after=1))
    code = "import sys, warmfs; warmfs.Client(shared_cache=sys.argv[1]).read(sys.argv[2])"
    with subprocess.Popen([sys.executable, "-c", code, valkey.url, url]) as dying:
        until(lambda: valkey.call("KEYS", "*[0-9]:lease"))
        dying.kill()
    assert all(valkey.call("PTTL", key) in (-2, *range(1900)) for key in valkey.call("KEYS", "*:lease"))
    assert make_client(shared_cache=valkey.url).read(url) == DATA


def test_leases_are_renewed_while_their_download_moves_and_until_their_block_is_stored():
    held = leases.HeldLeases()
    held.add("moving", [b"a", b"b"])
    held.add("stalled", [b"c"])
    held.arrived([b"a"])
    assert [[lease for _, lease, _ in held.renewals(now)] for now in (10, 10.1, 11)] == [[b"a", b"b"], [], [b"a"]]
    held.drop([b"a"])
    assert held.renewals(12) == []


def test_a_reader_waits_only_so_long_for_a_machine_that_keeps_its_leases(machine, valkey, store, monkeypatch):
    monkeypatch.setattr(shared_fetch, "_LONGEST_WAIT_OF_A_READER", 0.05)
    fill(machine(valkey), uri := store.put("f", DATA))
    for key in valkey.block_keys():
        valkey.call("RENAME", key, layout.lease_key(key))
    assert machine(valkey).read(uri) == DATA


def test_fetches_that_wait_for_a_turn_share_one_round_trip(machine, valkey, store, gate, monkeypatch):
    (client := machine(valkey)).prefetch(store.put("f", DATA))
    server, lengths = Clock(client).server, []
    run = server._session.run
    monkeypatch.setattr(server._session, "run", lambda commands: gate(lengths.append(len(commands))) or run(commands))
    with ThreadPoolExecutor(20) as pool:
        replies = pool.map(lambda number: server.run([("ECHO", number)]), range(20))
        gate.wait_for(4)
        until(lambda: sum(lengths) + len(server._waiting) == 20)
        gate.open()
        assert list(replies) == [[b"%d" % number] for number in range(20)]
    assert len(lengths) <= 5


def test_a_failed_download_gives_up_its_leases(machine, valkey, store, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_MILLISECONDS", 60_000)
    with (client := machine(valkey, readahead="off")).open(store.put("f", DATA)) as file:
        file.read(1)
        store.before_read = refuse
        with pytest.raises(warmfs.PermissionDeniedError):
            file.pread(5 * BLOCK, 3 * BLOCK)
    settle(client)
    assert valkey.call("KEYS", "*:lease") == []


def refuse(*request):
    raise PermissionError("no right to decrypt")


@pytest.mark.parametrize("how", ["read", "after a stat", "local_path", "immutable"])
def test_a_reader_that_may_stat_but_not_read_gets_nothing(machine, valkey, store, tmp_path, how):
    fill(machine(valkey), uri := store.put("f", DATA))
    store.before_read = refuse
    client = machine(valkey, cache_dir=tmp_path, immutable=how == "immutable")
    if how == "after a stat":
        client.stat(uri)
    for _ in range(2):
        with pytest.raises(warmfs.PermissionDeniedError):
            by_local_path(client, uri) if how == "local_path" else client.read(uri)
    assert hits(client) == 0


def test_one_logins_proof_does_not_serve_another(make_client, valkey, fake_s3):
    fake_s3.objects["f"] = DATA
    fill(make_client(fake_s3.scopes(), shared_cache=valkey.url), "s3://b/f")
    client = make_client(fake_s3.scopes(), shared_cache=valkey.url, readahead="off")
    client.read("s3://b/f", 0, 1)
    client.configure("s3", access_key_id="other", secret_access_key="other")
    fake_s3.answer = lambda request: (403, {}, b"") if request.call == "Get" else None
    with pytest.raises(warmfs.PermissionDeniedError):
        client.read("s3://b/f", MIB, 10)


def test_an_open_file_stops_once_its_proof_is_too_old(machine, valkey, store, monkeypatch):
    fill(machine(valkey), uri := store.put("f", DATA))
    with machine(valkey, readahead="off").open(uri) as file:
        store.before_read = refuse
        assert file.pread(5 * BLOCK, 10) == DATA[5 * BLOCK :][:10]
        monkeypatch.setattr(read_proofs, "PROOF_MAX_AGE", 0)
        with pytest.raises(warmfs.PermissionDeniedError):
            file.pread(9 * BLOCK, 10)


@pytest.mark.parametrize("lack", ["versions", "sizes"])
def test_a_file_without_a_version_or_a_size_never_enters(make_client, valkey, lack):
    client = (store := FakeStore(**{lack: False})).client(make_client, shared_cache=valkey.url)
    client.prefetch(store.put("f", DATA))
    until(lambda: not valkey.call("DBSIZE"))


def test_every_key_expires_and_names_no_file(machine, valkey, store):
    client = machine(valkey, shared_max_age="1h")
    client.read(uri := store.put("secret-name", DATA), 7 * BLOCK, 100)
    client.prefetch(uri)
    keys = valkey.call("KEYS", "*")
    assert len(keys) > 21
    assert all(valkey.call("TTL", key) in (-2, *range(3601)) and b"secret" not in key for key in keys)


def test_the_format_is_as_specified():
    key = FileKey("store", "b/f", "s3://b/f")
    name = layout.BlockKeys(key, warmfs.FileInfo(size=2**30, version="v"), 2**18)[33]
    assert layout.record_key(key) == b"warmfs:1:{38e677baa0a6f8b695f916dbae2ee145}:opened"
    assert name == b"warmfs:1:{60de77c23c1a147a543c7dc8f29d3a88:1}:33"
    assert layout.encode(name, 33 * 2**18, memoryview(b"data")).hex() == "01000084000000000095df0e82c7fb8c3a64617461"


def test_a_reader_does_not_wait_for_writes(machine, valkey, store, gate, monkeypatch):
    client = machine(valkey)
    monkeypatch.setattr(client._runtime.engine.shared_tier._outbox.writer, "_end_batch", gate)
    assert client.read(store.put("f", DATA)) == DATA
    gate.wait_for()
    assert not valkey.block_keys()


def test_prefetch_fills_it_from_memory_and_from_disk(machine, valkey, store, tmp_path):
    (client := machine(valkey, cache_dir=tmp_path)).prefetch(uri := store.put("f", DATA))
    store.reads.clear()
    for each in client, machine(valkey, cache_dir=tmp_path):
        valkey.call("FLUSHALL")
        each.prefetch(uri)
        assert len(valkey.block_keys()) == 21
    assert all(size == 1 for _, _, size in store.reads)


def test_the_command_fills_it_with_no_disk_cache_and_fails_if_it_cannot(valkey, faulty):
    command = [sys.executable, "-m", "warmfs", "prefetch", faulty.put("f", DATA)]
    environment = os.environ | {"WARMFS_SHARED_CACHE": f" {valkey.url.upper()}\r"}
    subprocess.run(command, env=environment, check=True)
    assert len(valkey.block_keys()) == 6
    valkey.process.kill()
    failure = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (failure.returncode, "may lack some" in failure.stderr) == (1, True)


def test_it_travels_with_a_pickle_and_survives_a_fork(make_client, valkey, faulty):
    urls = [faulty.put(name, DATA) for name in "abc"]
    fill(make_client(shared_cache=valkey.url), urls)
    code = """
import os, pickle, sys
client, (a, b, c) = pickle.load(sys.stdin.buffer)
size = len(client.read(a))
if not (child := os.fork()):
    is_right = len(client.read(b)) == size and client.metrics().value("fetched_bytes_total") == 1
    client.close()
    os._exit(not is_right)
assert os.waitpid(child, 0)[1] == 0
client.read(c)
print(client.metrics().value("fetched_bytes_total"), client.metrics().value("shared_errors_total"))
"""
    given = pickle.dumps((make_client(shared_cache=valkey.url), urls))
    assert subprocess.check_output([sys.executable, "-c", code], input=given).split() == [b"2", b"0"]


def test_it_can_be_turned_on_and_off_and_leaves_no_connection(machine, valkey, store):
    client = machine(None)
    client.configure(shared_cache=valkey.url)
    client.read(store.put("f", DATA))
    client.configure(shared_cache=None)
    client.read(store.put("g", DATA))
    assert (len(valkey.block_keys()), errors(client)) == (21, 0)
    until(lambda: valkey.call("INFO", "clients")["connected_clients"] == 1)
