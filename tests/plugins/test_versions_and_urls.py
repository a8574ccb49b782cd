"""Conditional writes, old versions, attributes and signed URLs, on servers that check them."""

import base64
import json
import multiprocessing
import pickle
import time
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import warmfs
from tests.servers import azure

ODD_KEY = "a b+c%20&d=\u65e5/~f"


def count_up(scopes, uri):
    with warmfs.Client(scopes) as client:
        for _ in range(25):
            while True:
                try:
                    with client.open(uri) as file:
                        client.write(uri, b"%d" % (int(file.read()) + 1), if_version=file.info.version)
                    break
                except warmfs.FileChangedError:
                    pass


def test_racing_processes_lose_no_update(minio_bucket):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.starmap(count_up, [(minio_bucket.scopes, minio_bucket.put("count", b"0"))] * 2, 1)
    assert minio_bucket.get("count") == b"50"


@pytest.fixture(params=["moto", "minio", "gcs"])
def versioned(request, make_client, tmp_path, monkeypatch):
    """A client whose listings have pages of two, and a URI."""
    monkeypatch.setattr("warmfs.fs_plugins._objectstore.primitives.Primitives.page_size", 2)
    if request.param == "gcs":
        (store := request.getfixturevalue("strict_gcs")).page_size = 2
        return make_client({"gs": store.options}, cache_dir=str(tmp_path)), "gs://b/a b"
    bucket = request.getfixturevalue(f"{request.param}_bucket")
    bucket.server.api.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    return make_client(bucket.scopes, cache_dir=str(tmp_path)), bucket.uri("a-b" if request.param == "moto" else "a b+")


def test_old_versions_are_read_beside_the_current_one_and_restored_after_a_removal(versioned):
    client, uri = versioned
    contents = [b"", b"one", b"two", b"six", b"current"]
    made = [client.write(uri, data) for data in contents]
    client.write(uri + "2", b"a neighbour")
    assert [(it.version_id, it.size) for it in client.versions(uri)] == [(it.version_id, it.size) for it in made[::-1]]
    for info, data in [*zip(made, contents, strict=True)] * 2:
        with client.open(uri, version_id=info.version_id) as file:
            assert (pickle.loads(pickle.dumps(file)).read(), file.read(), client.read(uri)) == (data, data, b"current")
            assert file.info.version_id == info.version_id
    client.remove(uri)
    client.copy(uri, uri, version_id=client.versions(uri)[3].version_id)
    assert client.read(uri) == b"one"
    with pytest.raises(warmfs.NotFoundError):
        client.open(uri + "2", version_id=made[1].version_id)


def test_a_store_that_ignores_the_version_id_does_not_pass_off_the_current_bytes(fake_s3, make_client):
    fake_s3.objects["f"] = b"current"
    with pytest.raises(warmfs.UnsupportedError, match="version_id"):
        make_client(fake_s3.scopes()).open("s3://b/f", version_id="7")


def test_azure_versions(container, azure_relay, make_client):
    def with_versions(request, forward):  # Azurite keeps none
        query = dict(parse_qsl(urlsplit(request.start.split()[1]).query))
        if "versions" in query.get("include", ""):
            blob = "<Blob><Name>{}</Name><VersionId>{}</VersionId><Properties><Content-Length>3</Content-Length>"
            blobs = "".join(
                blob.format(*it) + "</Properties></Blob>" for it in [*zip("ff", ids, strict=True), ("f2", 1)]
            )
            return azure.Message(200, {}, f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>".encode())
        headers = {"x-ms-version-id": query["versionid"], "etag": '"e"', "content-range": "bytes 0-2/3"}
        return azure.Message(206, headers, b"old")

    ids, azure_relay.fault = ["2025-01-01T00:00:00.1Z", "2025-02-01T00:00:00.1Z"], with_versions
    client = make_client({"az": azure_relay.options})
    assert [info.version_id for info in client.versions(container.uri("f"))] == ids[::-1]
    assert client.open(container.uri("f"), version_id=ids[0]).read() == b"old"


@pytest.mark.parametrize("fixture", ["minio_bucket", "container"])
def test_signed_urls_allow_only_what_they_name(request, make_client, fixture):
    def status(method, url):
        return urllib3.request(method, url, body=b"sent" * (method == "PUT"), headers=kind).status

    bucket, kind = request.getfixturevalue(fixture), {"x-ms-blob-type": "BlockBlob"}
    client, uri = make_client(bucket.scopes), bucket.uri(ODD_KEY)
    put, get = client.sign(uri, method=" put "), client.sign(uri, expires=timedelta(days=7))
    assert status("PUT", put) in (200, 201)
    assert urllib3.request("GET", get).data == client.read(get) == bucket.get(ODD_KEY) == b"sent"
    assert [status("PUT", get), status("GET", put), status("GET", get.replace("f?", "g?"))] == [403] * 3


def test_a_gcs_url_is_the_one_that_googles_client_makes(make_client, tmp_path, strict_gcs, monkeypatch):
    from google.cloud.storage import _signing
    from google.oauth2 import service_account

    forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    account = {"type": "service_account", "client_email": "a@p.example", "token_uri": f"{strict_gcs.url}/token"}
    account["private_key"] = rsa.generate_private_key(65537, 2048).private_bytes(*forms).decode()
    (file := tmp_path / "key.json").write_text(json.dumps(account))
    client = make_client({"gs": {"endpoint_url": strict_gcs.url, "credentials_file": str(file)}})
    ours = client.sign(f"gs://b/{ODD_KEY}", expires="10min", method="PUT")
    assert ours == _signing.generate_signed_url_v4(
        service_account.Credentials.from_service_account_info(account),
        "/b/a%20b%2Bc%2520%26d%3D%E6%97%A5/~f",
        600,
        strict_gcs.url,
        "PUT",
        _request_timestamp=dict(parse_qsl(urlsplit(ours).query))["X-Goog-Date"],
    )
    assert strict_gcs.calls == []


def test_an_azure_sign_in_signs_with_a_delegation_key(make_faulty, ca_bundle, make_client, monkeypatch):
    from tests.servers.faulty import Fault

    fields = dict.fromkeys(("Oid", "Tid", "Start", "Expiry", "Service", "Version"), "x")
    key = (
        "".join(f"<Signed{name}>{name}</Signed{name}>" for name in fields)
        + f"<Value>{base64.b64encode(b'k').decode()}</Value>"
    )
    (server := make_faulty(tls=True)).always(Fault(status=200, body=f"<Key>{key}</Key>".encode()))
    monkeypatch.setattr("warmfs.fs_plugins.azure.account.Tokens.current", lambda *_: "token")
    client = make_client({"az": {"endpoint_url": f"{server.origin}/account", "ca_bundle": str(ca_bundle)}})
    query = dict(parse_qsl(urlsplit(client.sign("az://c/f")).query))
    assert (query["skoid"], query["sp"], query["sr"]) == ("Oid", "r", "b")
    assert query["se"] > time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3000))
    assert [each.target for each in server.requests] == ["/account/?restype=service&comp=userdelegationkey"]


@pytest.mark.parametrize(
    ("uri", "options"),
    [
        ("s3://b/f", {"anonymous": True}),
        ("gs://b/f", {"token": "dummy"}),
        ("az://c/f", {"endpoint_url": "http://127.0.0.1:1/account", "sas_token": "sig=secret"}),
        ("memory://f", {}),
    ],
)
def test_credentials_that_cannot_sign_say_so(make_client, uri, options):
    with pytest.raises(warmfs.UnsupportedError, match="sign"):
        make_client({uri.partition(":")[0]: options}).sign(uri)


@pytest.mark.parametrize("arguments", [{"expires": "8d"}, {"expires": 0}, {"expires": "soon"}, {"method": "DELETE"}])
def test_wrong_arguments_to_sign(make_client, arguments):
    with pytest.raises(warmfs.InvalidArgumentError, match=next(iter(arguments))):
        make_client().sign("s3://b/f", **arguments)


def test_any_text_survives_as_s3_metadata(s3_bucket, make_client):
    client, uri = make_client(s3_bucket.scopes), s3_bucket.uri("f")
    metadata = {"city": "Z\u00fcrich \u65e5", "spaces": " a  b ", "coded": "=?UTF-8?B?eA==?="}
    made = client.write(uri, b"", metadata={name.title(): value for name, value in metadata.items()})
    client.copy(uri, uri, if_version=made.version)
    assert client.attributes(uri).metadata == metadata


@pytest.mark.parametrize(
    ("scheme", "metadata"),
    [
        ("s3", {"a": "1\r\nx-amz-acl: public-read"}),
        ("s3", {"a b": "1"}),
        ("s3", {"a": "1", "A": "2"}),
        ("s3", {"warmfs-token": "1"}),
        ("gs", {"": "1"}),
        ("az", {"a-b": "1"}),
        ("az", {"a": "\u00fc"}),
    ],
)
def test_metadata_that_a_store_cannot_keep_is_refused_before_any_request(make_client, scheme, metadata):
    with pytest.raises(warmfs.InvalidArgumentError, match="'metadata'"):
        make_client({"az": azure.options_for(1)}).write(f"{scheme}://b/f", b"", metadata=metadata)


def test_what_a_local_file_cannot_honour_is_refused_and_nothing_is_written(make_client, tmp_path):
    client, path = make_client(), tmp_path / "f"
    made = client.write(path, b"old")
    assert made == client.stat(path)
    for call in (
        lambda: client.write(path, b"new", if_version=made.version),
        lambda: client.write(path, b"new", metadata={"a": "1"}),
        lambda: client.copy(path, path, metadata={"a": "1"}),
        lambda: client.open(path, version_id="1"),
        lambda: client.versions(path),
        lambda: client.attributes(path),
    ):
        with pytest.raises(warmfs.UnsupportedError):
            call()
    assert client.read(path) == b"old"


@pytest.mark.parametrize(("mode", "name"), [("rb", "if_version"), ("xb", "if_version"), ("wb", "version_id")])
def test_an_option_that_is_not_for_the_mode_is_refused(make_client, mode, name):
    with pytest.raises(warmfs.InvalidArgumentError, match=name):
        make_client().open("s3://b/f", mode, **{name: "1"})


@pytest.mark.parametrize("name", ["if_version", "version_id"])
@pytest.mark.parametrize("scope", [None, "s3", "s3://b/d"])
def test_no_scope_may_name_a_version(make_client, scope, name):
    with pytest.raises(warmfs.InvalidArgumentError, match="for one file"):
        make_client().configure(scope, **{name: "1"})


def test_an_older_plugins_own_names_are_left_alone(store, make_client):
    class Older(store.plugin()):
        class Options(warmfs.Options):
            version_id: int = warmfs.option(0, description="Its own.", per_file=True)

        def sign(self):
            raise AssertionError

    (client := make_client()).register("fake", Older)
    client.configure("fake", version_id=3)
    assert client.open(store.put("f", b"data"), version_id=4).read() == b"data"
    with pytest.raises(warmfs.UnsupportedError):
        client.sign("fake://f")


@pytest.mark.parametrize("version", ["", " ", "*"])
def test_text_that_names_no_version_is_not_taken_for_no_condition(make_client, version):
    with pytest.raises(warmfs.InvalidArgumentError, match="names no version"):
        make_client().write("s3://b/f", b"", if_version=version)
