"""The Azure plugin's requests, and what it makes of replies that Azurite never gives."""

import re
from urllib.parse import unquote

import pytest
from azure.storage.blob import StandardBlobTier

import warmfs
from tests.servers.azure import Message

PART = 64 * 1024


@pytest.fixture
def relay(azure_relay):
    return azure_relay


@pytest.fixture
def client(make_client, relay):
    return make_client({"az": relay.options | {"part_size": PART}}, retries=2)


def refusal(status, code):
    return Message(status, {"x-ms-error-code": code})


def sent(relay, pattern):
    return [request for request in relay.requests if re.search(pattern, request.start)]


def on(relay, pattern, fault, times=1):
    """`fault(forward)` answers the first `times` requests that match."""

    def choose(request, forward):
        faulty = re.search(pattern, request.start) and len(sent(relay, pattern)) <= times
        return fault(forward) if faulty else forward()

    relay.fault = choose


def hang_up_after(forward):
    forward()


def test_a_small_blob_is_read_in_one_request(client, container, relay):
    assert client.read(container.put("f", b"abc")) == b"abc"
    assert len(relay.requests) == 1


def test_later_reads_are_pinned_to_the_etag(client, container, relay):
    with client.open(container.put("f", bytes(2**24)), readahead="off") as file:
        assert file.read(1) == b"\0"
        container.put("f", b"1" * 2**24)
        with pytest.raises(warmfs.FileChangedError):
            file.pread(2**24 - 1, 1)
    assert "if-match" in relay.requests[-1].headers


@pytest.mark.parametrize(
    ("status", "code"),
    [(403, "AuthorizationFailure"), (503, "ServerBusy"), (404, ""), (404, "ResourceNotFound"), (409, "BlobArchived")],
)
def test_a_refusal_is_never_a_missing_blob(client, container, relay, status, code):
    client.configure(retries=0)
    relay.fault = lambda request, forward: refusal(status, code)
    for call in (client.exists, client.read, client.listdir):
        with pytest.raises(warmfs.Error, match=code or "endpoint_url") as caught:
            call(container.uri("f"))
        assert not isinstance(caught.value, FileNotFoundError)


def test_only_warmfs_retries(client, container, relay):
    relay.fault = lambda request, forward: refusal(500, "InternalError")
    with pytest.raises(warmfs.UnavailableError):
        client.stat(container.uri("f"))
    assert len(relay.requests) == 3


@pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
@pytest.mark.parametrize("size", [1, PART + 1])
def test_a_commit_whose_reply_is_lost_succeeds_once(client, container, relay, mode, size):
    commit = r"^PUT .*(/f|blocklist)$"
    on(relay, commit, hang_up_after)
    with client.open(container.uri("f"), mode) as file:
        file.write(bytes(size))
    assert container.get("f") == bytes(size)
    assert len(sent(relay, commit)) == 1


def test_an_append_loses_to_a_write_just_before_its_commit(client, container, relay):
    uri = container.put("f", b"old")
    on(relay, "^PUT", lambda forward: container.put("f", b"theirs") and forward())
    with pytest.raises(warmfs.FileChangedError), client.open(uri, "ab") as file:
        file.write(b"mine")
    assert container.get("f") == b"theirs"


def test_a_writer_whose_blocks_were_dropped_says_so(client, container, relay):
    on(relay, "blocklist", lambda forward: container.put("f", b"theirs") and refusal(400, "InvalidBlockList"))
    with pytest.raises(warmfs.FileChangedError, match="another writer"):
        client.write(container.uri("f"), bytes(PART + 1))
    assert container.get("f") == b"theirs"


def test_block_ids_are_unique_and_equally_long(client, container, relay):
    for _ in range(2):
        client.write(container.uri("f"), bytes(11 * PART))
    ids = {unquote(request.start.partition("blockid=")[2]) for request in sent(relay, "blockid=")}
    assert (len(ids), len(set(map(len, ids)))) == (22, 1)


def test_an_encryption_scope_goes_with_every_write(make_client, container, relay):
    headers = {"x-ms-encryption-scope": "scope"}
    client = make_client({"az": relay.options | {"part_size": PART, "upload_headers": headers}})
    client.write(container.uri("f"), bytes(PART + 1))
    client.copy(container.uri("f"), container.uri("g"))
    assert container.get("g") == bytes(PART + 1)
    assert {request.headers.get("x-ms-encryption-scope") for request in sent(relay, "^PUT")} == {"scope"}


def copy_goes(relay, states):
    def fault(request, forward):
        reply = forward()
        if request.start.endswith("/g") and reply.start < 300:
            reply.headers["x-ms-copy-status"] = next(states)
        return reply

    relay.fault = fault


def test_a_rename_waits_for_a_pending_copy(client, container, relay):
    copy_goes(relay, iter(["pending", "pending", "success"]))
    client.rename(container.put("f", b"1"), container.uri("g"))
    steps = [re.sub(r" .*/", " ", request.start) for request in relay.requests[-5:]]
    assert steps == ["PUT g", "HEAD g", "HEAD g", "HEAD f", "DELETE f"]
    assert container.names() == ["g"]


def test_a_failed_copy_keeps_the_source(client, container, relay):
    copy_goes(relay, iter(["pending", "failed"]))
    with pytest.raises(warmfs.Error, match="failed"):
        client.rename(container.put("f", b"1"), container.uri("g"))
    assert container.get("f") == b"1"


def test_a_stalled_copy_is_given_up(make_client, container, relay):
    copy_goes(relay, iter(lambda: "pending", None))
    client = make_client({"az": relay.options}, timeout=1)
    with pytest.raises(warmfs.UnavailableError, match="no progress"):
        client.rename(container.put("f", b"1"), container.uri("g"))
    assert sent(relay, "comp=copy")
    assert container.get("f") == b"1"


def test_a_rename_keeps_a_source_that_changed_after_the_copy(client, container, relay):
    on(relay, "^DELETE", lambda forward: container.put("f", b"new") and forward())
    with pytest.raises(warmfs.FileChangedError, match="kept"):
        client.rename(container.put("f", b"old"), container.uri("g"))
    assert (container.get("f"), container.get("g")) == (b"new", b"old")


def test_files_are_deleted_in_a_batch_and_marked_folders_after_their_children(client, container, relay):
    for name in ("d", "d/e"):
        container.put(name, metadata={"hdi_isfolder": "true"})
    for name in ("d/1", "d/e/a b", "d/e/3"):
        container.put(name)
    client.rmtree(container.uri("d"))
    order = [request.start.partition(container.name)[2] for request in sent(relay, "^(POST|DELETE .*[^/]$)")]
    assert (order, container.names()) == (["?restype=container&comp=batch", "/d/e", "/d"], [])


@pytest.mark.parametrize("reply", [refusal(403, "AuthorizationPermissionMismatch"), Message(202, {}, b"nonsense")])
def test_rmtree_works_without_batches(client, container, relay, reply):
    container.put("d/f")
    on(relay, "^POST", lambda forward: reply)
    client.rmtree(container.uri("d"))
    assert container.names() == []


def test_an_error_inside_a_batch_names_the_blob(client, container):
    for name in ("d/a", "d/leased", "d/z"):
        container.put(name)
    container.api.get_blob_client("d/leased").acquire_lease()
    with pytest.raises(warmfs.FailedPreconditionError, match=r"d/leased.*LeaseIdMissing"):
        client.rmtree(container.uri("d"))
    assert container.names() == ["d/leased"]


def page(blobs="", marker=""):
    body = f"\ufeff<EnumerationResults><Blobs>{blobs}</Blobs><NextMarker>{marker}</NextMarker></EnumerationResults>"
    return Message(200, {}, body.encode())


def test_paging_goes_on_after_an_empty_page_and_decodes_names(client, relay):
    size = "<Properties><Content-Length>1</Content-Length></Properties>"
    last = page(f'<Blob><Name Encoded="true">d/a%EF%BF%BF</Name>{size}</Blob>')
    relay.fault = lambda request, forward: last if "marker=2%21x" in request.start else page(marker="2!x")
    assert client.listdir("az://box/d") == ["a\uffff"]


@pytest.mark.parametrize("reply", [page(marker="same"), Message(200, {}, b"<html/>"), Message(200, {}, b"<Enum")])
def test_a_broken_listing_is_not_an_empty_one(client, relay, reply):
    relay.fault = lambda request, forward: reply
    with pytest.raises(warmfs.Error, match="listing"):
        client.listdir("az://box")


def test_a_glob_lists_only_its_prefix(client, container, relay):
    uri, _ = container.put("d/abc"), container.put("d/x")
    assert client.glob(container.uri("d/ab*")) == [uri]
    assert all("prefix=d%2Fab&" in request.start for request in sent(relay, "comp=list"))


def append(client, uri, data):
    with client.open(uri, "ab") as file:
        file.write(data)


def test_an_append_keeps_the_tier_and_the_tags(client, container):
    uri = container.put("f", b"old", standard_blob_tier=StandardBlobTier.COOL, tags={"a b": "c+d"})
    append(client, uri, b"new")
    blob = container.api.get_blob_client("f")
    assert (container.get("f"), blob.get_blob_tags()) == (b"oldnew", {"a b": "c+d"})
    assert blob.get_blob_properties().blob_tier == "Cool"


@pytest.mark.parametrize("size", [0, 3, 4 * 2**20 + 1])
@pytest.mark.parametrize("loses_a_reply", [False, True])
def test_an_append_blob_is_appended_to_once(client, container, relay, size, loses_a_reply):
    uri = container.put("f", b"old", blob_type="AppendBlob", metadata={"by": "me"})
    if loses_a_reply:
        on(relay, "appendblock", hang_up_after)
    append(client, uri, bytes(size))
    properties = container.api.get_blob_client("f").get_blob_properties()
    assert (client.read(uri), properties.blob_type, properties.metadata) == (
        b"old" + bytes(size),
        "AppendBlob",
        {"by": "me"},
    )


def test_an_append_blob_that_grew_meanwhile_gets_nothing(client, container):
    file = client.open(container.put("f", b"old", blob_type="AppendBlob"), "ab")
    file.write(b"mine")
    container.api.get_blob_client("f").append_block(b"mine")
    with pytest.raises(warmfs.FileChangedError):
        file.close()
    assert container.get("f") == b"oldmine"


def test_an_append_that_fails_after_its_first_block_says_how_far_it_got(client, container, relay):
    uri = container.put("f", b"old", blob_type="AppendBlob")
    relay.fault = lambda request, forward: refusal(403, "Denied") if request.body == b"\0" else forward()
    with pytest.raises(warmfs.Error, match="only the first 4,194,304 bytes"):
        append(client, uri, bytes(4 * 2**20 + 1))
