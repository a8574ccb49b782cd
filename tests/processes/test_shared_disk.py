"""The disk tier as users meet it: separate interpreters, each with a client on one folder."""

import contextlib
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from zlib import crc32 as crc

import pytest

from tests.servers.fake_store import WAIT, pattern
from tests.servers.faulty import Fault, FaultyServer
from tests.soak.storm import files_in, is_locked

BLOCK = 2**16
DATA = pattern(40 * BLOCK + 123)
OTHER = pattern(len(DATA), seed=1)
OUTLIVED = 0.001  # a `stat_max_age` that has passed by the time a new process has started

# Evaluates each line of its input, and answers with a line of JSON. Bytes are answered as their CRC.
INTERPRETER = """
import errno, json, os, resource, sys, threading, warmfs, zlib

def scan(uri):
    with client.open(uri) as file:
        return b"".join(iter(lambda: file.read(50_000), b""))

def keep_clearing():
    while not released.wait(0.01):
        client.invalidate()

def hold_disk_writes():
    sys.addaudithook(lambda event, _: event == "os.rename" and (held.set(), released.wait()))

def make_read_only(folder):  # root ignores modes
    def refuse(event, arguments):
        writes = event in ("os.mkdir", "os.rename", "os.remove", "os.utime") or (event == "open" and arguments[2] & 3)
        if writes and str(arguments[0]).startswith(folder):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
    sys.addaudithook(refuse)

held, released = threading.Event(), threading.Event()
client = warmfs.Client(**json.loads(sys.argv[1]))
for line in sys.stdin:
    try:
        result = eval(line)
    except warmfs.Error as error:
        result = type(error).__name__
    print(json.dumps(result, default=zlib.crc32), flush=True)
"""


class Process:
    def __init__(self, options):
        command = [sys.executable, "-B", "-W", "always", "-c", INTERPRETER, json.dumps(options)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.popen = subprocess.Popen(command, text=True, **pipes)

    def send(self, expression):
        print(expression, file=self.popen.stdin, flush=True)

    def answer(self):
        line = self.popen.stdout.readline()
        assert line, self.popen.stderr.read()
        return json.loads(line)

    def __call__(self, expression):
        self.send(expression)
        return self.answer()

    def read(self, uri):
        return self(f"client.read({uri!r})")

    def disk_errors(self):
        return self("client.metrics().value('disk_errors_total')")

    def exit(self):
        """Ends it normally, with its client unclosed, and gives the warnings that it printed."""
        _, errors = self.popen.communicate(timeout=WAIT)
        assert self.popen.returncode == 0, errors
        assert "Traceback" not in errors
        return [line for line in errors.splitlines() if not line.startswith(" ")]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def start(folder):
    with contextlib.ExitStack() as stack:

        def start(**options):
            process = Process({"cache_dir": str(folder), "block_size": BLOCK, **options})
            stack.enter_context(process.popen)
            stack.callback(process.popen.kill)
            return process

        yield start


@pytest.fixture
def fill(start):
    """Has a process read whole files, and exit."""

    def fill(*uris, **options):
        process = start(**options)
        for uri in uris:
            assert isinstance(process.read(uri), int)
        assert process.exit() == []

    return fill


@pytest.fixture
def cached(faulty, fill):
    """The URL of DATA, which is on disk. The server's counts start again."""
    fill(url := faulty.put("f", DATA))
    zero(faulty)
    return url


def zero(server):
    server.requests.clear()
    server.body_bytes = 0


def block_files(folder):
    paths = [path for path in files_in(folder) if path.stat().st_size >= BLOCK]
    assert paths
    return paths


@pytest.mark.parametrize("how", ["client.read", "scan"])
def test_four_processes_download_each_block_once(faulty, start, how):
    urls = [faulty.put(str(seed), pattern(len(DATA), seed)) for seed in range(3)]
    processes = [start() for _ in range(4)]
    for process in processes:
        assert process.read(faulty.put("empty", b"")) == crc(b"")  # all are ready before any starts
    for process in processes:
        process.send(f"[{how}(url) for url in {urls}]")
    for process in processes:
        assert process.answer() == [crc(pattern(len(DATA), seed)) for seed in range(3)]
    hedged = sum(process("client.metrics().value('fetched_bytes_total', reason='hedge')") for process in processes)
    assert faulty.body_bytes - hedged <= 3 * len(DATA)


@pytest.mark.parametrize("how", ["client.read", "scan"])
@pytest.mark.parametrize(("max_age", "requests"), [(OUTLIVED, 1), ("1h", 0)])
def test_a_new_process_makes_at_most_one_check_and_downloads_no_body(faulty, cached, start, how, max_age, requests):
    process = start(stat_max_age=max_age)
    assert process(f"{how}({cached!r})") == crc(DATA)
    assert (len(faulty.requests), faulty.body_bytes) == (requests, 0)
    assert process("client.metrics().value('lookups_total', tier='disk', result='hit')") >= 41
    assert process.exit() == []


def test_an_overwrite_of_the_same_size_is_seen(faulty, cached, start):
    faulty.put("f", OTHER)
    assert start(stat_max_age=OUTLIVED).read(cached) == crc(OTHER)


@pytest.mark.parametrize(("status", "error"), [(404, "NotFoundError"), (403, "PermissionDeniedError")])
def test_the_disk_does_not_stand_in_for_a_removed_or_forbidden_file(faulty, cached, start, status, error):
    faulty.always(Fault(status=status))
    assert start(stat_max_age=OUTLIVED).read(cached) == error


def test_only_immutable_files_read_and_stat_offline(start, fill):
    with FaultyServer() as server:
        fill(url := server.put("f", DATA))
    process = start(immutable=True, retries=0)
    assert process(f"client.stat({url!r}).size") == len(DATA)
    assert process.read(url) == process(f"scan({url!r})") == crc(DATA)
    assert process("client.metrics().value('requests_total')") == 0
    assert process.read(f"{url}-never-read") == "UnavailableError"
    assert start(retries=0, stat_max_age=OUTLIVED).read(url) == "UnavailableError"


@pytest.mark.parametrize(
    ("target", "forgotten"), [("d/a", {"d/a"}), ("d", {"d/a", "d/ab"}), (None, {"d/a", "d/ab", "dd"})]
)
def test_invalidate_reaches_what_another_process_put_on_disk(faulty, start, fill, target, forgotten):
    names = ("d/a", "d/ab", "dd")
    fill(*(faulty.put(name, DATA) for name in names))
    start()(f"client.invalidate({target and faulty.url(target)!r})")
    reader = start(immutable=True)
    for name in names:
        zero(faulty)
        assert reader.read(faulty.url(name)) == crc(DATA)
        assert faulty.body_bytes >= len(DATA) if name in forgotten else not faulty.requests, name


def test_prefetch_has_filled_the_disk_when_it_returns(faulty, start):
    urls = [faulty.put("a", DATA), faulty.put("b", OTHER)]
    filler = start(max_bytes="1MiB")  # less than either file
    assert filler(f"client.prefetch({urls})") is None
    filler.popen.kill()
    zero(faulty)
    assert start()(f"[client.read(url) for url in {urls}]") == [crc(DATA), crc(OTHER)]
    assert faulty.body_bytes == 0


@pytest.mark.slow
def test_staggered_processes_read_while_a_fifth_clears(faulty, start):
    urls = [faulty.put("a", DATA), faulty.put("b", OTHER)]
    clearer, readers = start(), [start(max_bytes="1MiB") for _ in range(4)]
    clearer("threading.Thread(target=keep_clearing).start()")
    for reader in readers:
        assert reader(f"client.read({urls[0]!r}, 0, 9)") == crc(DATA[:9])  # the earlier ones are under way
        reader.send(f"[how(url) for how in (scan, client.read) * 2 for url in {urls}]")
    for reader in readers:
        assert reader.answer() == [crc(DATA), crc(OTHER)] * 4
    clearer("released.set()")
    assert [process.exit() for process in (clearer, *readers)] == [[]] * 5


def test_a_process_killed_mid_download_leaves_no_lock_and_no_bad_block(faulty, folder, start):
    url, stalled = faulty.put("f", DATA), threading.Event()
    victim = start()
    assert victim(f"client.read({url!r}, 0, 9)") == crc(DATA[:9])
    faulty.always(lambda request: stalled.set() or Fault(stall_after=BLOCK + BLOCK // 2))
    victim.send(f"client.read({url!r})")
    assert stalled.wait(WAIT)
    assert any(map(is_locked, files_in(folder)))
    victim.popen.kill()
    assert victim.popen.wait() == -signal.SIGKILL
    assert not any(map(is_locked, files_in(folder)))
    faulty.always(None)
    heir = start()
    assert heir.read(url) == crc(DATA)
    assert heir.exit() == []


def test_a_process_killed_mid_write_leaves_no_file_uncounted(faulty, folder, cached, start):
    victim = start()
    victim("hold_disk_writes()")
    assert victim.read(url := faulty.put("g", OTHER)) == crc(OTHER)
    assert victim(f"held.wait({WAIT})")
    victim.popen.kill()
    victim.popen.wait()
    heir = start()
    assert heir.read(cached) == crc(DATA)
    stored = sum(path.stat().st_size for path in files_in(folder))
    assert heir("client.metrics().value('cached_bytes', tier='disk')") >= stored
    assert heir.read(url) == crc(OTHER)


def flip(paths):
    for path in paths:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)


def truncate(paths):
    for number, path in enumerate(paths):
        os.truncate(path, (0, 5, BLOCK // 2)[number % 3])


def swap(paths):
    contents = [path.read_bytes() for path in paths]
    for path, data in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip, truncate, swap])
def test_damaged_blocks_give_right_bytes_a_count_and_one_warning_and_are_mended(faulty, folder, cached, start, damage):
    damage(block_files(folder))
    process = start()
    assert process.read(cached) == crc(DATA)
    assert process.disk_errors() > 0
    assert len(process.exit()) == 1
    for most in (2**20, 0):  # a damaged segment goes whole, with the blocks that were read from it before
        zero(faulty)
        assert (process := start()).read(cached) == crc(DATA)
        assert (faulty.body_bytes <= most, process.exit()) == (True, [])


def test_a_folder_in_which_every_file_is_noise_gives_right_bytes(folder, cached, start):
    for path in files_in(folder):
        path.write_bytes(pattern(path.stat().st_size))
    process = start(immutable=True)
    assert process.read(cached) == crc(DATA)
    assert process.disk_errors() > 0
    assert len(process.exit()) == 1


def test_a_folder_deleted_while_in_use_gives_right_bytes_a_count_and_one_warning(faulty, folder, start):
    process, urls = start(max_bytes="1MiB"), [faulty.put("a", DATA), faulty.put("b", OTHER)]
    process(f"client.prefetch({urls[0]!r})")
    shutil.rmtree(folder)
    assert [process.read(url) for url in urls] == [crc(DATA), crc(OTHER)]
    process(f"client.prefetch({urls})")
    assert process.disk_errors() > 0
    assert len(process.exit()) == 1


@pytest.mark.parametrize(
    "trouble",
    [
        "open({folder!r}, 'x').close()",
        "make_read_only({folder!r})",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))",
    ],
    ids=["a file", "read-only", "full"],
)
def test_an_unusable_folder_gives_right_bytes_a_count_and_one_warning(faulty, folder, start, trouble):
    process, url = start(cache_dir=None), faulty.put("f", DATA)
    process(trouble.format(folder=str(folder)))
    assert process(f"client.configure(cache_dir={str(folder)!r})") is None
    assert process.read(url) == process(f"scan({url!r})") == crc(DATA)
    assert process(f"client.prefetch({url!r})") is None
    assert process.disk_errors() > 0
    [warning] = process.exit()
    assert str(folder) in warning


def test_one_key_under_two_endpoints_is_two_files(make_faulty, start, monkeypatch):
    servers = {make_faulty(): DATA, make_faulty(): OTHER}
    for server, data in servers.items():
        server.objects["bucket/key"] = data, '"same"'
    for server, data in [*servers.items()] * 2:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.origin)
        zero(server)
        process = start(immutable=True)
        assert process.read("s3://bucket/key") == crc(data)
        assert process.exit() == []
    assert not any(server.requests for server in servers)


def test_the_folder_is_private_and_holds_no_secret(faulty, folder, start, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", faulty.origin)
    url = faulty.put("bucket/key", DATA)
    uris = [f"{url}?X-Amz-Signature=hush1&token=hush2", url.replace("//", "//user:hush3@"), "s3://bucket/key"]
    process = start()
    process("client.configure('http', headers={'X-Api-Key': 'hush4'})")
    process("client.configure('s3', access_key_id='id', secret_access_key='hush5', session_token='hush6')")
    assert [process.read(uri) for uri in uris] == [crc(DATA)] * 3
    assert process.exit() == []
    assert sum(path.stat().st_size for path in block_files(folder)) >= 2 * 40 * BLOCK
    for path in [folder, *folder.rglob("*")]:
        assert "hush" not in str(path.relative_to(folder))
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
        assert path.is_dir() or b"hush" not in path.read_bytes(), path


@pytest.mark.slow
def test_stuck_disk_writes_hold_up_no_reader_and_no_exit(faulty, start):
    urls = [faulty.put(str(seed), pattern(len(DATA), seed)) for seed in range(4)]
    process = start(max_bytes="2MiB")
    process("hold_disk_writes()")
    for seed, url in enumerate(urls):
        assert process(f"scan({url!r})") == crc(pattern(len(DATA), seed))
        assert process(f"held.wait({WAIT})")
        assert process("client.metrics().value('cached_bytes', tier='memory')") <= 2 * 2**20
    assert start().read(urls[0]) == crc(DATA)  # though the first may still hold the locks of its unwritten blocks
    process.exit()
