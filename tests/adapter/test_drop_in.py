"""What programs written for s3fs count on: arguments that take effect, paths as typed, and whole interfaces."""

import asyncio
import copy
import gzip
import io
import pickle
import threading
import urllib.request

import fsspec
import pytest
from fsspec.callbacks import Callback

import warmfs
from tests.servers.faulty import Fault
from warmfs._fsspec import S3FileSystem

SETTINGS = {"ServerSideEncryption": "AES256", "StorageClass": "STANDARD_IA", "ContentType": "text/x-test"}
WRITES = {
    "copy": lambda fs, b, local, **kw: fs.copy(f"{b}/a", f"{b}/new", **kw),
    "cp_file": lambda fs, b, local, **kw: fs.cp_file(f"{b}/a", f"{b}/new", **kw),
    "mv": lambda fs, b, local, **kw: fs.mv(f"{b}/a", f"{b}/new", **kw),
    "_copy": lambda fs, b, local, **kw: asyncio.run(fs._copy([f"{b}/a"], [f"{b}/new"], **kw)),
    "pipe": lambda fs, b, local, **kw: fs.pipe({f"{b}/new": "data"}, **kw),
    "put": lambda fs, b, local, **kw: fs.put(local, f"{b}/new", **kw),
    "touch": lambda fs, b, local, **kw: fs.touch(f"{b}/new", **kw),
    "write_text": lambda fs, b, local, **kw: fs.write_text(f"{b}/new", "data", **kw),
}


@pytest.fixture
def local(tmp_path):
    (tmp_path / "index.html").write_bytes(b"data")
    return tmp_path / "index.html"


@pytest.mark.parametrize("write", WRITES)
def test_the_settings_of_a_write_are_applied(place, moto_bucket, local, write):
    moto_bucket.put("a", b"data")
    WRITES[write](*place, local, **SETTINGS, ACL="public-read")
    assert SETTINGS.items() <= moto_bucket.head("new").items()
    grants = moto_bucket.server.api.get_object_acl(Bucket=moto_bucket.name, Key="new")["Grants"]
    assert "READ" in [grant["Permission"] for grant in grants]


@pytest.mark.parametrize("write", WRITES)
def test_an_argument_that_nobody_would_honour_is_refused(place, moto_bucket, local, write, nothing_displaced):
    moto_bucket.put("a", b"data")
    with pytest.raises(warmfs.InvalidArgumentError, match="ObjectLockMode"):
        WRITES[write](*place, local, ObjectLockMode="COMPLIANCE")
    assert moto_bucket.keys() == ["a"]


@pytest.mark.parametrize(
    "call", ["cat", "cat_file", "exists", "find", "glob", "info", "ls", "open", "rm", "rm_file", "du"]
)
def test_no_call_drops_an_unknown_argument(place, moto_bucket, nothing_displaced, call):
    fs, bucket = place
    moto_bucket.put("a", b"data")
    with pytest.raises(warmfs.InvalidArgumentError, match="'foo'"):
        getattr(fs, call)(f"{bucket}/a", foo=1)


def test_a_file_can_be_copied_onto_itself_for_new_settings(place, moto_bucket):
    fs, bucket = place
    fs.pipe_file(f"{bucket}/a", data=b"data", Metadata={"old": "1"})
    fs.cp_file(f"{bucket}/a", f"{bucket}/a", Metadata={"new_name": "2"}, MetadataDirective="REPLACE")
    assert (fs.metadata(f"{bucket}/a"), fs.getxattr(f"{bucket}/a", "new_name")) == ({"new-name": "2"}, "2")


def test_conditions_guard_a_write(place, moto_bucket):
    fs, path = place[0], f"{place[1]}/f"
    first = fs.pipe_file(path, b"first", IfNoneMatch="*")["ETag"]
    with pytest.raises(FileExistsError):
        fs.pipe_file(path, b"lost", IfNoneMatch="*")
    fs.pipe_file(path, b"second", IfMatch=first)
    with pytest.raises(warmfs.FileChangedError), fs.open(path, "wb", IfMatch=first) as file:
        file.write(b"lost")
    with pytest.raises(warmfs.FileChangedError):
        fs.open(path, IfMatch=first)
    assert moto_bucket.get("f") == b"second"


def test_put_names_the_content_type_unless_one_is_set(moto_bucket, default_client, local):
    for key, options in {"guessed": {}, "set": {"s3_additional_kwargs": {"ContentType": "text/x-test"}}}.items():
        S3FileSystem(**moto_bucket.server.options, **options).put(local, moto_bucket.uri(key))
    assert [moto_bucket.head(key)["ContentType"] for key in ("guessed", "set")] == ["text/html", "text/x-test"]


def test_a_final_slash_makes_or_removes_a_marker_and_never_a_file(place, moto_bucket, local):
    fs, folder = place[0], f"{place[1]}/d/"
    moto_bucket.put("d/f", b"data")
    for write in (
        lambda: fs.pipe(folder, b"data"),
        lambda: fs.put_file(local, folder),
        lambda: fs.cp_file(folder + "f", folder),
        lambda: fs.open(folder, "wb"),
    ):
        with pytest.raises(IsADirectoryError):
            write()
    fs.touch(folder)
    assert moto_bucket.keys() == ["d/", "d/f"]
    moto_bucket.put("d")
    fs.rm_file(folder)
    assert moto_bucket.keys() == ["d", "d/f"]


def test_an_empty_key_that_is_also_a_folder(place, moto_bucket, tmp_path):
    fs, bucket = place
    for key in ("p", "p/f", "pp"):
        moto_bucket.put(key, b"data" if key == "p/f" else b"")
    assert (fs.isdir(f"{bucket}/p"), asyncio.run(fs._isdir(f"{bucket}/p")), fs.isdir(f"{bucket}/pp")) == (
        True,
        True,
        False,
    )
    assert [each["type"] for each in fs.ls(bucket, detail=True)] == ["file", "directory", "file"]
    fs.get(f"{bucket}/p", tmp_path / "p", recursive=True)
    assert (tmp_path / "p/f").read_bytes() == b"data"
    fs.pipe(f"{bucket}/p", b"bytes of its own")
    with pytest.raises(NotADirectoryError, match="both"):
        fs.get(f"{bucket}/p", tmp_path / "again", recursive=True)
    fs.rm(f"{bucket}/p", recursive=True)
    assert moto_bucket.keys() == ["pp"]


def test_a_url_keeps_its_query_and_its_final_slash(faulty, default_client, tmp_path):
    fs, path = fsspec.filesystem("warm"), faulty.put("t.csv", b"data").replace("://", "/") + "?sig=[1]*"
    assert fs.cat(path) == asyncio.run(fs._cat(path)) == fs.cat([path])[path] == b"data"
    assert fs.glob(path) == [path]
    fs.get(path, tmp_path / "named")
    fs.get(path, tmp_path)
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"named": b"data", "t.csv": b"data"}
    assert fs.cat(faulty.put("page/", b"page").replace("://", "/")) == b"page"


def test_a_folder_on_the_web_is_downloaded_by_its_index(faulty, default_client, tmp_path):
    faulty.put("d/a", b"data")
    page = Fault(status=200, body=b'<a href="a">', headers={"Content-Type": "text/html"})
    faulty.always(lambda request: page if request.target in ("/d", "/d/") else None)
    fs, folder = fsspec.filesystem("warm"), faulty.url("d").replace("://", "/")
    fs.get(folder, tmp_path / "d", recursive=True)
    assert ((tmp_path / "d/a").read_bytes(), fs.du(folder)) == (b"data", 4)


def test_a_callback_follows_the_transfer(s3, fake_s3, tmp_path):
    fake_s3.objects |= {str(number): b"data" for number in range(8)}
    arrived, children, counted = [], [], threading.Event()

    class Progress(Callback):
        def call(self, **_):
            arrived.append((self.value, sum(each.read_bytes() == b"data" for each in tmp_path.glob("[0-9]"))))
            if self.value == 7:
                counted.set()

        def branched(self, *paths):
            children.append(child := Callback())
            return child

    fake_s3.answer = lambda request: request.path == "/b/7" and not counted.wait(10) and None
    s3.get([f"b/{name}" for name in fake_s3.objects], f"{tmp_path}/", callback=Progress())
    assert [count for count, _ in arrived] == list(range(9))
    assert all(count <= there for count, there in arrived)
    assert [(child.size, child.value) for child in children] == [(4, 4)] * 8


def test_a_reader_is_as_fsspecs_own(place, moto_bucket):
    fs, path = place[0], f"{place[1]}/f"
    moto_bucket.put("f", b"one--two--three")
    with fs.open(path, block_size=7) as file:
        assert isinstance(file, fsspec.spec.AbstractBufferedFile)
        assert (file.seek(2, whence=0), file.read(length=1.0), file.loc) == (2, b"e", 3)
        assert [file.readuntil(b"--") for _ in range(2)] == [b"--", b"two--"]
        assert (file.blocksize, file.details["size"], file.info()["name"], file.key) == (7, 15, path, "f")
        assert (file.cache._fetch(0, 3), file.metadata(), file.discard()) == (b"one", {}, None)
        twin = pickle.loads(pickle.dumps(file))
        assert file.read(-5) == b"three"
    assert (file.tell(), twin.read(), twin.details["name"], twin.fs) == (15, b"three", path, fs)
    assert [fs.read_block(path, *span) for span in [(50, 60), (10, 60), (10, None)]] == [b"", b"three", b"three"]


def test_a_writer_is_as_fsspecs_own(place, moto_bucket):
    fs, bucket = place
    with fs.open(f"{bucket}/discarded", "wb") as file:
        file.write(b"data")
        file.discard()
    with fs.open(f"{bucket}/forced", "wb") as file:
        file.write(b"data")
        file.flush(force=True)
        assert moto_bucket.keys() == ["forced"]
    assert (file.loc, file.tell(), file.closed) == (4, 4, True)


@pytest.mark.parametrize("layer", ["blockcache", "filecache", "simplecache"])
def test_fsspecs_caches_work_on_top(s3, fake_s3, default_client, tmp_path, layer):
    fake_s3.objects["f"] = data = bytes(range(256)) * 100
    for _ in range(2):
        cached = fsspec.filesystem(layer, fs=s3, cache_storage=str(tmp_path), skip_instance_cache=True)
        with cached.open("b/f", block_size=4096) as file:
            file.seek(5000)
            assert file.read(10) == data[5000:5010]
    assert any(data[4096:8192] in path.read_bytes() for path in tmp_path.iterdir())


def test_info_has_the_keys_of_s3fs_at_the_cost_of_one_request(s3, fake_s3):
    fake_s3.objects["d/f"], fake_s3.metadata["d/f"] = b"1", {"content-type": "text/x-test"}
    expected = {"ContentType": "text/x-test", "Key": "b/d/f", "Size": 1, "StorageClass": "STANDARD", "VersionId": None}
    assert expected.items() <= dict(s3.info("b/d/f")).items()
    assert (len(fake_s3.seen), s3.split_path("s3://b/d/")) == (1, ("b", "d/", None))


def test_a_listed_file_gives_its_other_keys_when_they_are_asked_for(place, moto_bucket, default_client):
    fs, bucket = place
    for name in "fg":
        fs.pipe(f"{bucket}/{name}", b"old", ContentType="text/x-test")
    kept, replaced = fs.ls(bucket, detail=True)
    before = default_client.metrics().value("requests_total")
    assert type(copy.deepcopy(kept)) is dict
    assert (kept["ContentType"], kept.get("StorageClass"), "other" in kept) == ("text/x-test", "STANDARD", False)
    assert default_client.metrics().value("requests_total") == before + 1
    moto_bucket.put("g", b"new")
    assert replaced.get("ContentType") is None
    with pytest.raises(warmfs.FileChangedError):
        replaced["ContentType"]


def test_signed_urls(minio_bucket, default_client):
    fs = S3FileSystem(**minio_bucket.server.options)
    url = fs.url(minio_bucket.uri("f"), expires=60, client_method="put_object")
    urllib.request.urlopen(urllib.request.Request(url, b"data", method="PUT")).close()
    with urllib.request.urlopen(fs.sign(minio_bucket.uri("f"))) as response:
        assert response.read() == b"data"


def test_old_versions(place, moto_bucket, nothing_displaced, tmp_path):
    versioning = {"Bucket": moto_bucket.name, "VersioningConfiguration": {"Status": "Enabled"}}
    moto_bucket.server.api.put_bucket_versioning(**versioning)
    fs, path = type(place[0])(version_aware=True, readahead="off", **moto_bucket.server.options), f"{place[1]}/f"
    with fs.open(path, "wb", ContentType="text/x-test") as written:
        written.write(data := bytes(range(256)) * 4096)
    info, held, old = fs.info(path), fs.open(path), f"{path}?versionId={written.version_id}"
    moto_bucket.put("f", b"new")
    assert info["VersionId"] == held.version_id == written.version_id
    assert held.read() == fs.cat(old) == fs.cat_file(path, version_id=written.version_id) == data
    assert (asyncio.run(fs._cat_file(old, 1, 3)), fs.size(old), fs.info(old)["name"]) == (data[1:3], len(data), path)
    fs.get(old, tmp_path / "old")
    with pytest.raises(warmfs.InvalidArgumentError, match="version_id"):
        fs.rm(old)
    fs.copy(old, path)
    assert (tmp_path / "old").read_bytes() == moto_bucket.get("f") == data
    assert moto_bucket.head("f")["ContentType"] == "text/x-test"


def test_only_a_real_version_in_a_url_makes_a_filesystem_version_aware():
    from warmfs._fsspec import GcsFileSystem

    assert S3FileSystem._get_kwargs_from_urls("s3://b/k?versionId=1") == {"version_aware": True}
    assert GcsFileSystem._get_kwargs_from_urls("gs://b/k#1700000000000000") == {"version_aware": True}
    assert GcsFileSystem._get_kwargs_from_urls("gs://b/k#1") == {}


def test_get_file_fills_a_file_object(s3, fake_s3):
    fake_s3.objects["f"] = b"data"
    s3.get_file("b/f", target := io.BytesIO(), callback=(callback := Callback()))
    assert (target.getvalue(), callback.value) == (b"data", 4)


# Transactions


@pytest.mark.parametrize("fails", [False, True])
def test_files_appear_at_the_commit_and_a_discard_leaves_nothing(place, moto_bucket, fails):
    fs, bucket = place
    moto_bucket.put("small", b"old")

    def work():
        with fs.transaction:
            with fs.open(f"{bucket}/large", "wb", part_size="5MiB") as file:
                file.write(bytes(6 * 2**20))
            with fs.open(f"{bucket}/text.gz", "w", compression="infer") as file:
                file.write("text")
            fs.open(f"{bucket}/small", "ab").write(b" and new")
            assert (moto_bucket.keys(), fs.cat(f"{bucket}/small"), file.closed) == (["small"], b"old", True)
            if fails:
                raise KeyError

    if fails:
        with pytest.raises(KeyError):
            work()
        assert (moto_bucket.keys(), moto_bucket.get("small")) == (["small"], b"old")
    else:
        work()
        assert (fs.cat(f"{bucket}/small"), fs.size(f"{bucket}/large")) == (b"old and new", 6 * 2**20)
        assert gzip.decompress(moto_bucket.get("text.gz")) == b"text"
    assert moto_bucket.uploads() == []


def test_a_file_without_autocommit_waits_for_its_own_commit(tmp_path):
    fs = fsspec.filesystem("warm", skip_instance_cache=True)
    with fs.open(f"file/{tmp_path}/f", "wb", autocommit=False) as file:
        file.write(b"data")
    with pytest.raises(ValueError, match="closed"):
        file.write(b"more")
    assert not (tmp_path / "f").exists()
    file.commit()
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"data"]


# Moves and removals that could lose a file


@pytest.mark.parametrize("call", ["mv", "copy"])
def test_a_file_is_read_before_another_takes_its_place(s3, fake_s3, call):
    fake_s3.objects |= {name: name.encode() for name in "abc"}
    with pytest.raises(warmfs.InvalidArgumentError, match="circle"):
        getattr(s3, call)(["b/c", "b/a", "b/b"], ["b/z", "b/b", "b/a"])
    getattr(s3, call)(["b/a", "b/b", "b/c"], ["b/b", "b/c", "b/d"])
    assert fake_s3.objects == {"b": b"a", "c": b"b", "d": b"c"} | ({"a": b"a"} if call == "copy" else {})


def test_a_folder_moves_up_with_its_empty_folders(place, moto_bucket):
    fs, bucket = place
    for key in ("d/d/x", "d/d/empty/"):
        moto_bucket.put(key)
    fs.mv(f"{bucket}/d/d/", f"{bucket}/d/", recursive=True)
    assert moto_bucket.keys() == ["d/empty/", "d/x"]


def test_naming_an_old_version_never_removes_the_current_one(fake_s3, default_client):
    fake_s3.objects["a"] = b"data"
    fs = S3FileSystem(endpoint_url=fake_s3.url, version_aware=True)
    for call in fs.rm, fs.rm_file, lambda path: fs.mv_file(path, "b/z"):
        with pytest.raises(warmfs.InvalidArgumentError, match="version"):
            call("b/a?versionId=old")
    assert fake_s3.objects == {"a": b"data"}


def test_any_collection_of_paths_will_do(s3, fake_s3):
    fake_s3.objects |= {"f": b"1", "g": b"2"}
    assert s3.cat(("b/f", "b/g")) == asyncio.run(s3._cat({"b/f", "b/g"})) == {"b/f": b"1", "b/g": b"2"}
    s3.rm(f"b/{name}" for name in "fg")
    assert fake_s3.objects == {}


def test_settings_that_are_changed_later_take_effect_or_are_refused(s3, fake_s3):
    s3.s3_additional_kwargs["ServerSideEncryption"] = "AES256"
    s3.pipe("b/f", b"data")
    assert fake_s3.calls("Put")[0].headers["x-amz-server-side-encryption"] == "AES256"
    with pytest.raises(AttributeError, match="requester_pays"):
        s3.requester_pays = True
