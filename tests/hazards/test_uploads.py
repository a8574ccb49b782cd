"""S3 uploads that are slow, abandoned or in a race."""

import collections
import gc
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers.fake_store import WAIT, pattern
from tests.servers.faulty import Fault
from tests.servers.s3 import FakeS3
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.slots import Slots

MIB = 2**20
LARGE = pattern(6 * MIB)


@pytest.fixture
def client(make_client, fake_s3):
    return make_client(fake_s3.scopes(retries=2, part_size="5MiB"))


def test_an_abort_is_sent_only_after_the_parts_in_flight(client, fake_s3, gate, monkeypatch):
    wait, aborting, landed = Completion.wait_through_stalls, threading.current_thread(), []

    def answer(request):
        if request.call == "UploadPart":
            gate()
        landed.append(request.call)

    def open_gate_and_wait(completion, *arguments, **keywords):
        if threading.current_thread() is aborting:
            gate.open()
        return wait(completion, *arguments, **keywords)

    fake_s3.answer = answer
    file = client.open("s3://b/f", "wb")
    file.write(LARGE)
    gate.wait_for()
    monkeypatch.setattr(Completion, "wait_through_stalls", open_gate_and_wait)
    file.__exit__(KeyError, KeyError(), None)
    assert landed == ["Begin", "UploadPart", "Abort"]


@pytest.mark.parametrize("data", [b"small", LARGE], ids=["whole", "parts"])
def test_mode_x_spares_a_rival_where_if_none_match_is_ignored(client, fake_s3, data):
    fake_s3.answer = lambda request: request.headers.__delitem__("If-None-Match")
    file = client.open("s3://b/f", "xb")
    file.write(data)
    fake_s3.objects["f"] = b"rival"
    with pytest.raises(FileExistsError):
        file.close()
    assert (fake_s3.objects, fake_s3.uploads) == ({"f": b"rival"}, {})


def test_a_dropped_writer_leaves_no_upload(client, fake_s3):
    aborted = threading.Event()
    fake_s3.objects["f"] = b"old"
    fake_s3.answer = lambda request: aborted.set() if request.call == "Abort" else None

    def drop():
        client.open("s3://b/f", "wb").write(LARGE)
        gc.collect()

    with pytest.warns(RuntimeWarning, match="never closed"):
        drop()
    assert aborted.wait(WAIT)
    assert (fake_s3.objects, fake_s3.calls("Complete")) == ({"f": b"old"}, [])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("ending", [(None, None, None), (KeyError, KeyError(), None)], ids=["close", "exception"])
def test_a_child_neither_commits_nor_aborts_its_parents_upload(client, fake_s3, ending):
    with client.open("s3://b/f", "wb") as file:
        file.write(LARGE)
        if not (child := os.fork()):
            status = 1
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(5)  # a child that waited for its parent's parts would never end
                file.__exit__(*ending)
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert (fake_s3.objects, fake_s3.calls("Abort")) == ({}, [])
        file.write(b"rest")
    assert fake_s3.objects["f"] == LARGE + b"rest"


def test_a_completion_that_sends_spaces_may_outlast_the_timeout(make_client, faulty):
    def answer(request):
        if request.method == "PUT":
            return Fault(status=200, headers={"ETag": '"part"'})
        if "uploadId" in request.target:
            return Fault(status=200, body=b" " * 600 + b"<CompleteMultipartUploadResult/>", trickle=(40, 0.1))
        begun = b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
        return Fault(status=200, body=begun)

    faulty.always(answer)
    client = make_client({"s3": {"endpoint_url": faulty.origin, "part_size": "5MiB"}}, timeout=1, retries=0)
    client.write("s3://b/f", LARGE)
    assert [request.method for request in faulty.requests] == ["POST", "PUT", "PUT", "POST"]


def test_many_parts_in_one_call_take_bounded_memory(client, gate, monkeypatch):
    sent, data = [], bytes(200 * MIB)  # its pages are never written, so it costs no memory itself
    acquire, asked = Slots.acquire, collections.Counter()

    def put_part(upload, number, part, last):
        gate()  # a slow store: no part lands until the writer has to wait
        sent.append(len(part))
        return "etag"

    def open_gate_if_full(slots, *arguments):
        asked[slots] += 1
        if asked[slots] > slots.limit:
            gate.open()
        return acquire(slots, *arguments)

    monkeypatch.setattr(Slots, "acquire", open_gate_if_full)
    monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.Upload.put_part", put_part)
    monkeypatch.setattr("warmfs.fs_plugins.s3.uploads.Upload.complete", lambda upload, receipts: None)
    with client.open("s3://b/f", "wb") as file:
        tracemalloc.start()
        try:
            file.write(data)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gate.open()
    assert sent == [5 * MIB] * 40
    assert peak < len(data) * 0.75


def test_uploads_to_a_silent_store_hold_up_none_to_another(client, fake_s3, gate):
    with FakeS3() as healthy:
        client.configure("s3://b/elsewhere", endpoint_url=healthy.url)
        fake_s3.answer = lambda request: gate() if request.call == "UploadPart" else None
        with ThreadPoolExecutor(1) as pool:
            stuck = pool.submit(client.write, "s3://b/f", bytes(14 * 5 * MIB))
            gate.wait_for(12)  # every slot for parts
            client.write("s3://b/elsewhere/f", LARGE)
            assert (healthy.objects, stuck.done()) == ({"elsewhere/f": LARGE}, False)
            gate.open()
            stuck.result()
