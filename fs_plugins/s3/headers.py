"""Which of the user's headers go on which S3 call, and which of an object's own headers a successor inherits."""

import base64
import contextlib
import email.errors
import email.header
import hashlib
import re
from collections.abc import Mapping

from warmfs.core.errors import InvalidArgumentError
from warmfs.core.file_info import Attributes
from warmfs.fs_plugins._objectstore import metadata
from warmfs.fs_plugins._transport.transport import clean_headers
from warmfs.fs_plugins.s3.account import S3Options
from warmfs.fs_plugins.s3.checksums import ALGORITHM, DIGESTS

TOKEN = "x-amz-meta-warmfs-token"
VERSION_ID = "x-amz-version-id"
ENCRYPTION = "x-amz-server-side-encryption"
CUSTOMER = f"{ENCRYPTION}-customer-"

_CONTENT = ("cache-control", "content-disposition", "content-encoding", "content-language", "content-type", "expires")
_USERS = "x-amz-meta-"
_METADATA = (*_CONTENT, _USERS)
_ENCODED_WORDS = re.compile(r"(?:=\?utf-8\?[bq]\?[!->@-~]*\?= ?)+", re.I)
_EVERY_CALL = ("x-amz-expected-bucket-owner", "x-amz-request-payer")
_DELETING = ("x-amz-bypass-governance-retention", "x-amz-mfa")
_RESERVED = (
    TOKEN,
    "x-amz-checksum-",
    "x-amz-content-sha256",
    "x-amz-copy-source",
    "x-amz-date",
    "x-amz-decoded-content-length",
    "x-amz-metadata-directive",
    "x-amz-sdk-checksum-algorithm",
    "x-amz-security-token",
    "x-amz-tagging-directive",
    "x-amz-trailer",
    "x-amz-write-offset-bytes",
)


class Headers:
    """The options' headers, in lower case, sorted by the calls that take them: S3 refuses one that is out of place."""

    def __init__(self, options: S3Options) -> None:
        typed = clean_headers(options.upload_headers, content_type=options.content_type)
        given = {name.lower(): value for name, value in typed.items()}
        if options.requester_pays:
            given["x-amz-request-payer"] = "requester"
        self.checksum = given.pop(ALGORITHM, "").upper()
        if self.checksum and self.checksum not in DIGESTS:
            raise InvalidArgumentError(
                f"{ALGORITHM} in the option 'upload_headers' must be one of {', '.join(DIGESTS)}"
            )
        for name in given:
            _check(name)
        given |= metadata.as_headers(options.metadata or {}, _USERS, TOKEN, _encoded)
        self._replaces_metadata = options.metadata is not None
        if f"{CUSTOMER}key" in given:
            given = {f"{CUSTOMER}algorithm": "AES256", f"{CUSTOMER}key-md5": _key_md5(given[f"{CUSTOMER}key"])} | given
        self.every_call = _starting(given, *_EVERY_CALL)
        self.deleting = _starting(given, *_DELETING)
        self.customer_key = _starting(given, CUSTOMER)  # SSE-C, which reads and parts need too
        self.creating = {name: given[name] for name in given if not name.startswith(_EVERY_CALL + _DELETING)}
        self.sets_metadata = self._replaces_metadata or bool(_starting(given, *_METADATA))

    def inherited(self, old: Mapping[str, str], *, same_bucket: bool) -> dict[str, str]:
        """What a copy or a longer version takes over from the object whose reply had the headers `old`."""
        kept = _starting(old, *(_CONTENT if self._replaces_metadata else _METADATA), "x-amz-website-redirect-location")
        if same_bucket:  # another may not have the class, or the use of the key
            kept |= _starting(old, "x-amz-storage-class")
            if old.get(ENCRYPTION, "").startswith("aws:kms") and not _starting(self.creating, ENCRYPTION):
                kept |= _starting(old, ENCRYPTION)
        # Replies are read as Latin-1, and requests are sent as UTF-8.
        return {name: value.encode("latin-1").decode(errors="replace") for name, value in kept.items()}

    def without_metadata(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in headers.items() if not name.startswith(_METADATA)}

    def for_source(self, old: Mapping[str, str]) -> dict[str, str]:
        """The customer's key as a copy names it for its source, if that is encrypted with one."""
        key = self.customer_key if f"{CUSTOMER}algorithm" in old else {}
        return {name.replace("x-amz-", "x-amz-copy-source-", 1): value for name, value in key.items()}


def attributes_in(headers: Mapping[str, str]) -> Attributes:
    found = {name: _decoded(value) for name, value in metadata.from_headers(headers, _USERS, TOKEN).items()}
    return Attributes(content_type=headers.get("content-type"), metadata=found)


def _encoded(value: str) -> str:
    """S3 takes and gives other text than plain ASCII as RFC 2047 says."""
    if value.isascii() and value == " ".join(value.split()) and "=?" not in value:
        return value
    return f"=?UTF-8?B?{base64.b64encode(value.encode()).decode()}?="


def _decoded(value: str) -> str:
    if _ENCODED_WORDS.fullmatch(value):
        with contextlib.suppress(email.errors.HeaderParseError):
            return b"".join(word for word, _ in email.header.decode_header(value)).decode(errors="replace")
    return value.encode("latin-1").decode(errors="replace")


def content_md5(data: bytes | memoryview) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _starting(headers: Mapping[str, str], *starts: str) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.startswith(starts)}


def _check(name: str) -> None:
    # A store ignores a name that it does not know, so boto3's "ServerSideEncryption" would encrypt nothing.
    if name.startswith(_RESERVED) or not (name in _CONTENT or name.startswith("x-")):
        raise InvalidArgumentError(
            f"the option 'upload_headers' cannot set {name!r}; it takes HTTP headers that describe the object, "
            "such as cache-control, x-amz-storage-class and x-amz-server-side-encryption"
        )


def _key_md5(text: str) -> str:
    try:
        key = base64.b64decode(text, validate=True)
    except ValueError:
        key = b""
    if len(key) != 32:
        raise InvalidArgumentError(f"{CUSTOMER}key in the option 'upload_headers' must be 32 bytes, in base64")
    return content_md5(key)
