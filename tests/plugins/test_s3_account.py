"""Credentials, configuration, endpoints and signatures."""

import json
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials, RefreshableCredentials
from botocore.session import Session

import warmfs
from tests.servers.s3 import FakeS3, refusal
from warmfs.core.metrics import Recorder
from warmfs.core.sync.slots import Slots
from warmfs.fs_plugins.s3 import S3FileSystem
from warmfs.fs_plugins.s3.account import Account, S3Options
from warmfs.fs_plugins.s3.requests import split_path
from warmfs.registry.retry import Context

KEYS = {"access_key_id": "KEY-ID", "secret_access_key": "the-secret", "session_token": "the-token"}


@pytest.fixture
def store(fake_s3):
    fake_s3.objects["f"] = b"data"
    return fake_s3


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    """Leaves a configuration file as the only source of settings and credentials."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return (tmp_path / "config").write_text


def plugin(**options):
    return S3FileSystem("s3", S3Options(**options), Context("s3", 5, 0, Slots(4), Slots(4), Recorder()))


def use_every_request(client):
    assert client.stat("s3://b/f").size == 4
    assert client.read("s3://b/f") == b"data"
    assert client.listdir("s3://b") == ["f"]


def test_the_signature_is_the_one_that_botocore_makes(make_client, store):
    client = make_client(store.scopes(**KEYS, requester_pays=True))
    assert not client.exists("s3://b/a b//../é+%")
    use_every_request(client)
    signer = S3SigV4Auth(Credentials(*KEYS.values()), "s3", "us-east-1")
    for seen in store.seen:
        names = seen.headers["Authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
        assert {"host", "x-amz-security-token", "x-amz-request-payer"} <= set(names)
        request = AWSRequest(seen.method, store.url + seen.target, {name: seen.headers[name] for name in names})
        request.context["timestamp"] = seen.headers["x-amz-date"]
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        assert seen.headers["Authorization"].endswith(f"Signature={expected}")


def test_requester_pays_marks_every_request(make_client, store):
    use_every_request(make_client(store.scopes(requester_pays=True)))
    assert {each.headers["x-amz-request-payer"] for each in store.seen} == {"requester"}


def test_anonymous_access_looks_for_no_credentials(make_client, store, monkeypatch):
    monkeypatch.setattr(Session, "get_credentials", lambda self: pytest.fail("looked for credentials"))
    use_every_request(make_client(store.scopes(anonymous=True)))
    assert not any("Authorization" in each.headers for each in store.seen)


def test_missing_credentials_name_the_way_out(make_client, store, write_config):
    with pytest.raises(warmfs.PermissionDeniedError, match="anonymous"):
        make_client(store.scopes()).read("s3://b/f")


def test_a_profile_gives_the_endpoint_region_and_keys(make_client, store, write_config, monkeypatch):
    write_config(
        f"[profile work]\nendpoint_url={store.url}/\nregion=eu-north-1\naws_access_key_id=WORK\naws_secret_access_key=s"
    )
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert Account(S3Options(profile="work")).endpoint == store.url
    use_every_request(make_client({"s3": {"profile": "work"}}))
    assert "Credential=WORK/" in store.seen[0].headers["Authorization"]
    assert "/eu-north-1/" in store.seen[0].headers["Authorization"]


def test_the_environment_gives_the_endpoint(make_client, store, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", store.url)
    assert make_client().read("s3a://b/f") == b"data"


def test_a_missing_credential_program_is_not_a_missing_object(make_client, store, write_config, tmp_path):
    write_config(f"[default]\ncredential_process={tmp_path / 'absent'}")
    with pytest.raises(warmfs.PermissionDeniedError, match="absent"):
        make_client(store.scopes()).exists("s3://b/f")


def test_credentials_come_from_a_program(make_client, store, write_config, tmp_path):
    (tmp_path / "keys").write_text(json.dumps({"Version": 1, "AccessKeyId": "RUN", "SecretAccessKey": "s"}))
    write_config(f"[default]\ncredential_process=cat {tmp_path / 'keys'}")
    assert make_client(store.scopes()).read("s3://b/f") == b"data"
    assert "Credential=RUN/" in store.seen[0].headers["Authorization"]


def test_expiring_credentials_are_refreshed_once_for_eight_readers(make_client, store, monkeypatch):
    now, refreshes, barrier = [datetime.now(UTC)], [], threading.Barrier(8)

    def refresh():
        refreshes.append(now[0])
        expiry = (now[0] + timedelta(hours=1)).isoformat()
        return {"access_key": "NEW", "secret_key": "s", "token": "t", "expiry_time": expiry}

    source = RefreshableCredentials("OLD", "s", "t", now[0] + timedelta(hours=1), refresh, "test", lambda: now[0])
    monkeypatch.setattr(Session, "get_credentials", lambda self: source)
    store.objects["big"] = b"x" * 2**24

    def read(index):
        barrier.wait(10)
        return file.pread((index + 4) * 2**20, 1)

    with make_client(store.scopes()).open("s3://b/big", readahead="off") as file, ThreadPoolExecutor(8) as pool:
        file.read(1)
        now[0] += timedelta(hours=2)
        store.answer = lambda request: refusal(400, "ExpiredToken") if "=OLD/" in str(request.headers) else None
        assert list(pool.map(read, range(8))) == [b"x"] * 8
    assert len(refreshes) == 1


def test_secrets_that_the_store_echoes_stay_out_of_errors_and_logs(make_client, store, caplog):
    caplog.set_level("DEBUG")
    store.answer = lambda request: refusal(400, "InvalidToken", message=" ".join(KEYS.values()))
    with pytest.raises(warmfs.PermissionDeniedError, match="InvalidToken") as caught:
        make_client(store.scopes(**KEYS)).read("s3://b/f")
    assert not [secret for secret in KEYS.values() if secret in f"{caught.value} {caplog.text}"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"endpoint_url": "localhost:1"}, "endpoint_url"),
        ({"endpoint_url": "http://user:hidden@127.0.0.1:1"}, "endpoint_url"),
        ({"region": "eu west/1"}, "region"),
        ({"profile": "absent"}, "absent"),
        ({"access_key_id": "hidden"}, "secret_access_key"),
        (KEYS | {"session_token": "hidden\r\nx: y"}, "token"),
    ],
)
def test_a_bad_setting_is_refused_by_name(make_client, options, cause):
    with pytest.raises(warmfs.InvalidArgumentError, match=cause) as caught:
        make_client({"s3": options}).read("s3://b/f")
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(
    "uri", ["s3:///f", "s3://../f", "s3://a b/f", "s3://b?x/f", "s3://k:hidden@b/f", "s3://b/\udc80"]
)
def test_an_impossible_name_is_refused_unsent(make_client, store, uri):
    with pytest.raises(warmfs.InvalidArgumentError) as caught:
        make_client(store.scopes()).read(uri)
    assert "hidden" not in str(caught.value)
    assert store.seen == []


@pytest.mark.parametrize(
    ("path", "region", "url", "signing"),
    [
        ("data/k", "eu-west-1", "https://data.s3.eu-west-1.amazonaws.com", "eu-west-1 s3"),
        ("a.b/k", "eu-west-1", "https://s3.eu-west-1.amazonaws.com/a.b", "eu-west-1 s3"),
        ("Data/k", "us-east-1", "https://s3.us-east-1.amazonaws.com/Data", "us-east-1 s3"),
        ("data/k", "cn-north-1", "https://data.s3.cn-north-1.amazonaws.com.cn", "cn-north-1 s3"),
        (
            "d--usw2-az1--x-s3/k",
            "us-west-2",
            "https://d--usw2-az1--x-s3.s3express-usw2-az1.us-west-2.amazonaws.com",
            "us-west-2 s3express",
        ),
        (
            "arn:aws:s3:us-west-2:123456789012:accesspoint/ap/k",
            "us-east-1",
            "https://ap-123456789012.s3-accesspoint.us-west-2.amazonaws.com",
            "us-west-2 s3",
        ),
    ],
)
def test_each_kind_of_bucket_gets_its_aws_endpoint(monkeypatch, path, region, url, signing):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # only routes are worked out; nothing is sent
    bucket, key = split_path(path)
    route = Account(S3Options()).route(bucket, region)
    assert (route.origin + route.path, f"{route.region} {route.service}", key) == (url, signing, "k")


def test_stores_are_told_apart_by_endpoint_account_and_partition(monkeypatch):
    ids = [plugin().store_id, plugin(**KEYS).store_id, plugin(endpoint_url="http://127.0.0.1:2").store_id]
    assert plugin(endpoint_url=" HTTP://127.0.0.1:1/ ", requester_pays=True).store_id == ids[0]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    ids.append(plugin().store_id)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    ids += [plugin().store_id, plugin(region="cn-north-1").store_id]
    assert plugin(region="eu-west-1").store_id == ids[-2]
    assert len(set(ids)) == len(ids)


def test_a_listing_is_lazy_and_asks_only_for_the_hinted_prefix(store):
    store.objects |= {"d/ab1": b"", "d/c": b""}
    entries = plugin(endpoint_url=store.url).scandir("b/d", prefix="ab")
    assert store.seen == []
    assert [name for name, _ in entries] == ["ab1"]
    assert [each.query["prefix"] for each in store.seen] == ["d/ab"]
    assert list(plugin(endpoint_url=store.url).scandir("b/d", prefix="none")) == []
    with pytest.raises(warmfs.NotFoundError):
        list(plugin(endpoint_url=store.url).scandir("b/missing", prefix="ab"))


def test_listings_stats_and_reads_agree_about_an_object(s3_bucket):
    s3_bucket.put("f", b"data")
    files, path = plugin(**s3_bucket.server.options), f"{s3_bucket.name}/f"
    with files.stream(path, 1, 2) as reply:
        assert list(files.scandir(s3_bucket.name)) == [("f", reply.info)] == [("f", files.stat(path))]
    assert reply.info.version
    files.close()


def test_a_proxy_carries_reads_and_listings(make_client, store, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", store.url)
    use_every_request(make_client())
    assert all(each.target.startswith("http://127.0.0.1:1/b") for each in store.seen)


def test_a_private_authority_is_trusted_only_when_named(make_client, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with FakeS3(tls) as store:
        store.objects["f"] = b"data"
        with pytest.raises(warmfs.Error, match="ca_bundle"):
            make_client(store.scopes()).read("s3://b/f")
        use_every_request(make_client(store.scopes(ca_bundle=tmp_path / "ca.pem")))
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        use_every_request(make_client(store.scopes()))


def test_without_botocore_the_error_names_the_extra():
    code = "import sys; sys.modules['botocore'] = None; import warmfs; warmfs.read('s3://b/f')"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "UnsupportedError" in stderr
    assert "warmfs[s3]" in stderr
