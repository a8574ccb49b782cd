"""Writing, copying and deleting on real servers."""

import random

import pytest

import warmfs
from tests.plugins.test_s3 import NAMES
from tests.servers.s3 import Bucket

MIB = 2**20
LARGE = random.Random(1).randbytes(5 * MIB + 7)
SIZES = pytest.mark.parametrize("data", [b"small", LARGE], ids=["whole", "parts"])


@pytest.fixture
def client(make_client, s3_bucket):
    return make_client({"s3": s3_bucket.server.options | {"part_size": "5MiB"}})


@pytest.mark.parametrize("data", [b"", b"small", LARGE], ids=["empty", "whole", "parts"])
def test_an_object_appears_at_close_with_its_headers(client, s3_bucket, data):
    headers = {" Cache-Control": "no-cache", "X-Amz-Meta-Owner": "a  b"}
    with client.open(s3_bucket.uri("f"), "wb", content_type="text/csv", upload_headers=headers) as file:
        file.write(data)
        assert s3_bucket.keys() == []
    head = s3_bucket.head("f")
    assert (head["ContentType"], head["CacheControl"]) == ("text/csv", "no-cache")
    assert "a  b" in head["Metadata"].values()
    assert s3_bucket.get("f") == client.read(s3_bucket.uri("f")) == data


def test_an_exception_leaves_the_old_object_and_no_upload(client, s3_bucket):
    with pytest.raises(KeyError), client.open(s3_bucket.put("f", b"old"), "wb") as file:  # noqa: PT012
        file.write(LARGE)
        raise KeyError
    assert (s3_bucket.get("f"), s3_bucket.uploads()) == (b"old", [])


@SIZES
@pytest.mark.parametrize(("mode", "kind"), [("xb", FileExistsError), ("ab", warmfs.FileChangedError)])
def test_a_rival_writer_is_not_overwritten(client, s3_bucket, data, mode, kind):
    file = client.open(s3_bucket.uri("f"), mode)
    file.write(data)
    s3_bucket.put("f", b"rival")
    with pytest.raises(kind):
        file.close()
    assert (s3_bucket.get("f"), s3_bucket.uploads()) == (b"rival", [])


def put_described(bucket, key, data):
    described = {"ContentType": "text/csv", "Metadata": {"owner": "me"}, "Tagging": "a=b%20c"}
    bucket.server.api.put_object(Bucket=bucket.name, Key=key, Body=data, **described)
    return bucket.uri(key)


def check_described(bucket, key, content_type="text/csv"):
    head = bucket.head(key)
    assert head["ContentType"] == content_type
    assert {name.lower(): value for name, value in head["Metadata"].items()}["owner"] == "me"


@SIZES
def test_appending_keeps_the_bytes_and_the_metadata(client, s3_bucket, data):
    with client.open(put_described(s3_bucket, "f", b"old"), "ab") as file:
        file.write(data)
    assert s3_bucket.get("f") == b"old" + data
    check_described(s3_bucket, "f")


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_rename_to_another_bucket_keeps_the_metadata(client, s3_bucket, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.LARGEST_WHOLE_COPY", MIB)
        monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.COPY_PART", 5 * MIB)
    other = Bucket(s3_bucket.server)
    client.rename(put_described(s3_bucket, "a +%?", LARGE), other.uri("a +%?"))
    assert (other.get("a +%?"), s3_bucket.keys(), other.uploads()) == (LARGE, [], [])
    assert other.head("a +%?")["ETag"].endswith('-2"') == in_parts
    assert client.metrics().value("fetched_bytes_total") == 0
    check_described(other, "a +%?")


def test_a_large_copy_keeps_the_tags(make_client, minio_bucket, monkeypatch):
    monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.LARGEST_WHOLE_COPY", 1)
    monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.COPY_PART", 5 * MIB)
    make_client(minio_bucket.scopes).copy(put_described(minio_bucket, "f", LARGE), minio_bucket.uri("g"))
    tags = minio_bucket.server.api.get_object_tagging(Bucket=minio_bucket.name, Key="g")["TagSet"]
    assert tags == [{"Key": "a", "Value": "b c"}]


def test_a_content_type_for_a_copy_leaves_the_other_metadata(client, s3_bucket):
    client.configure("s3", content_type="text/plain")
    client.copy(put_described(s3_bucket, "f", b"data"), s3_bucket.uri("g"))
    check_described(s3_bucket, "g", "text/plain")


def test_a_file_moved_or_copied_onto_itself_stays(client, s3_bucket):
    uri = s3_bucket.put("f", b"data")
    client.configure("s3a", **s3_bucket.server.options)
    for call in (client.rename, client.copy):
        for target in (uri, uri.replace("s3:", "s3a:")):
            call(uri, target)
            assert s3_bucket.get("f") == b"data"


def test_odd_names_are_written_moved_and_removed_exactly(client, s3_bucket):
    for name in NAMES:
        client.write(s3_bucket.uri(f"d/{name}"), name.encode())
        client.rename(s3_bucket.uri(f"d/{name}"), s3_bucket.uri(f"e/{name}"))
    assert s3_bucket.keys() == sorted(f"e/{name}" for name in NAMES)
    assert [s3_bucket.get(f"e/{name}").decode() for name in NAMES] == NAMES
    assert [sorted(files) for _, _, files in client.walk(s3_bucket.uri("e"))] == [sorted(NAMES)]
    s3_bucket.put("e1")
    client.rmtree(s3_bucket.uri("e"))
    assert s3_bucket.keys() == ["e1"]


def test_rmtree_removes_markers_and_keys_that_xml_cannot_hold(client, s3_bucket):
    for key in ("d/", "d/e/", "d/a\x01b", "d/a\rb", "d/a\tb", "d/end ", "d/f"):
        s3_bucket.put(key)
    client.rmtree(s3_bucket.uri("d"))
    assert s3_bucket.keys() == []


def test_empty_and_dot_segments_are_written_and_removed_literally(make_client, moto_bucket):
    client, keys = make_client(moto_bucket.scopes), ["d/f", "d//f", "/f", "d/../x", "x", "d"]
    for key in keys:
        client.write(moto_bucket.uri(key), key.encode())
    assert moto_bucket.keys() == sorted(keys)
    client.copy(moto_bucket.uri("d/../x"), moto_bucket.uri("y"))
    assert moto_bucket.get("y") == b"d/../x"
    client.rmtree(moto_bucket.uri("d/"))
    assert moto_bucket.keys() == ["/f", "d", "x", "y"]


def test_errors_follow_os(client, s3_bucket):
    uri = s3_bucket.uri
    s3_bucket.put("d/f")
    for kind, call, *names in [
        (FileNotFoundError, client.remove, "missing"),
        (FileNotFoundError, client.rmtree, "missing"),
        (FileNotFoundError, client.copy, "missing", "g"),
        (FileNotFoundError, client.rename, "missing", "missing"),
        (IsADirectoryError, client.remove, "d"),
        (IsADirectoryError, client.rename, "d", "g"),
        (IsADirectoryError, client.copy, "d/f", "g/"),
        (NotADirectoryError, client.rmtree, "d/f"),
        (NotADirectoryError, client.rmdir, "d/f"),
        (warmfs.FailedPreconditionError, client.rmdir, "d"),
        (FileExistsError, client.mkdir, "d"),
    ]:
        with pytest.raises(kind):
            call(*map(uri, names))
    assert s3_bucket.keys() == ["d/f"]


def test_buckets_are_neither_made_nor_removed(client, s3_bucket):
    s3_bucket.put("d/f")
    client.rmtree(s3_bucket.uri())
    with pytest.raises(warmfs.UnsupportedError, match="bucket"):
        client.rmdir(s3_bucket.uri())
    with pytest.raises(warmfs.UnsupportedError, match="bucket"):
        client.mkdir("s3://no-such-bucket")
    assert s3_bucket.keys() == []


@pytest.mark.parametrize("algorithm", ["crc32", "SHA1", "SHA256"])
@pytest.mark.parametrize("size", [3, 5 * 2**20 + 1])
def test_the_store_checks_and_keeps_a_checksum(make_client, minio_bucket, algorithm, size):
    options = {"upload_headers": {"x-amz-checksum-algorithm": algorithm}, "part_size": "5MiB"}
    make_client(minio_bucket.scopes).write(minio_bucket.uri("f"), bytes(size), **options)
    head = minio_bucket.server.api.head_object(Bucket=minio_bucket.name, Key="f", ChecksumMode="ENABLED")
    assert (head["ContentLength"], f"Checksum{algorithm.upper()}" in head) == (size, True)


def test_a_copy_onto_itself_applies_its_headers(make_client, moto_bucket):
    uri = moto_bucket.put("f", b"data")
    make_client(moto_bucket.scopes).copy(uri, uri, upload_headers={"x-amz-storage-class": "STANDARD_IA"})
    assert (moto_bucket.get("f"), moto_bucket.head("f")["StorageClass"]) == (b"data", "STANDARD_IA")
