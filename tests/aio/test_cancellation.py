"""A task that is cancelled, at any stage, harms no other reader and leaves nothing behind."""

import asyncio
import gzip
import threading

import pytest

import warmfs
from tests.servers.fake_store import WAIT, FakeStore, pattern

BLOCK = 2**16
DATA = pattern(100 * BLOCK)


async def cancel_at(gate, call):
    task = asyncio.ensure_future(call)
    await asyncio.to_thread(gate.wait_for)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def at_rest(client):
    engine = client._runtime.engine
    while engine.scheduler.slots.held or engine.memory.arriving:
        await asyncio.sleep(0.001)
    return not any(block.leases for block in engine.memory.blocks())


STAGES = {
    "the stat": ("before_stat", lambda path: True),
    "the first request": ("before_read", lambda path, offset, size: True),
    "the first body": ("before_piece", lambda path, offset: offset == BLOCK // 2),
    "a later request": ("before_read", lambda path, offset, size: offset > 0),
    "a later body": ("before_piece", lambda path, offset: offset == len(DATA) - BLOCK // 2),
}


@pytest.mark.parametrize("stage", STAGES)
async def test_another_reader_of_the_same_file_goes_on(make_client, gate, stage):
    store, (hook, is_stage) = FakeStore(piece=BLOCK // 2), STAGES[stage]
    aio = warmfs.aio.AsyncClient(client := store.client(make_client, block_size=BLOCK))
    uri = store.put("f", DATA)
    setattr(store, hook, lambda *request: is_stage(*request) and gate())
    first = asyncio.create_task(aio.stat(uri) if hook == "before_stat" else aio.read(uri))
    await asyncio.to_thread(gate.wait_for)
    second = asyncio.create_task(aio.read(uri))
    for _ in range(10):
        await asyncio.sleep(0)
    first.cancel()
    await asyncio.wait([first])
    gate.open()
    assert (first.cancelled(), await second, await at_rest(client)) == (True, DATA, True)


async def test_a_read_that_is_still_queued_is_never_sent(aio, client, store, gate):
    client.configure(max_connections=1)
    store.before_read = gate
    first = asyncio.create_task(aio.read(store.put("site/first", b"1")))
    await asyncio.to_thread(gate.wait_for)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(aio.read(store.put("site/queued", b"2")), 0.01)
    gate.open()
    assert (await first, await at_rest(client)) == (b"1", True)
    assert [path for path, _, _ in store.reads] == ["site/first"]


@pytest.mark.parametrize("method", ["read", "readline"])
@pytest.mark.parametrize("options", [{}, {"mode": "r"}, {"compression": "gzip"}], ids=["binary", "text", "gzip"])
async def test_a_cancelled_read_loses_no_byte(aio, store, gate, options, method):
    line = DATA.hex().encode()
    uri = store.put("f", gzip.compress(line, 1) if "compression" in options else line)
    store.before_read = lambda path, offset, size: offset + size > 20 * BLOCK and gate()
    async with aio.open(uri, readahead="off", **options) as file:
        start = await file.read(5)
        await cancel_at(gate, getattr(file, method)())
        gate.open()
        assert file.tell() == 5
        assert start + await file.read() == (line.decode() if "mode" in options else line)


async def test_a_cancelled_prefetch_stops(aio, client, store, gate):
    client.configure(max_bytes=32 * BLOCK)
    store.before_read = gate
    await cancel_at(gate, aio.prefetch(store.put("large", DATA * 8)))
    gate.open()
    await aio.prefetch(store.put("as long again", DATA * 8))
    assert sum(size for path, _, size in store.reads if path == "large") < 2 * len(DATA)


@pytest.fixture
def upload(client, gate):
    class Upload:
        """Is its own plugin's writer. `events` lists its calls, of which `slow` waits at the gate."""

        def __init__(self):
            self.events, self.slow, self.ended = [], None, threading.Event()

        def note(self, event):
            event == self.slow and gate()
            self.events.append(event)
            event in ("commit", "abort") and self.ended.set()
            return self

        def write(self, data):
            self.note("write")

        def commit(self):
            self.note("commit")

        def abort(self):
            self.note("abort")

    class Uploads(warmfs.FileSystem):
        stat = read = staticmethod(lambda *_: None)

        def create(self, path, *, exclusive):
            return upload.note("create")

    client.register("up", Uploads)
    return (upload := Upload())


@pytest.mark.parametrize(
    "events", [["create", "abort"], ["create", "write", "abort"], ["create", "write", "commit"]], ids=" ".join
)
async def test_a_cancelled_write_is_all_or_nothing(aio, upload, gate, events):
    upload.slow = "commit" if "commit" in events else events[-2]
    await cancel_at(gate, aio.write("up://f", DATA[: 2**20]))
    gate.open()
    assert upload.ended.wait(WAIT)
    assert upload.events == events


async def test_a_file_is_never_committed_after_one_of_its_writes_was_cancelled(aio, upload, gate):
    file, upload.slow = await aio.open("up://f", "wb"), "write"
    await cancel_at(gate, file.write(DATA[: 2**20]))
    gate.open()
    for call in file.write(b"more"), file.close():
        with pytest.raises(warmfs.FailedPreconditionError, match="cancelled"):
            await call
    assert upload.events == ["create", "write", "abort"]


def test_a_loop_that_is_closed_under_its_readers_harms_no_other(aio, client, store, gate, capfd):
    loop, store.before_read = asyncio.new_event_loop(), gate
    loop.set_exception_handler(lambda *_: None)  # it would report the task that it lost
    task = loop.create_task(aio.read(uri := store.put("f", DATA)))
    loop.run_until_complete(asyncio.to_thread(gate.wait_for))
    loop.close()
    gate.open()
    assert (client.read(uri), task.done(), capfd.readouterr().err) == (DATA, False, "")
