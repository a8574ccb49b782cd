"""The garbage collector may run a finaliser on any thread, anywhere."""

import io

import pytest

from tests.processes.programs import DATA, run
from tests.servers.faulty import Fault


def test_h5py_objects_in_cycles_do_not_hang_a_read(faulty):
    h5py, numpy = pytest.importorskip("h5py"), pytest.importorskip("numpy")
    with h5py.File(image := io.BytesIO(), "w") as file:
        for number in range(6):
            file.create_dataset(str(number), data=numpy.arange(40_000) + number, chunks=(5000,))
    program = """
        import h5py

        client = warmfs.Client(block_size="16KiB")
        client.stat(url)
        gc.freeze()  # keeps each collection short
        gc.set_threshold(1, 1, 1)
        with h5py.File(client.open(url)) as file:
            for number in range(6):
                dataset = file[str(number)]
                cycle = [file[str(number)], file["/"]]
                cycle.append(cycle)
                del cycle
                print(dataset[:].sum())
    """
    sums = run(program, url=faulty.put("f.h5", image.getvalue())).split()
    assert sums == [str(sum(range(number, 40_000 + number))) for number in range(6)]


@pytest.mark.parametrize("ranges", [True, False])
def test_handles_may_be_finalised_inside_any_of_the_locks(ranges):
    program = """
        import weakref
        from tests.servers.fake_store import FakeStore
        from warmfs.core.sync.locks import Mutex

        store = FakeStore(ranges=ranges, versions=ranges)
        client, url = store.client(block_size=BLOCK), store.put("f", DATA)
        gc.disable()
        gc.freeze()
        entered, enter = [], Mutex.run

        def collecting(guard, action, *arguments):
            return enter(guard, lambda: (entered.append(gc.collect()), action(*arguments))[1])

        for mode in ["rb", "r"] * 3:
            cycle = [client.open(url, mode, encoding=None if "b" in mode else "latin-1")]
            cycle[0].read(3 * BLOCK)
            cycle.append(cycle)
            dropped = weakref.ref(cycle[0])
            Mutex.run = collecting
            del cycle
            client.invalidate()
            assert dropped() is None and client.read(url) == DATA
            Mutex.run = enter
        print(any(entered))
    """
    assert run(program, ranges=ranges) == "True"


STOP_THIS_THREAD = """
        class Garbage:
            def __del__(self):
                stopped.set()
                with held_by_the_reader:
                    pass

        def stop_this_thread():
            garbage = Garbage()
            garbage.cycle = garbage
            del garbage
            gc.collect()

        gc.disable()
        held_by_the_reader, stopped = threading.Lock(), threading.Event()
"""


@pytest.mark.parametrize("call", ["file.read(4 * BLOCK)", "client.open(other).read()", "client.read(other)"])
@pytest.mark.slow
def test_a_reader_reads_for_itself_while_the_only_fetch_is_stopped_and_shares_again_afterwards(call):
    program = f"""{STOP_THIS_THREAD}
        from tests.servers.fake_store import FakeStore

        store, main, own_reads = FakeStore(), threading.get_ident(), []
        client = store.client(block_size=BLOCK, readahead="off", max_connections=1)
        file, other = client.open(store.put("f", DATA)), store.put("g", DATA[BLOCK : 5 * BLOCK])
        file.read(BLOCK)
        store.before_read = lambda *request: (
            own_reads.append(request) if threading.get_ident() == main else stopped.is_set() or stop_this_thread()
        )
        with held_by_the_reader:
            assert {call} == DATA[BLOCK : 5 * BLOCK] and stopped.is_set()
            client.prefetch([other])
            assert client.stat(other).size == 4 * BLOCK
        print(own_reads[0][2] // BLOCK)
        while not gc.collect() and warmfs.core.process.collector.is_stalled():
            time.sleep(0.001)
        own_reads.clear()
        assert file.pread(9 * BLOCK, 9) == DATA[9 * BLOCK :][:9] and not own_reads
    """
    assert run(program) == "4"


@pytest.mark.parametrize("read", ["client.read(url)", "asyncio.run(warmfs.aio.AsyncClient(client).read(url))"])
def test_a_reader_stops_asking_for_fetches_that_give_up_on_a_stopped_threads_lock(tmp_path, read):
    program = f"""{STOP_THIS_THREAD}
        import asyncio, warmfs.aio
        from tests.servers.fake_store import FakeStore
        from warmfs.cache.disk import locks

        store = FakeStore()
        client = store.client(block_size=BLOCK, cache_dir=folder)
        client.read(store.put("first", DATA))
        with held_by_the_reader:
            background(locks._mutex.run, stop_this_thread)
            stopped.wait()
            for url in store.put("f", DATA), store.put("g", DATA):  # the first of them discovers the stall
                print({read} == DATA)
    """
    assert run(program, folder=str(tmp_path)).split() == ["True", "True"]


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_reader_finishes_wherever_the_collector_stops_another_thread(faulty, tmp_path, seed, ranges):
    faulty.always(Fault(ignore_range=not ranges))
    program = f"""{STOP_THIS_THREAD}
        import _thread

        start_new_thread, steps = _thread.start_new_thread, iter(range(random.Random(seed).randrange(1, 4000)))

        def stop_somewhere(frame, event, argument):
            if next(steps, None) is None and not stopped.is_set():
                stop_this_thread()

        def start_profiled(action, arguments):
            return start_new_thread(lambda: sys.setprofile(stop_somewhere) or action(*arguments), ())

        with warmfs.Client() as client:
            client.stat(url)  # imports the plugin
        _thread.start_new_thread = start_profiled
        client = warmfs.Client(block_size=BLOCK, max_connections=4, cache_dir=folder if seed % 2 else None)
        with held_by_the_reader:
            while not stopped.is_set():
                client.invalidate()
                with client.open(url) as file:
                    assert b"".join(iter(lambda: file.read(50_000), b"")) == DATA
            assert client.read(url) == DATA
        print(client.read(url) == DATA)
    """
    assert run(program, url=faulty.put("f", DATA), seed=seed, ranges=ranges, folder=str(tmp_path)) == "True"
