"""Memory and bookkeeping do not grow with the number of handles or files."""

import gc
import subprocess
import sys
import textwrap

import pytest

from tests.servers.fake_store import pattern
from warmfs.cache.memory.blocks import CachedFile

MIB = 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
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
    assert sum(isinstance(each, CachedFile) and "tiny" in each.name.path for each in gc.get_objects()) <= 310
    store.stats.clear()
    client.stat("fake://tiny2999")
    client.stat("fake://tiny2800")
    assert store.stats == ["tiny2800"]
