"""What `storage_options` do, and what filesystems share."""

import pickle
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import botocore
import fsspec
import google.auth.exceptions
import google.oauth2.credentials
import pytest
from azure.core.credentials import AccessToken, AzureNamedKeyCredential, AzureSasCredential
from azure.storage.blob import ContentSettings

import warmfs
from tests.servers.azure import KEY
from tests.servers.s3 import FakeS3
from warmfs._fsspec import AzureFileSystem, GcsFileSystem, S3FileSystem

pytestmark = pytest.mark.usefixtures("default_client")


@pytest.mark.parametrize(
    ("options", "header", "part"),
    [
        ({"key": "K", "secret": "S"}, "Authorization", "Credential=K/"),
        ({"key": "K", "secret": "S", "token": "T"}, "x-amz-security-token", "T"),
        ({"client_kwargs": {"aws_access_key_id": "K", "aws_secret_access_key": "S"}}, "Authorization", "=K/"),
        ({"client_kwargs": {"region_name": "eu-west-2", "use_ssl": False}}, "Authorization", "/eu-west-2/"),
        ({"config_kwargs": {"region_name": "eu-west-2", "max_pool_connections": 5}}, "Authorization", "/eu-west-2/"),
        ({"requester_pays": True}, "x-amz-request-payer", "requester"),
        ({"s3_additional_kwargs": {"ServerSideEncryption": "AES256"}}, "x-amz-server-side-encryption", "AES256"),
        ({"s3_additional_kwargs": {"Metadata": {"owner": "me"}}}, "x-amz-meta-owner", "me"),
        ({"s3_additional_kwargs": {"ContentType": "text/x-test"}}, "Content-Type", "text/x-test"),
        ({"s3_additional_kwargs": {"ExpectedBucketOwner": "123"}}, "x-amz-expected-bucket-owner", "123"),
        ({"s3_additional_kwargs": {"ChecksumAlgorithm": "CRC32"}}, "x-amz-checksum-crc32", "rfPzYw=="),
        ({"client_kwargs": {"trust_env": True, "requote_redirect_url": False}}, "Authorization", "=testing/"),
        ({"key": None, "anon": False, "version_aware": False, "asynchronous": True}, "Authorization", "=testing/"),
    ],
)
def test_the_options_of_s3fs_reach_the_server(fake_s3, options, header, part):
    S3FileSystem(endpoint_url=fake_s3.url, **options).pipe_file("b/f", b"data")
    assert part in fake_s3.calls("Put")[0].headers[header]


@pytest.mark.parametrize("options", [{"anon": True}, {"config_kwargs": {"signature_version": botocore.UNSIGNED}}])
def test_anonymous_requests_are_not_signed(fake_s3, options):
    S3FileSystem(client_kwargs={"endpoint_url": fake_s3.url}, **options).pipe_file("b/f", b"data")
    assert "Authorization" not in fake_s3.calls("Put")[0].headers


def test_a_profile_gives_the_credentials(fake_s3, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text("[work]\naws_access_key_id = WORK\naws_secret_access_key = S\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    S3FileSystem(endpoint_url=fake_s3.url, profile="work").pipe_file("b/f", b"data")
    assert "=WORK/" in fake_s3.calls("Put")[0].headers["Authorization"]


def test_the_parameters_of_one_write_add_to_those_of_the_filesystem(fake_s3):
    fs = S3FileSystem(endpoint_url=fake_s3.url, s3_additional_kwargs={"ServerSideEncryption": "AES256"})
    fs.pipe_file("b/f", b"data", ACL="private")
    headers = fake_s3.calls("Put")[0].headers
    assert (headers["x-amz-server-side-encryption"], headers["x-amz-acl"]) == ("AES256", "private")


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"session": object()}, "session"),
        ({"config_kwargs": {"signature_version": "s3"}}, "signature_version"),
        ({"config_kwargs": {"proxies": {"http": "http://127.0.0.1:1"}}}, "proxies"),
        ({"s3_additional_kwargs": {"ObjectLockMode": "COMPLIANCE"}}, "ObjectLockMode"),
        ({"endpoint_uri": "http://127.0.0.1:1"}, "endpoint_uri"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(options, name, nothing_displaced):
    with pytest.raises(warmfs.InvalidArgumentError, match=name):
        S3FileSystem(**options)
    with pytest.raises(warmfs.InvalidArgumentError, match=name):
        fsspec.filesystem("warm", **options).exists("s3/b/f")


def test_filesystems_and_threads_share_the_default_clients_cache(fake_s3, default_client):
    fake_s3.objects["f"] = b"data"
    default_client.configure("s3", endpoint_url=fake_s3.url)
    assert warmfs.read("s3://b/f") == b"data"
    tunings = [{}, {"block_size": 5}, {"cache_type": "none"}, {"use_listings_cache": False}, {"timeout": 9}]
    with ThreadPoolExecutor(5) as pool:
        assert set(pool.map(lambda each: fsspec.filesystem("warm", **each).cat("s3/b/f"), tunings)) == {b"data"}
    assert S3FileSystem(endpoint_url=fake_s3.url).cat("b/f") == b"data"
    assert len(fake_s3.calls("Get")) == 1


def test_a_client_only_option_selects_one_other_cache(fake_s3, default_client):
    fake_s3.objects["f"] = b"data"
    default_client.configure("s3", endpoint_url=fake_s3.url)
    for options in ({}, {"max_bytes": "64MiB"}, {"max_bytes": 2**26, "timeout": 9}):
        assert S3FileSystem(**options).cat("b/f") == b"data"
    assert len(fake_s3.calls("Get")) == 2


def test_pickling_a_reader_does_not_give_its_options_to_the_default_client(fake_s3, default_client):
    fake_s3.objects |= {"f": b"first", "g": b"second"}
    default_client.configure("s3", endpoint_url=fake_s3.url)
    with S3FileSystem(key="K", secret="S").open("b/f") as file:
        pickle.dumps(file)
        assert pickle.loads(pickle.dumps(default_client)).read("s3://b/g") == b"second"
    assert "=testing/" in fake_s3.seen[-1].headers["Authorization"]


def test_a_filesystem_with_its_own_cache_follows_later_configuration(fake_s3, default_client):
    fake_s3.objects["f"] = b"data"
    fs = S3FileSystem(max_bytes="64MiB", key="K", secret="S")
    default_client.configure("s3", endpoint_url=fake_s3.url)
    assert fs.cat("b/f") == b"data"


def test_a_filesystem_pickled_by_release_0_1_loads(default_client):
    pickled = pickle.dumps(S3FileSystem(key="K", secret="S"), protocol=0)
    old = pickled.replace(b"warmfs._fsspec.base", b"warmfs._fsspec_listing")
    assert old != pickled
    assert pickle.loads(old).storage_options == {"key": "K", "secret": "S"}


def test_a_filesystem_and_a_reader_take_their_configuration_to_another_process(fake_s3, default_client):
    fake_s3.objects |= {"f": b"first", "g": b"second"}
    default_client.configure("s3", endpoint_url=fake_s3.url)
    fs = fsspec.filesystem("warm", key="K", secret="S")
    program = "import pickle, sys; fs, file = pickle.load(sys.stdin.buffer); print(file.read(), fs.cat('s3/b/g'))"
    with fs.open("s3/b/f") as file:
        file.seek(1)
        result = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps((fs, file)))
    assert result.split() == [b"b'irst'", b"b'second'"]
    assert all("=K/" in request.headers["Authorization"] for request in fake_s3.seen)


def test_verify_false_accepts_any_certificate_for_that_filesystem_alone(private_ca):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    private_ca.issue_cert("other.invalid").configure_cert(tls)
    with FakeS3(tls) as store:
        store.objects["f"] = b"data"
        assert S3FileSystem(endpoint_url=store.url, client_kwargs={"verify": False}).cat("b/f") == b"data"
        with pytest.raises(warmfs.FailedPreconditionError, match="not trusted"):
            S3FileSystem(endpoint_url=store.url).cat("b/f")


def test_virtual_addressing_names_the_bucket_in_the_host():
    config = {"s3": {"addressing_style": "virtual"}}
    url = S3FileSystem(endpoint_url="http://localhost:1", config_kwargs=config).url("bucket/f")
    assert url.startswith("http://bucket.localhost:1/f?")


class Token:
    def get_token(self, *scopes):
        return AccessToken("given", int(time.time()) + 3600)


class AsyncToken(Token):
    async def get_token(self, *scopes):
        return super().get_token()


@pytest.mark.parametrize(
    ("options", "proof"),
    [
        ({"credential": Token()}, "Bearer given"),
        ({"credential": AsyncToken(), "anon": True}, "Bearer given"),
        ({"tenant_id": "t", "client_id": "c", "client_secret": "s", "account_key": None}, "Bearer given"),
        ({"credential": KEY}, "SharedKey one:"),
        ({"credential": AzureNamedKeyCredential("one", KEY), "sas_token": "sig=unused"}, "SharedKey one:"),
        ({"credential": AzureSasCredential("?sig=x")}, "?sig=x"),
        ({"anon": True}, "/box/f None"),
    ],
)
def test_the_logins_of_adlfs(make_faulty, ca_bundle, monkeypatch, options, proof):
    monkeypatch.setattr("azure.identity.ClientSecretCredential", lambda *_, **__: Mock(get_token=Token().get_token))
    (server := make_faulty(tls=True)).put("box/f", b"data")
    fs = AzureFileSystem(account_name="one", account_host=f"127.0.0.1:{server.port}", ca_bundle=ca_bundle, **options)
    assert (type(fs), fs.cat("box/f")) == (AzureFileSystem, b"data")
    assert proof in f"{server.requests[0].target} {server.requests[0].headers.get('authorization')}"


@pytest.mark.parametrize("kind", ["dict", "object", "text", "none"])
def test_the_tokens_of_gcsfs(strict_gcs, monkeypatch, kind):
    def find_none(**_):
        raise google.auth.exceptions.DefaultCredentialsError

    monkeypatch.setattr("google.auth.default", find_none)
    monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{strict_gcs.url}/token")
    token, proof = {
        "dict": ({"refresh_token": "r", "client_id": "c", "client_secret": "s"}, "Bearer issued-1"),
        "object": (google.oauth2.credentials.Credentials("mine"), "Bearer mine"),
        "text": ("raw", "Bearer raw"),
        "none": (None, None),
    }[kind]
    strict_gcs.put("k", b"data")
    assert GcsFileSystem(project="p", token=token, endpoint_url=strict_gcs.url, timeout=None).cat("b/k") == b"data"
    assert strict_gcs.calls[-1].headers.get("authorization") == proof


def test_the_arguments_of_a_write_in_gcsfs(strict_gcs):
    fs = GcsFileSystem(token="anon", endpoint_url=strict_gcs.url)
    with fs.open("b/k.html", "wb", metadata={"by": "me"}, fixed_key_metadata={"cache_control": "no-store"}) as file:
        file.write(b"old")
    info = fs.info("b/k.html")
    assert (info["contentType"], info["metadata"], info["cacheControl"]) == ("text/html", {"by": "me"}, "no-store")
    assert info["mtime"].year == 2024
    with pytest.raises(FileExistsError):
        fs.pipe_file("b/k.html", b"new", if_generation_match=0)
    fs.pipe_file("b/k.html", b"new", if_generation_match=info["generation"])
    assert fs.cat_file("b/k.html", generation=info["generation"]) == b"old"


def test_the_arguments_of_a_write_in_adlfs(container):
    fs, path = AzureFileSystem(**container.options), f"{container.name}/f"
    fs.pipe_file(path, b"data", content_settings=ContentSettings("text/x-test", cache_control="no-store"))
    info, real = fs.info(path), container.api.get_blob_client("f").get_blob_properties()
    assert (real.content_settings.content_type, info["content_settings"]["cache_control"]) == (
        "text/x-test",
        "no-store",
    )
    assert (info["etag"], info["last_modified"], fs.created(path)) == (
        real.etag,
        real.last_modified,
        real.creation_time,
    )
    with pytest.raises(FileExistsError):
        fs.pipe_file(path, b"new", overwrite=False)
