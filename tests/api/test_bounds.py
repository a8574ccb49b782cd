"""Memory and bookkeeping do not grow with the number of handles or files."""

import gc
import subprocess
import sys
import sysconfig
import textwrap

import pytest

from tests.processes.programs import MEASURING, finish, started
from tests.servers.fake_store import pattern
from tests.servers.faulty import Fault
from warmfs.cache.memory.blocks import CachedFile

MIB = 2**20
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
needs_the_usual_allocator = pytest.mark.skipif(
    IS_FREE_THREADED, reason="free-threaded builds keep more of a freed heap"
)
reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@reads_proc
@needs_the_usual_allocator
def test_500_handles_grow_the_process_by_at_most_the_budget_plus_100_mib():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from tests.servers.fake_store import FakeStore, pattern

        def kib(name):
            return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))

        store, data = FakeStore(), pattern(2**22)
        client, idle = store.client(max_bytes="64MiB"), kib("VmRSS")
        files = [client.open(store.put(f"f{number}", data)) for number in range(500)]
        with ThreadPoolExecutor(16) as pool:
            for step in range(3):
                assert all(pool.map(lambda file: file.read(2**19) == data[step << 19 : step + 1 << 19], files))
        print((kib("VmHWM") - idle) // 1024)
    """
    assert int(subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)])) <= 164


def test_20_files_read_in_turn_fetch_about_what_is_read(store, make_client):
    client, data = store.client(make_client, max_bytes="4MiB", block_size="16KiB"), pattern(MIB)
    files = [client.open(store.put(f"f{number}", data)) for number in range(20)]
    for offset in range(0, MIB, 4096):
        assert all(file.read(4096) == data[offset : offset + 4096] for file in files)
    assert store.bytes_asked <= 21 * MIB


def test_bookkeeping_for_tiny_objects_levels_off(store, make_client):
    client = store.client(make_client, max_bytes="300KiB", stat_max_entries=100)
    for number in range(3000):
        assert client.read(store.put(f"tiny{number}", b"x")) == b"x"
    gc.collect()
    assert sum(isinstance(each, CachedFile) and "tiny" in each.key.path for each in gc.get_objects()) <= 310
    store.stats.clear()
    client.stat("fake://tiny2999")
    client.stat("fake://tiny2800")
    assert store.stats == ["tiny2800"]


def growth(program, **values):
    """What a program prints, which is by how many MiB it grew."""
    with started(MEASURING + program, **values) as process:
        return int(finish(process, 55))


@reads_proc
@pytest.mark.parametrize("small", [100_000, pytest.param(3000, marks=needs_the_usual_allocator)])
@pytest.mark.slow
def test_large_files_that_replace_small_ones_reuse_their_memory(small):
    program = """
        store, large = FakeStore(), DATA * 8
        client = store.client(max_bytes="128MiB", readahead="off", stat_max_entries=10)
        uris = [store.put(f"small{number}", memoryview(large)[:small]) for number in range(128 * MIB // (small + 2000))]
        idle = mib("VmRSS")
        client.prefetch(uris)
        client.prefetch(store.put(f"large{number}", large) for number in range(12))
        print(mib("VmHWM") - idle)
    """
    assert growth(program, small=small) <= 128 + (100 if IS_FREE_THREADED else 80)


@reads_proc
def test_blocks_that_arrive_behind_a_stalled_request_stay_within_the_budget():
    program = """
        store, data, dice, never = FakeStore(), DATA * 16, random.Random(0), threading.Event()
        store.before_read = lambda *request: dice.random() < 0.05 and never.wait(0.3)
        client, idle = store.client(max_bytes="64MiB"), mib("VmRSS")
        client.prefetch(store.put(f"f{number}", data) for number in range(32))
        assert store.bytes_asked < 1.2 * 32 * len(data)
        print(mib("VmHWM") - idle)
    """
    assert growth(program) <= 164


@reads_proc
@pytest.mark.parametrize("scheme", ["fake", "file"])
@pytest.mark.slow
def test_idle_handles_with_the_cache_off_keep_little(scheme, tmp_path):
    (tmp_path / "f").write_bytes(pattern(MIB))
    program = """
        store = FakeStore()
        client, idle = store.client(max_bytes=0), mib("VmRSS")
        uri = store.put("f", DATA) if scheme == "fake" else path
        files = [client.open(uri) for _ in range(3000)]
        assert all(file.read(9) == DATA[:9] for file in files)
        print(mib("VmHWM") - idle)
    """
    assert growth(program, scheme=scheme, path=str(tmp_path / "f")) <= 80


def test_stat_results_count_against_the_budget(store, simulated_client):
    client, name = simulated_client(max_bytes="8MiB", stat_max_age="1h"), "n" * 10_000
    client.read(store.put("f", pattern(7 * MIB)))
    for number in range(3000):
        client.stat(store.put(f"{name}{number}", b""))
    assert client.metrics().value("cached_bytes") <= 6 * MIB
    store.stats.clear()
    for number in (2999, 1500, 0):
        client.stat(f"fake://{name}{number}")
    assert store.stats == [f"{name}0"]


def test_handles_on_a_server_without_ranges_keep_few_connections(faulty, make_client):
    faulty.always(Fault(ignore_range=True))
    client, data = make_client(block_size=1024, max_bytes="64KiB"), pattern(70_000)
    files = [client.open(faulty.put(f"f{number}", data)) for number in range(300)]
    assert all(file.read(9) == data[:9] for file in files)
    assert faulty.wait_for_open(128)
    assert files[0].read() == data[9:]


@reads_proc
@pytest.mark.parametrize("limit_first", [True, False])
def test_a_limit_on_address_space_gives_a_smaller_cache_and_right_bytes(limit_first):
    program = """
        store, data = FakeStore(), DATA * 32
        client = None if limit_first else store.client(max_bytes="2GiB")
        resource.setrlimit(resource.RLIMIT_AS, ((mib("VmSize") + 1024) * MIB,) * 2)
        client = client or store.client(max_bytes="2GiB")
        store.before_read = lambda *request: threading.Event().wait(0.005)
        client.prefetch(uris := [store.put(f"f{number}", data) for number in range(20)])
        assert client.read(uris[0]) == data
        bytes(256 * MIB)  # the program still has room
        print(client.metrics().value("cached_bytes") // MIB)
    """
    assert 16 <= growth(program, limit_first=limit_first) <= 512


@reads_proc
def test_with_few_threads_to_be_had_a_slow_host_delays_no_other_and_the_cache_grows_back():
    program = """
        store, never, slow = FakeStore(), threading.Event(), threading.Semaphore(0)
        client = store.client(max_bytes="512MiB")
        store.before_read = lambda path, *request: path.startswith("slow/") and (slow.release() or never.wait())
        stuck = [store.put(f"slow/{number}", b"x") for number in range(4)]
        for uri in stuck:
            background(client.read, uri)
            slow.acquire()
        resource.setrlimit(resource.RLIMIT_AS, ((mib("VmSize") + 400) * MIB, resource.RLIM_INFINITY))
        assert client.read(store.put("good/f", DATA)) == DATA
        never.set()
        client.prefetch(store.put("good/g", DATA * 32))
        assert client.metrics().value("cached_bytes") <= 32 * MIB
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        client.prefetch("fake://good/g")
        print(client.metrics().value("cached_bytes") // MIB)
    """
    assert growth(program) >= 56


@reads_proc
@needs_the_usual_allocator
def test_a_cache_with_address_space_for_one_large_block_fetches_each_once():
    script = """
        store = FakeStore()
        client = store.client(block_size="64MiB", readahead="off")
        with client.open(store.put("f", bytes(192 * MIB))) as file:
            file.read(MIB)
            resource.setrlimit(resource.RLIMIT_AS, ((mib("VmSize") + 50) * MIB, resource.RLIM_INFINITY))
            while file.read(MIB):
                pass
        print(store.bytes_asked // MIB)
    """
    assert int(subprocess.check_output([sys.executable, "-c", textwrap.dedent(MEASURING + script)])) == 192
