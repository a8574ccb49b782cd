"""Event loops in a fresh process: what runs on them, and forks and stalls around them."""

import json
import sys

from tests.processes.programs import DATA, run
from tests.processes.test_collector import STOP_THIS_THREAD


def test_the_loop_does_no_io_for_a_first_read_a_disk_hit_or_a_credential_refresh(faulty, tmp_path):
    faulty.put("bucket/key", DATA)
    keys = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": "soon"}
    (tmp_path / "keys.py").write_text(
        "import datetime as d\n"
        f"open({str(tmp_path / 'refreshes')!r}, 'a').write('.')\n"
        f"print({json.dumps(keys)!r}.replace('soon', (d.datetime.now(d.UTC) + d.timedelta(minutes=2)).isoformat()))"
    )
    (tmp_path / "aws").write_text(f"[profile p]\ncredential_process = {sys.executable} {tmp_path / 'keys.py'}\n")
    program = """
        import asyncio, warmfs.aio

        os.environ.update(AWS_ENDPOINT_URL=origin, AWS_PROFILE="p", AWS_CONFIG_FILE=f"{folder}/aws")
        os.environ["WARMFS_CACHE_DIR"] = f"{folder}/cache"
        del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
        main, seen = threading.get_ident(), set()

        def note(event, arguments):
            if threading.get_ident() == main and event.startswith(("open", "import", "os.", "socket.", "subprocess.")):
                seen.add(event)

        async def read():
            sys.addaudithook(note)
            async with warmfs.aio.open("s3://bucket/key") as file:
                assert await file.read() == await warmfs.aio.read("s3://bucket/key") == DATA
            await warmfs.aio.prefetch("s3://bucket/key")
            print(sorted(seen), warmfs.metrics().value("lookups_total", tier="disk", result="hit") > 0)

        asyncio.run(read())
    """
    outputs = [run(program, origin=faulty.origin, folder=str(tmp_path)) for _ in range(2)]
    assert outputs == ["[] False", "[] True"]
    assert len((tmp_path / "refreshes").read_text()) > len(outputs)


def test_a_forked_child_runs_a_loop_of_its_own(faulty, tmp_path):
    program = """
        import asyncio

        async def use():
            await warmfs.aio.invalidate()
            await warmfs.aio.write(path := f"{folder}/{os.getpid()}", await warmfs.aio.read(url))
            assert await warmfs.aio.read(path) == DATA

        async def keep_busy():
            while True:
                await use()

        asyncio.run(use())
        background(asyncio.run, keep_busy())
        join(*[fork(lambda: asyncio.run(use())) for _ in range(6)])
        print("done")
        os._exit(0)
    """
    assert run(program, url=faulty.put("f", DATA), folder=str(tmp_path)) == "done"


def test_a_coroutine_goes_on_while_the_collector_has_stopped_its_fetch():
    program = f"""{STOP_THIS_THREAD}
        import asyncio
        from tests.servers.fake_store import FakeStore

        store = FakeStore()
        aio = warmfs.aio.AsyncClient(store.client(block_size=BLOCK, max_connections=1))
        store.before_read = lambda *request: stopped.is_set() or stop_this_thread()
        with held_by_the_reader:
            print(asyncio.run(aio.read(store.put("f", DATA))) == DATA, stopped.is_set())
    """
    assert run(program) == "True True"


def test_a_loop_that_can_start_no_thread_still_reads(faulty):
    program = """
        import _thread, asyncio

        def refuse(*arguments):
            raise RuntimeError("can't start new thread")

        _thread.start_new_thread = refuse
        print(asyncio.run(warmfs.aio.read(url)) == DATA)
    """
    assert run(program, url=faulty.put("f", DATA)) == "True"
