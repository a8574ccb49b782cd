"""Making blobs: uploads in blocks, and copies on the server."""

import base64
import contextlib
import time
import uuid
import warnings
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from warmfs.core.errors import Error, FileChangedError, InvalidArgumentError, UnavailableError, UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._objectstore.commits import Commit
from warmfs.fs_plugins._objectstore.objects import Condition, Head, Location
from warmfs.fs_plugins._objectstore.primitives import Primitives
from warmfs.fs_plugins._objectstore.uploads import PartUpload
from warmfs.fs_plugins._objectstore.xml_replies import parse_xml
from warmfs.fs_plugins._transport.cleaning import trimmed
from warmfs.fs_plugins._transport.replies import parse_http_date
from warmfs.fs_plugins._transport.transport import check_header
from warmfs.fs_plugins.azure.requests import (
    BLOB_PROPERTIES,
    FOR_BLOCKS,
    METADATA,
    TOKEN_HEADER,
    VERSION_ID,
    Refusal,
    Requests,
    accepted,
    finish,
    version_of,
)

_MAX_BLOCKS = 50_000
_MAX_TAGS_REPLY = 2**16
_FOR_COPIES = (
    "x-ms-access-tier",
    "x-ms-tags",
    "x-ms-lease-id",
    "x-ms-immutability-policy-",
    "x-ms-legal-hold",
    METADATA,
)
_CONFLICTS = ("BlobAlreadyExists", "ConditionNotMet", "InvalidBlockList", "BlobNotFound")
_FIRST_POLL, _LONGEST_POLL = 0.05, 2.0


class BlockUpload(PartUpload[str]):
    """`old` is the blob that it continues."""

    def __init__(
        self, plugin: Primitives, requests: Requests, blob: Location, condition: Condition, old: Head | None
    ) -> None:
        super().__init__(plugin, plugin.options.part_size, _MAX_BLOCKS)
        self._retry, self._requests, self._blob, self._condition = plugin.retry, requests, blob, condition
        self._commit = Commit(plugin, blob, self.token, condition)
        inherited = _inherited(old.fields, with_metadata=plugin.options.metadata is None) if old else {}
        if old and old.fields.get("x-ms-tag-count", "0") != "0":
            try:
                inherited["x-ms-tags"] = plugin.retry(lambda: _tags(requests, blob))
            except PermissionError:
                warnings.warn("the blob will lose its tags, which these credentials may not read", stacklevel=2)
        self._headers = {**inherited, **requests.upload_headers, TOKEN_HEADER: self.token}
        if content_type := trimmed(plugin.options.content_type):
            check_header("Content-Type", content_type)
            if not content_type.isascii():
                raise InvalidArgumentError("the option 'content_type' takes only ASCII")
            self._headers["x-ms-blob-content-type"] = content_type
        if condition.absent:
            self._headers["if-none-match"] = "*"
        elif condition.version:
            self._headers["if-match"] = f'"{condition.version}"'

    def put_whole(self, data: memoryview) -> None:
        self._publish({}, {"x-ms-blob-type": "BlockBlob"}, data)

    def begin(self) -> None:
        """Blocks need no upload to belong to."""

    def put_part(self, number: int, data: memoryview, last: bool) -> str:
        # All writers of a blob share one space of ids, which must be equally long.
        block = base64.b64encode(f"{self.token}{number:016}".encode()).decode()
        query = {"comp": "block", "blockid": block}
        headers = {name: value for name, value in self._headers.items() if name.startswith(FOR_BLOCKS)}
        self._retry(lambda: finish(self._requests.send("PUT", self._blob, query, headers, data)))
        return block

    def complete(self, receipts: list[str]) -> None:
        blocks = "".join(f"<Latest>{block}</Latest>" for block in receipts)
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'
        self._publish({"comp": "blocklist"}, {}, body.encode())

    def discard(self) -> None:
        """Azure drops uncommitted blocks at the next write, or after a week. No call drops only this writer's."""

    def _publish(self, query: Mapping[str, str], headers: Mapping[str, str], body: bytes | memoryview) -> None:
        def send() -> FileInfo:
            answer = self._requests.send("PUT", self._blob, query, {**self._headers, **headers}, body)
            if isinstance(answer, Refusal) and answer.code in _CONFLICTS:
                if self._condition.absent or self._condition.version:
                    raise self._condition.failure(answer.error)
                # Another writer's commit drops this one's blocks.
                raise FileChangedError("another writer changed the blob first; nothing was written")
            made = finish(answer)
            version, mtime = version_of(made.get("etag")), parse_http_date(made.get("last-modified"))
            return FileInfo(size=self.size, version=version, mtime=mtime, version_id=made.get(VERSION_ID))

        self.info = self._commit.run(send) or self._commit.landed


def _inherited(old: Mapping[str, str], *, with_metadata: bool) -> dict[str, str]:
    """The headers that give a new blob the properties and metadata of the one whose reply had the headers `old`."""
    kept = {f"x-ms-blob-{name}": old[name] for name in BLOB_PROPERTIES if old.get(name)}
    kept |= {name: value for name, value in old.items() if name.startswith(METADATA) and with_metadata}
    if old.get("x-ms-access-tier") and old.get("x-ms-access-tier-inferred", "").lower() != "true":
        kept["x-ms-access-tier"] = old["x-ms-access-tier"]
    if scope := old.get("x-ms-encryption-scope"):
        kept["x-ms-encryption-scope"] = scope
    return {name: value for name, value in kept.items() if value.isascii()}  # Azure takes no others in a request


def _tags(requests: Requests, blob: Location) -> str:
    with accepted(requests.send("GET", blob, {"comp": "tags"})) as response:
        tags = parse_xml(response.read(_MAX_TAGS_REPLY), "list of tags").iter("Tag")
    return urlencode([(tag.findtext("Key", ""), tag.findtext("Value", "")) for tag in tags], quote_via=quote)


def copy_blob(plugin: Primitives, requests: Requests, source: Location, version: str | None, target: Location) -> None:
    """Returns once the store has finished the copy."""
    if requests.accounts.find(source.account).endpoint != requests.accounts.find(target.account).endpoint:
        raise UnsupportedError("the server copies only within one account")
    if not all(name.startswith(_FOR_COPIES) for name in requests.upload_headers) or plugin.options.content_type:
        raise UnsupportedError("a copy on the server cannot honour 'content_type', or all of 'upload_headers'")
    headers = {**requests.upload_headers, "x-ms-copy-source": requests.url(source)}
    if plugin.options.metadata is not None:  # with any name given, none of the source's is kept
        headers[TOKEN_HEADER] = uuid.uuid4().hex
    if version:
        headers["x-ms-source-if-match"] = f'"{version}"'

    def start() -> Mapping[str, str]:
        answer = requests.send("PUT", target, headers=headers)
        if isinstance(answer, Refusal) and answer.code in ("InvalidBlobType", "CannotVerifyCopySource"):
            raise UnsupportedError(str(answer.error))
        return finish(answer)

    def abort() -> None:
        finish(requests.send("PUT", target, {"comp": "copy", "copyid": copy_id}, {"x-ms-copy-action": "abort"}))

    state = plugin.retry(start)
    copy_id, pause, moved_at = state.get("x-ms-copy-id", ""), _FIRST_POLL, time.monotonic()
    while state.get("x-ms-copy-status") == "pending":
        if time.monotonic() - moved_at > plugin.context.timeout:
            with contextlib.suppress(OSError):
                plugin.retry(abort)
            raise UnavailableError("the store's copy made no progress within 'timeout'; the target may be left empty")
        time.sleep(pause)
        pause, progress = min(pause * 2, _LONGEST_POLL), state.get("x-ms-copy-progress")
        head = plugin.retry(lambda: plugin.head_object(target))
        state = head.fields if head else {}
        if state.get("x-ms-copy-id") != copy_id:
            raise FileChangedError("the target was replaced or removed while the store was copying to it")
        if state.get("x-ms-copy-progress") != progress:
            moved_at = time.monotonic()
    if (status := state.get("x-ms-copy-status")) != "success":
        cause = state.get("x-ms-copy-status-description", "no cause given").partition("?")[0]
        raise Error(f"the store's copy ended as {status!r} ({cause!r}); the target may be left empty")
