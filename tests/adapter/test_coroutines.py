"""fsspec's coroutines on the adapter."""

import asyncio
import inspect
import threading

import fsspec
import pytest
from fsspec.asyn import AsyncFileSystem, sync
from fsspec.implementations.dirfs import DirFileSystem

import warmfs
from tests.servers.fake_store import WAIT, pattern
from warmfs._fsspec import WarmFileSystem
from warmfs._loop.offload import MOST_CALLS

DATA = pattern(2**20)
BUILT_ON_OURS = {"_size", "_sizes", "_process_limits"}


@pytest.fixture
def fs(default_client, store):
    default_client.register("fake", store.plugin())
    return WarmFileSystem(asynchronous=True)


def test_no_inherited_coroutine_could_swallow_an_error():
    names = {name for name, each in vars(AsyncFileSystem).items() if inspect.iscoroutinefunction(each)} | {"_walk"}
    assert {name for name in names if getattr(WarmFileSystem, name) is getattr(AsyncFileSystem, name)} <= BUILT_ON_OURS


def test_ranges_are_read_in_parallel_with_errors_in_place(fs, store):
    paths = [store.put(f"f{number}", DATA).replace("://", "/") for number in range(40)]
    together = threading.Barrier(len(paths) - 1)
    store.before_read = lambda *request: together.wait(WAIT)
    del store.files["f7"]
    results = asyncio.run(fs._cat_ranges(paths, 5, 10))
    assert isinstance(results.pop(7), FileNotFoundError)
    assert results == [DATA[5:10]] * 39
    with pytest.raises(FileNotFoundError):
        asyncio.run(fs._cat_ranges(paths, 5, 10, on_error="raise"))


@pytest.mark.parametrize(("start", "end"), [(None, None), (-5, None), (3, -3), (9, 2), (2**21, None)])
def test_a_slice_is_read_as_python_slices(fs, store, start, end):
    store.put("f", DATA)
    assert asyncio.run(fs._cat_file("warm://fake/f", start, end)) == DATA[start:end]


@pytest.mark.parametrize("name", ["_exists", "_isfile", "_isdir", "_info", "_cat_file"])
def test_a_refusal_is_raised(fs, store, name):
    def refuse(*request):
        raise PermissionError(13, "refused")

    store.before_stat = store.before_read = refuse
    store.put("f", DATA)
    with pytest.raises(PermissionError):
        asyncio.run(getattr(fs, name)("fake/f"))


def test_files_are_written_listed_read_and_removed(fs, tmp_path):
    async def use(top):
        await fs._pipe_file(f"{top}/a/one", b"1")
        async with await fs.open_async(f"{top}/a/two", "wb") as file:
            await file.write(DATA)
            await file.flush()
        async with await fs.open_async(f"{top}/a/two") as file:
            file.seek(5)
            assert (await file.read(5), file.tell(), file.size) == (DATA[5:10], 10, len(DATA))
            assert await file.readline() == DATA[10 : DATA.index(b"\n", 10) + 1]
        assert await fs._cat(f"{top}/a/*") == {f"{top}/a/one": b"1", f"{top}/a/two": DATA}
        assert await fs._find(top) == await fs._ls(f"{top}/a", detail=False) == [f"{top}/a/one", f"{top}/a/two"]
        assert [files async for _, _, files in fs._walk(top)] == [[], ["one", "two"]]
        await fs._rm(f"{top}/a", recursive=True, batch_size=4)

    asyncio.run(use(f"file{tmp_path}"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("theirs", [False, True])
@pytest.mark.parametrize("ours", [{}, {"asynchronous": True}])
def test_fsspecs_wrappers_take_it_in_either_mode(fs, store, theirs, ours):
    store.put("d/f", DATA)
    references = fsspec.filesystem(
        "reference", fo={"k": ["warm://fake/d/f", 5, 5]}, remote_options=ours, asynchronous=theirs
    )
    folder = DirFileSystem("fake/d", WarmFileSystem(**ours), asynchronous=theirs)
    assert asyncio.run(references._cat_file("k")) == folder.cat_file("f", 5, 10) == DATA[5:10]


def test_plain_methods_stay_on_the_callers_thread_and_coroutines_run_on_any_loop(fs, store):
    store.put("f", DATA)

    async def plain_call_inside_a_loop():
        return fs.cat_file("fake/f")

    assert sync(fs.loop, plain_call_inside_a_loop) == sync(fs.loop, fs._cat_file, "fake/f") == DATA


def test_a_writer_that_is_dropped_unclosed_leaves_the_old_file_and_does_not_wait(fs, default_client, gate):
    class Upload:
        write = staticmethod(len)
        commit = staticmethod(lambda: ends.append("commit"))
        abort = staticmethod(lambda: (gate(), ends.append("abort")))

    class Writable(warmfs.FileSystem):
        stat = read = create = staticmethod(lambda *_, **__: Upload)

    async def write_half():
        await (await fs.open_async("some/f", "wb")).write(b"half")

    ends = []
    default_client.register("some", Writable)
    with pytest.warns(RuntimeWarning, match="never closed"):  # noqa: PT031
        asyncio.run(write_half())
        gate.wait_for()
        gate.open()
        fs.exists("memory/f")  # waits for dropped writers
    assert ends == ["abort"]


def test_calls_that_are_stuck_on_one_host_leave_threads_for_another(fs, store, gate):
    async def use():
        stuck = [asyncio.create_task(fs._du(f"fake/stuck/{number}")) for number in range(2 * MOST_CALLS)]
        await asyncio.to_thread(gate.wait_for, MOST_CALLS)
        assert await asyncio.wait_for(fs._cat(["fake/well/f"]), WAIT / 2) == {"fake/well/f": DATA}
        gate.open()
        await asyncio.gather(*stuck)

    store.put("well/f", DATA)
    fs.du = gate
    asyncio.run(use())
