"""`sync`, between kinds of store."""

import asyncio
import hashlib
import itertools
import os
import uuid

import pytest

import warmfs
from tests.servers.gcs import refusal
from warmfs._ops.sync.plan import make_plan

TREE = {"a": b"one", "d/b c": b"two", "d/e/empty": b""}


@pytest.fixture
def client(make_client, moto_bucket, strict_gcs):
    return make_client({**moto_bucket.scopes, "gs": strict_gcs.options})


@pytest.fixture
def roots(moto_bucket, tmp_path):
    return {"s3": moto_bucket.uri(), "gs": "gs://b/", "file": f"{tmp_path}/", "memory": f"memory://{uuid.uuid4()}/"}


def fill(client, root, files):
    for name, data in files.items():
        client.makedirs(f"{root}/{name}".rpartition("/")[0], exist_ok=True)
        client.write(f"{root}/{name}", data)


def contents(client, root):
    client.invalidate()
    found = client.scandir(root, recursive=True)
    return {uri.partition(f"{root}/")[2]: client.read(uri) for uri, info in found if not info.is_dir}


def operations(client, action):
    before = client.metrics()
    action()
    return {labels["op"] for name, labels, count in client.metrics() - before if name == "requests_total" and count}


@pytest.mark.parametrize(("one", "other"), [*itertools.product(["s3", "gs", "file", "memory"], repeat=2)])
def test_it_copies_what_differs_and_an_unchanged_tree_costs_only_listings(client, roots, one, other):
    source, target, neighbour = roots[one] + "from", roots[other] + "to", roots[other] + "too"
    for root, files in (source, TREE), (target, {"a": b"ONE", "old/x": b"extra"}), (neighbour, {"n": b"kept"}):
        fill(client, root, files)
    client.sync(source, target)
    assert contents(client, target) == TREE | {"old/x": b"extra"}
    assert operations(client, lambda: client.sync(source, target)) <= {"list"}
    client.write(f"{source}/a", b"new")
    client.write(f"{target}/d/b c", b"TWO")
    asyncio.run(warmfs.aio.AsyncClient(client).sync(source, target + "/", delete=True))
    assert (contents(client, target), contents(client, neighbour)) == (TREE | {"a": b"new"}, {"n": b"kept"})
    assert not client.exists(f"{target}/old")
    assert operations(client, lambda: client.sync(source, target, delete=True)) <= {"list"}


@pytest.mark.parametrize(("other", "expected"), [("s3", {"list"}), ("gs", {"list", "read"})])
def test_equal_files_are_not_copied_where_no_sync_has_run(client, roots, other, expected):
    for root in roots["file"] + "from", roots[other] + "to":
        fill(client, root, TREE)
    assert operations(client, lambda: client.sync(roots["file"] + "from", roots[other] + "to")) == expected


def test_a_change_that_keeps_the_size_and_the_time_is_noticed(client, roots, tmp_path):
    (file := tmp_path / "f").write_text("old")
    client.sync(tmp_path, target := roots["gs"] + "to")
    before = file.stat()
    file.write_text("new")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    client.sync(tmp_path, target)
    assert contents(client, target) == {"f": b"new"}


@pytest.mark.parametrize("failing", ["list", "media"])
def test_nothing_is_deleted_after_a_failure_and_a_repeat_finishes_the_job(client, strict_gcs, tmp_path, failing):
    fill(client, "gs://b/from", TREE)
    (tmp_path / "extra").touch()
    strict_gcs.page_size = 1
    strict_gcs.next(failing, lambda call, serve: serve(), lambda call, serve: refusal(403))
    with pytest.raises(PermissionError):
        client.sync("gs://b/from", tmp_path, delete=True)
    assert (tmp_path / "extra").exists()
    client.sync("gs://b/from", tmp_path, delete=True)
    assert contents(client, str(tmp_path)) == TREE


def test_nothing_outside_the_target_is_touched(client, strict_gcs, tmp_path):
    fill(client, outside := f"{tmp_path}/outside", kept := {"a": b"mine", "b c": b"mine too"})
    fill(client, "gs://b/from", TREE)
    (target := tmp_path / "to").mkdir()
    for name, leads_to in ("a", f"{outside}/a"), ("d", outside), ("extra", outside):
        (target / name).symlink_to(leads_to)
    with pytest.raises(warmfs.Error, match="in its way"):
        client.sync("gs://b/from", target)
    client.sync("gs://b/from", target, delete=True)
    assert (contents(client, str(target)), sorted(os.listdir(target))) == (TREE, ["a", "d"])
    strict_gcs.put("from/../outside/a", b"escaped")
    with pytest.raises(warmfs.Error, match=r'"\.\." part'):
        client.sync("gs://b/from", target, delete=True)
    assert contents(client, outside) == kept


def test_files_and_folders_change_places_only_with_delete(client, roots, tmp_path):
    fill(client, source := roots["memory"] + "from", TREE)
    fill(client, str(tmp_path), old := {"a/inner": b"1", "d": b"2"})
    with pytest.raises(warmfs.Error, match="in its way"):
        client.sync(source, tmp_path)
    assert contents(client, str(tmp_path)) == old
    client.sync(source, tmp_path, delete=True)
    assert contents(client, str(tmp_path)) == TREE


@pytest.mark.parametrize("kind", ["file", "s3"])
def test_wrong_folders_are_refused_and_nothing_is_lost(client, roots, kind):
    fill(client, root := roots[kind] + "t", TREE)
    for source, target, error in [
        (f"{root}/d", root, warmfs.InvalidArgumentError),
        (root, f"{root}/d", warmfs.InvalidArgumentError),
        (root, f"{root}/", warmfs.InvalidArgumentError),
        (root, "memory://", warmfs.InvalidArgumentError),
        (f"{root}/typo", f"{root}/d", warmfs.NotFoundError),
        (f"{root}/a", f"{root}/d", warmfs.NotDirectoryError),
        (f"{root}/d", f"{root}/a", warmfs.NotDirectoryError),
    ]:
        with pytest.raises(error):
            client.sync(source, target, delete=True)
    assert contents(client, root) == TREE


def test_a_source_that_changes_during_a_sync_and_then_changes_back_is_copied_again(fake_s3, make_client, tmp_path):
    def list_then_change(request):
        if request.call != "List":
            return None
        key = f"<Key>d/f</Key><Size>1</Size><ETag>{hashlib.sha256(b'0').hexdigest()}</ETag>"
        fake_s3.objects["d/f"] = after_listing.pop(0)
        return 200, {}, f"<ListBucketResult><Contents>{key}</Contents></ListBucketResult>".encode()

    client, after_listing, fake_s3.answer = make_client(fake_s3.scopes()), [b"1", b"0"], list_then_change
    for expected in b"1", b"0":
        client.sync("s3://b/d", tmp_path)
        assert (tmp_path / "f").read_bytes() == expected


def test_after_a_failure_a_namesake_in_another_case_and_a_link_both_stay(client, tmp_path):
    fill(client, f"{tmp_path}/from", {"data/y": b""})
    fill(client, f"{tmp_path}/to", {"Data/x": b""})
    (tmp_path / "from/a").symlink_to("nowhere")
    (tmp_path / "to/a").symlink_to("Data/x")
    with pytest.raises(warmfs.Error, match="leads nowhere"):
        client.sync(tmp_path / "from", tmp_path / "to", delete=True)
    assert (tmp_path / "to/a").exists()


def test_where_letter_case_is_ignored_a_namesake_goes_before_the_copy():
    file = warmfs.FileInfo(size=1)
    plan = make_plan({"A": file}, {"a": file}, lambda path: True, delete=True, has_literal_keys=False)
    assert (plan.blockers, plan.files, plan.extras) == (["a"], ["A"], [])
