import bz2
import errno
import gzip
import io
import lzma
import subprocess
import sys

import pytest

import warmfs
from tests.servers.fake_store import FakeStore, pattern

BLOCK = 2**16


@pytest.fixture
def client(store, make_client):
    return store.client(make_client, block_size=BLOCK, readahead="off")


@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 150 * BLOCK + 5])
def test_files_of_every_size_read_whole_and_end_as_local_ones_do(store, client, size):
    uri = store.put("f", data := pattern(size))
    assert client.read(uri) == data
    with client.open(uri) as file:
        assert isinstance(file, io.BufferedIOBase)
        assert file.read() == data
        assert file.read(1) == b""
        assert file.seek(size + 9) == size + 9
        assert file.read() == file.readline() == file.pread(size, 1) == b""


def test_a_small_file_costs_one_request_and_a_second_read_none(store, client):
    uri = store.put("f", b"abc")
    with client.open(uri) as file:
        assert file.read() == b"abc"
    cold = client.metrics()
    assert client.read(uri) == b"abc"
    assert client.stat(uri).size == 3
    warm = client.metrics() - cold
    assert (len(store.reads), store.stats) == (1, [])
    assert (cold.value("requests_total"), cold.value("fetched_bytes_total", reason="demand")) == (1, 3)
    assert (cold.value("lookups_total", tier="memory", result="miss"), cold.value("first_byte_seconds")) == (1, 1)
    assert (warm.value("requests_total"), warm.value("lookups_total", tier="memory", result="hit")) == (0, 1)
    assert (warm.value("cached_bytes", tier="memory"), warm.value("inflight_bytes")) == (3, 0)


def test_one_shot_reads_follow_the_block_caches_contract(store, client):
    uri = store.put("f", b"0123456789")
    with pytest.raises(warmfs.OutOfRangeError, match="fake://f"):
        client.read(uri, 5 * BLOCK, 1)
    assert client.read(uri, 8, 5) == b"89"
    assert client.read(uri, 10, 0) == client.read(uri, 10) == b""
    with pytest.raises(warmfs.OutOfRangeError):
        client.read_ranges(uri, [(0, 1), (10, 1)])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda client: client.read("fake://f", -1), "negative"),
        (lambda client: client.read("fake://f", 0, -1), "negative"),
        (lambda client: client.read("fake://f", 1.5, 1), "whole numbers"),
        (lambda client: client.read_ranges("fake://f", [1, 2]), "pairs"),
        (lambda client: client.read(None), "text or a path"),
        (lambda client: client.read(""), "empty"),
        (lambda client: client.open("fake://f", "r+b"), "both read and written"),
        (lambda client: client.open("fake://f", "rbt"), "invalid mode"),
        (lambda client: client.open("fake://f", "rb", encoding="utf-8"), "takes no encoding"),
        (lambda client: client.open("fake://f", "r", encoding="utf-9"), "utf-9"),
        (lambda client: client.open("fake://f", compression="zip"), "compression must be"),
        (lambda client: client.open("fake://f", read_ahead="off"), "readahead"),
    ],
)
def test_bad_input_is_refused_by_name_before_any_request(store, client, call, cause):
    with pytest.raises(warmfs.InvalidArgumentError, match=cause):
        call(client)
    assert store.reads == store.stats == []


def test_a_missing_file_raises_at_open_and_is_not_remembered(store, client):
    with pytest.raises(FileNotFoundError) as caught:
        client.open("fake://f")
    assert (caught.value.code, caught.value.errno, caught.value.filename) == ("NOT_FOUND", errno.ENOENT, "fake://f")
    assert not client.exists("fake://f")
    assert client.read(store.put("f", b"here")) == b"here"


def test_a_plugins_own_bug_becomes_an_error_that_names_the_file(store, client):
    store.before_read = lambda *request: {}["oops"]
    with pytest.raises(warmfs.Error, match="fake://f: KeyError: 'oops'") as caught:
        client.read(store.put("f", b"x"))
    assert caught.value.code == "UNKNOWN"
    assert len(store.reads) == 1


def test_secrets_that_a_plugin_lets_slip_are_masked(make_client):
    class Leaky(warmfs.FileSystem):
        class Options(warmfs.Options):
            token: str = warmfs.option("", description="A token.", secret=True)

        def redact(self, path):
            return path.partition("?")[0]

        def stat(self, path):
            raise PermissionError(f"{self.options.token} may not read {path}")

        read = stat

    client = make_client({"leaky": {"token": "hunter22"}})
    client.register("leaky", Leaky)
    with pytest.raises(warmfs.PermissionDeniedError) as caught:
        client.read("leaky://f?signature=abc")
    assert str(caught.value) == "leaky://f: *** may not read f"
    assert caught.value.__cause__ is caught.value.__context__ is None


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".BZ2", bz2), (".xz", lzma)])
def test_compressed_text_is_inferred_from_the_name(store, client, suffix, module):
    uri = store.put(f"f{suffix}", module.compress("één\r\ntwee\n".encode()))
    with client.open(uri, "r", compression="infer") as file:
        assert list(file) == ["één\n", "twee\n"]
        assert file.name == uri
    assert file._reader.closed
    assert client.read(uri) != "één\r\ntwee\n".encode()


def test_text_takes_an_encoding_errors_and_newline(store, client):
    with client.open(store.put("f", b"\xe9\r\n\x81"), "rt", encoding="cp1252", errors="replace", newline="") as file:
        assert file.read() == "é\r\n\ufffd"


@pytest.mark.parametrize(
    "call",
    ["read(1)", "read(0)", "readline()", "read1(0)", "pread(0, 1)", "seek(0)", "tell()", "readinto(bytearray(1))"],
)
def test_a_closed_handle_refuses_even_cached_bytes(store, client, call):
    with client.open(store.put("f", b"a\nb\n")) as file:
        assert file.read(1) == b"a"
    with pytest.raises(ValueError, match="closed file"):
        eval(f"file.{call}")


def test_a_loop_over_lines_follows_a_seek_made_inside_it(store, client):
    with client.open(store.put("f", b"a\nb\nc\nd\ne\n")) as file:
        seen = []
        for line in file:
            seen.append(line)
            if line == b"b\n":
                file.seek(6)
    assert seen == [b"a\n", b"b\n", b"d\n", b"e\n"]


def test_a_closed_client_says_so(store, client):
    file = client.open(store.put("f", pattern(3 * BLOCK)))
    client.close()
    for call in (lambda: client.read("fake://f"), lambda: file.pread(2 * BLOCK, 1)):
        with pytest.raises(warmfs.FailedPreconditionError, match="client is closed"):
            call()


def test_a_store_with_no_versions_is_never_reused_across_opens(make_client):
    store = FakeStore(versions=False)
    client = store.client(make_client)
    assert client.read(store.put("f", b"one")) == b"one"
    assert client.read(store.put("f", b"two")) == b"two"


def test_importing_loads_no_sdk_and_starts_no_thread():
    script = (
        "import sys, _thread; before = set(sys.modules); import warmfs;"
        "loaded = {name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names;"
        "print(_thread._count(), sorted(loaded - {'cachetools', 'platformdirs', 'warmfs'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 []\n"


def test_module_functions_use_one_default_client(tmp_path):
    (tmp_path / "f").write_bytes(b"local")
    before = warmfs.metrics()
    assert warmfs.read(tmp_path / "f") == b"local"
    assert (warmfs.metrics() - before).value("fetched_bytes_total", scheme="file") == 5


def test_cat_writes_the_bytes_and_fails_in_one_line(tmp_path):
    (tmp_path / "f").write_bytes(b"\0\xff\n")
    command = [sys.executable, "-c", "from warmfs._cli import main; main()", "cat", tmp_path / "f", tmp_path / "no"]
    done = subprocess.run(command, capture_output=True)
    assert (done.stdout, done.returncode, done.stderr.count(b"\n")) == (b"\0\xff\n", 1, 1)


def test_a_name_cannot_forge_a_line_in_an_error(client):
    with pytest.raises(FileNotFoundError) as caught:
        client.open("fake://a\nb")
    assert (str(caught.value), caught.value.filename) == (r"fake://a\nb: no such object", "fake://a\nb")
