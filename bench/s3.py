"""The S3 operations that the store knows. Signatures are ignored.

An operation maps a `Request` to a `Response`. To add one, write its function and enter it in `OPERATIONS`.
"""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import cache
from itertools import islice
from pathlib import Path
from urllib.parse import quote_plus
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from bench import BUCKET, MIB
from bench.bodies import Digest
from bench.bucket import Bucket, version_of

NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
MOST_KEYS = 1000  # in a page of a listing, or a bulk delete
SMALLEST_PART = 5 * MIB
MODIFIED_ISO, MODIFIED_HTTP = "2024-01-01T00:00:00.000Z", "Mon, 01 Jan 2024 00:00:00 GMT"  # of the table's objects

quote_segment = cache(quote_plus)  # segments repeat, and quoting is the main cost of a listing


@dataclass
class Request:
    method: str
    bucket: str
    key: str
    query: dict[str, str]
    headers: dict[str, str]  # names in lower case
    body: bytes  # empty for a PUT
    digest: Digest  # of a PUT's body


@dataclass
class Extent:
    path: Path
    start: int
    length: int

    def __len__(self) -> int:
        return self.length


@dataclass
class Response:
    status: int
    body: bytes | Extent = b""
    headers: dict[str, str] = field(default_factory=dict)


def error(status: int, code: str) -> Response:
    return Response(status, f"<Error><Code>{code}</Code></Error>".encode(), {"Content-Type": "application/xml"})


def document(root: str, content: str) -> Response:
    text = f'<?xml version="1.0" encoding="UTF-8"?><{root} xmlns="{NAMESPACE}">{content}</{root}>'
    return Response(200, text.encode(), {"Content-Type": "application/xml"})


def get_object(bucket: Bucket, request: Request) -> Response:
    if digest := bucket.objects.get(request.key):
        if request.method == "GET" and digest.size:
            return error(501, "NotImplemented")  # its bytes were not kept
        headers = {"Content-Length": str(digest.size), "ETag": f'"{digest.etag}"', "Last-Modified": MODIFIED_HTTP}
        return Response(200, headers=headers)
    path = bucket.folder / request.key
    if not path.is_file():
        return error(404, "NoSuchKey")
    info = path.stat()
    version = version_of(info)
    if request.headers.get("if-match", "*").strip('"') not in ("*", version):
        return error(412, "PreconditionFailed")
    headers = {
        "ETag": f'"{version}"',
        "Last-Modified": formatdate(info.st_mtime, usegmt=True),
        "Accept-Ranges": "bytes",
    }
    if request.headers.get("if-none-match", "").strip('"') == version:
        return Response(304, headers=headers)
    span = requested_span(request.headers.get("range", ""), info.st_size)
    if span is None:
        return Response(200, Extent(path, 0, info.st_size), headers)
    if not span:
        refusal = error(416, "InvalidRange")
        refusal.headers["Content-Range"] = f"bytes */{info.st_size}"
        return refusal
    headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{info.st_size}"
    return Response(206, Extent(path, span.start, len(span)), headers)


def requested_span(header: str, size: int) -> range | None:
    if suffix := re.fullmatch(r"bytes=-(\d+)", header):
        return range(max(0, size - int(suffix[1])), size)
    if bounds := re.fullmatch(r"bytes=(\d+)-(\d+)?", header):
        return range(size)[int(bounds[1]) : int(bounds[2] or size) + 1]
    return None


def head_bucket(_bucket: Bucket, _request: Request) -> Response:
    return Response(200)


def publish(bucket: Bucket, request: Request, digest: Digest, success: Response) -> Response:
    with bucket.lock:
        if request.headers.get("if-none-match") == "*" and request.key in bucket.objects:
            return error(412, "PreconditionFailed")
        bucket.put(request.key, digest)
        bucket.uploads.pop(request.query.get("uploadId", ""), None)
    return success


def put_object(bucket: Bucket, request: Request) -> Response:
    return publish(bucket, request, request.digest, Response(200, headers={"ETag": f'"{request.digest.etag}"'}))


def create_upload(bucket: Bucket, request: Request) -> Response:
    upload = uuid.uuid4().hex
    bucket.uploads[upload] = {}
    content = f"<Bucket>{BUCKET}</Bucket><Key>{escape(request.key)}</Key><UploadId>{upload}</UploadId>"
    return document("InitiateMultipartUploadResult", content)


def put_part(bucket: Bucket, request: Request) -> Response:
    if (parts := bucket.uploads.get(request.query["uploadId"])) is None:
        return error(404, "NoSuchUpload")
    parts[int(request.query["partNumber"])] = request.digest
    return Response(200, headers={"ETag": f'"{request.digest.etag}"'})


def complete_upload(bucket: Bucket, request: Request) -> Response:
    if (parts := bucket.uploads.get(request.query["uploadId"])) is None:
        return error(404, "NoSuchUpload")
    named = ElementTree.fromstring(request.body).findall("{*}Part")
    numbers = [int(part.findtext("{*}PartNumber", "0")) for part in named]
    etags = [part.findtext("{*}ETag", "").strip('"') for part in named]
    if not numbers or numbers != sorted(set(numbers)):
        return error(400, "InvalidPartOrder")
    if etags != [parts[number].etag for number in numbers if number in parts]:
        return error(400, "InvalidPart")
    if any(parts[number].size < SMALLEST_PART for number in numbers[:-1]):
        return error(400, "EntityTooSmall")
    whole = sum((parts[number] for number in numbers), Digest())
    content = f'<Bucket>{BUCKET}</Bucket><Key>{escape(request.key)}</Key><ETag>"{whole.etag}"</ETag>'
    return publish(bucket, request, whole, document("CompleteMultipartUploadResult", content))


def abort_upload(bucket: Bucket, request: Request) -> Response:
    return error(404, "NoSuchUpload") if bucket.uploads.pop(request.query["uploadId"], None) is None else Response(204)


def delete_object(bucket: Bucket, request: Request) -> Response:
    with bucket.lock:
        bucket.delete(request.key)
    return Response(204)


def delete_objects(bucket: Bucket, request: Request) -> Response:
    order = ElementTree.fromstring(request.body)
    keys = [entry.findtext("{*}Key", "") for entry in order.findall("{*}Object")]
    if not 0 < len(keys) <= MOST_KEYS:
        return error(400, "MalformedXML")
    with bucket.lock:
        for key in keys:
            bucket.delete(key)
    reported = [] if order.findtext("{*}Quiet") == "true" else keys
    return document("DeleteResult", "".join(f"<Deleted><Key>{escape(key)}</Key></Deleted>" for key in reported))


def list_objects(bucket: Bucket, request: Request) -> Response:
    query = request.query
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
    after = bytes.fromhex(query.get("continuation-token", "")).decode() or query.get("start-after", "")
    most = min(MOST_KEYS, int(query.get("max-keys", MOST_KEYS)))
    with bucket.lock:
        found = list(islice(bucket.entries(prefix, delimiter, after), most + 1))
    page, truncated, encoded = found[:most], 0 < most < len(found), query.get("encoding-type") == "url"

    def text(name: str) -> str:
        return "/".join(map(quote_segment, name.split("/"))) if encoded else escape(name)

    content = [
        f"<Name>{BUCKET}</Name><Prefix>{text(prefix)}</Prefix><KeyCount>{len(page)}</KeyCount>",
        f"<MaxKeys>{most}</MaxKeys><IsTruncated>{str(truncated).lower()}</IsTruncated>",
        f"<Delimiter>{text(delimiter)}</Delimiter>" if delimiter else "",
        "<EncodingType>url</EncodingType>" if encoded else "",
        f"<NextContinuationToken>{page[-1][0].encode().hex()}</NextContinuationToken>" if truncated else "",
    ]
    content += (
        f"<Contents><Key>{text(key)}</Key><LastModified>{MODIFIED_ISO}</LastModified>"
        f"<ETag>&quot;{digest.etag}&quot;</ETag><Size>{digest.size}</Size>"
        "<StorageClass>STANDARD</StorageClass></Contents>"
        for key, digest in page
        if digest
    )
    content += (f"<CommonPrefixes><Prefix>{text(name)}</Prefix></CommonPrefixes>" for name, kept in page if not kept)
    return document("ListBucketResult", "".join(content))


# By method, target, and the query parameter that selects the operation, if any.
OPERATIONS: dict[tuple[str, str, str], Callable[[Bucket, Request], Response]] = {
    ("GET", "object", ""): get_object,
    ("HEAD", "object", ""): get_object,
    ("PUT", "object", ""): put_object,
    ("DELETE", "object", ""): delete_object,
    ("POST", "object", "uploads"): create_upload,
    ("PUT", "object", "uploadId"): put_part,
    ("POST", "object", "uploadId"): complete_upload,
    ("DELETE", "object", "uploadId"): abort_upload,
    ("HEAD", "bucket", ""): head_bucket,
    ("GET", "bucket", "list-type"): list_objects,
    ("POST", "bucket", "delete"): delete_objects,
}


def answer(bucket: Bucket, request: Request) -> Response:
    if request.bucket != BUCKET:
        return error(404, "NoSuchBucket")
    if ".." in request.key.split("/") or request.key.startswith("/"):
        return error(400, "InvalidURI")
    target = "object" if request.key else "bucket"
    for selector in (*request.query, ""):
        if operation := OPERATIONS.get((request.method, target, selector)):
            return operation(bucket, request)
    return error(501, "NotImplemented")
