"""Who asks GCS, and where. Every credential is a dummy whose token server is the fake."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import google.auth
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import warmfs
from tests.servers.gcs import QUANTUM, answer, refusal


@pytest.fixture(scope="module")
def private_key():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


@pytest.fixture
def key_file(tmp_path, strict_gcs, private_key):
    key = {
        "type": "service_account",
        "client_email": "a@example.invalid",
        "project_id": "p",
        "private_key": private_key,
    }
    (tmp_path / "key.json").write_text(json.dumps({**key, "token_uri": f"{strict_gcs.url}/token"}), "utf-8-sig")
    return tmp_path / "key.json"


@pytest.fixture
def client(make_client, strict_gcs, key_file):
    strict_gcs.put("k", b"data")
    return make_client({"gs": {"endpoint_url": strict_gcs.url, "credentials_file": str(key_file)}}, stat_max_age=0)


@pytest.fixture
def no_default_credentials(monkeypatch):
    look_ups = []

    def default(**_):
        look_ups.append(1)
        raise google.auth.exceptions.DefaultCredentialsError("none")

    monkeypatch.setattr(google.auth, "default", default)
    return look_ups


@pytest.mark.parametrize("ending", ["expired", "revoked"])
def test_eight_threads_share_one_refresh(client, strict_gcs, monkeypatch, ending):
    client.stat("gs://b/k")
    if ending == "revoked":
        strict_gcs.revoked.add("Bearer issued-1")
    else:
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3500)
        strict_gcs.next("token", lambda *_: answer({"access_token": "fresh", "expires_in": 7200}))
    barrier = threading.Barrier(8)

    def read(number):
        strict_gcs.put(f"k{number}", b"data")
        barrier.wait()
        return client.read(f"gs://b/k{number}")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(8))) == [b"data"] * 8
    assert len(strict_gcs.seen("token")) == 2


def test_a_refused_refresh_names_the_cause_and_no_secret(client, strict_gcs):
    strict_gcs.next("token", lambda *_: answer({"error": "invalid_grant", "error_description": "hush"}, 400))
    with pytest.raises(PermissionError, match="invalid_grant") as caught:
        client.exists("gs://b/k")
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("text", [None, "hush", "[]", '{"type": "service_account"}'])
def test_a_bad_credentials_file_is_not_a_missing_object(client, key_file, text):
    key_file.write_text(text) if text else key_file.unlink()
    with pytest.raises(ValueError, match="credentials_file"):
        client.exists("gs://b/k")


def test_application_default_credentials_are_used(make_client, strict_gcs, key_file, monkeypatch):
    key_file.write_text(key_file.read_text("utf-8-sig"))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(key_file))
    make_client({"gs": {"endpoint_url": strict_gcs.url}}).write("gs://b/k", b"data")
    assert strict_gcs.calls[-1].headers["authorization"] == "Bearer issued-1"


def test_with_no_credentials_the_error_names_the_mends(make_client, strict_gcs, no_default_credentials):
    with pytest.raises(PermissionError, match="'anonymous'"):
        make_client({"gs": {"endpoint_url": strict_gcs.url}}).exists("gs://b/k")


@pytest.mark.parametrize("by_variable", [False, True])
def test_anonymous_access_looks_for_no_credentials(
    make_client, strict_gcs, no_default_credentials, monkeypatch, by_variable
):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", strict_gcs.url.removeprefix("http://"))
    strict_gcs.put("k", b"data")
    options = {} if by_variable else {"endpoint_url": strict_gcs.url, "anonymous": True}
    assert make_client({"gs": options}).read("gs://b/k") == b"data"
    assert (no_default_credentials, strict_gcs.calls[0].headers.get("authorization")) == ([], None)


def test_a_refused_token_is_masked(make_client, strict_gcs):
    strict_gcs.revoked.add("Bearer dummy")
    with pytest.raises(PermissionError, match=r"Bearer \*\*\*"):
        make_client({"gs": strict_gcs.options}).read("gs://b/k")


def test_the_paying_project_is_named_on_every_call(make_client, strict_gcs):
    client = make_client({"gs": {**strict_gcs.options, "user_project": "payer"}})
    client.write("gs://b/d/k", bytes(QUANTUM + 1))
    client.rename("gs://b/d/k", "gs://b/d/new")
    client.read("gs://b/d/new")
    client.rmtree("gs://b/d")
    calls = [call for call in strict_gcs.calls if call.op not in ("chunk", "batch")]  # their session or parts name it
    assert {call.op for call in calls} == {"resumable", "get", "rewrite", "delete", "media", "list"}
    assert {call.query.get("userProject") for call in calls} == {"payer"}


def test_a_requester_pays_refusal_names_the_option(client, strict_gcs):
    strict_gcs.next("media", lambda *_: refusal(400, "Bucket is a requester pays bucket but no user project provided."))
    with pytest.raises(warmfs.PermissionDeniedError, match="user_project"):
        client.read("gs://b/k")
