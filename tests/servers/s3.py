"""S3 stores: moto, which keeps keys exactly; MinIO, which checks signatures; and a fake that misbehaves to order.

Each test process runs its own server, and each test gets a new bucket.
"""

import base64
import hashlib
import sys
import threading
import time
import uuid
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.etree import ElementTree

import botocore.config
import botocore.session
import pytest
import urllib3

from tests.servers.process import START_TIMEOUT, free_port, need_program, running


class S3Server:
    """`options` are what the s3 plugin needs to reach the server, and `api` is a botocore client for it."""

    def __init__(self, port, key="testing", secret="testing-secret"):
        self.url = f"http://127.0.0.1:{port}"
        self.options = {"endpoint_url": self.url, "access_key_id": key, "secret_access_key": secret}
        self.api = botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            config=botocore.config.Config(request_checksum_calculation="when_required"),
        )


class Bucket:
    """A new bucket, changed from outside warmfs. `scopes` is the first argument of a client that can read it."""

    def __init__(self, server, name=None):
        self.server = server
        self.name = name or f"test-{uuid.uuid4().hex[:12]}"
        self.scopes = {"s3": server.options}
        server.api.create_bucket(Bucket=self.name)

    def uri(self, key=""):
        return f"s3://{self.name}/{key}"

    def put(self, key, data=b""):
        """Writes an object and returns its URI."""
        self.server.api.put_object(Bucket=self.name, Key=key, Body=data)
        return self.uri(key)

    def get(self, key, **arguments):
        return self.server.api.get_object(Bucket=self.name, Key=key, **arguments)["Body"].read()

    def head(self, key):
        return self.server.api.head_object(Bucket=self.name, Key=key)

    def keys(self):
        return sorted(each["Key"] for each in self.server.api.list_objects_v2(Bucket=self.name).get("Contents", []))

    def uploads(self):
        return self.server.api.list_multipart_uploads(Bucket=self.name).get("Uploads", [])

    def delete(self, key):
        self.server.api.delete_object(Bucket=self.name, Key=key)


@pytest.fixture(scope="session")
def moto_server():
    port = free_port()
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port):
        yield S3Server(port)


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    program, port, folder = need_program("minio"), free_port(), tmp_path_factory.mktemp("minio")
    key, secret = "minio-user", "minio-password"
    command = [program, "server", folder / "data", "--certs-dir", folder / "certs", "--address", f"127.0.0.1:{port}"]
    env = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret}
    env |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    with running(command, port, env):
        deadline = time.monotonic() + START_TIMEOUT
        # It listens before it can serve.
        while urllib3.request("GET", f"http://127.0.0.1:{port}/minio/health/cluster").status != 200:
            assert time.monotonic() < deadline, "MinIO did not become ready"
            time.sleep(0.05)
        yield S3Server(port, key, secret)


@pytest.fixture
def moto_bucket(moto_server):
    return Bucket(moto_server)


@pytest.fixture
def minio_bucket(minio_server):
    return Bucket(minio_server)


@pytest.fixture(params=["moto", "minio"])
def s3_bucket(request):
    """A bucket on each server in turn."""
    return request.getfixturevalue(f"{request.param}_bucket")


class Seen(NamedTuple):
    """One request to a FakeS3. `path` is decoded, and `headers` ignores case."""

    method: str
    target: str
    path: str
    query: dict
    headers: HTTPMessage
    body: bytes

    @property
    def call(self):
        """The name of the S3 operation."""
        copying = "x-amz-copy-source" in self.headers
        if "uploadId" in self.query:
            part = "UploadPartCopy" if copying else "UploadPart"
            return {"PUT": part, "POST": "Complete", "DELETE": "Abort"}[self.method]
        for name, call in {"uploads": "Begin", "delete": "DeleteMany", "list-type": "List"}.items():
            if name in self.query:
                return call
        return "Copy" if copying else self.method.title()


HANG_UP = "close the connection without a reply"


class FakeS3(ThreadingHTTPServer):
    """A store in this process, with one bucket, `b`, that holds `objects`.

    `answer(request)` may return `(status, headers, body)` in place of the ordinary reply, which `serve` makes,
    or HANG_UP. Bodies are stored as they come, with no aws-chunked decoding.
    """

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.objects, self.seen = {}, []
        self.metadata, self.uploads = {}, {}
        self.answer = lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # clients hang up on purpose
            super().handle_error(request, client_address)

    def scopes(self, **options):
        return {"s3": {"endpoint_url": self.url, **options}}

    def calls(self, name):
        return [request for request in self.seen if request.call == name]

    def serve(self, request):
        if request.method not in ("GET", "HEAD"):
            return self._change(request, request.path.removeprefix("/b/"))
        if "list-type" in request.query:
            prefix = request.query.get("prefix", "")
            return listing(key for key in sorted(self.objects) if key.startswith(prefix))
        data = self.objects.get(request.path.removeprefix("/b/"))
        if data is None:
            return refusal(404, "NoSuchKey")
        headers = {"ETag": _etag(data), **self.metadata.get(request.path.removeprefix("/b/"), {})}
        if "Range" not in request.headers:
            return 200, headers, data
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        if not (part := data[first : last + 1]):
            return refusal(416, "InvalidRange")
        return 206, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"}, part

    def _change(self, request, key):
        call, headers, data, upload = request.call, request.headers, request.body, request.query.get("uploadId")
        kept = ("x-amz-meta-", "content-type", "x-amz-server-side-encryption-customer-algorithm")
        metadata = {name.lower(): value for name, value in headers.items() if name.lower().startswith(kept)}
        if headers.get("x-amz-content-sha256") not in (None, hashlib.sha256(data).hexdigest()):
            return refusal(400, "XAmzContentSHA256Mismatch")
        if upload and upload not in self.uploads:
            return refusal(404, "NoSuchUpload")
        if source := headers.get("x-amz-copy-source"):
            source = unquote(source).removeprefix("b/")
            data = self.objects[source]
            if headers.get("x-amz-copy-source-if-match") not in (None, _etag(data)):
                return refusal(412, "PreconditionFailed")
            if span := headers.get("x-amz-copy-source-range"):
                first, last = map(int, span.removeprefix("bytes=").split("-"))
                data = data[first : last + 1]
            elif headers.get("x-amz-metadata-directive") != "REPLACE":
                metadata = self.metadata.get(source, {})
        match call:
            case "Begin":
                self.uploads[upload := uuid.uuid4().hex] = metadata, {}
                return _result("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
            case "UploadPart" | "UploadPartCopy":
                self.uploads[upload][1][request.query["partNumber"]] = data
                etag = _etag(data)
                return _result("CopyPartResult", f"<ETag>{etag}</ETag>") if source else (200, {"ETag": etag}, b"")
            case "Delete" if key in self.objects and headers.get("If-Match") not in (None, _etag(self.objects[key])):
                return refusal(412, "PreconditionFailed")
            case "Abort" | "Delete":
                self.uploads.pop(upload) if upload else self.objects.pop(key, None)
                return 204, {}, b""
            case "DeleteMany":
                if headers.get("Content-MD5") != base64.b64encode(hashlib.md5(data).digest()).decode():
                    return refusal(400, "InvalidDigest")
                for each in ElementTree.fromstring(data).findall(".//{*}Key"):
                    self.objects.pop(each.text, None)
                return _result("DeleteResult")
            case "Complete":
                metadata, parts = self.uploads[upload]
                data = b"".join(parts[each.text] for each in ElementTree.fromstring(data).findall(".//{*}PartNumber"))
        old = self.objects.get(key)
        if "If-Match" in headers and old is None:
            return refusal(404, "NoSuchKey")
        if old is not None and ("If-None-Match" in headers or headers.get("If-Match") not in (None, _etag(old))):
            return refusal(412, "PreconditionFailed")
        self.objects[key], self.metadata[key] = data, metadata
        self.uploads.pop(upload, None)
        if call == "Put":
            return 200, {"ETag": _etag(data)}, b""
        return _result("CopyObjectResult" if source else "CompleteMultipartUploadResult", f"<ETag>{_etag(data)}</ETag>")


def _etag(data):
    return f'"{hashlib.sha256(data).hexdigest()}"'


def _result(name, content=""):
    return 200, {}, f"<{name}>{content}</{name}>".encode()


def refusal(status, code, headers=None, message="Refused.", extra=""):
    return status, headers or {}, f"<Error><Code>{code}</Code><Message>{message}</Message>{extra}</Error>".encode()


def listing(keys, token=None):
    items = "".join(f"<Contents><Key>{quote(key)}</Key><Size>1</Size><ETag>tag</ETag></Contents>" for key in keys)
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>" if token else ""
    return 200, {}, f"<ListBucketResult><EncodingType>url</EncodingType>{more}{items}</ListBucketResult>".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Seen(self.command, self.path, unquote(url.path), query, self.headers, sent)
        self.server.seen.append(request)
        reply = self.server.answer(request) or self.server.serve(request)
        if reply is HANG_UP:
            self.close_connection = True
            return
        status, headers, body = reply
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
            self.close_connection = int(headers.get("Content-Length", 0)) > len(body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def fake_s3():
    with FakeS3() as server:
        yield server
