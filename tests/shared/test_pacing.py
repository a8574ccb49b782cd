"""What `prefetch` holds in memory while the server is slow."""

import asyncio
import itertools
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmfs
from tests.processes.programs import MEASURING
from tests.servers.fake_store import WAIT, Gate
from tests.servers.process import until
from tests.shared.support import BLOCK, DATA, KIB, settle
from warmfs.aio import AsyncClient
from warmfs.cache import writer

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def hold_writes(gate, monkeypatch):
    def hold(client):
        queue = client._runtime.engine.shared_tier._outbox.writer
        monkeypatch.setattr(queue, "_perform", lambda batch, perform=queue._perform: gate() or perform(batch))
        return queue

    return hold


@pytest.fixture
def threads(gate):
    with ThreadPoolExecutor(12) as pool:
        yield pool
        gate.open()


def batch_slots(client, limit=None):
    slots = client._runtime.engine.batches.slots
    slots.resize(limit or slots.limit)
    return slots


def downloads(client, uri="fake://f"):
    return client._runtime.engine.batches.downloads_from(client._runtime.locate(uri).remote.key.host)


def clock(client):
    """Stops the clock by which a download loses its slot, at the time that the list holds."""
    time = [0.0]
    client._runtime.engine.batches._now = lambda: time[0]
    return time


def vital_writes(queue):
    return sum(write.is_vital for write in queue._unfinished.copy())


def test_nothing_is_skipped_for_want_of_memory(machine, valkey, store, gate, hold_writes, threads, monkeypatch):
    monkeypatch.setattr(writer, "MOST_PINNED", 0)
    queue = hold_writes(client := machine(valkey, max_bytes=2 * BLOCK + 8 * KIB))
    done = threads.submit(client.prefetch, store.put("f", DATA))
    until(lambda: queue.backlog >= 2 * len(DATA))
    gate.open()
    done.result(WAIT)
    assert len(valkey.block_keys()) == 21


@pytest.mark.parametrize("calls", [1, 3, 12])
def test_all_calls_together_open_and_hold_32_mib(machine, valkey, store, gate, hold_writes, threads, calls):
    queue = hold_writes(client := machine(valkey, block_size="16MiB", max_bytes="64MiB"))
    clock(client)
    uris = [store.put(f"f{number}", DATA) for number in range(12)]
    running = [threads.submit(client.prefetch, uris[first::calls]) for first in range(calls)]
    until(lambda: len(downloads(client)._claims) == 10 and vital_writes(queue) >= 2)
    assert vital_writes(queue) == len({path for path, _, _ in store.reads}) == 2
    gate.open()
    for each in running:
        each.result(WAIT)
    assert len(valkey.block_keys()) == 12
    until(lambda: not batch_slots(client)._claims)


def test_a_silent_host_holds_up_no_other(machine, valkey, store, gate, threads):
    slots = batch_slots(client := machine(valkey), 2)
    clock(client)
    store.before_piece = lambda path, offset: path.startswith("silent/") and gate()
    silent = threads.submit(client.prefetch, [store.put(f"silent/{number}", DATA) for number in range(4)])
    until(lambda: len(slots._claims) == 4)
    client.prefetch(store.put("other/f", DATA))
    assert len(valkey.block_keys()) == 21
    gate.open()
    silent.result(WAIT)


def test_a_silent_download_loses_its_slot_and_counts_again_later(machine, valkey, store, hold_writes, threads):
    slots, time, silence = batch_slots(client := machine(valkey), 1), clock(client), Gate()
    queue = hold_writes(client)
    store.before_piece = lambda path, offset: path == "silent" and silence()
    threads.submit(client.prefetch, store.put("silent", DATA[:BLOCK]))
    silence.wait_for()
    until(lambda: client._runtime.engine.batches._downloading)
    time[0] = 1.0
    threads.submit(client.prefetch, store.put("healthy", DATA[:BLOCK]))
    until(lambda: vital_writes(queue) == 1)
    silence.open()
    until(lambda: vital_writes(queue) == slots.held == 2)


def test_a_silent_host_gets_only_twice_as_many_downloads_as_there_are_slots(machine, valkey, store, gate, threads):
    slots = batch_slots(client := machine(valkey), 1)
    client._runtime.engine.batches._now = itertools.count().__next__  # each download is late at once
    store.before_read = gate
    done = threads.submit(client.prefetch, [store.put(f"f{number}", DATA) for number in range(9)])
    gate.wait_for(2)
    until(lambda: len(downloads(client)._claims) == 9)
    assert (downloads(client).held, len(slots._claims), len(store.reads)) == (2, 1, 2)
    gate.open()
    done.result(WAIT)


def test_a_cancelled_call_stops_waiting(machine, valkey, store, hold_writes):
    hold_writes(client := machine(valkey))
    slots = batch_slots(client, 1)

    async def main():
        task = asyncio.create_task(AsyncClient(client).prefetch(store.put("f", DATA)))
        await asyncio.to_thread(until, lambda: slots._waiting)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    until(lambda: len(slots._claims) == 1)


def test_a_failed_download_gives_its_slot_back(machine, valkey, store):
    def refuse_the_rest(path, offset, size):
        if offset:
            raise PermissionError("no right to decrypt")

    store.before_read = refuse_the_rest
    with pytest.raises(warmfs.PermissionDeniedError):
        (client := machine(valkey)).prefetch(store.put("f", DATA * 8))
    settle(client)
    until(lambda: not batch_slots(client)._claims)


def test_a_plugin_may_prefetch_while_it_holds_every_slot(machine, valkey, store):
    batch_slots(client := machine(valkey, max_connections=1), 1)
    inner = store.put("inner", DATA)
    store.before_read = lambda path, offset, size: path == "outer" and not offset and client.prefetch(inner)
    client.prefetch(store.put("outer", DATA))
    assert len(valkey.block_keys()) == 42


def test_a_plugins_own_prefetch_waits_for_the_server_too(machine, valkey, store, hold_writes, threads):
    queue, slots = hold_writes(client := machine(valkey)), batch_slots(client, 2)
    clock(client)
    inner = store.put("inner", DATA * 4)
    store.before_read = lambda path, offset, size: path == "outer" and client.prefetch(inner)
    threads.submit(client.read, store.put("outer", b"x"))
    until(lambda: slots._waiting and vital_writes(queue) >= 32)
    assert vital_writes(queue) == 32  # two batches of 16 blocks


def test_a_plugin_may_wait_for_another_thread_that_prefetches(machine, valkey, store, threads):
    batch_slots(client := machine(valkey, timeout=0.1), 1)
    inner, both = store.put("inner", DATA[:9]), threading.Barrier(2, timeout=WAIT)

    def prefetch_inner(path, offset, size):
        if path != "inner":
            both.wait()
            threads.submit(client.prefetch, inner).result(WAIT)

    store.before_read = prefetch_inner
    client.prefetch([store.put(name, DATA[:9]) for name in "ab"])
    until(lambda: len(valkey.block_keys()) == 3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_blocks_are_written_and_read_within_the_memory_bound(valkey):
    script = """
        import sys

        store, data = FakeStore(), b"x" * 2**25
        client = store.client(block_size="16MiB", max_bytes="128MiB", shared_cache=sys.argv[1])
        idle = mib("VmRSS")
        for number in range(6):
            client.prefetch([store.put(f"{number}{name}", data) for name in "ab"])
        print(mib("VmHWM") - idle)
    """
    for _ in "cold", "warm":
        assert (
            int(subprocess.check_output([sys.executable, "-c", textwrap.dedent(MEASURING + script), valkey.url]))
            <= 128 + 100
        )
        assert len(valkey.block_keys()) == 24
