"""A child may be forked at any moment, and goes on with what it inherits."""

import gzip
import sys

import pytest

from tests.processes.programs import BLOCK, DATA, finish, run, started
from tests.servers.faulty import Fault

SOCKETS = """
        def sockets():
            links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
            return [link for link in links if "socket:" in link]
"""
reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@reads_proc
@pytest.mark.parametrize(("tls", "client"), [(False, "warmfs"), (True, "warmfs.Client()")])
def test_four_children_use_the_client_and_handle_of_a_thread_that_is_mid_fetch(make_faulty, ca_bundle, tls, client):
    server = make_faulty(tls)
    server.script(None, Fault(stall_after=BLOCK + 100))
    program = f"""{SOCKETS}
        client = {client}
        client.configure(block_size=BLOCK, readahead="off")
        client.configure("https", ca_bundle=ca_bundle)
        file, got = client.open(url), []
        assert file.read(10) == DATA[:10]
        reader = background(lambda: got.append(file.pread(BLOCK, 2 * BLOCK)))
        while client.metrics().value("fetched_bytes_total") < 2 * BLOCK:
            time.sleep(0.005)
        client.stat(other)  # leaves an idle connection too
        assert sockets()

        def child():
            assert sockets() == []
            assert {{name for name, _, value in client.metrics() if value}} == {{"cached_bytes"}}
            assert file.read() == DATA[10:]
            assert client.read(other) == DATA[::-1]
            assert client.metrics().value("requests_total") > 0

        join(*[fork(child) for _ in range(4)])
        print(flush=True)
        reader.join()
        assert got == [DATA[BLOCK : 3 * BLOCK]] and file.read() == DATA[10:]
        assert client.metrics().value("retries_total") == 0
    """
    with started(program, url=server.put("f", DATA), other=server.put("g", DATA[::-1]), ca_bundle=ca_bundle) as process:
        process.stdout.readline()
        server.resume.set()
        finish(process)


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_children_forked_among_busy_threads_get_right_bytes(faulty, scheme):
    program = """
        client = warmfs.Client(block_size=BLOCK, max_bytes=8 * BLOCK, stat_max_age=0.01)
        client.configure("s3", endpoint_url=origin)
        file, stop = client.open(url), threading.Event()
        sys.setswitchinterval(1e-5)

        def step(dice):
            offset, size = dice.randrange(len(DATA)), dice.randrange(1, 3 * BLOCK)
            assert file.pread(offset, size) == DATA[offset : offset + size]
            assert client.read(url, offset // 2, size) == DATA[offset // 2 :][:size]
            client.configure(retries=dice.randrange(5, 9))
            if dice.random() < 0.2:
                client.invalidate()

        def churn(dice):
            while not stop.is_set():
                step(dice)

        threads = [background(churn, random.Random(seed)) for seed in range(3)]
        for seed in range(12):
            join(fork(lambda: [step(random.Random(seed * 3 + turn)) for turn in range(3)]))
        stop.set()
        for thread in threads:
            thread.join()
    """
    url = faulty.put("bucket/f", DATA)
    run(program, url=url if scheme == "http" else "s3://bucket/f", origin=faulty.origin)


def test_a_child_has_the_use_of_every_lock_and_slot_that_a_thread_held(faulty):
    program = """
        from warmfs.core.sync.locks import Mutex

        client = warmfs.Client(block_size=BLOCK, max_connections=1, readahead="off")
        file, runtime, held = client.open(url), client._runtime, threading.Semaphore(0)
        file.read(1)

        def hold(*_):
            held.release()
            threading.Event().wait()

        holders = [each.run for each in gc.get_objects() if isinstance(each, Mutex)]
        for holder in [lambda hold: hold(runtime.connections.take()), runtime.change, *holders]:
            background(holder, hold)
            held.acquire()

        def child():
            client.configure(retries=1)
            assert file.read() == DATA[1:] and client.read(url) == DATA
            assert client.metrics().value("cached_bytes", tier="memory") == len(DATA)
            join(fork(client.invalidate))

        join(fork(child))
        print(len(holders))
    """
    assert int(run(program, url=faulty.put("f", DATA))) >= 3


@pytest.mark.parametrize("read_first", [0, 5])
def test_a_child_leaves_the_rest_of_an_open_download_to_its_parent(faulty, read_first):
    faulty.always(Fault(ignore_range=True))
    program = """
        client = warmfs.Client(block_size=1024, retries=0)
        file = client.open(url)
        assert file.read(read_first) == DATA[:read_first]

        def read_on():
            assert file.read() == DATA[read_first:12000]

        join(fork(read_on))
        read_on()
    """
    faulty.script(Fault(ignore_range=True, trickle=(3000, 0.05)))
    run(program, url=faulty.put("f", DATA[:12000]), read_first=read_first)
    assert len(faulty.requests) == 2


def test_an_inherited_compressed_text_handle_goes_on_from_where_it_was(faulty):
    program = """
        file = warmfs.Client(block_size=4096, readahead="off").open(url, "r", compression="gzip")
        assert file.read(10) == DATA[:5].hex()

        def read_on():
            assert file.read() == DATA[5:200_000].hex()

        join(fork(read_on), fork(read_on))
        read_on()
    """
    run(program, url=faulty.put("f", gzip.compress(DATA[:200_000].hex().encode(), 1)))


def test_a_child_forked_while_a_thread_imports_a_plugin_can_use_it(faulty):
    program = """
        importing = threading.Event()

        class Slow:
            def find_spec(self, name, path, target=None):
                if name == "warmfs.fs_plugins._transport.transport":
                    importing.set()
                    time.sleep(0.2)

        def read():
            assert warmfs.read(url) == DATA

        sys.meta_path.insert(0, Slow())
        reader = background(read)
        importing.wait()
        join(fork(read))
        reader.join()
    """
    with started(program, url=faulty.put("f", DATA)) as process:
        finish(process, 8)


@reads_proc
def test_a_child_does_not_keep_a_socket_that_was_mid_handshake(ca_bundle):
    program = f"""{SOCKETS}
        import socket

        listener = socket.create_server(("127.0.0.1", 0))
        warmfs.configure("https", ca_bundle=ca_bundle)
        background(warmfs.stat, f"https://127.0.0.1:{{listener.getsockname()[1]}}/f")
        peer = listener.accept()[0]
        peer.recv(1)

        def child():
            listener.close()
            peer.close()
            assert sockets() == []

        join(fork(child))
        os._exit(0)
    """
    run(program, ca_bundle=ca_bundle)


def test_a_child_does_not_clean_up_its_parents_open_download():
    program = """
        import contextlib

        class Plugin(warmfs.FileSystem):
            def stat(self, path):
                return warmfs.FileInfo(size=len(DATA), version="1")

            @contextlib.contextmanager
            def stream(self, path, offset, size, *, version=None):
                try:
                    yield warmfs.Reply(info=self.stat(path), offset=0, chunks=iter([DATA]), whole=True)
                finally:
                    with held_at_the_fork:
                        pass

        held_at_the_fork = threading.Lock()
        warmfs.register("whole", Plugin)
        file = warmfs.open("whole://f")
        with held_at_the_fork:
            join(fork(gc.collect))
        print(file.read() == DATA)
    """
    assert run(program) == "True"
