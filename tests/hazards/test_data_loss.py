"""Ways in which a cache or a rename could damage data."""

import sys

import pytest

import warmfs
from tests.processes.programs import run
from tests.servers.fake_store import pattern
from tests.servers.faulty import Fault

DATA = pattern(5000)


def test_clients_that_come_and_go_in_threads_change_no_file_outside_the_cache(tmp_path):
    program = """
        from tests.servers.fake_store import FakeStore

        sys.setswitchinterval(1e-6)
        store, done, damaged = FakeStore(), threading.Event(), []
        plugin = store.plugin()

        def use_the_cache(name):
            for turn in range(120):
                with warmfs.Client(cache_dir=f"{folder}/cache") as client:
                    client.register("fake", plugin)
                    assert client.read(store.put(f"{name}{turn}", b"data")) == b"data"

        def write_own_file(name):
            while not done.is_set():
                with open(f"{folder}/{name}", "w+b", buffering=0) as file:
                    file.write(b"mine" * 16)
                    for _ in range(20):
                        if os.pread(file.fileno(), 64, 0) != b"mine" * 16:
                            damaged.append(name)

        writers = [background(write_own_file, name) for name in "xy"]
        for thread in [background(use_the_cache, name) for name in "abc"]:
            thread.join()
        done.set()
        print(damaged)
    """
    assert run(program, folder=str(tmp_path)) == "[]"


def test_a_block_that_is_evicted_as_its_turn_to_be_written_comes_is_stored_right_or_not_at_all(tmp_path):
    program = """
        from tests.servers.fake_store import FakeStore

        store, size = FakeStore(), 2**20
        data = random.Random(1).randbytes(40 * size)
        options = {"cache_dir": folder, "block_size": size, "max_bytes": 4 * size, "readahead": "off"}
        plugin, behind, writing, refilled = store.plugin(), threading.Event(), threading.Event(), threading.Event()
        renames = []

        def hold_the_writer(event, arguments):
            if event == "os.rename":
                renames.append(None)
                behind.wait()
            if event == "open" and str(arguments[0]).endswith(".tmp") and len(renames) > 32:
                writing.set()  # it has taken a block that it had not pinned
                refilled.wait()

        def let_the_writer_in(frame, event, argument):
            if event == "call" and frame.f_code.co_name == "__del__" and "Block" in frame.f_code.co_qualname:
                behind.set()
                writing.wait(0.3)

        sys.addaudithook(hold_the_writer)
        with warmfs.Client(**options) as client:
            client.register("fake", plugin)
            with client.open(store.put("f", data)) as file:
                for index in range(33):
                    file.pread(index * size, 1)
                sys.setprofile(let_the_writer_in)
                client.register("fake", plugin, replace=True)  # drops the blocks from memory only
                sys.setprofile(None)
                behind.set()
                writing.wait(0.3)
                for index in range(33, 40):
                    file.pread(index * size, 1)
                refilled.set()
        with warmfs.Client(**options) as client:
            client.register("fake", plugin)
            print(client.read("fake://f") == data)
    """
    assert run(program, folder=str(tmp_path)) == "True"


def until_the_close(data):
    return Fault(raw=b'HTTP/1.1 200 OK\r\nETag: "1"\r\nConnection: close\r\n\r\n' + data)


def test_a_tls_body_of_no_length_that_ends_without_close_notify_is_an_error(make_faulty, ca_bundle, make_client):
    server, client = make_faulty(tls=True), make_client({"https": {"ca_bundle": ca_bundle}}, retries=1)
    server.always(until_the_close(DATA[:1000]))
    with pytest.raises(warmfs.UnavailableError):
        client.read(server.url("f"))
    server.always(None)
    assert client.read(server.put("f", DATA)) == DATA


@pytest.mark.parametrize("uri", ["{origin}/b/f", "s3://b/f"])
def test_a_size_that_only_a_closed_connection_gave_is_not_reused(faulty, make_client, uri):
    client, uri = make_client({"s3": {"endpoint_url": faulty.origin}}), uri.format(origin=faulty.origin)
    faulty.always(until_the_close(DATA[:1000]))
    client.read(uri)
    faulty.always(until_the_close(DATA))
    assert client.read(uri) == DATA


@pytest.mark.parametrize("moment", ["Copy", "Delete"])
def test_a_rename_keeps_a_source_that_is_rewritten_after_the_copy(make_client, fake_s3, moment):
    def rewrite(request):
        reply = fake_s3.serve(request) if request.call == moment == "Copy" else None
        if request.call == moment:
            fake_s3.objects["a"] = b"new"
        return reply

    fake_s3.objects["a"], fake_s3.answer = b"old", rewrite
    with pytest.raises(warmfs.FileChangedError, match="kept"):
        make_client(fake_s3.scopes()).rename("s3://b/a", "s3://b/b")
    assert fake_s3.objects == {"a": b"new", "b": b"old"}
    assert len(fake_s3.calls("Delete")) == (moment == "Delete")  # the look alone protects where If-Match is ignored


@pytest.mark.parametrize("status", [400, 412, 501])
def test_a_rename_works_on_a_store_that_refuses_conditional_deletes(make_client, fake_s3, status):
    fake_s3.objects["a"] = b"data"
    fake_s3.answer = lambda request: (
        (status, {}, b"") if request.call == "Delete" and request.headers["If-Match"] else None
    )
    make_client(fake_s3.scopes()).rename("s3://b/a", "s3://b/b")
    assert fake_s3.objects == {"b": b"data"}


HITS = {
    "read": lambda file: file.read(9),
    "across blocks": lambda file: file.read(1500)[:9],
    "pread": lambda file: file.pread(0, 9),
    "read1": lambda file: file.read1(9),
    "readline": lambda file: file.readline()[:9],
    "readinto": lambda file: file.readinto(buffer := bytearray(9)) and buffer,
}


@pytest.mark.parametrize("hit", HITS)
def test_a_hit_whose_buffer_is_reused_under_it_gives_right_bytes(store, simulated_client, hit):
    client, data = simulated_client(block_size=1024, readahead="off"), b"own bytes\n" * 300
    file, reused = client.open(store.put("f", data)), []
    file.read()
    file.seek(0)

    def reuse_after_the_look_up(frame, event, function):
        blocks_are_found = event == "c_return" and function.__name__ == "get" and not reused
        if blocks_are_found and (hit != "across blocks" or frame.f_locals.get("index") == 1):
            reused.append(client.invalidate())
            client.read(store.put("other", b"not mine!\n" * 900))

    sys.setprofile(reuse_after_the_look_up)
    try:
        got = HITS[hit](file)
    finally:
        sys.setprofile(None)
    assert (got, bool(reused)) == (b"own bytes", True)
