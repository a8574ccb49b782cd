"""Replies and names past a limit are refused, in the same way by every object store."""

import itertools
import json

import pytest

import warmfs
from tests.servers.faulty import Fault

OPTIONS = {"retries": 0, "timeout": 10}
STORES = ["s3", "gs", "az"]
ROOTS = {"s3": "ListBucketResult", "az": "EnumerationResults"}


@pytest.fixture
def connect(make_client, faulty):
    def make(scheme, **options):
        return make_client({scheme: {"endpoint_url": faulty.origin, **(options or {"anonymous": True})}}, **OPTIONS)

    return make


def ok(body):
    return Fault(status=200, body=body if isinstance(body, bytes) else body.encode())


def page(scheme, token, name=None):
    if scheme == "gs":
        items = [{"name": name, "size": "1", "generation": "1"}] if name else []
        return ok(json.dumps({"kind": "storage#objects", "items": items, "nextPageToken": token}))
    if scheme == "s3":
        item = f"<Contents><Key>{name}</Key><Size>1</Size></Contents>" if name else ""
        return ok(f"<ListBucketResult>{item}<NextContinuationToken>{token}</NextContinuationToken></ListBucketResult>")
    item = f"<Blob><Name>{name}</Name><Properties><Content-Length>1</Content-Length></Properties></Blob>"
    blobs = f"<Blobs>{item if name else ''}</Blobs>"
    return ok(f"<EnumerationResults>{blobs}<NextMarker>{token}</NextMarker></EnumerationResults>")


@pytest.mark.parametrize("scheme", STORES)
def test_a_listing_that_comes_back_to_a_token_is_refused(connect, faulty, scheme):
    faulty.script(page(scheme, "a", "f"), page(scheme, "b", "g"), page(scheme, "a", "h"))
    with pytest.raises(warmfs.DataLossError, match="circle"):
        connect(scheme).listdir(f"{scheme}://box")
    assert len(faulty.requests) == 3


@pytest.mark.parametrize("scheme", STORES)
@pytest.mark.slow
def test_only_empty_pages_in_a_row_count_towards_their_limit(connect, faulty, scheme):
    faulty.script(*(page(scheme, *each) for each in ["a", "b", "cf", "d", "e", ("", "g")]))
    assert len(connect(scheme).listdir(f"{scheme}://box")) == 2
    tokens = itertools.count()
    faulty.requests.clear()
    faulty.script(*(page(scheme, *each) for each in ["a", "b", "cf"]))
    faulty.always(lambda request: page(scheme, f"t{next(tokens)}"))
    with pytest.raises(warmfs.ResourceExhaustedError, match="limit of 10,000 empty pages"):
        connect(scheme).listdir(f"{scheme}://box")
    assert len(faulty.requests) == 3 + 10_001


@pytest.mark.parametrize(("scheme", "limit"), [("s3", 2**24), ("gs", 2**24), ("az", 2**27)])
def test_a_huge_page_is_refused_before_it_is_read(connect, faulty, scheme, limit):
    faulty.always(Fault(status=200, headers={"Content-Length": limit + 1}))
    with pytest.raises(warmfs.ResourceExhaustedError, match=f"limit of {limit} bytes"):
        connect(scheme).listdir(f"{scheme}://box")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("scheme", ROOTS)
def test_xml_that_declares_entities_is_refused(connect, faulty, scheme, encoding):
    root = ROOTS[scheme]
    text = f'<!-- <a> --><!DOCTYPE {root} [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><{root}>&b;</{root}>'
    faulty.always(ok(text.encode(encoding)))
    with pytest.raises(warmfs.DataLossError, match="entities"):
        connect(scheme).listdir(f"{scheme}://box")


def test_an_error_that_declares_entities_counts_by_its_status_alone(connect, faulty):
    faulty.always(Fault(status=403, body=b'<!DOCTYPE Error [<!ENTITY a "Boom">]><Error><Code>&a;</Code></Error>'))
    with pytest.raises(warmfs.PermissionDeniedError, match=r"403 Forbidden$"):
        connect("s3").listdir("s3://box")


@pytest.mark.parametrize(
    ("status", "kind", "cause"), [(200, warmfs.UnavailableError, "JSON"), (403, warmfs.PermissionDeniedError, "403")]
)
def test_deeply_nested_json_is_no_crash(connect, faulty, status, kind, cause):
    faulty.always(Fault(status=status, body=b"[" * 200_000))
    with pytest.raises(kind, match=cause):
        connect("gs").listdir("gs://box")


@pytest.mark.parametrize("items", [[{}], [3], [{"name": 3}], 3])
def test_a_gcs_listing_of_another_shape_is_refused(connect, faulty, items):
    faulty.always(ok(json.dumps({"kind": "storage#objects", "items": items})))
    with pytest.raises(warmfs.DataLossError, match="not a listing"):
        connect("gs").listdir("gs://box")


def test_a_gcs_copy_that_stands_still_is_given_up(connect, faulty):
    faulty.always(ok(json.dumps({"size": "1", "generation": "1", "done": False, "rewriteToken": "t"})))
    with pytest.raises(warmfs.UnavailableError, match="no progress"):
        connect("gs").copy("gs://box/f", "gs://box/g")
    assert sum(request.method == "POST" for request in faulty.requests) == 11


def test_a_huge_credentials_file_is_refused(connect, tmp_path):
    (tmp_path / "key").write_bytes(b" " * (2**20 + 1))
    with pytest.raises(warmfs.InvalidArgumentError, match="limit of 1 MiB"):
        connect("gs", credentials_file=tmp_path / "key").listdir("gs://box")


@pytest.mark.parametrize("scheme", STORES)
def test_a_key_that_is_too_long_is_refused_unsent(connect, faulty, scheme):
    with pytest.raises(warmfs.InvalidArgumentError, match=r"1,?024"):
        connect(scheme).open(f"{scheme}://box/{'k' * 1025}", "wb")
    assert not faulty.requests


def test_too_many_azure_blocks_are_refused_by_name(connect, monkeypatch):
    monkeypatch.setattr("warmfs.fs_plugins.azure.writes._MAX_BLOCKS", 2)
    with pytest.raises(warmfs.ResourceExhaustedError, match="part_size"):
        connect("az", anonymous=True, part_size="64KiB").write("az://box/f", bytes(2**17 + 1))


def test_endless_interim_replies_are_refused(make_client, faulty):
    faulty.always(Fault(raw=b"HTTP/1.1 100 Continue\r\n\r\n" * 16))
    with pytest.raises(warmfs.UnavailableError, match="interim"):
        make_client(**OPTIONS).read(faulty.url("f"))


def test_an_azure_refusal_does_not_quote_a_signature_from_the_environment(connect, faulty, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hush%2Bhush")
    faulty.always(Fault(status=403, body=b"<Error><Message>Neither hush+hush nor hush%2Bhush fits</Message></Error>"))
    with pytest.raises(warmfs.PermissionDeniedError, match=r"Neither \S+ nor \S+ fits") as caught:
        connect("az", anonymous=False).listdir("az://box")
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(("scheme", "limit"), [("s3", 2**24), ("gs", 2**24), ("az", 2**22)])
def test_a_huge_reply_to_a_bulk_delete_is_refused(connect, faulty, scheme, limit):
    def answer(request):
        if request.method == "POST":
            return Fault(status=200, headers={"Content-Length": limit + 1})
        return page(scheme, "", "f")

    faulty.always(answer)
    with pytest.raises(OSError, match=f"limit of {limit} bytes"):
        connect(scheme).rmtree(f"{scheme}://box")


@pytest.mark.parametrize(("value", "cause"), [("0" * 64 + "1", "whole number"), ("10e99", r"below 1e\+100")])
def test_an_outsize_number_is_refused(make_client, value, cause):
    with pytest.raises(warmfs.InvalidArgumentError, match=cause):
        make_client(retries=value)
