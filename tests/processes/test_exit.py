"""Exit and Ctrl-C are prompt, whatever the store is doing."""

import signal

import pytest

from tests.processes.programs import DATA, finish, run, started
from tests.servers.faulty import Fault


@pytest.mark.parametrize("ending", ["", "client.close()"])
def test_exit_does_not_wait_for_an_unclosed_file_or_a_stalled_server(faulty, gate, ending):
    def stall(request):
        gate()
        return Fault(stall_after=10)

    faulty.script(None)
    faulty.always(stall)
    program = f"""
        client = warmfs.Client(block_size=BLOCK)
        file, text = client.open(url), client.open(url, "r", encoding="latin-1")
        threading.excepthook = lambda failure: None
        background(file.read)
        background(client.prefetch, [url + "?1", url + "?2"])
        input()
        {ending}
    """
    with started(program, url=faulty.put("f", DATA)) as process:
        gate.wait_for(3)
        gate.open()
        process.stdin.write("\n")
        finish(process, 2)


@pytest.mark.parametrize("earlier", ["", "warmfs.read(url, 0, 1)"])
def test_an_exit_handler_can_read(faulty, earlier):
    program = f"""
        import atexit

        @atexit.register
        def last():
            warmfs.prefetch([url, other])
            print(warmfs.open(url).read() == DATA, warmfs.read(other))

        {earlier}
    """
    assert run(program, url=faulty.put("f", DATA), other=faulty.put("g", b"g")) == "True b'g'"


def test_a_finaliser_can_read_after_the_threads_are_gone(faulty):
    program = """
        class Last:
            def __del__(self):
                client.prefetch([other])
                os.write(1, b"%d" % (file.read() == DATA))

        client = warmfs.Client()
        file, last = client.open(url), Last()
        file.pread(0, 1)
        last.cycle = last
        gc.collect()
        del last
    """
    assert run(program, url=faulty.put("f", DATA), other=faulty.put("g", b"g")) == "1"


@pytest.mark.parametrize(
    "call", ["client.open(other)", "client.stat(other)", "file.read()", "client.prefetch([other, url])"]
)
def test_ctrl_c_stops_a_wait_for_a_silent_store_and_leaves_the_client_working(faulty, gate, call):
    faulty.script(None)
    faulty.always(gate)
    program = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = warmfs.Client(block_size=BLOCK)
        file = client.open(url)
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        assert file.read() == DATA and client.read(other) == b"g"
    """
    with started(program, url=faulty.put("f", DATA), other=faulty.put("g", b"g")) as process:
        gate.wait_for()
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        gate.open()
        finish(process)


@pytest.mark.parametrize("cacheable", [True, False])
def test_readers_that_waited_with_an_interrupted_one_still_get_their_bytes(cacheable):
    program = """
        from tests.servers.fake_store import FakeStore
        from warmfs.core.sync.completion import Completion

        store, waiting, got, threads = FakeStore(), threading.Semaphore(0), [], []
        client = warmfs.Client(block_size=BLOCK, readahead="off")
        client.register("fake", type("Plugin", (store.plugin(),), {"cacheable": cacheable}))
        file = client.open(store.put("f", DATA))
        file.read(1)
        interrupted, wait = threading.Event(), Completion.wait

        def watched(completion, *arguments, **keywords):
            if threading.current_thread() in threads:
                waiting.release()
            return wait(completion, *arguments, **keywords)

        def first_request(*request):
            Completion.wait, store.before_read = watched, lambda *request: None
            threads.extend(threading.Thread(target=lambda: got.append(file.pread(9 * BLOCK, 9))) for _ in range(3))
            for thread in threads:
                thread.start()
                waiting.acquire()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        store.before_read = first_request
        try:
            file.pread(9 * BLOCK, 9)
        except KeyboardInterrupt:
            interrupted.set()
            for thread in threads:
                thread.join()
        print(got == [DATA[9 * BLOCK :][:9]] * 3)
    """
    assert run(program, cacheable=cacheable) == "True"
