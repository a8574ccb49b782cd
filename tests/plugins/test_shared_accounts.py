"""Per-file options make new plugin instances, which must not each look for credentials."""

import gc
import os
import time
import weakref
from types import SimpleNamespace

import botocore.session
import google.auth
import pytest
from azure.core.credentials import AccessToken
from botocore.credentials import Credentials

from tests.servers.faulty import Fault
from tests.servers.s3 import refusal

OTHER_ACCOUNT = {"s3": {"region": "eu-west-1"}, "gs": {"user_project": "payer"}, "az": {"account_name": "two"}}


class Found(Credentials):
    """What each SDK's look-up gives. Requests show which look-up it came from."""

    expiry = None

    def __init__(self, look_ups):
        look_ups.append(weakref.ref(self))
        super().__init__(f"found-{len(look_ups)}", "dummy")

    def refresh(self, request):
        pass

    def apply(self, headers):
        headers["authorization"] = f"Bearer {self.access_key}"

    def get_token(self, scope):
        return AccessToken(self.access_key, int(time.time()) + 3600)

    def close(self):
        pass


@pytest.fixture(params=["s3", "gs", "az"])
def store(request, make_faulty, make_client, ca_bundle, monkeypatch):
    scheme, server, look_ups = request.param, make_faulty(tls=True), []
    monkeypatch.setattr(botocore.session.Session, "get_credentials", lambda session: Found(look_ups))
    monkeypatch.setattr(google.auth, "default", lambda **_: (Found(look_ups), None))
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", lambda **_: Found(look_ups))
    server.always(Fault(status=200, body=b"{}"))
    options = {"endpoint_url": server.origin, "ca_bundle": ca_bundle} | (
        {"account_name": "one"} if scheme == "az" else {}
    )

    def write(client, **per_file):
        with client.open(f"{scheme}://box/f", "wb", **per_file) as file:
            file.write(b"data")
        return server.requests[-1].headers

    return SimpleNamespace(
        scheme=scheme, look_ups=look_ups, write=write, connect=lambda: make_client({scheme: options})
    )


def test_writes_with_other_per_file_options_share_one_look_up(store):
    client, vendor = store.connect(), {"s3": "amz", "gs": "goog", "az": "ms"}[store.scheme]
    for number in range(10):
        store.write(client, upload_headers={f"x-{vendor}-meta-number": str(number)})
        store.write(client, content_type=f"text/x-{number}")
        store.write(client, part_size=f"{5 + number}MiB")
    assert len(store.look_ups) == 1


def test_another_client_looks_for_itself(store):
    clients = store.connect(), store.connect()
    for number, client in enumerate(clients, 1):
        assert f"found-{number}" in store.write(client)["authorization"]


def test_other_account_options_are_not_shared(store):
    client = store.connect()
    store.write(client)
    client.configure(store.scheme, **OTHER_ACCOUNT[store.scheme])
    assert "found-2" in store.write(client)["authorization"]


def test_a_closed_client_keeps_no_credentials(store):
    client = store.connect()
    store.write(client)
    client.close()
    for _ in range(2):
        gc.collect()
    assert [found() for found in store.look_ups] == [None]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_looks_for_itself(store):
    client = store.connect()
    with client.open(f"{store.scheme}://box/open", "wb"):  # it keeps the parent's instance alive in the child
        store.write(client)
        if (child := os.fork()) == 0:
            try:
                store.write(client)
                store.write(client, content_type="text/csv")
            finally:
                os._exit(len(store.look_ups))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_a_new_client_sees_a_changed_environment(make_client, fake_s3, monkeypatch):
    for key in ("FIRST", "SECOND"):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
        make_client(fake_s3.scopes()).write("s3://b/f", b"data")
        assert f"Credential={key}/" in fake_s3.seen[-1].headers["Authorization"]


def test_a_buckets_region_is_found_once_for_all_per_file_options(make_client, fake_s3):
    moved = refusal(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"})
    fake_s3.answer = lambda request: None if "/eu-west-1/" in request.headers["Authorization"] else moved
    client = make_client(fake_s3.scopes())
    for number in range(3):
        with client.open("s3://b/f", "wb", content_type=f"text/x-{number}") as file:
            file.write(b"data")
    assert len(fake_s3.seen) == 4


@pytest.mark.parametrize("status", [410, 429, 500])
def test_a_passing_fault_of_azures_token_endpoint_is_retried(make_client, make_faulty, ca_bundle, monkeypatch, status):
    identity, store = make_faulty(), make_faulty(tls=True)
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
    monkeypatch.setenv("IDENTITY_ENDPOINT", identity.url("token"))
    monkeypatch.setenv("IDENTITY_HEADER", "dummy")
    identity.script(Fault(status=status, body=b"{}"))
    identity.always(Fault(status=200, body=b'{"access_token": "t", "expires_on": %d}' % (time.time() + 3600)))
    store.put("box/f", b"data")
    client = make_client({"az": {"endpoint_url": store.origin, "ca_bundle": ca_bundle, "account_name": "one"}})
    assert client.read("az://box/f") == b"data"
    assert (len(identity.requests), store.requests[0].headers["authorization"]) == (2, "Bearer t")
