"""The coroutines give what the plain calls do."""

import asyncio
import collections
import contextvars
import gzip
import inspect
import itertools
import subprocess
import sys
import threading

import pytest

import warmfs
from tests.servers.fake_store import WAIT, pattern
from warmfs import _default
from warmfs._loop.offload import MOST_CALLS
from warmfs.cache.spans import RANGES_AT_ONCE, merged_spans

BLOCK = 2**16
DATA = pattern(100 * BLOCK + 5)
NO_IO = {"serve", "configure", "get_option", "list_options", "metrics", "register", "schemes", "unregister", "close"}


@pytest.fixture(params=["cached", "local"])
def uri(request, store, tmp_path):
    (tmp_path / "f").write_bytes(DATA)
    return store.put("f", DATA) if request.param == "cached" else tmp_path / "f"


def test_each_call_that_does_io_is_there_with_the_same_arguments():
    for name in {name for name in vars(warmfs.Client) if not name.startswith("_")} - NO_IO:
        ours, plain = (inspect.signature(getattr(each, name)).parameters for each in (warmfs.aio, warmfs))
        assert list(ours) == list(plain) if name == "read_many" else ours == plain, name  # it takes more types


def test_asyncio_is_loaded_only_when_aio_is_named():
    program = "import sys, warmfs; assert 'asyncio' not in sys.modules; warmfs.aio.read; hasattr(warmfs, 'io') and 1/0"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


async def test_the_functions_use_the_default_client(store, client, monkeypatch):
    monkeypatch.setitem(_default._default, None, client)
    assert await warmfs.aio.read(store.put("f", DATA), 5, 10) == client.read("fake://f", 5, 10) == DATA[5:15]
    assert len(store.reads) == 1


async def test_reads(aio, uri):
    assert await aio.read(uri, 7 * BLOCK, 10) == DATA[7 * BLOCK :][:10]
    assert await aio.read_ranges(uri, [(90 * BLOCK, 5), (3, 0), (1, 4)]) == [DATA[90 * BLOCK :][:5], b"", DATA[1:5]]
    assert [await aio.read(uri), await aio.read(uri, len(DATA) - 2), await aio.read(uri, 4, 0)] == [
        DATA,
        DATA[-2:],
        b"",
    ]
    assert (await aio.stat(uri)).size == len(DATA)
    assert [await aio.exists(uri), await aio.isfile(uri), await aio.isdir(uri)] == [True, True, False]


async def test_errors(aio, uri):
    assert not await aio.exists(f"{uri}.absent")
    for call in aio.read, aio.stat, aio.open, aio.prefetch:
        with pytest.raises(warmfs.NotFoundError, match=r"f\.absent"):
            await call(f"{uri}.absent")
    with pytest.raises(warmfs.OutOfRangeError):
        await aio.read(uri, len(DATA), 1)
    for call in aio.read(uri, -1), aio.read(5), aio.write(uri, "text"), aio.open(uri, "r+"), aio.open(uri, colour=1):
        with pytest.raises(warmfs.InvalidArgumentError):
            await call
    with pytest.raises(warmfs.UnsupportedError, match="unknown scheme"):
        await aio.read("nothing://f")


async def test_a_closed_client_is_refused(aio, client, uri):
    await aio.stat(uri)
    client.close()
    with pytest.raises(warmfs.FailedPreconditionError, match="closed"):
        await aio.read(uri)


def test_only_a_client_can_be_wrapped():
    with pytest.raises(warmfs.InvalidArgumentError, match="not dict"):
        warmfs.aio.AsyncClient({"s3": {}})


async def test_a_read_starts_over_if_the_file_changes(aio, store):
    await aio.read(uri := store.put("f", DATA), 0, 1)
    store.put("f", new := DATA[::-1])
    assert await aio.read(uri) == new


async def test_changes_and_listings(aio, tmp_path):
    top = f"file://{tmp_path}"
    await aio.makedirs(f"{top}/a/b")
    await aio.mkdir(f"{top}/skipped")
    await aio.write(f"{top}/a/one", b"1")
    await aio.copy(src=f"{top}/a/one", dst=f"{top}/skipped/two")
    await aio.rename(f"{top}/a/one", f"{top}/a/three")
    assert await aio.listdir(f"{top}/a") == ["b", "three"]
    assert await aio.glob(f"{top}/*/t*") == [f"{top}/a/three", f"{top}/skipped/two"]
    walked = []
    async for parent, folders, files in aio.walk(top):
        folders[:] = [name for name in folders if name != "skipped"]
        walked.append((parent.removeprefix(top), files))
    assert walked == [("", []), ("/a", ["three"]), ("/a/b", [])]
    await aio.remove(f"{top}/a/three")
    await aio.rmdir(f"{top}/a/b")
    await aio.rmtree(f"{top}/skipped")
    assert [path.name for path in tmp_path.rglob("*")] == ["a"]


async def test_prefetch_and_invalidate(aio, client, store):
    await aio.prefetch(uri := store.put("f", DATA))
    assert client.metrics().value("cached_bytes") == len(DATA)
    await aio.invalidate(uri)
    assert client.metrics().value("cached_bytes") == 0


async def test_a_plugin_sees_the_tasks_context(aio, store):
    variable, seen = contextvars.ContextVar("user"), []
    store.before_stat = lambda path: seen.append(variable.get())
    variable.set("me")
    await aio.stat(store.put("f", DATA))
    assert seen == ["me"]


@pytest.mark.parametrize("compressed", [False, True])
async def test_waiting_reads_hold_no_thread(aio, client, store, gate, compressed):
    async def read(number):
        if not compressed:
            return await aio.read(store.put(f"f{number}", b"%d" % number))
        async with aio.open(store.put(f"f{number}", gzip.compress(b"%d" % number)), compression="gzip") as file:
            return await file.read()

    client.configure(max_connections=2)
    await aio.stat(store.put("first", b""))
    store.before_read, threads = gate, len(sys._current_frames())
    reads = [asyncio.create_task(read(number)) for number in range(500)]
    while client.metrics().value("lookups_total", tier="stat") <= len(reads):
        await asyncio.sleep(0)
    assert len(sys._current_frames()) <= threads + 4
    gate.open()
    assert await asyncio.gather(*reads) == [b"%d" % number for number in range(500)]


async def test_calls_on_threads_are_bounded_and_one_slow_host_does_not_hold_up_another(aio, client, gate):
    class Slow(warmfs.FileSystem):
        stat = read = staticmethod(lambda *_: None)

        def scandir(self, path, *, prefix=""):
            inside.append(path)
            path == "slow" and gate()
            return iter([("name", warmfs.FileInfo(size=0))])

    inside = []
    client.register("some", Slow)
    listings = [asyncio.create_task(aio.listdir("some://slow")) for _ in range(2 * MOST_CALLS)]
    await asyncio.to_thread(gate.wait_for, MOST_CALLS)
    assert await aio.listdir("some://quick") == ["name"]
    assert inside.count("slow") == MOST_CALLS
    gate.open()
    assert await asyncio.gather(*listings) == [["name"]] * len(listings)


async def test_reads_that_never_wait_let_other_tasks_run(aio, store, monkeypatch):
    await aio.prefetch(uri := store.put("f", DATA))
    monkeypatch.setattr("warmfs._loop.loops._LONGEST_TURN", -1)
    async with aio.open(uri) as file:
        for read in file.read(10), file.readline(), file.readline(), aio.read(uri):
            asyncio.get_running_loop().call_soon((ran := threading.Event()).set)
            await read
            assert ran.is_set()


async def test_tasks_that_never_wait_share_one_turn(aio, store, monkeypatch):
    async def work(file):
        for offset in range(200):
            reads.append(await file.pread(offset, 1))

    reads, longest = [], 0
    monkeypatch.setattr("warmfs._loop.loops.monotonic", lambda: len(reads) * 1e-5)  # so a turn is 100 reads
    monkeypatch.setattr("warmfs._loop.loops._turn.began", 0)
    await aio.prefetch(uri := store.put("f", DATA))
    async with aio.open(uri) as file:
        workers = asyncio.gather(*(work(file) for _ in range(50)))
        while not workers.done():
            before = len(reads)
            await asyncio.sleep(0)
            longest = max(longest, len(reads) - before)
    assert longest <= 300


async def test_a_fragment_on_disk_is_a_hit(store, make_client, tmp_path):
    uri = store.put("f", data := DATA[:400_000])
    for _ in range(2):
        with store.client(make_client, cache_dir=str(tmp_path)) as client:
            assert await warmfs.aio.AsyncClient(client).read(uri, 100_000, 100) == data[100_000:100_100]
    assert len(store.reads) == 1


def test_several_loops_and_a_thread_share_one_fetch(aio, client, store, gate):
    uri, results, store.before_read = store.put("f", DATA[:BLOCK]), [], gate
    calls = [lambda: asyncio.run(aio.read(uri))] * 3 + [lambda: client.read(uri)]
    threads = [threading.Thread(target=lambda call=call: results.append(call())) for call in calls]
    for thread in threads:
        thread.start()
    gate.wait_for()
    gate.open()
    for thread in threads:
        thread.join()
    assert (results, len(store.reads)) == ([DATA[:BLOCK]] * 4, 1)


async def test_many_files_are_read_in_order_and_an_error_comes_in_its_turn(fake_bucket, make_client):
    async def names():
        for uri in [*uris, "fake://b/missing", "fake://b/missing too"]:
            yield uri

    aio, uris, bodies = warmfs.aio.AsyncClient(fake_bucket.client(make_client)), fake_bucket.fill("b/{}", 100), []
    together = threading.Barrier(8)
    fake_bucket.before_read = lambda path, *_: f"fake://{path}" in uris[:8] and together.wait(WAIT)
    with pytest.raises(FileNotFoundError, match=r"missing:"):  # noqa: PT012
        async for body in aio.read_many(names()):
            bodies.append(body)
    assert bodies == [body async for body in aio.read_many(uris)] == list(map(fake_bucket.data, uris))


async def test_a_loop_over_scandir_is_read_ahead(fake_bucket, make_client):
    client, uris = fake_bucket.client(make_client), fake_bucket.fill("b/{}", 300)
    aio = warmfs.aio.AsyncClient(client)
    assert [await aio.read(uri) async for uri, _ in aio.scandir("fake://b")] == list(map(fake_bucket.data, uris))
    assert client.metrics().value("fetched_bytes_total", reason="guess") >= 250 * 1000


async def test_very_many_ranges_are_checked_and_sorted_between_other_tasks(aio, store, monkeypatch):
    class Ranges(list):
        def __iter__(self):
            return (taken.append(turns) or each for each in super().__iter__())

    def merged(batch, *arguments):
        longest.append(len(batch))
        return merged_spans(batch, *arguments)

    ranges, taken, longest, turns = Ranges((at * 7919 % len(DATA), 3) for at in range(5000)), [], [], 0
    monkeypatch.setattr("warmfs._loop.loops._LONGEST_TURN", -1)
    monkeypatch.setattr("warmfs.cache.block_reader.merged_spans", merged)
    reading = asyncio.create_task(aio.read_ranges(store.put("f", DATA), ranges))
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)
    assert max(*collections.Counter(taken).values(), *longest) == RANGES_AT_ONCE
    assert reading.result() == [DATA[at : at + 3] for at, _ in ranges]


async def test_a_long_decompressed_read_that_is_cancelled_at_any_point_loses_nothing(aio, store):
    async with aio.open(store.put("f", gzip.compress(DATA, 0)), compression="gzip") as file:
        assert await file.read(5) == DATA[:5]
        for turns in itertools.count(1):
            reading = asyncio.create_task(file.read(len(DATA) - 10))
            for _ in range(turns):
                await asyncio.sleep(0)
            if not reading.cancel():
                break
            await asyncio.wait([reading])
            assert file.tell() == 5
        assert (reading.result(), await file.read()) == (DATA[5:-5], DATA[-5:])
