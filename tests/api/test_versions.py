"""One handle reads one version, and what is cached is fresh within `stat_max_age`."""

import contextvars
import functools

import pytest

import warmfs
from tests.servers.fake_store import FakeStore, pattern
from tests.servers.simulation import client_on, threads_with_clock

BLOCK = 1024
OLD, NEW = pattern(300 * BLOCK, 1), pattern(300 * BLOCK, 2)
FAR = 290 * BLOCK  # too far from the start to share its request


@pytest.fixture
def now():
    return [0.0]


@pytest.fixture
def client(store, now):
    make_client = functools.partial(client_on, threads_with_clock(lambda: now[0]))
    with store.client(make_client, block_size=BLOCK, readahead="off", retries=2) as client:
        yield client


def test_a_replaced_file_is_never_blended_and_reopens_new(store, client):
    with client.open(store.put("f", OLD)) as file:
        assert file.read(10) == OLD[:10]
        store.put("f", NEW)
        with pytest.raises(warmfs.FileChangedError, match="fake://f"):
            file.pread(30 * BLOCK, 10)
        assert client.read("fake://f") == NEW
        with pytest.raises(warmfs.FileChangedError):
            file.pread(30 * BLOCK, 10)


def test_a_file_that_vanishes_under_a_handle_is_changed_not_missing(store, client):
    with client.open(store.put("f", OLD)) as file:
        del store.files["f"]
        with pytest.raises(warmfs.FileChangedError):
            file.pread(30 * BLOCK, 1)


@pytest.mark.parametrize("new", [b"x" * 100, b"abc", b"y" * 10, b""])
@pytest.mark.parametrize("read", [lambda client, uri: client.read(uri), lambda client, uri: client.open(uri).read()])
def test_a_stale_stat_never_cuts_new_bytes_at_the_old_size(store, client, new, read):
    assert client.stat(store.put("f", b"0123456789")).size == 10
    assert read(client, store.put("f", new)) == new


def test_a_stale_stat_is_not_mended_once_the_caller_has_seen_the_size(store, client):
    client.stat(store.put("f", OLD))
    store.put("f", NEW + b"more")
    with client.open("fake://f") as file:
        assert file.seek(0, 2) == len(OLD)
        with pytest.raises(warmfs.FileChangedError):
            file.pread(0, 1)


def test_a_one_shot_read_starts_over_when_the_file_changes_under_it(store, client):
    store.put("f", OLD)
    store.before_read = lambda *request: len(store.reads) == 1 and store.put("f", NEW)
    assert client.read_ranges("fake://f", [(0, 9), (FAR, 9)]) == [NEW[:9], NEW[FAR:][:9]]


def test_a_file_that_never_holds_still_ends_in_an_error(store, client):
    store.put("f", OLD)
    store.before_read = lambda *request: store.put("f", OLD)
    with pytest.raises(warmfs.FileChangedError):
        client.read_ranges("fake://f", [(0, 9), (FAR, 9)])


def test_an_expired_stat_costs_one_check_and_no_body(store, client, now):
    client.read(store.put("f", OLD))
    reads = len(store.reads)
    now[0] = 5.0
    assert (client.read("fake://f"), store.stats) == (OLD, [])
    now[0] = 5.1
    assert (client.read("fake://f"), store.stats, len(store.reads)) == (OLD, ["f"], reads)
    store.put("f", NEW)
    now[0] = 10.2
    assert client.read("fake://f") == NEW


def test_immutable_files_are_not_checked_again(store, client, now):
    client.configure("fake", immutable=True)
    client.read(store.put("f", b"old"))
    now[0] = 1e9
    assert (client.read(store.put("f", b"new")), store.stats) == (b"old", [])


def test_invalidate_forgets_whole_segments_only(store, client):
    names = ["d", "d/f", "d/e/f", "dd"]
    for name in names:
        client.read(store.put(name, b"old"))
        store.put(name, b"new")
    client.invalidate("FAKE://d")
    assert [client.read(f"fake://{name}") for name in names] == [b"new", b"new", b"new", b"old"]
    client.invalidate()
    assert client.metrics().value("cached_bytes") == 0
    assert client.read("fake://dd") == b"new"


@pytest.mark.parametrize("failure", [PermissionError, ConnectionResetError, TimeoutError])
def test_a_refusal_or_outage_is_never_a_missing_file_and_good_blocks_stay(store, client, failure):
    def fail(*request):
        raise failure("no")

    file = client.open(store.put("f", OLD))
    assert file.read(9) == OLD[:9]
    store.put("g", b"")
    store.before_read = store.before_stat = fail
    for call in (lambda: client.exists("fake://g"), lambda: file.pread(30 * BLOCK, 1)):
        with pytest.raises((warmfs.PermissionDeniedError, warmfs.UnavailableError)):
            call()
    assert len(store.stats) == (1 if failure is PermissionError else 3)
    assert client.read("fake://f", 0, 9) == OLD[:9]


def test_a_short_block_is_resumed_and_never_stored(make_client):
    class Stingy(warmfs.FileSystem):
        def stat(self, path):
            return warmfs.FileInfo(size=len(OLD) + (path == "lies"), version="1")

        def read(self, path, offset, size):
            return OLD[offset : offset + min(size, 700)]

    client = make_client(block_size=BLOCK, retries=1)
    client.register("stingy", Stingy)
    assert client.read("stingy://f") == OLD
    with pytest.raises(warmfs.UnavailableError, match="inside the file"):
        client.read("stingy://lies")


def test_a_stat_is_not_shared_with_other_credentials(make_client):
    class Guarded(warmfs.FileSystem):
        store_id = "one store"

        class Options(warmfs.Options):
            key: str = warmfs.option("", description="The key.", per_file=True)

        def stat(self, path):
            if self.options.key != "right":
                raise PermissionError("wrong key")
            return warmfs.FileInfo(size=1, version="1")

        def read(self, path, offset, size):
            return b"x"

    client = make_client()
    client.register("guarded", Guarded)
    assert client.open("guarded://f", key="right").read() == b"x"
    with pytest.raises(PermissionError):
        client.open("guarded://f", key="wrong")


def test_a_body_with_no_validators_is_checked_when_it_must_be_fetched_again(make_client):
    store = FakeStore(versions=False, ranges=False)
    with store.client(make_client, block_size=BLOCK, max_bytes=8 * BLOCK).open(store.put("f", OLD)) as file:
        assert file.read() == OLD
        assert file.pread(0, 9) == OLD[:9]
        store.put("f", NEW)
        assert file.read() == b""
        assert file.pread(30 * BLOCK, 9) == OLD[30 * BLOCK :][:9]  # the download that is still open
        with pytest.raises(warmfs.FileChangedError):
            file.pread(0, 9)


def test_a_plugins_stat_sees_the_callers_context_variables(store, client):
    user, seen = contextvars.ContextVar("user"), []
    store.before_stat = lambda path: seen.append(user.get(None))
    user.set("caller")
    client.stat(store.put("f", b""))
    assert seen == ["caller"]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_small_file_with_no_validators_is_checked_when_it_must_be_fetched_again(make_client, ranges):
    store = FakeStore(versions=False, ranges=ranges)
    client = store.client(make_client)
    with client.open(store.put("f", b"old bytes")) as file:
        assert file.read(3) == b"old"
        client.invalidate(store.put("f", b"new BYTES"))
        with pytest.raises(warmfs.FileChangedError):
            file.read()
