"""`read_many`, `scandir`, and `prefetch` of folders and globs."""

import itertools
import threading

import pytest

import warmfs
from tests.servers.fake_bucket import FakeBucket
from tests.servers.fake_store import WAIT
from tests.servers.simulation import client_on, threads_with_clock


@pytest.fixture
def client(fake_bucket, make_client):
    return fake_bucket.client(make_client)


@pytest.mark.parametrize("options", [{}, {"stat_max_age": 0}, {"block_size": 0}], ids=str)
@pytest.mark.parametrize("versions", [True, False])
def test_many_files_are_read_in_parallel_in_order_and_once(make_client, options, versions):
    store, together = FakeBucket(versions=versions), threading.Barrier(8)
    uris = store.fill("b/{}", 200)[::-1]
    store.before_read = lambda path, *_: f"fake://{path}" in uris[:8] and together.wait(WAIT)
    assert list(store.client(make_client, **options).read_many(iter(uris))) == list(map(store.data, uris))
    assert store.counts() == {"reads": 200}


def test_endless_uris_are_taken_only_a_little_ahead(fake_bucket, client):
    uri, numbers = fake_bucket.put("b/f", b"data"), itertools.count()
    assert list(itertools.islice(client.read_many(uri for _ in numbers), 200)) == [b"data"] * 200
    assert next(numbers) <= 200 + 64


def test_large_files_are_not_held_ahead_of_their_turn(fake_bucket, client):
    client.configure(max_bytes="16MiB")
    uris = fake_bucket.fill("b/{:02}", 20, 8 * 2**20)
    bodies = client.read_many(uris)
    assert next(bodies) == fake_bucket.data(uris[0])
    assert fake_bucket.bytes_asked <= 16 * 2**20
    assert list(bodies) == list(map(fake_bucket.data, uris[1:]))


@pytest.mark.parametrize(
    ("bad", "error"),
    [("fake://b/missing", FileNotFoundError), (5, warmfs.InvalidArgumentError), (None, ZeroDivisionError)],
)
def test_an_error_is_raised_in_its_turn(fake_bucket, client, bad, error):
    uris = fake_bucket.fill("b/{}", 3)
    bodies = client.read_many(each or 1 / 0 for each in [*uris, bad, *uris])
    assert list(itertools.islice(bodies, 3)) == list(map(fake_bucket.data, uris))
    with pytest.raises(error):
        next(bodies)


def test_a_lone_uri_and_local_files_are_read(fake_bucket, client, tmp_path):
    (tmp_path / "f").write_bytes(b"local")
    assert list(client.read_many(uri := fake_bucket.put("b/f", b""))) == [b""]
    assert list(client.read_many([tmp_path / "f", uri])) == [b"local", b""]
    assert list(client.read_many([])) == []


def test_bytes_that_waited_for_their_turn_are_fresh(fake_bucket):
    now, uris, together = [0], fake_bucket.fill("b/{}", 3), threading.Barrier(3)
    fake_bucket.before_read = lambda *_: together.wait(WAIT)
    with fake_bucket.client(lambda: client_on(threads_with_clock(lambda: now[0]))) as client:
        bodies = client.read_many(uris)
        next(bodies)
        fake_bucket.before_read = lambda *_: None
        fake_bucket.put("b/1", b"written here")
        client.invalidate(uris[1])
        assert next(bodies) == b"written here"
        now[0] = 6
        fake_bucket.put("b/2", b"written elsewhere")
        assert next(bodies) == b"written elsewhere"


@pytest.mark.parametrize("where", ["store", "local"])
def test_scandir_gives_full_uris_and_infos(fake_bucket, client, tmp_path, where):
    top = "fake://b/d" if where == "store" else f"file://{tmp_path}"
    (tmp_path / "sub").mkdir()
    for name in "a", "sub/bb":
        fake_bucket.put(f"b/d/{name}", name.encode())
        (tmp_path / name).write_text(name)
    sizes = {f"{top}/a": 1, f"{top}/sub": None}
    for recursive, more in (False, {}), (True, {f"{top}/sub/bb": 6}):
        assert {
            uri: None if info.is_dir else info.size for uri, info in client.scandir(top, recursive=recursive)
        } == sizes | more
    with pytest.raises(FileNotFoundError):
        list(client.scandir(f"{top}/missing"))


def test_scandir_is_lazy_and_gives_what_came_before_an_error(fake_bucket, client):
    uris = fake_bucket.fill("b/{:04}", 1500, 1)
    entries = client.scandir("fake://b")
    assert not fake_bucket.pages
    assert (next(entries)[0], len(fake_bucket.pages)) == (uris[0], 1)
    fake_bucket.before_page = lambda prefix: 1 / 0
    assert [uri for uri, _ in itertools.islice(entries, 999)] == uris[1:1000]
    with pytest.raises(warmfs.Error, match="division"):
        next(entries)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("b/d", ["b/d/1", "b/d/[1]", "b/d/sub/2"]),
        ("b/d/", ["b/d/1", "b/d/[1]", "b/d/sub/2"]),
        ("b/d/**", ["b/d/1", "b/d/[1]", "b/d/sub/2"]),
        ("b/d/s*", ["b/d/sub/2"]),
        ("b/d/[1]", ["b/d/[1]"]),
        ("b/d/[12]", ["b/d/1"]),
    ],
)
def test_prefetch_takes_folders_and_globs(fake_bucket, client, name, expected):
    for path in "b/d/1", "b/d/[1]", "b/d/sub/2", "b/d2":
        fake_bucket.put(path, b"data")
    client.prefetch([f"fake://{name}"])
    assert sorted(path for path, *_ in fake_bucket.reads if path in fake_bucket.files) == expected


@pytest.mark.parametrize("name", ["b/none", "b/none/", "b/none*"])
def test_prefetching_nothing_is_an_error(fake_bucket, client, name):
    fake_bucket.put("b/f", b"data")
    with pytest.raises(FileNotFoundError, match="b/none"):
        client.prefetch(f"fake://{name}")
