"""Single requests to the Blob service: the SDK authorises them, and the shared transport carries them."""

import re
import uuid
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from warmfs.core import errors
from warmfs.fs_plugins._objectstore import metadata
from warmfs.fs_plugins._objectstore.objects import Location
from warmfs.fs_plugins._transport.replies import masked, status_error
from warmfs.fs_plugins._transport.response import Response
from warmfs.fs_plugins._transport.sharing import per_account
from warmfs.fs_plugins._transport.transport import Transport, clean_headers
from warmfs.fs_plugins.azure.account import Accounts, AzureOptions
from warmfs.registry.retry import Context

BLOB_PROPERTIES = ("content-type", "content-encoding", "content-language", "content-disposition", "cache-control")
FOR_BLOCKS = ("x-ms-encryption-", "x-ms-lease-id")  # the headers that each block of an upload needs
METADATA = "x-ms-meta-"
TOKEN_HEADER = f"{METADATA}warmfs_token"
VERSION_ID = "x-ms-version-id"

_MAX_BATCH_REPLY = 4 * 2**20
_SERVICE_VERSION = "2021-12-02"  # the first with the cold tier
_CUSTOMER_KEY = ("x-ms-encryption-key", "x-ms-encryption-key-sha256", "x-ms-encryption-algorithm")
_RESERVED = ("x-ms-version", "x-ms-date", "x-ms-blob-type", "x-ms-copy-source", "x-ms-range", TOKEN_HEADER)
_KIND_OF_CODE: dict[str, type[errors.Error]] = {
    "BlobNotFound": errors.NotFoundError,
    "ContainerNotFound": errors.NotFoundError,
    "PathNotFound": errors.NotFoundError,
    "PublicAccessNotPermitted": errors.PermissionDeniedError,
    "PendingCopyOperation": errors.UnavailableError,
    "ServerBusy": errors.ThrottledError,
    "LeaseIdMissing": errors.FailedPreconditionError,  # a 412, though nothing has changed
    "BlockCountExceedsLimit": errors.ResourceExhaustedError,
}


class Refusal(NamedTuple):
    status: int
    code: str
    error: errors.Error


class Requests:
    """Any thread may call it, from within an attempt."""

    def __init__(self, options: AzureOptions, context: Context) -> None:
        self.accounts = per_account(context, options, lambda: Accounts(options))
        self._context = context
        self.upload_headers = _upload_headers(options.upload_headers) | _metadata_headers(options.metadata or {})
        self._customer_key = {name: value for name, value in self.upload_headers.items() if name in _CUSTOMER_KEY}
        self._transport = Transport(context, ca_bundle=options.ca_bundle)

    def url(self, blob: Location, query: Mapping[str, str] | None = None) -> str:
        return self.accounts.find(blob.account).url(f"{blob.bucket}/{blob.key}" if blob.key else blob.bucket, query)

    def send(
        self,
        method: str,
        blob: Location,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | memoryview | None = None,
    ) -> Response | Refusal:
        url = self.url(blob, query)
        headers = {**(headers or {}), "x-ms-version": _SERVICE_VERSION}
        if body is not None:
            headers["content-length"] = str(len(body))
        headers = self.accounts.find(blob.account).authorise(method, url, headers, self._context.timeout)
        response = self._transport.request(method, url, headers, body)
        if response.status < 300:
            return response
        with response:
            return _refusal(response, _secrets(url, headers))

    def read(self, method: str, blob: Location, headers: Mapping[str, str]) -> Response | Refusal:
        """A GET or HEAD of a blob, which needs the customer's key if it was written with one."""
        query = {"versionid": blob.version_id}
        answer = self.send(method, blob, query, {**headers, **self._customer_key})
        if isinstance(answer, Refusal) and answer.code == "BlobDoesNotUseCustomerSpecifiedEncryption":
            return self.send(method, blob, query, headers)
        return answer

    def delete_batch(self, container: Location, names: Sequence[str]) -> set[int]:
        """Deletes blobs of one container, and gives the positions of those that the reply shows to be gone."""
        account, boundary, lines = self.accounts.find(container.account), f"batch_{uuid.uuid4()}", []
        for number, name in enumerate(names):
            url = self.url(container.with_key(name))
            headers = account.authorise("DELETE", url, {"Content-Length": "0"}, self._context.timeout)
            lines += [f"--{boundary}", "Content-Type: application/http", "Content-Transfer-Encoding: binary"]
            lines += [f"Content-ID: {number}", "", f"DELETE /{url.split('/', 3)[3]} HTTP/1.1"]
            lines += [*(f"{field}: {value}" for field, value in headers.items()), ""]
        body = "\r\n".join([*lines, f"--{boundary}--", ""]).encode()
        query = {"restype": "container", "comp": "batch"}
        kind = {"content-type": f"multipart/mixed; boundary={boundary}"}
        answer = self.send("POST", container, query, kind, body)
        if isinstance(answer, Refusal):
            if isinstance(answer.error, errors.UnavailableError):
                raise answer.error
            return set()  # a SAS, for one, may allow deletes and not batches
        with answer:
            parts = re.split(r"(?m)^--", answer.read(_MAX_BATCH_REPLY).decode("latin-1"))
        gone = (part for part in parts if re.search(r"(?mi)^(HTTP/1\.1 202|x-ms-error-code: *BlobNotFound)\b", part))
        return {int(found[1]) for part in gone if (found := re.search(r"(?mi)^Content-ID: *([0-9]{1,3})\b", part))}

    def close(self) -> None:
        self._transport.close()
        self.accounts.tokens.close()


def accepted(answer: Response | Refusal) -> Response:
    if isinstance(answer, Refusal):
        raise answer.error
    return answer


def finish(answer: Response | Refusal) -> dict[str, str]:
    """The headers of a reply whose body is of no use. A refusal is raised."""
    with accepted(answer) as response:
        return response.headers


def version_of(etag: str | None) -> str | None:
    """A tag is quoted in headers, and bare in listings."""
    return (etag or "").strip().strip('"') or None


def _secrets(url: str, headers: Mapping[str, str]) -> list[str]:
    """What a request holds that its refusal must not quote. Some are in no option, so nothing else would mask them."""
    signatures = re.findall(r"[?&]sig=([^&]+)", url)
    proof = re.split(r"[ :]", headers.get("Authorization", ""))[-1]
    return [*signatures, *map(unquote, signatures), proof, headers.get("x-ms-encryption-key", "")]


def _refusal(response: Response, secrets: Sequence[str]) -> Refusal:
    text = masked(response.error_text(), secrets)
    in_body = re.search(r"<Code>(\w+)</Code>", text)
    code = response.headers.get("x-ms-error-code") or (in_body[1] if in_body else "")
    # The rest of the body may quote the request, with its signature.
    message = re.search(r"<Message>([^<\r\n?]{1,300})", text)
    header = re.search(r"<HeaderName>([\w-]+)<", text)
    detail = ": ".join(filter(None, [code, message and message[1], header and header[1]]))
    error = status_error(response.status, detail, response.headers, _KIND_OF_CODE.get(code))
    if code == "ResourceNotFound":  # how a private container answers a stranger
        error = errors.PermissionDeniedError(f"{error} (the container is missing, or needs credentials)")
    elif isinstance(error, errors.NotFoundError) and code not in _KIND_OF_CODE:
        error = errors.Error(f"{error} (it does not say that the blob is missing; check the option 'endpoint_url')")
    return Refusal(response.status, code, error)


def _upload_headers(given: Mapping[str, str] | None) -> dict[str, str]:
    headers = {}
    for typed, value in clean_headers(given).items():
        name = typed.lower()
        if name in BLOB_PROPERTIES:  # under its plain name, it would describe the list of blocks
            name = f"x-ms-blob-{name}"
        if not name.startswith("x-ms-") or name in _RESERVED:
            raise errors.InvalidArgumentError(f"the option 'upload_headers' cannot set {name}")
        if not value.isascii():
            raise errors.InvalidArgumentError(f"Azure takes only ASCII in the value of the header {name}")
        headers[name] = value
    return headers


def _metadata_headers(given: Mapping[str, str]) -> dict[str, str]:
    for name, value in given.items():
        if not (name.isascii() and name.strip().isidentifier()):
            raise errors.InvalidArgumentError(
                f"the option 'metadata' cannot have the name {name!r}: Azure takes letters, digits and _, with no "
                "digit first"
            )
        if not value.isascii() or value != value.strip():
            raise errors.InvalidArgumentError(
                f"the value of {name!r} in the option 'metadata' must be ASCII on Azure, with no space at either end"
            )
    return metadata.as_headers(given, METADATA, TOKEN_HEADER, str)
