"""Both listings, against moto's over the same keys."""

from xml.etree import ElementTree

import pytest

from tests.servers.faulty import Fault
from tests.servers.s3 import refusal

KEYS = [
    *("a", "a-b", "a.b/c", "a0", "d/1", "d/2", "d/sub/3", "d/sub/deep/4", "d2/x"),
    *("é ü/+%2F", "<x>&amp;\"'", "q?#=", "tab\tkey", "z"),
]
QUERIES = [
    {},
    {"Delimiter": "/"},
    {"Prefix": "d/"},
    {"Prefix": "d"},
    {"Prefix": "d", "Delimiter": "/"},
    {"Prefix": "d/", "Delimiter": "/"},
    {"Prefix": "d/s", "Delimiter": "/"},
    {"Prefix": "é ü/"},
    {"Prefix": "a/"},
    {"Prefix": "nothing/"},
    {"Prefix": "a", "Delimiter": "."},
]


def fill(client, top):
    for key in KEYS:
        if top.startswith("/"):
            client.makedirs((top + key).rpartition("/")[0], exist_ok=True)
        client.write(top + key, key.encode())


def listed(api, operation, page_size=1000, **query):
    pages = list(api.get_paginator(operation).paginate(**query, PaginationConfig={"PageSize": page_size}))
    assert all(len(page.get("Contents", [])) + len(page.get("CommonPrefixes", [])) <= page_size for page in pages)
    files = [(each["Key"], each["Size"]) for page in pages for each in page.get("Contents", [])]
    return files, [each["Prefix"] for page in pages for each in page.get("CommonPrefixes", [])]


@pytest.mark.parametrize("source", ["s3", "s3 folder", "local"])
@pytest.mark.parametrize("operation", ["list_objects", "list_objects_v2"])
@pytest.mark.slow
def test_pages_are_s3s(serve, make_client, moto_bucket, tmp_path, source, operation):
    client, theirs = make_client(moto_bucket.scopes), moto_bucket.server.api
    for key in KEYS:
        moto_bucket.put(key, key.encode())
    expected = [listed(theirs, "list_objects_v2", Bucket=moto_bucket.name, **query) for query in QUERIES]
    top = {"s3": moto_bucket.uri(), "s3 folder": moto_bucket.uri("top/"), "local": f"{tmp_path}/"}[source]
    fill(client, top)
    ours = serve(client, f"served={top}").api
    for query, result in zip(QUERIES, expected, strict=True):
        for page_size in (1, 3, 1000):
            assert listed(ours, operation, page_size, Bucket="served", **query) == result, (query, page_size)
    for key in KEYS:
        assert ours.get_object(Bucket="served", Key=key)["Body"].read() == key.encode()


def test_a_listing_can_start_anywhere_and_a_token_can_be_used_twice(serve, make_client, tmp_path):
    client = make_client()
    fill(client, f"{tmp_path}/")
    api = serve(client, f"b={tmp_path}").api
    for start in ("a", "d/", "d/sub/3", "zz"):
        files, _ = listed(api, "list_objects_v2", 2, Bucket="b", StartAfter=start)
        assert [key for key, _ in files] == [key for key in sorted(KEYS) if key > start]
    token = api.list_objects_v2(Bucket="b", MaxKeys=5)["NextContinuationToken"]
    for _ in range(2):
        page = api.list_objects_v2(Bucket="b", ContinuationToken=token)
        assert [each["Key"] for each in page["Contents"]] == sorted(KEYS)[5:]
    assert api.list_objects_v2(Bucket="b", MaxKeys=0)["KeyCount"] == 0
    with pytest.raises(api.exceptions.ClientError, match="InvalidArgument"):
        api.list_objects_v2(Bucket="b", ContinuationToken="nonsense")


def test_names_go_into_xml_as_text(serve, make_client, tmp_path):
    (tmp_path / (name := "<Key>&amp;]]>\r")).write_text("")
    reply = serve(make_client(), f"b={tmp_path}").get("/b?list-type=2&prefix=%3C")
    root = ElementTree.fromstring(reply.read())
    assert [each.text for each in root.findall(".//{*}Key")] == [name]
    assert root.findtext("{*}Prefix") == "<"


@pytest.mark.parametrize("source", ["s3", "local"])
def test_a_listing_gives_the_tag_that_the_object_has(serve, make_client, moto_bucket, tmp_path, source):
    client, top = make_client(moto_bucket.scopes), moto_bucket.uri() if source == "s3" else f"{tmp_path}/"
    client.write(top + "f", b"data")
    api = serve(client, f"b={top}").api
    [entry] = api.list_objects_v2(Bucket="b")["Contents"]
    client.invalidate()
    assert api.get_object(Bucket="b", Key="f", IfMatch=entry["ETag"])["LastModified"] == entry["LastModified"]


def test_an_empty_folder_has_a_marker(serve, make_client, tmp_path):
    (tmp_path / "empty").mkdir()
    served = serve(make_client(), f"b={tmp_path}")
    assert listed(served.api, "list_objects_v2", Bucket="b") == ([("empty/", 0)], [])
    assert [served.get(path, "HEAD").status for path in ("/b/empty/", "/b/empty", "/b/other/")] == [200, 404, 404]


def test_an_outage_is_not_an_empty_listing(serve, make_client, fake_s3):
    fake_s3.answer = lambda request: refusal(500, "InternalError")
    served = serve(make_client(fake_s3.scopes(), retries=0), "s3://b")
    assert [served.get(f"/b?list-type=2{more}").status for more in ("", "&delimiter=%2F&prefix=d%2F")] == [503, 503]


def test_buckets_are_named_as_their_own_or_as_told(serve, make_client, fake_s3, tmp_path):
    (tmp_path / "my data").mkdir()
    served = serve(make_client(fake_s3.scopes()), "s3://b/some/folder", tmp_path / "my data", f"x = {tmp_path}")
    assert [each["Name"] for each in served.api.list_buckets()["Buckets"]] == ["b", "my-data", "x"]


def test_a_folder_that_is_not_there_is_not_an_empty_bucket(serve, make_client, moto_bucket, tmp_path):
    moto_bucket.put("f", b"data")
    (tmp_path / "gone").mkdir()
    uris = f"file={moto_bucket.uri('f')}", "typo=s3://no-such-bucket/d", tmp_path / "gone"
    api = serve(make_client(moto_bucket.scopes), f"empty={moto_bucket.uri('d')}", *uris).api
    (tmp_path / "gone").rmdir()
    assert api.list_objects_v2(Bucket="empty")["KeyCount"] == 0
    for name in "file", "typo", "gone":
        for query in {}, {"Prefix": "a/", "Delimiter": "/"}:
            with pytest.raises(api.exceptions.NoSuchBucket):
                api.list_objects_v2(Bucket=name, **query)


@pytest.mark.parametrize("dead", "abc")
def test_a_dead_link_of_an_index_page_hides_nothing_else(serve, make_client, faulty, dead):
    alive = sorted(set("abc") - {dead})
    for name in alive:
        faulty.put(f"top/{name}", b"data")
    page = Fault(
        status=200, headers={"Content-Type": "text/html"}, body=b'<a href="a"></a><a href="b"></a><a href="c"></a>'
    )
    faulty.always(lambda request: page if request.target == "/top/" else None)
    api = serve(make_client(), f"b={faulty.url('top/')}").api
    assert listed(api, "list_objects_v2", Bucket="b") == ([(name, 4) for name in alive], [])
