"""What S3, GCS and Azure must do alike, each behind the same faults."""

from urllib.parse import unquote, urlsplit

import pytest

import warmfs
from tests.servers import azure, gcs, s3

HANG_UP = object()


class Store:
    """One bucket. `fault(op, key, serve)` may answer a request with a status, HANG_UP or what `serve()` gave.

    `op` is head, get, list, put, copy, delete or batch. `serve(False)` ignores the request's precondition.
    """

    def __init__(self):
        self.ops, self.fault = [], lambda op, key, serve: None

    def uri(self, key):
        return f"{self.scheme}://{self.bucket}/{key}"

    def answer(self, op, key, serve):
        self.ops.append(op)
        reply = self.fault(op, key, serve) or serve()
        return self.refusal(reply) if reply is HANG_UP or isinstance(reply, int) else reply


class S3(Store):
    scheme, bucket = "s3", "b"

    def __init__(self, request):
        super().__init__()
        self.server = request.getfixturevalue("fake_s3")
        self.options, self.server.answer = self.server.scopes()["s3"], self.receive

    def receive(self, seen):
        def serve(checked=True):
            if not checked:
                del seen.headers["If-Match"]
            return self.server.serve(seen) if seen.path.split("/")[1] == "b" else s3.refusal(404, "NoSuchBucket")

        return self.answer(seen.call.replace("DeleteMany", "batch").lower(), seen.path.removeprefix("/b/"), serve)

    def refusal(self, status):
        return s3.HANG_UP if status is HANG_UP else s3.refusal(status, "NoSuchKey" if status == 404 else "Refused")

    def put(self, key, data=b""):
        self.server.objects[key], self.server.metadata[key] = data, {}

    def data(self):
        return self.server.objects

    def described(self, key):
        return tuple(self.server.metadata[key].get(name) for name in ("content-type", "x-amz-meta-owner"))


class Gcs(Store):
    scheme, bucket = "gs", "b"

    def __init__(self, request):
        super().__init__()
        self.server = request.getfixturevalue("strict_gcs")
        self.options, self.server.otherwise, self.data = self.server.options, self.receive, self.server.data

    def receive(self, call, plainly):
        def serve(checked=True):
            if not checked:
                call.query.pop("ifGenerationMatch", None)
            return plainly()

        op = {"get": "head", "media": "get", "multipart": "put", "rewrite": "copy"}.get(call.op, call.op)
        return self.answer(op, call.key, serve)

    def refusal(self, status):
        return None if status is HANG_UP else gcs.refusal(status)

    def put(self, key, data=b""):
        self.server.put(key, data)

    def described(self, key):
        resource = self.server.objects[key][1]
        return resource["contentType"], resource["metadata"].get("owner")


class Azure(Store):
    scheme = "az"

    def __init__(self, request):
        super().__init__()
        self.container, relay = request.getfixturevalue("container"), request.getfixturevalue("azure_relay")
        self.bucket, self.put, relay.fault = self.container.name, self.container.put, self.receive
        self.options = relay.options

    def receive(self, message, forward):
        method, target = message.start.split()
        url = urlsplit(target)
        key = unquote(url.path).partition(f"{self.bucket}/")[2]

        def serve(checked=True):
            if checked or method != "DELETE":
                return forward()
            self.container.api.delete_blob(key)  # the condition is signed, so it cannot be taken off
            return azure.Message(202, {})

        op = "list" if "comp=list" in url.query else "copy" if "x-ms-copy-source" in message.headers else method.lower()
        return self.answer(op.replace("post", "batch"), key, serve)

    def refusal(self, status):
        return None if status is HANG_UP else azure.Message(status, {"x-ms-error-code": "Refused"})

    def data(self):
        return {name: self.container.get(name) for name in self.container.names()}

    def described(self, key):
        found = self.container.api.get_blob_client(key).get_blob_properties()
        return found.content_settings.content_type, found.metadata.get("owner")


@pytest.fixture(params=[S3, Gcs, Azure])
def store(request):
    return request.param(request)


@pytest.fixture
def client(make_client, store):
    return make_client({store.scheme: store.options}, retries=2, stat_max_age=0)


def test_a_stat_and_a_read_of_a_file_are_one_request_each(client, store):
    store.put("f", b"data")
    store.put("g", b"data")
    assert (client.stat(store.uri("f")).size, client.read(store.uri("g"))) == (4, b"data")
    assert store.ops == ["head", "get"]


def test_a_folder_is_found_where_its_own_name_is_denied(client, store):
    store.put("d/f")
    store.fault = lambda op, key, serve: None if op == "list" else 403
    assert client.isdir(store.uri("d"))
    with pytest.raises(PermissionError):
        client.exists(store.uri("other"))


def test_a_marker_shows_its_folder_where_listing_is_denied(client, store):
    store.put("d/")
    store.fault = lambda op, key, serve: 403 if op == "list" else None
    assert client.isdir(store.uri("d"))
    assert client.isdir(store.uri("d/"))
    assert not client.exists(store.uri("missing"))
    with pytest.raises(PermissionError):
        client.exists(store.uri("unknown/"))


def test_a_key_is_missing_if_the_store_says_so_and_denies_the_rest(client, store):
    store.fault = lambda op, key, serve: None if key == "f" else 403
    assert not client.exists(store.uri("f"))


def test_an_outage_at_the_marker_is_no_missing_folder(client, store):
    client.configure(retries=0)
    store.fault = lambda op, key, serve: 403 if op == "list" else 503 if key == "d/" else None
    with pytest.raises(warmfs.UnavailableError):
        client.exists(store.uri("d"))


def test_an_empty_listing_tells_a_file_from_nothing(client, store):
    store.put("f")
    store.put("d/")
    assert client.listdir(store.uri("d")) == []
    for key, kind in [("f", NotADirectoryError), ("missing", FileNotFoundError), ("d//", FileNotFoundError)]:
        with pytest.raises(kind):
            client.listdir(store.uri(key))


def test_a_missing_bucket_is_not_made(client, store):
    with pytest.raises(warmfs.UnsupportedError, match="does not make"):
        client.mkdir(f"{store.scheme}://missing")


def test_an_object_that_is_gone_after_a_416_is_not_found(client, store):
    store.fault = lambda op, key, serve: 416 if op == "get" else None
    with pytest.raises(FileNotFoundError):
        client.read(store.uri("f"))


def test_a_416_inside_the_object_is_no_early_end(client, store):
    store.put("f", b"data")
    store.fault = lambda op, key, serve: 416 if op == "get" else None
    with pytest.raises(warmfs.UnavailableError, match="inside the object"):
        client.read(store.uri("f"))


def test_an_append_keeps_the_content_type_and_metadata(client, store):
    vendor = {"s3": "amz", "gs": "goog", "az": "ms"}[store.scheme]
    described = {"content_type": "text/csv", "upload_headers": {f"x-{vendor}-meta-owner": "me"}}
    for mode, options in ("wb", described), ("ab", {}):
        with client.open(store.uri("f"), mode, **options) as file:
            file.write(b"x")
    assert (store.data(), store.described("f")) == ({"f": b"xx"}, ("text/csv", "me"))


@pytest.mark.parametrize("lost", [HANG_UP, 502], ids=["closed", "502"])
def test_a_lost_reply_to_the_last_try_is_confirmed(client, store, lost):
    client.configure(retries=0)
    store.fault = lambda op, key, serve: serve() and lost if op == "put" else None
    client.write(store.uri("f"), b"data")
    assert store.data() == {"f": b"data"}


def test_a_commit_is_not_sent_again_until_the_store_shows_that_it_failed(client, store):
    def fault(op, key, serve):
        if op == "put":
            return serve() and 502
        return 503 if store.ops == ["put", "head"] else None

    store.fault = fault
    client.write(store.uri("f"), b"data")
    assert store.ops == ["put", "head", "head"]


def test_a_lost_reply_that_cannot_be_confirmed_is_not_reported_as_exists(client, store):
    def fault(op, key, serve):
        if op != "put":
            return 403
        return serve() and 502 if store.ops.count("put") == 1 else None

    file = client.open(store.uri("f"), "xb")
    store.fault = fault
    with pytest.raises(warmfs.Error, match="cannot be confirmed") as caught:
        file.close()
    assert caught.value.code == "UNKNOWN"


def test_a_rename_keeps_a_rewritten_source_where_the_condition_is_ignored(client, store):
    def fault(op, key, serve):
        reply = serve(op != "delete")
        if op == "copy":
            store.put("a", b"new")
        return reply

    store.put("a", b"old")
    store.fault = fault
    with pytest.raises(warmfs.FileChangedError, match="kept"):
        client.rename(store.uri("a"), store.uri("b"))
    assert store.data() == {"a": b"new", "b": b"old"}


def test_a_rename_keeps_a_source_that_is_rewritten_after_the_last_look(client, store):
    def fault(op, key, serve):
        if op == "delete":
            store.put("a", b"new")

    store.put("a", b"old")
    store.fault = fault
    with pytest.raises(warmfs.FileChangedError, match="kept"):
        client.rename(store.uri("a"), store.uri("b"))
    assert store.data() == {"a": b"new", "b": b"old"}


@pytest.mark.parametrize("first", [400, 412, 501, "lost"])
def test_a_rename_survives_a_refused_condition_or_a_lost_reply_to_its_delete(client, store, first):
    def fault(op, key, serve):
        if op == "delete" and store.ops.count(op) == 1:
            return serve() and 502 if first == "lost" else first
        return None

    store.put("a", b"data")
    store.fault = fault
    client.rename(store.uri("a"), store.uri("b"))
    assert store.data() == {"b": b"data"}


def test_rmtree_works_without_batches(client, store):
    for key in ("d/a", "d/e/b", "f"):
        store.put(key)
    store.fault = lambda op, key, serve: 501 if op == "batch" else None
    client.rmtree(store.uri("d"))
    assert list(store.data()) == ["f"]


def test_single_deletes_wait_out_an_outage_only_once(client, store):
    for number in range(5):
        store.put(f"d/{number}")
    store.fault = lambda op, key, serve: {"batch": 501, "delete": 503}.get(op)
    with pytest.raises(warmfs.UnavailableError):
        client.rmtree(store.uri("d"))
    assert store.ops.count("delete") == 3


def test_a_404_for_a_whole_batch_does_not_pass_for_keys_that_are_gone(client, store):
    store.put("d/a")
    store.put("d/b")
    store.fault = lambda op, key, serve: 404 if op == "batch" else None
    client.rmtree(store.uri("d"))
    assert not store.data()


def test_a_lost_commit_is_confirmed_where_a_missing_key_is_denied(client, store):
    def fault(op, key, serve):
        if op == "put" and store.ops.count("put") == 1:
            serve()
            return HANG_UP
        return 403 if op == "list" or (op in ("head", "get") and key not in store.data()) else None

    store.fault = fault
    with client.open(store.uri("f"), "xb") as file:
        file.write(b"mine")
    assert store.data() == {"f": b"mine"}


@pytest.fixture
def versioned(store, client):
    store.put("f", b"old")
    return store.uri("f"), client.stat(store.uri("f")).version


def test_a_conditional_write_whose_reply_is_lost_is_confirmed(store, client, versioned):
    def lose_reply(op, key, serve):
        if op == "put":
            serve()
        return op == "put" and HANG_UP

    (uri, version), store.fault = versioned, lose_reply
    assert client.write(uri, b"new", if_version=version).version == client.stat(uri).version != version
    assert (client.read(uri), store.ops.count("put")) == (b"new", 1)


def test_a_lost_reply_and_then_a_rival_is_not_reported_as_nothing_written(store, client, versioned):
    def lose_reply_and_overwrite(op, key, serve):
        if op == "put":
            serve()
            store.put("f", b"rival")
        return op == "put" and HANG_UP

    (uri, version), store.fault = versioned, lose_reply_and_overwrite
    with pytest.raises(warmfs.Error, match="may or may not") as caught:
        client.write(uri, b"new", if_version=version)
    assert not isinstance(caught.value, warmfs.FileChangedError)
    assert (client.read(uri), store.ops.count("put")) == (b"rival", 1)


def test_the_store_itself_refuses_a_write_after_a_last_moment_change(store, client, versioned):
    (uri, version), store.fault = versioned, lambda op, key, serve: op == "put" and store.put("f", b"rival") and None
    with pytest.raises(warmfs.FileChangedError, match="if_version"):
        client.write(uri, b"new", if_version=version)
    assert client.read(uri) == b"rival"


def test_a_store_that_refuses_conditions_is_never_written_to_without_one(store, client, versioned):
    (uri, version), store.fault = versioned, lambda op, key, serve: op == "put" and store.ops.count("put") < 3 and 501
    with pytest.raises(warmfs.UnsupportedError):
        client.write(uri, b"new", if_version=version)
    assert client.read(uri) == b"old"
