"""What a signal handler raises reaches the caller at once and unchanged, and harms no other reader."""

import gzip
import signal
import sys
import threading

import pytest

from tests.processes.programs import finish, run, started
from tests.servers.fake_store import pattern
from tests.servers.faulty import Fault
from tests.servers.process import until

CALLS = {
    "read": "client.read(url)",
    "stat": "client.exists(url)",
    "prefetch": "client.prefetch([url])",
    "list": "client.listdir('s3://b/d')",
    "write": "client.write('s3://b/f', b'data')",
    "exclusive": "client.open('s3://b/f', 'xb')",
    "remove": "client.remove('s3://b/f')",
    "copy": "client.copy('s3://b/f', 's3://b/g')",
    "uncached plugin": "client.read('near://f')",
    "plugin that wraps errors": "client.listdir('near://d')",
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.slow
def test_a_handlers_exception_is_neither_retried_nor_translated(faulty, call):
    faulty.always(Fault(silent=True))
    program = f"""
        class Near(warmfs.FileSystem):
            cacheable = False

            def stat(self, path):
                threading.Event().wait()

            read = stat

            def scandir(self, path, *, prefix=""):
                try:
                    self.retry(threading.Event().wait)
                except Exception as error:
                    raise ConnectionError("wrapped") from error

        def handler(number, frame):
            raise raised

        client = warmfs.Client({{"s3": {{"endpoint_url": origin}}}})
        client.register("near", Near)
        client.configure("s3", retries=0, timeout=0.01)
        try:
            client.stat("s3://b/warm-up")
        except warmfs.UnavailableError:
            client.configure("s3", retries=warmfs.UNSET, timeout=warmfs.UNSET)
        signal.signal(signal.SIGVTALRM, handler)
        for raised in TimeoutError("mine"), ValueError("mine"), FileNotFoundError("mine"):
            threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGVTALRM]).start()
            try:
                {CALLS[call]}
            except Exception as error:
                print(error is raised and error.__cause__ is None)
    """
    assert run(program, url=faulty.url("f"), origin=faulty.origin).split() == ["True"] * 3


def test_an_error_while_a_handlers_exception_is_being_handled_is_still_the_stores(faulty):
    program = """
        def handler(*arguments):
            raise TimeoutError

        signal.signal(signal.SIGVTALRM, handler)
        try:
            signal.raise_signal(signal.SIGVTALRM)
        except TimeoutError:
            print(warmfs.exists(url), warmfs.exists("no such local file"))
    """
    assert run(program, url=faulty.url("missing")) == "False False"


@pytest.mark.parametrize("cacheable", [True, False])
@pytest.mark.slow
def test_ctrl_c_at_any_point_of_a_read_leaves_no_block_stuck_and_no_slot_taken(cacheable):
    program = """
        import itertools
        from tests.servers.fake_store import FakeStore

        store, data = FakeStore(), DATA[:6000]
        plugin = type("Plugin", (store.plugin(),), {"cacheable": cacheable})
        client = warmfs.Client(block_size=1000, max_bytes=9000, max_connections=1, retries=0)
        client.register("fake", plugin)
        slots, memory = client._runtime.connections, client._runtime.engine.memory

        sys.unraisablehook = id  # the hook below also raises where an unfinished generator is being dropped

        def read_on_another_thread(action, *arguments):
            got = []
            background(lambda: got.append(action(*arguments))).join(10)
            return got

        for point in itertools.count():
            url, steps, file = store.put("f", data), itertools.count(), None
            client.invalidate()

            def interrupt(frame, event, argument):  # where CPython runs handlers: after a C call, and on entry
                if event in ("call", "c_return") and next(steps) == point:
                    raise KeyboardInterrupt

            try:
                sys.setprofile(interrupt)
                file = client.open(url)
                file.read(1500), file.pread(3500, 2000)
                sys.setprofile(None)
                if next(steps) <= point:
                    break
            except KeyboardInterrupt:
                pass
            assert read_on_another_thread(client.read, url) == [data], point
            if file:
                assert read_on_another_thread(file.pread, 0, 6000) == [data], point
                file.close()
        deadline = time.monotonic() + 5
        while (slots.held or memory.arriving) and time.monotonic() < deadline:
            time.sleep(0.01)
        print(point > 200, slots.held, memory.arriving)
    """
    with started(program, cacheable=cacheable) as process:
        assert finish(process, 55) == "True 0 0"


UPLOAD = """
    import warnings

    signal.signal(signal.SIGINT, signal.default_int_handler)
    client = warmfs.Client({"s3": {"endpoint_url": origin, "part_size": "5MiB"}})
    with warnings.catch_warnings(record=True) as caught:
        try:
            client.write("s3://b/f", DATA * 3)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
    print(*[each.message for each in caught])
"""


@pytest.mark.parametrize("call", ["Begin", "UploadPart", "Complete"])
def test_ctrl_c_stops_an_upload_to_a_silent_store_and_warns(fake_s3, gate, call):
    fake_s3.answer = lambda request: gate() if request.call == call or fake_s3.calls(call) else None
    with started(UPLOAD, origin=fake_s3.url) as process:
        gate.wait_for()
        process.send_signal(signal.SIGINT)
        assert "an unfinished upload may be left" in finish(process, 5)


def test_ctrl_c_as_an_upload_is_created_aborts_it(fake_s3, gate):
    fake_s3.answer = lambda request: gate() if request.call == "Begin" else None
    program = UPLOAD.replace(
        "signal.default_int_handler", "lambda *_: print(flush=True) or signal.default_int_handler(*_)"
    )
    with started(program, origin=fake_s3.url) as process:
        gate.wait_for()
        process.send_signal(signal.SIGINT)
        process.stdout.readline()
        gate.open()
        assert finish(process) == "interrupted"
    assert (len(fake_s3.calls("Begin")), fake_s3.uploads) == (1, {})


@pytest.mark.parametrize("call", ["gzip", "local_path"])
def test_a_handlers_error_is_not_taken_for_bad_data_or_a_bad_disk(store, make_client, gate, call):
    def handler(number, frame):
        raise mine

    client, mine = store.client(make_client, block_size=2**16, readahead="off"), TimeoutError("my alarm")
    file = client.open(uri := store.put("f", gzip.compress(pattern(2**20))), compression="gzip")
    sent, old = {}, signal.signal(signal.SIGUSR1, handler)

    def interrupt(*request):
        if sent.setdefault(None, request) is request:
            until(lambda: sys._current_frames()[threading.main_thread().ident].f_code.co_name == "acquire")
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        gate()

    store.before_read = interrupt
    try:
        with pytest.raises(TimeoutError) as caught:
            file.read() if call == "gzip" else client.local_path(uri).__enter__()
    finally:
        signal.signal(signal.SIGUSR1, old)
    assert caught.value is mine
