"""Stores that refuse, fail, or keep to the protocol loosely."""

import pytest

import warmfs
from tests.servers.s3 import listing, refusal

BLOCK = 256 * 1024
DATA = b"".join(n.to_bytes(4) for n in range(BLOCK))  # four blocks, no two places alike


@pytest.fixture
def client(make_client, fake_s3):
    fake_s3.objects["f"] = DATA
    return make_client(fake_s3.scopes(retries=2, readahead="off"))


def check_scattered_reads(client):
    with client.open("s3://b/f") as file:
        for offset in (2 * BLOCK, 4 * BLOCK - 10, 0, BLOCK + 5):
            assert file.pread(offset, 20) == DATA[offset : offset + 20]


def test_opening_is_one_ranged_get(client, fake_s3):
    fake_s3.objects["Small"] = b"data"
    assert client.read("s3://b/Small") == b"data"
    assert [(each.method, each.target, "Range" in each.headers) for each in fake_s3.seen] == [("GET", "/b/Small", True)]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (refusal(403, "AccessDenied"), warmfs.PermissionDeniedError),
        (refusal(400, "ExpiredToken"), warmfs.PermissionDeniedError),
        (refusal(400, "RequestTimeout"), warmfs.UnavailableError),
        (refusal(429, "TooManyRequests"), warmfs.UnavailableError),
        (refusal(503, "SlowDown"), warmfs.UnavailableError),
        ((404, {}, b"<html>no such route</html>"), warmfs.Error),
        ((404, {}, b""), warmfs.Error),
        ((302, {"Location": "/login"}, b""), warmfs.Error),
    ],
)
def test_a_failure_is_never_taken_for_a_missing_object(client, fake_s3, reply, kind):
    client.configure("s3", retries=0)
    fake_s3.answer = lambda request: reply
    for call in (client.read, client.exists, client.isdir, client.listdir):
        with pytest.raises(kind) as caught:
            call("s3://b/f")
        assert not isinstance(caught.value, FileNotFoundError | IsADirectoryError | NotADirectoryError)


def test_an_archived_object_is_explained(client, fake_s3):
    fake_s3.answer = lambda request: refusal(403, "InvalidObjectState")
    with pytest.raises(warmfs.FailedPreconditionError, match="InvalidObjectState"):
        client.read("s3://b/f")


def test_a_folder_does_not_vanish_while_listing_is_down(client, fake_s3):
    client.configure("s3", retries=0)
    fake_s3.answer = lambda request: refusal(503, "SlowDown") if "list-type" in request.query else None
    with pytest.raises(warmfs.UnavailableError):
        client.exists("s3://b/d")


def test_known_keys_work_where_listing_is_denied(client, fake_s3):
    fake_s3.objects["marked/"] = b""
    fake_s3.answer = lambda request: refusal(403, "AccessDenied") if "list-type" in request.query else None
    assert client.stat("s3://b/f").size == len(DATA)
    check_scattered_reads(client)
    assert not any("list-type" in each.query for each in fake_s3.seen)
    assert not client.exists("s3://b/missing")
    assert client.isdir("s3://b/marked")
    with pytest.raises(warmfs.PermissionDeniedError):
        client.listdir("s3://b")
    with pytest.raises(warmfs.PermissionDeniedError):
        client.isdir("s3://b/unknown/")


def test_a_folder_is_found_where_only_its_own_prefix_is_allowed(client, fake_s3):
    fake_s3.objects["mine/f"] = b"x"
    fake_s3.answer = lambda request: None if request.query.get("prefix") == "mine/" else refusal(403, "AccessDenied")
    assert client.isdir("s3://b/mine")


@pytest.mark.parametrize("status", [403, 405])
def test_stat_works_where_head_is_refused(client, fake_s3, status):
    fake_s3.objects["empty"] = b""
    fake_s3.answer = lambda request: refusal(status, "Refused") if request.method == "HEAD" else None
    assert client.stat("s3://b/f").size == len(DATA)
    assert client.read("s3://b/empty") == b""
    assert not client.exists("s3://b/missing")


def test_a_store_that_ignores_ranges_sends_the_object_once(client, fake_s3):
    fake_s3.answer = lambda request: (200, {"ETag": '"tag"'}, DATA)
    check_scattered_reads(client)
    assert len(fake_s3.seen) == 1


def test_a_short_range_is_continued(client, fake_s3):
    def answer(request):
        first = int(request.headers["Range"].removeprefix("bytes=").partition("-")[0])
        request.headers.replace_header("Range", f"bytes={first}-{first + 99_999}")

    fake_s3.answer = answer
    assert client.read("s3://b/f") == DATA


def test_a_range_refused_inside_the_object_is_no_early_end(client, fake_s3):
    fake_s3.answer = lambda request: refusal(416, "InvalidRange") if request.method == "GET" else None
    with pytest.raises(warmfs.UnavailableError):
        client.read("s3://b/f")


def test_a_cut_body_is_resumed_under_a_precondition(client, fake_s3):
    def answer(request):
        status, headers, body = fake_s3.serve(request)
        return status, headers | {"Content-Length": len(body)}, body[: 1000 if len(fake_s3.seen) <= 2 else None]

    fake_s3.answer = answer
    assert client.read("s3://b/f") == DATA
    assert fake_s3.seen[2].headers["Range"].startswith("bytes=2000-")
    assert fake_s3.seen[2].headers["If-Match"] == f'"{client.stat("s3://b/f").version}"'


@pytest.mark.parametrize("status", [400, 412, 501])
def test_a_store_that_refuses_if_match_is_asked_once(client, fake_s3, status):
    fake_s3.answer = lambda request: refusal(status, "Refused") if "If-Match" in request.headers else None
    check_scattered_reads(client)
    assert sum("If-Match" in each.headers for each in fake_s3.seen) == 1


@pytest.mark.parametrize("spell", [str, "W/{}".format, lambda tag: tag.strip('"')], ids=["strong", "weak", "unquoted"])
def test_a_change_is_caught_where_if_match_is_ignored(client, fake_s3, spell):
    def answer(request):
        status, headers, body = fake_s3.serve(request)
        return status, headers | {"ETag": spell(headers["ETag"])}, body

    fake_s3.answer = answer
    with client.open("s3://b/f") as file:
        assert file.pread(2 * BLOCK, 4) == DATA[2 * BLOCK :][:4]
        fake_s3.objects["f"] = DATA[::-1]
        with pytest.raises(warmfs.FileChangedError):
            file.pread(4 * BLOCK - 1, 1)
    assert not any("W/" in each.headers.get("If-Match", "") for each in fake_s3.seen)


def test_an_object_with_no_etag_reads(client, fake_s3):
    def answer(request):
        status, headers, body = fake_s3.serve(request)
        del headers["ETag"]
        return status, headers, body

    fake_s3.answer = answer
    check_scattered_reads(client)


def test_paging_goes_past_empty_pages_and_retries_only_the_failed_one(client, fake_s3):
    pages = [listing([], "1"), listing(["d/a"], "2+/="), refusal(503, "SlowDown"), listing(["d/b"])]
    fake_s3.answer = lambda request: pages.pop(0)
    assert client.listdir("s3://b/d") == ["a", "b"]
    assert [each.query.get("continuation-token") for each in fake_s3.seen] == [None, "1", "2+/=", "2+/="]


def test_a_folder_is_found_behind_an_empty_page(client, fake_s3):
    pages = [listing([], "1"), listing(["d/a"])]
    fake_s3.answer = lambda request: pages.pop(0) if "list-type" in request.query else None
    assert client.isdir("s3://b/d")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (listing(["a"], "again"), "token"),
        ((200, {}, b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"), "cut its listing short"),
        ((200, {}, b"<ListBucketResult><Contents>"), "XML"),
        ((200, {}, b"<html></html>"), "endpoint_url"),
        ((200, {}, b" " * 2**25), "limit"),
        (refusal(200, "InternalError"), "failed"),
    ],
    ids=["endless", "no token", "cut", "not S3", "huge", "error"],
)
def test_a_broken_listing_is_an_error_and_not_a_short_answer(client, fake_s3, reply, cause):
    fake_s3.answer = lambda request: reply
    with pytest.raises(warmfs.Error, match=cause):
        client.listdir("s3://b")


@pytest.mark.parametrize(
    "redirect",
    [
        refusal(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"}),
        refusal(307, "TemporaryRedirect", {"x-amz-bucket-region": "eu-west-1"}),
        refusal(400, "AuthorizationHeaderMalformed", extra="<Region>eu-west-1</Region>"),
    ],
    ids=["301", "307", "400"],
)
@pytest.mark.parametrize(("first", "uri"), [("read", "s3://b/f"), ("stat", "s3://b/f"), ("listdir", "s3://b")])
def test_another_region_is_signed_for_and_remembered(client, fake_s3, redirect, first, uri):
    def misplaced(request):
        return "/eu-west-1/s3/" not in request.headers["Authorization"]

    fake_s3.answer = lambda request: redirect if misplaced(request) else None
    assert getattr(client, first)(uri)
    fake_s3.seen.clear()
    check_scattered_reads(client)
    assert not any(map(misplaced, fake_s3.seen))


def test_a_redirect_that_names_no_region_is_settled_by_asking_the_bucket(client, fake_s3):
    def answer(request):
        if request.path == "/b":
            return 200, {"x-amz-bucket-region": "eu-west-1"}, b""
        return None if "/eu-west-1/" in request.headers["Authorization"] else refusal(307, "TemporaryRedirect")

    fake_s3.answer = answer
    check_scattered_reads(client)


def test_redirects_do_not_go_on_for_ever(client, fake_s3):
    fake_s3.answer = lambda request: refusal(301, "PermanentRedirect", {"x-amz-bucket-region": f"r{len(fake_s3.seen)}"})
    with pytest.raises(warmfs.Error, match="PermanentRedirect"):
        client.read("s3://b/f")
    assert len(fake_s3.seen) == 2


def test_buckets_are_listed_on_a_store_that_does_not_page_them(client, fake_s3):
    page = b"<ListAllMyBucketsResult><Buckets><Bucket><Name>b</Name></Bucket></Buckets></ListAllMyBucketsResult>"
    fake_s3.answer = lambda request: refusal(501, "NotImplemented") if request.query else (200, {}, page)
    assert client.listdir("s3://") == ["b"]


@pytest.mark.parametrize("reply", [refusal(400, "InvalidRequest"), (400, {}, b""), refusal(405, "MethodNotAllowed")])
def test_a_refused_bulk_delete_is_done_singly(client, fake_s3, reply):
    fake_s3.objects = {"d/a": b"1", "d/b": b"2", "e": b"3"}
    fake_s3.answer = lambda request: request.call == "DeleteMany" and reply
    client.rmtree("s3://b/d")
    assert fake_s3.objects == {"e": b"3"}


def test_a_bare_400_to_a_head_leads_to_the_buckets_region(client, fake_s3):
    def answer(request):
        if "/eu-west-2/" not in request.headers["Authorization"]:
            return 400, {"x-amz-bucket-region": "eu-west-2"} if request.path == "/b" else {}, b""
        return None

    fake_s3.answer = answer
    client.copy("s3://b/f", "s3://b/g")
    assert fake_s3.objects["g"] == DATA


@pytest.mark.parametrize("copies_parts", [True, False])
def test_a_large_copy_goes_in_parts_that_are_soon_answered(client, fake_s3, copies_parts):
    def answer(request):
        if request.call == "Head":
            return 200, {"Content-Length": 4_950_000_000, "ETag": '"e"'}, b""
        if request.call == "UploadPartCopy" and not copies_parts:
            return refusal(501, "NotImplemented")
        root = {"UploadPartCopy": "CopyPart", "Complete": "CompleteMultipartUpload", "Copy": "CopyObject"}
        if name := root.get(request.call):
            return 200, {}, f"<{name}Result><ETag>e</ETag></{name}Result>".encode()
        return None

    fake_s3.answer = answer
    client.copy("s3://b/f", "s3://b/g")
    ends = [len(fake_s3.calls(name)) for name in ("Complete", "Abort", "Copy")]
    assert ends == ([1, 0, 0] if copies_parts else [0, 1, 1])
    assert fake_s3.calls("UploadPartCopy")[0].headers["x-amz-copy-source-range"].startswith("bytes=")
    assert len(fake_s3.calls("UploadPartCopy")) == 74 or not copies_parts
