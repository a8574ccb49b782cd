"""`read_many`, `scandir`, and `prefetch` of folders and globs."""

import functools
import itertools
import os
import threading
from unittest import mock

import pytest

import warmfs
from tests.cache.disks import run
from tests.servers.fake_bucket import FakeBucket
from tests.servers.fake_store import WAIT
from tests.servers.s3 import refusal
from tests.servers.simulation import client_on, threads_with_clock
from warmfs.core.sync.threads import pool


@pytest.fixture
def client(fake_bucket, make_client):
    return fake_bucket.client(make_client)


@pytest.mark.parametrize("options", [{}, {"stat_max_age": 0}, {"block_size": 0}], ids=str)
@pytest.mark.parametrize("versions", [True, False])
def test_many_files_are_read_in_parallel_in_order_and_once(make_client, options, versions, monkeypatch):
    # The first requests are held, in real time, and so could be hedged.
    monkeypatch.setattr("warmfs.cache.fetch.hedging.SHORTEST_HEDGE_DELAY", WAIT)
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


@pytest.mark.parametrize(("max_age", "checked_for", "held_for"), [(5, 2, 4), (5, 4, 2), (0, 0, 2)])
def test_the_age_of_held_bytes_includes_that_of_their_check(fake_bucket, max_age, checked_for, held_for):
    now, uris, executor = [0], fake_bucket.fill("b/{}", 2), threads_with_clock(lambda: now[0])
    with fake_bucket.client(functools.partial(client_on, executor), stat_max_age=max_age) as client:
        client.read(uris[1])
        fake_bucket.put("b/1", b"new")
        now[0] = checked_for
        with mock.patch.object(pool, "try_submit", lambda job: job()):  # all is fetched before the first turn
            next(bodies := client.read_many(uris))
        if not max_age:
            fake_bucket.put("b/1", b"newer")
        now[0] += held_for
        assert next(bodies) == fake_bucket.data(uris[1])


def test_a_file_that_was_missing_before_its_turn_is_asked_for_again(fake_bucket, client):
    with mock.patch.object(pool, "try_submit", lambda job: job()):
        next(bodies := client.read_many([fake_bucket.put("b/a", b"a"), "fake://b/z"]))
    fake_bucket.put("b/z", b"z")
    assert list(bodies) == [b"z"]


def test_a_forked_child_can_go_on_with_its_parents_iterator(fake_bucket, client, gate):
    uris, parent = fake_bucket.fill("b/{}", 5), os.getpid()
    fake_bucket.before_read = lambda path, *_: path != "b/0" and os.getpid() == parent and gate()
    next(bodies := client.read_many(uris))
    gate.wait_for()
    assert run(lambda: os._exit(list(bodies) != list(map(fake_bucket.data, uris[1:])))) == 0
    gate.open()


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


@pytest.mark.parametrize("name", ["d", "d/*"])
def test_prefetch_takes_a_folder_or_glob_whose_own_name_is_refused(fake_s3, make_client, name):
    fake_s3.objects["d/a"] = b"a"
    fake_s3.answer = lambda request: refusal(403, "AccessDenied") if request.path == f"/b/{name}" else None
    make_client(fake_s3.scopes()).prefetch(f"s3://b/{name}")
    assert fake_s3.calls("Get")[-1].path == "/b/d/a"
