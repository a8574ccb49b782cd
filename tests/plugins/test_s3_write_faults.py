"""Writing and deleting on stores that lose replies, fail inside a 200, or make demands."""

import base64
import hashlib
import random
import ssl

import pytest

import warmfs
from tests.servers.s3 import HANG_UP, FakeS3, listing, refusal

MIB = 2**20
LARGE = random.Random(1).randbytes(5 * MIB + 7)
COMMITS = pytest.mark.parametrize(("data", "commit"), [(b"small", "Put"), (LARGE, "Complete")], ids=["whole", "parts"])
SSE = "x-amz-server-side-encryption"
CUSTOMER_KEY = {f"{SSE}-customer-key": base64.b64encode(bytes(range(32))).decode()}


@pytest.fixture
def client(make_client, fake_s3):
    return make_client(fake_s3.scopes(retries=2, part_size="5MiB"))


@pytest.fixture
def small_copies(monkeypatch):
    monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.LARGEST_WHOLE_COPY", 5)
    monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.COPY_PART", 4)


def write(client, mode, data, **options):
    with client.open("s3://b/f", mode, **options) as file:
        file.write(data)


def once(store, call, answer):
    """Lets `answer` handle the first request of one kind."""
    store.answer = lambda request: answer(request) if request.call == call and len(store.calls(call)) == 1 else None


@COMMITS
def test_a_put_over_https_stores_the_exact_bytes(make_client, private_ca, ca_bundle, data, commit):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    private_ca.issue_cert("127.0.0.1").configure_cert(tls)
    with FakeS3(tls) as store:
        write(make_client(store.scopes(ca_bundle=ca_bundle)), "wb", data, part_size="5MiB")
        assert (store.objects["f"], len(store.calls(commit))) == (data, 1)


@pytest.mark.parametrize("sizes", [(6, 7, 1), (14,)])
def test_parts_are_equal_however_the_bytes_come(client, fake_s3, sizes):
    pieces = [random.Random(size).randbytes(size * MIB) for size in sizes]
    with client.open("s3://b/f", "wb") as file:
        file.writelines(pieces)
    parts = sorted((each.query["partNumber"], len(each.body) / MIB) for each in fake_s3.calls("UploadPart"))
    assert parts == [("1", 5), ("2", 5), ("3", 4)]
    assert fake_s3.objects["f"] == b"".join(pieces)


def test_too_many_parts_are_refused_by_name(client, fake_s3, monkeypatch):
    monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.MOST_PARTS", 2)
    with pytest.raises(warmfs.ResourceExhaustedError, match="part_size"), client.open("s3://b/f", "wb") as file:
        file.writelines([LARGE, LARGE])
    assert (len(fake_s3.calls("Begin")), fake_s3.uploads, fake_s3.objects) == (1, {}, {})


def test_a_refused_part_leaves_no_upload(client, fake_s3):
    once(fake_s3, "UploadPart", lambda request: refusal(403, "AccessDenied"))
    with pytest.raises(PermissionError):
        write(client, "wb", LARGE)
    assert fake_s3.uploads == fake_s3.objects == {}


def test_a_part_damaged_on_the_way_is_sent_again(client, fake_s3):
    once(fake_s3, "UploadPart", lambda request: fake_s3.serve(request._replace(body=b"damaged")))
    write(client, "wb", LARGE)
    assert fake_s3.objects["f"] == LARGE


@COMMITS
@pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
@pytest.mark.parametrize("lost", [HANG_UP, refusal(502, "BadGateway")], ids=["closed", "502"])
def test_a_commit_whose_reply_is_lost_succeeds(client, fake_s3, data, commit, mode, lost):
    old = b"old" if mode == "ab" else b""
    fake_s3.objects |= {"f": old} if old else {}
    once(fake_s3, commit, lambda request: fake_s3.serve(request) and lost)
    write(client, mode, data)
    assert fake_s3.objects["f"] == old + data


def test_a_lost_reply_that_cannot_be_confirmed_says_so(client, fake_s3):
    def answer(request):
        if request.call == "Complete" and fake_s3.uploads:
            return fake_s3.serve(request) and HANG_UP
        return refusal(403, "AccessDenied") if request.call in ("Head", "Get") else None

    fake_s3.answer = answer
    with pytest.raises(warmfs.Error, match="cannot be confirmed") as caught:
        write(client, "wb", LARGE)
    assert caught.value.code == "UNKNOWN"


@COMMITS
@pytest.mark.parametrize(("mode", "kind"), [("xb", FileExistsError), ("ab", warmfs.FileChangedError)])
def test_a_rival_at_the_last_moment_wins(client, fake_s3, data, commit, mode, kind):
    fake_s3.objects |= {"f": b"old"} if mode == "ab" else {}
    once(fake_s3, commit, lambda request: fake_s3.objects.update(f=b"rival"))
    with pytest.raises(kind):
        write(client, mode, data)
    assert (fake_s3.objects, fake_s3.uploads) == ({"f": b"rival"}, {})


@pytest.mark.parametrize(("mode", "status"), [("xb", 501), ("ab", 501), ("ab", 412)])
def test_a_store_that_refuses_conditions_is_written_to(client, fake_s3, mode, status):
    old = b"old" if mode == "ab" else b""
    fake_s3.objects |= {"f": old} if old else {}
    conditional = {"if-match", "if-none-match"}.intersection
    fake_s3.answer = lambda request: refusal(status, "Refused") if conditional(request.headers) else None
    write(client, mode, b"new")
    assert fake_s3.objects["f"] == old + b"new"


@pytest.mark.usefixtures("small_copies")
@pytest.mark.parametrize(
    ("data", "call"), [(b"tiny", "Copy"), (b"in parts", "UploadPartCopy"), (b"in parts", "Complete")]
)
def test_an_error_inside_a_200_is_retried_or_raised(client, fake_s3, data, call):
    fake_s3.objects["f"] = data
    once(fake_s3, call, lambda request: refusal(200, "InternalError"))
    client.rename("s3://b/f", "s3://b/g")
    assert fake_s3.objects == {"g": data}
    for reply, kind in [(refusal(200, "AccessDenied"), PermissionError), ((200, {}, b"  "), warmfs.UnavailableError)]:
        fake_s3.answer = lambda request, reply=reply: reply if request.call == call else None
        with pytest.raises(kind, match="s3://b/"):
            client.rename("s3://b/g", "s3://b/h")
        assert (fake_s3.objects, fake_s3.uploads) == ({"g": data}, {})


@pytest.mark.usefixtures("small_copies")
def test_a_source_replaced_during_a_copy_gives_no_blend(client, fake_s3):
    fake_s3.objects["f"] = b"old bytes"
    once(fake_s3, "Begin", lambda request: fake_s3.objects.update(f=b"new bytes"))
    with pytest.raises(warmfs.FileChangedError):
        client.rename("s3://b/f", "s3://b/g")
    assert (fake_s3.objects, fake_s3.uploads) == ({"f": b"new bytes"}, {})


def test_a_rename_onto_an_alias_of_the_bucket_keeps_the_file(client, fake_s3):
    fake_s3.objects["f"] = b"data"
    fake_s3.answer = lambda request: fake_s3.serve(request._replace(path=request.path.replace("/alias/", "/b/")))
    client.rename("s3://b/f", "s3://alias/f")
    assert fake_s3.objects == {"f": b"data"}


def test_a_thousand_keys_go_in_one_request(client, fake_s3):
    fake_s3.objects |= {f"d/{number}": b"" for number in range(1000)}
    client.rmtree("s3://b/d")
    assert ([each.call for each in fake_s3.seen], fake_s3.objects) == (["List", "DeleteMany"], {})


def test_one_key_of_a_bulk_delete_is_retried_and_another_named(client, fake_s3):
    fake_s3.objects |= {"d/busy": b"", "d/locked": b"", "d/other": b""}

    def answer(request):
        del fake_s3.objects["d/other"]
        failures = {"d/busy": "InternalError", "d/locked": "AccessDenied"}.items()
        errors = "".join(f"<Error><Key>{key}</Key><Code>{code}</Code></Error>" for key, code in failures)
        return 200, {}, f"<DeleteResult>{errors}</DeleteResult>".encode()

    once(fake_s3, "DeleteMany", answer)
    with pytest.raises(PermissionError, match="s3://b/d/locked"):
        client.rmtree("s3://b/d")
    assert list(fake_s3.objects) == ["d/locked"]


def test_rmtree_works_without_bulk_deletes_and_past_an_empty_page(client, fake_s3):
    def answer(request):
        if request.call == "List" and "continuation-token" not in request.query:
            return listing([], token="more")
        return refusal(501, "NotImplemented") if request.call == "DeleteMany" else None

    fake_s3.objects |= {"d/a": b"", "d/e/b": b""}
    fake_s3.answer = answer
    assert [files for _, _, files in client.walk("s3://b/d")] == [["a"], ["b"]]
    client.rmtree("s3://b/d")
    assert fake_s3.objects == {}


def test_a_glob_asks_for_its_prefix_only(client, fake_s3):
    fake_s3.objects |= {"d/abc": b"", "d/x": b""}
    assert client.glob("s3://b/d/ab*") == ["s3://b/d/abc"]
    assert [each.query["prefix"] for each in fake_s3.calls("List")] == ["d/ab"]


@COMMITS
def test_a_bucket_that_demands_content_md5_gets_it(client, fake_s3, data, commit):
    def answer(request):
        digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        wrong = request.method == "PUT" and request.headers.get("Content-MD5") != digest
        return refusal(400, "InvalidRequest", message="Content-MD5 HTTP header is required") if wrong else None

    fake_s3.answer = answer
    write(client, "wb", data)
    assert fake_s3.objects["f"] == data


def make_every_call(client):
    client.write("s3://b/d/tiny", b"tiny")
    client.write("s3://b/f", LARGE)
    with pytest.raises(KeyError), client.open("s3://b/f", "wb") as file:  # noqa: PT012
        file.write(LARGE)
        raise KeyError
    client.write("s3://b/f", b"in parts")
    client.rename("s3://b/f", "s3://b/d/f")
    client.copy("s3://b/d/tiny", "s3://b/d/copy")
    assert client.read("s3://b/d/f") == b"in parts"
    client.rmtree("s3://b/d")


CREATING = {"Put", "Begin", "Copy"}
KEYED = CREATING | {"UploadPart", "UploadPartCopy", "Complete", "Get", "Head"}
ALL = KEYED | {"Abort", "Delete", "DeleteMany", "List"}


@pytest.mark.usefixtures("small_copies")
@pytest.mark.parametrize(
    ("options", "header", "calls"),
    [
        ({"upload_headers": {SSE: "aws:kms"}}, SSE, CREATING),
        ({"upload_headers": {"X-Amz-Storage-Class": "STANDARD_IA"}}, "x-amz-storage-class", CREATING),
        ({"upload_headers": CUSTOMER_KEY}, f"{SSE}-customer-key-md5", KEYED),
        (
            {"upload_headers": CUSTOMER_KEY},
            "x-amz-copy-source-server-side-encryption-customer-key",
            {"Copy", "UploadPartCopy"},
        ),
        ({"upload_headers": {"x-amz-expected-bucket-owner": "1"}}, "x-amz-expected-bucket-owner", ALL),
        ({"requester_pays": True}, "x-amz-request-payer", ALL),
    ],
)
def test_a_header_goes_on_exactly_the_calls_that_need_it(client, fake_s3, options, header, calls):
    client.configure("s3", **options)
    make_every_call(client)
    assert {(each.call, header in each.headers) for each in fake_s3.seen} == {(call, call in calls) for call in ALL}


@pytest.mark.usefixtures("small_copies")
def test_every_call_goes_through_the_proxy(client, fake_s3, make_proxy, monkeypatch):
    proxy = make_proxy()
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    make_every_call(client)
    assert len(proxy.requests) == len(fake_s3.seen)


def test_a_customer_key_does_not_keep_plain_objects_from_being_read(client, fake_s3):
    fake_s3.objects["f"] = b"plain"
    fake_s3.answer = lambda request: (
        refusal(400, "InvalidRequest") if CUSTOMER_KEY.keys() & set(request.headers) else None
    )
    with client.open("s3://b/f", upload_headers=CUSTOMER_KEY) as file:
        assert file.read() == b"plain"


def test_options_for_writing_share_the_cached_bytes(client, fake_s3):
    fake_s3.objects["f"] = LARGE
    assert client.read("s3://b/f") == LARGE
    before = client.metrics()
    with client.open("s3://b/f", part_size="6MiB", content_type="a/b", upload_headers={SSE: "AES256"}) as file:
        assert file.read() == LARGE
    assert (client.metrics() - before).value("fetched_bytes_total") < MIB


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"part_size": "5MB"}, "5MiB"),
        ({"content_type": "a\r\nx-amz-acl: public-read"}, "line break"),
        ({"upload_headers": {"ServerSideEncryption": "AES256"}}, "upload_headers"),
        ({"upload_headers": {"x-amz-copy-source": "b/other"}}, "upload_headers"),
        ({"upload_headers": {f"{SSE}-customer-key": "not base64"}}, "32 bytes"),
    ],
)
def test_a_wrong_option_is_refused_before_any_request(client, fake_s3, options, cause):
    with pytest.raises(warmfs.InvalidArgumentError, match=cause):
        client.open("s3://b/f", "wb", **options)
    assert fake_s3.seen == []


@pytest.mark.parametrize(
    ("key", "kind"), [("", IsADirectoryError), ("d/", IsADirectoryError), ("k" * 1025, ValueError)]
)
def test_a_key_that_cannot_be_a_file_is_refused_at_open(client, fake_s3, key, kind):
    with pytest.raises(kind):
        client.open(f"s3://b/{key}", "wb")
    assert fake_s3.seen == []


def test_an_append_that_made_the_file_and_lost_its_reply_does_not_claim_to_have_written_nothing(make_client, fake_s3):
    def answer(request):
        if request.call == "Put":
            fake_s3.serve(request)
            fake_s3.objects["new"], fake_s3.metadata["new"] = b"mine;theirs;", {}
            return HANG_UP
        return None

    fake_s3.answer = answer
    with (
        pytest.raises(warmfs.Error, match="may or may not"),
        make_client(fake_s3.scopes()).open("s3://b/new", "ab") as file,
    ):
        file.write(b"mine;")


@pytest.mark.parametrize("fault", ["range", "version"])
def test_an_append_checks_the_old_bytes_that_it_is_sent(make_client, fake_s3, fault):
    def answer(request):
        if request.call == "Get":
            tag = fake_s3.serve(request)[1]["ETag"] if fault == "range" else '"older"'
            start = 4 * (fault == "range")
            return 206, {"ETag": tag, "Content-Range": f"bytes {start}-9/10"}, b"stalestale"[start:]
        return None

    fake_s3.objects["f"], fake_s3.answer = b"0123456789", answer
    with pytest.raises(warmfs.Error), make_client(fake_s3.scopes(retries=0)).open("s3://b/f", "ab") as file:
        file.write(b"+")
    assert fake_s3.objects["f"] == b"0123456789"
