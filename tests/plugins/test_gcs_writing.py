"""Writing, copying and deleting on GCS, against the strict fake."""

import logging
import random
import traceback

import pytest

import warmfs
from tests.servers.gcs import QUANTUM, answer, refusal

LARGE = random.Random(0).randbytes(2 * QUANTUM + 5)
sizes = pytest.mark.parametrize("data", [b"small", LARGE], ids=["one request", "resumable"])


@pytest.fixture
def client(make_client, strict_gcs):
    return make_client({"gs": strict_gcs.options, "gcs": strict_gcs.options})


def write(client, data, mode="wb", meanwhile=lambda: None, **options):
    with client.open("gs://b/k", mode, **options) as file:
        file.write(data)
        meanwhile()


def served(call, serve):
    return serve()


def lost(call, serve):
    serve()


def at_commit(store, data, fault):
    store.next("chunk", served, served, fault) if data is LARGE else store.next("multipart", fault)


@pytest.mark.parametrize("size", [0, 1, QUANTUM, QUANTUM + 1, 2 * QUANTUM])
def test_sizes_around_a_part_are_stored_exactly(client, strict_gcs, size):
    write(client, LARGE[:size])
    assert strict_gcs.data() == {"k": LARGE[:size]}


def test_bytes_that_a_308_does_not_confirm_are_sent_again(client, strict_gcs):
    strict_gcs.keep_at_most = QUANTUM
    write(client, LARGE * 2, part_size="768KiB")
    assert strict_gcs.data() == {"k": LARGE * 2}


@pytest.mark.parametrize("fault", [lost, lambda *_: refusal(503), lambda *_: (308, {}, b"")])
def test_a_failed_part_is_resumed(client, strict_gcs, fault):
    strict_gcs.next("chunk", fault)
    write(client, LARGE)
    assert strict_gcs.data() == {"k": LARGE}


@sizes
@pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
def test_a_commit_whose_reply_is_lost_succeeds_once(client, strict_gcs, data, mode):
    at_commit(strict_gcs, data, lost)
    write(client, data, mode)
    assert (strict_gcs.data(), strict_gcs.objects["k"][1]["generation"]) == ({"k": data}, "1")


def test_a_lost_reply_that_cannot_be_checked_is_not_reported_as_exists(client, strict_gcs):
    strict_gcs.next("multipart", lost)
    with pytest.raises(warmfs.Error, match="reply was lost"):
        write(client, b"x", "xb", lambda: strict_gcs.next("get", *[lambda *_: refusal(403)] * 9))


@sizes
@pytest.mark.parametrize(("mode", "error"), [("xb", FileExistsError), ("ab", warmfs.FileChangedError)])
def test_a_rival_just_before_the_commit_is_kept(client, strict_gcs, data, mode, error):
    if mode == "ab":
        strict_gcs.put("k", b"old")
    at_commit(strict_gcs, data, lambda call, serve: strict_gcs.put("k", b"rival") and serve())
    with pytest.raises(error):
        write(client, data, mode)
    assert (strict_gcs.data(), strict_gcs.sessions) == ({"k": b"rival"}, {})


def test_an_append_keeps_the_bytes_and_the_metadata(client, strict_gcs):
    strict_gcs.put("k", b"old", contentType="text/csv", metadata={"a": "1"})
    write(client, LARGE, "ab")
    data, resource = strict_gcs.objects["k"]
    assert (data, resource["contentType"], resource["metadata"]["a"]) == (b"old" + LARGE, "text/csv", "1")


def test_an_exception_cancels_the_upload(client, strict_gcs):
    strict_gcs.put("k", b"old")
    with pytest.raises(ZeroDivisionError):
        write(client, LARGE, meanwhile=lambda: 1 / 0)
    assert (strict_gcs.data(), strict_gcs.sessions, len(strict_gcs.seen("cancel"))) == ({"k": b"old"}, {}, 1)


def test_an_expired_session_is_not_a_missing_file(client, strict_gcs):
    strict_gcs.next("chunk", lambda *_: refusal(404))
    with pytest.raises(warmfs.FailedPreconditionError, match="expired"):
        write(client, LARGE)


def test_the_session_url_stays_secret(client, strict_gcs, caplog):
    caplog.set_level(logging.DEBUG)
    strict_gcs.next("chunk", lambda call, _: refusal(400, f"bad upload {call.query['upload_id']}"))
    with pytest.raises(warmfs.Error, match="bad upload") as caught:
        write(client, LARGE)
    shown = caplog.text + "".join(traceback.format_exception(caught.value))
    assert strict_gcs.seen("chunk")[0].query["upload_id"] not in shown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"part_size": "1MB"}, "multiple of 256 KiB"),
        ({"content_type": "a\r\nb: c"}, "line break"),
        ({"upload_headers": {"x-amz-acl": "private"}}, "cannot hold x-amz-acl"),
    ],
)
def test_bad_options_are_refused_before_any_request(client, strict_gcs, options, cause):
    with pytest.raises(ValueError, match=cause):
        write(client, b"x", **options)
    assert not strict_gcs.calls


@pytest.mark.parametrize("key", ["..", "a\nb", "é" * 513])
def test_a_name_that_gcs_forbids_is_refused(client, key):
    with pytest.raises(ValueError, match="name cannot be"):
        client.write(f"gs://b/{key}", b"x")


@sizes
def test_upload_headers_reach_uploads_and_copies(client, strict_gcs, data):
    headers = {"X-Goog-Storage-Class": "nearline", "x-goog-meta-a": "1", "x-goog-encryption-kms-key-name": "ring/key"}
    client.configure("gs", content_type="text/csv", upload_headers=headers)
    write(client, data)
    assert strict_gcs.calls[0].query["kmsKeyName"] == "ring/key"
    client.copy("gs://b/k", "gs://b/copy")
    assert strict_gcs.seen("rewrite")[0].query["destinationKmsKeyName"] == "ring/key"
    described = [
        (each["storageClass"], each["contentType"], each["metadata"]["a"]) for _, each in strict_gcs.objects.values()
    ]
    assert described == [("NEARLINE", "text/csv", "1")] * 2


def test_a_rename_finishes_the_copy_before_it_deletes(client, strict_gcs):
    strict_gcs.rewrite_calls = 3
    strict_gcs.put("k", b"data", contentType="text/csv", metadata={"a": "1"})
    strict_gcs.next("rewrite", lambda *_: answer({"error": {"code": 500}}), served, served, lost)
    client.rename("gs://b/k", "gs://b/new")
    resource = strict_gcs.objects["new"][1]
    assert (strict_gcs.data(), resource["contentType"], resource["metadata"]["a"]) == (
        {"new": b"data"},
        "text/csv",
        "1",
    )
    assert not strict_gcs.seen("media")


def test_a_rename_spares_a_source_written_since_the_copy(client, strict_gcs):
    strict_gcs.put("k", b"old")
    strict_gcs.next("delete", lambda call, serve: strict_gcs.put("k", b"newer") and serve())
    with pytest.raises(warmfs.FileChangedError, match="kept"):
        client.rename("gs://b/k", "gs://b/moved")
    assert strict_gcs.data() == {"k": b"newer", "moved": b"old"}


@pytest.mark.parametrize("target", ["gs://b/k", "gcs://b/k"])
def test_a_rename_onto_itself_keeps_the_file(client, strict_gcs, target):
    strict_gcs.put("k", b"data")
    client.rename("gs://b/k", target)
    client.copy("gs://b/k", target)
    assert strict_gcs.data() == {"k": b"data"}


def test_rmtree_deletes_in_batches_of_100(client, strict_gcs):
    for key in ["d/", "d/\x01 é?", "d//f", "d/../x", "x", *(f"d/{number}" for number in range(200))]:
        strict_gcs.put(key, b"")
    client.rmtree("gs://b/d")
    assert list(strict_gcs.objects) == ["x"]
    assert len(strict_gcs.seen("batch")) <= 4  # the files, then the marker


def test_an_error_inside_a_batch_is_retried_or_raised_with_its_key(client, strict_gcs):
    for key in ("d/one", "d/three", "d/two"):
        strict_gcs.put(key, b"")
    strict_gcs.next("delete", lambda *_: refusal(403), lambda *_: refusal(503))
    with pytest.raises(PermissionError, match="d/two"):
        client.rmtree("gs://b/d")
    assert list(strict_gcs.objects) == ["d/two"]


@pytest.mark.parametrize("size", [1, QUANTUM + 1])
def test_an_append_keeps_the_storage_class_and_the_kms_key(make_client, strict_gcs, size):
    kept = {"storageClass": "NEARLINE", "kmsKeyName": "projects/p/cryptoKeys/k/cryptoKeyVersions/1"}
    strict_gcs.put("k", b"old", **kept)
    with make_client({"gs": strict_gcs.options}).open("gs://b/k", "ab") as file:
        file.write(bytes(size))
    data, resource = strict_gcs.objects["k"]
    assert (data, {name: resource.get(name) for name in kept}) == (b"old" + bytes(size), kept)
