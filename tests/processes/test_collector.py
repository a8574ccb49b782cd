"""The garbage collector may run a finaliser on any thread, anywhere."""

import io

import pytest

from tests.processes.programs import DATA, run


def test_h5py_objects_in_cycles_do_not_hang_a_read(faulty):
    h5py, numpy = pytest.importorskip("h5py"), pytest.importorskip("numpy")
    with h5py.File(image := io.BytesIO(), "w") as file:
        for number in range(6):
            file.create_dataset(str(number), data=numpy.arange(40_000) + number, chunks=(5000,))
    program = """
        import h5py

        client = warmfs.Client(block_size="16KiB")
        client.stat(url)
        set_patience(0.05)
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
        set_patience(60)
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


def test_a_reader_takes_over_a_whole_run_within_two_seconds_when_all_other_threads_are_frozen(faulty):
    program = """
        client = warmfs.Client(block_size=BLOCK, readahead="off", max_connections=1)
        main, frozen = threading.get_ident(), threading.Event()
        file = client.open(url)
        file.read(BLOCK)

        from warmfs.cache.fetch.fetch import Fetch
        from warmfs.cache.fetch.range_fetch import RangeFetch
        from warmfs.core.sync import locks

        receive, perform, takeovers = RangeFetch._receive, Fetch.perform, []

        def freeze(run, *arguments):  # with the only thread, slot and connection
            if threading.get_ident() != main:
                frozen.set()
                threading.Event().wait()
            receive(run, *arguments)

        def note(job):
            if threading.get_ident() == main:
                takeovers.append(len(job.flights))
            perform(job)

        RangeFetch._receive, Fetch.perform = freeze, note
        assert locks.STALL_TIMEOUT < 2
        set_patience(0.3)
        assert file.read(4 * BLOCK) == DATA[BLOCK : 5 * BLOCK] and frozen.is_set()
        print(takeovers)
    """
    assert run(program, url=faulty.put("f", DATA)) == "[4]"


@pytest.mark.parametrize("seed", range(3))
def test_a_reader_finishes_wherever_the_other_threads_freeze(faulty, seed):
    program = """
        from warmfs.cache.fetch.scheduler import Scheduler

        client, dice, frozen = warmfs.Client(block_size=BLOCK, max_connections=4), random.Random(seed), []
        client.stat(url)
        client.invalidate()
        set_patience(0.05)
        work = Scheduler._work

        def freeze_somewhere(workers, *arguments):
            steps = iter(range(dice.randrange(1, 500)))

            def step(frame, event, argument):
                if next(steps, None) is None:
                    frozen.append(frame)
                    threading.Event().wait()

            sys.setprofile(step)
            work(workers, *arguments)

        Scheduler._work = freeze_somewhere
        with client.open(url) as file:
            assert b"".join(iter(lambda: file.read(50_000), b"")) == DATA
        print(bool(frozen))
    """
    assert run(program, url=faulty.put("f", DATA), seed=seed) == "True"
