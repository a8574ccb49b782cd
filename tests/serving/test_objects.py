"""GetObject and HeadObject."""

import http.client
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import warmfs
from tests.servers.fake_store import FakeStore, pattern
from tests.servers.faulty import Fault
from tests.serving.conftest import Served
from warmfs._serve.documents import etag_of

KIB, MIB = 2**10, 2**20
DATA = pattern(1000)


def code_of(reply):
    return reply.status, re.search("<Code>(.*)</Code>", reply.read().decode())[1]


@pytest.fixture
def served(serve, store, make_client):
    store.put("top/f", DATA)
    return serve(store.client(make_client, retries=0, stat_max_age=0), "b=fake://top")


@pytest.mark.parametrize(
    "asked", ["0-0", "10-19", "990-", "990-5000", "-10", "-5000", "1000-", "1000-1001", "-0", "0-999"]
)
def test_a_range_is_answered_as_minio_answers_it(asked, minio_bucket, serve, make_client):
    minio_bucket.put("f", DATA)
    ours = serve(make_client(minio_bucket.scopes), minio_bucket.uri())
    theirs = Served(
        {f"AWS_{name.upper()}": value for name, value in minio_bucket.server.options.items()},
    )

    def answer(server):
        reply = server.get(f"/{minio_bucket.name}/f", Range=f"bytes={asked}")
        if reply.status >= 400:
            return code_of(reply)
        names = "Content-Range", "Content-Length", "ETag", "Last-Modified", "Accept-Ranges"
        return reply.status, reply.read(), [reply.getheader(name) for name in names]

    assert answer(ours) == answer(theirs)
    theirs.close()


@pytest.mark.parametrize("asked", ["bytes=5-2", "bytes=0-1,5-6", "lines=1-2", "bytes=-", "bytes=" + "9" * 5000 + "-"])
def test_a_range_that_s3_ignores_gives_the_whole(served, asked):
    reply = served.get("/b/f", Range=asked)
    assert (reply.status, reply.read()) == (200, DATA)


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_conditions(serve, make_client, faulty, method):
    faulty.put("f", DATA)
    served = serve(make_client(), f"b={faulty.origin}")
    head = served.get("/b/f", "HEAD")
    etag, modified, earlier = head.getheader("ETag"), head.getheader("Last-Modified"), "Sun, 01 Jan 1950 00:00:00 GMT"
    for status, headers in [
        (200, {"If_Match": etag}),
        (200, {"If_Match": f'"other", {etag}'}),
        (200, {"If_Match": "*"}),
        (412, {"If_Match": '"other"'}),
        (304, {"If_None_Match": etag}),
        (200, {"If_None_Match": '"other"'}),
        (304, {"If_Modified_Since": modified}),
        (200, {"If_Modified_Since": earlier}),
        (200, {"If_Modified_Since": "yesterday"}),
        (412, {"If_Unmodified_Since": earlier}),
        (200, {"If_Unmodified_Since": earlier, "If_Match": etag}),
        (304, {"If_Modified_Since": earlier, "If_None_Match": etag}),
        (206, {"Range": "bytes=1-2", "If_Range": etag}),
        (200, {"Range": "bytes=1-2", "If_Range": '"other"'}),
    ]:
        assert served.get("/b/f", method, **headers).status == status, headers


def test_an_empty_object(served, store):
    store.put("top/empty", b"")
    reply = served.get("/b/empty")
    assert (reply.status, reply.getheader("Content-Length"), reply.read()) == (200, "0", b"")
    assert code_of(served.get("/b/empty", Range="bytes=0-")) == (416, "InvalidRange")


def test_what_is_missing_and_what_is_not_offered(served):
    assert code_of(served.get("/b/missing")) == (404, "NoSuchKey")
    assert code_of(served.get("/other/f")) == (404, "NoSuchBucket")
    assert code_of(served.get("/b/f?versionId=1")) == (501, "NotImplemented")
    assert code_of(served.get("/b/" + "k" * 1025)) == (400, "KeyTooLongError")
    assert [served.get(path, "HEAD").status for path in ("/b", "/other", "/b/missing")] == [200, 404, 404]


def test_a_write_is_refused(served, store):
    api = served.api
    for write in (
        lambda: api.put_object(Bucket="b", Key="f", Body=b"new"),
        lambda: api.delete_object(Bucket="b", Key="f"),
        lambda: api.create_multipart_upload(Bucket="b", Key="f"),
    ):
        with pytest.raises(api.exceptions.ClientError, match=r"MethodNotAllowed.*read-only"):
            write()
    assert api.get_object(Bucket="b", Key="f")["Body"].read() == DATA


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize(("upstream", "status"), [(500, 503), (503, 503), (403, 403), (404, 404)])
def test_an_outage_is_not_a_missing_key(serve, make_client, faulty, method, upstream, status):
    faulty.always(Fault(status=upstream))
    served = serve(make_client(retries=0), f"b={faulty.origin}/")
    assert served.get("/b/f", method).status == status


def test_a_replaced_object_is_served_whole_under_a_new_tag(served, store):
    old = served.get("/b/f", Range="bytes=0-9").getheader("ETag")
    store.put("top/f", b"new")
    assert served.get("/b/f").read() == b"new"
    assert served.get("/b/f", Range="bytes=1-2", If_Match=old).status == 412


@pytest.mark.parametrize("trouble", ["replaced", "failed"])
def test_the_connection_is_cut_if_the_body_cannot_be_finished(serve, store, make_client, trouble):
    old = pattern(8 * MIB)
    store.put("top/f", old)

    def part_way(path, offset, size):
        if offset >= 4 * MIB and trouble == "failed":
            raise warmfs.UnavailableError("it is down")
        if offset >= 4 * MIB:
            store.put("top/f", pattern(8 * MIB, seed=1))

    store.before_read = part_way
    reply = serve(store.client(make_client, retries=0, readahead="off"), "b=fake://top").get("/b/f")
    assert reply.status == 200
    with pytest.raises(http.client.IncompleteRead) as caught:
        reply.read()
    assert old.startswith(caught.value.partial)


def test_a_stale_stat_is_mended_before_the_reply_begins(serve, store, make_client):
    store.put("top/f", pattern(8 * MIB))
    served = serve(store.client(make_client, stat_max_age="1h", readahead="off"), "b=fake://top")
    served.get("/b/f", Range="bytes=0-9").read()
    store.put("top/f", new := pattern(9 * MIB, seed=1))
    reply = served.get("/b/f", Range=f"bytes={7 * MIB}-{7 * MIB + 9}")
    assert reply.read() == new[7 * MIB :][:10]
    assert reply.getheader("Content-Range").endswith(f"/{9 * MIB}")


@pytest.mark.parametrize("lacks", ["versions", "sizes", "ranges"])
def test_a_store_that_tells_little(serve, make_client, lacks):
    store, data = FakeStore(**{lacks: False}), pattern(MIB)
    store.put("top/f", data)
    served = serve(store.client(make_client), "b=fake://top")
    assert served.get("/b/f", "HEAD").getheader("Content-Length") == str(MIB)
    assert served.get("/b/f", Range="bytes=700000-700009").read() == data[700000:700010]
    assert served.get("/b/f").read() == data


def test_neighbouring_ranges_feed_one_readahead(serve, store, make_client):
    data, step = pattern(32 * MIB), 128 * KIB
    store.put("top/f", data)
    served = serve(store.client(make_client), "b=fake://top")
    for start in range(0, len(data), step):
        assert served.get("/b/f", Range=f"bytes={start}-{start + step - 1}").read() == data[start : start + step]
        served.close()
    assert len(store.reads) < 64
    assert store.bytes_asked <= 1.1 * len(data)


def test_a_second_download_fetches_nothing(serve, store, make_client):
    store.put("top/f", data := pattern(20 * MIB))
    served = serve(store.client(make_client), "b=fake://top")
    assert served.get("/b/f").read() == data
    store.reads.clear()
    assert served.get("/b/f").read() == data
    assert store.reads == []


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads peak memory from /proc")
@pytest.mark.slow
def test_slow_clients_stay_within_the_memory_bound(start_command, faulty):
    data = pattern(32 * MIB)
    for number in range(200):
        faulty.objects[str(number)] = data, '"tag"'
    process = start_command("serve", "-o", "max_bytes=32MiB", f"b={faulty.origin}/")
    lines = [process.stdout.readline() for _ in range(4)]
    served = Served(dict(line.split()[1].split("=") for line in lines[1:]))

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * KIB

    served.get("/b/0", Range="bytes=0-9").read()
    idle, replies = peak(), [served.get(f"/b/{number}") for number in range(200)]
    for start in range(0, 256 * KIB, 64 * KIB):
        assert all(reply.read(64 * KIB) == data[start : start + 64 * KIB] for reply in replies)
    assert replies[0].read() == data[256 * KIB :]
    assert peak() - idle < (32 + 100) * MIB
    served.close()


def test_closing_cuts_replies_and_frees_the_port(serve, store, make_client):
    store.put("top/f", pattern(64 * MIB))
    served = serve(store.client(make_client), "b=fake://top")
    reply = served.get("/b/f")
    served.endpoint.close()
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        reply.read()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(served.url).port))


def test_no_condition_vouches_for_a_file_that_shows_no_change(serve, make_client):
    (store := FakeStore(versions=False)).put("top/f", DATA)
    served = serve(store.client(make_client), "b=fake://top")
    head = served.get("/b/f", "HEAD")
    modified = head.getheader("Last-Modified")
    assert head.getheader("ETag") is None
    assert served.get("/b/f", If_Match='"any"').status == 412
    assert served.get("/b/f", If_Modified_Since=modified).status == 200
    assert served.get("/b/f", Range="bytes=1-2", If_Range=modified).status == 200


def test_a_tag_stays_when_a_fresh_files_validator_becomes_its_version():
    assert etag_of(warmfs.FileInfo(size=4, validator="4-1700")) == etag_of(warmfs.FileInfo(size=4, version="4-1700"))
