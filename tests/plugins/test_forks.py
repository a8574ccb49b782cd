"""A fork must wait for whatever would leave the child a lock that no thread can release."""

import json
import os

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.processes.programs import run
from tests.servers.faulty import Fault

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# OpenSSL takes global locks in these calls, without the GIL. An import holds its module's lock, and
# a child would keep a subprocess's pipes open.
UNGUARDED_STEPS = """
    import contextlib, logging, ssl
    from warmfs.core.process import forking

    importing, guards, unguarded, seen = forking.delaying_forks, [], set(), set()

    def guard(load):
        guards.append(threading.get_ident())
        try:
            return importing(load)
        finally:
            guards.remove(threading.get_ident())

    def note(step):
        seen.add(step)
        if threading.get_ident() not in guards:
            unguarded.add(step)

    def watch(kind, name):
        original = getattr(kind, name)
        setattr(kind, name, lambda *arguments, **keywords: note(name) or original(*arguments, **keywords))

    logging.getLogger("azure").addHandler(logging.NullHandler())
    client = warmfs.Client({scheme: options})
    forking.delaying_forks = guard
    watch(ssl.SSLContext, "__new__")
    watch(ssl.SSLContext, "load_verify_locations")
    watch(ssl.SSLObject, "do_handshake")
    watch(ssl.SSLSocket, "do_handshake")
    sys.addaudithook(lambda event, arguments: event == "import" and note(f"import {arguments[0]}"))
    sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and note(event))
    for call in client.read, client.stat, client.listdir, client.rmtree, lambda uri: client.write(uri, b"data"):
        with contextlib.suppress(OSError):
            call(uri)
    print(sorted(unguarded), "do_handshake" in seen)
"""

ROLE = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId>
<SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""
LISTINGS = {
    "list-type": b"<ListBucketResult><Contents><Key>d/f</Key><Size>1</Size></Contents></ListBucketResult>",
    "maxResults": b'{"kind": "storage#objects", "items": [{"name": "d/f", "size": "1", "generation": "1"}]}',
    "comp=list": b"<EnumerationResults><Blobs><BlobPrefix><Name>d/e/</Name></BlobPrefix></Blobs></EnumerationResults>",
}


def answer(request):
    if request.target == "/":
        return Fault(status=200, body=ROLE)
    if request.target == "/token":
        return Fault(status=200, body=b'{"access_token": "issued", "expires_in": 3600}')
    body = next((body for mark, body in LISTINGS.items() if mark in request.target), b"{}")
    return Fault(status=200, body=body, headers={"ETag": '"1"', "x-goog-generation": "1"})


@pytest.fixture
def server(make_faulty):
    server = make_faulty(tls=True)
    server.always(answer)
    return server


@pytest.fixture
def unguarded_steps(server, ca_bundle):
    def find(scheme, **options):
        uri = server.url("d") if scheme == "https" else f"{scheme}://box/d"
        options |= {"ca_bundle": ca_bundle, "retries": 0} | (
            {} if scheme == "https" else {"endpoint_url": server.origin}
        )
        return run(UNGUARDED_STEPS, scheme=scheme, options=options, uri=uri)

    return find


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("https", {}),
        ("s3", {}),
        ("gs", {"token": "dummy"}),
        ("az", {"account_name": "one", "account_key": "a2V5"}),
        ("az", {"connection_string": "AccountName=one;AccountKey=a2V5"}),
    ],
)
def test_forks_wait_for_the_first_requests(unguarded_steps, scheme, options):
    assert unguarded_steps(scheme, **options) == "[] True"


@pytest.mark.parametrize("tls", [False, True])
def test_forks_wait_for_a_handshake_through_a_proxy(unguarded_steps, make_proxy, monkeypatch, tls):
    monkeypatch.setenv("HTTPS_PROXY", make_proxy(tls).origin)
    assert unguarded_steps("https") == "[] True"


def test_forks_wait_while_botocore_assumes_a_role(unguarded_steps, server, ca_bundle, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        "[profile keys]\naws_access_key_id=dummy\naws_secret_access_key=dummy\n"
        "[profile role]\nrole_arn=arn:aws:iam::123456789012:role/dummy\nsource_profile=keys\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.origin)
    monkeypatch.setenv("AWS_CA_BUNDLE", ca_bundle)
    assert unguarded_steps("s3", profile="role") == "[] True"
    assert "Credential=ROLE/" in server.requests[-1].headers["authorization"]


def test_forks_wait_while_google_auth_fetches_a_token(unguarded_steps, server, tmp_path, monkeypatch):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = {
        "type": "service_account",
        "client_email": "a@example.invalid",
        "project_id": "p",
        "private_key": rsa.generate_private_key(65537, 2048).private_bytes(*form).decode(),
        "token_uri": server.url("token"),
    }
    (tmp_path / "key.json").write_text(json.dumps(key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    assert unguarded_steps("gs") == "[] True"
    assert server.requests[-1].headers["authorization"] == "Bearer issued"


def test_forks_wait_while_azure_identity_looks_for_credentials(unguarded_steps, monkeypatch):
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")  # which finds none, and sends nothing
    assert unguarded_steps("az", account_name="one") == "[] False"
