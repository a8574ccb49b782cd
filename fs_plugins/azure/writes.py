"""Making blobs: uploads in blocks, and copies on the server."""

import base64
import contextlib
import time
from collections.abc import Mapping

from warmfs.core.errors import (
    AlreadyExistsError,
    Error,
    FileChangedError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.fs_plugins._objectstore.uploads import PartUpload
from warmfs.fs_plugins._transport.cleaning import trimmed
from warmfs.fs_plugins._transport.transport import check_header
from warmfs.fs_plugins.azure.requests import TOKEN_HEADER, Blob, Refusal, Requests, finish
from warmfs.registry.plugin import FileSystem

_MAX_BLOCKS = 50_000
_FOR_BLOCKS = ("x-ms-encryption-", "x-ms-lease-id")
_FOR_COPIES = ("x-ms-access-tier", "x-ms-tags", "x-ms-lease-id", "x-ms-immutability-policy-", "x-ms-legal-hold")
_CONFLICTS = ("BlobAlreadyExists", "ConditionNotMet", "InvalidBlockList", "BlobNotFound")
_FIRST_POLL, _LONGEST_POLL = 0.05, 2.0


class BlockUpload(PartUpload[str]):
    """Its commit needs the blob to be missing if `exclusive`, or at `version` if one is given."""

    def __init__(
        self, plugin: FileSystem, requests: Requests, blob: Blob, *, exclusive: bool, version: str | None = None
    ) -> None:
        super().__init__(plugin, plugin.options.part_size, _MAX_BLOCKS)
        self._retry, self._requests, self._blob, self._exclusive = plugin.retry, requests, blob, exclusive
        self._headers = {**requests.upload_headers, TOKEN_HEADER: self.token}
        if content_type := trimmed(plugin.options.content_type):
            check_header("Content-Type", content_type)
            if not content_type.isascii():
                raise InvalidArgumentError("the option 'content_type' takes only ASCII")
            self._headers["x-ms-blob-content-type"] = content_type
        if exclusive:
            self._headers["if-none-match"] = "*"
        elif version:
            self._headers["if-match"] = f'"{version}"'
        self._in_doubt = False

    def put_whole(self, data: memoryview) -> None:
        self._publish({}, {"x-ms-blob-type": "BlockBlob"}, data)

    def begin(self) -> None:
        """Blocks need no upload to belong to."""

    def put_part(self, number: int, data: memoryview, last: bool) -> str:
        # All writers of a blob share one space of ids, which must be equally long.
        block = base64.b64encode(f"{self.token}{number:016}".encode()).decode()
        query = {"comp": "block", "blockid": block}
        headers = {name: value for name, value in self._headers.items() if name.startswith(_FOR_BLOCKS)}
        self._retry(lambda: finish(self._requests.send("PUT", self._blob, query, headers, data)))
        return block

    def complete(self, receipts: list[str]) -> None:
        blocks = "".join(f"<Latest>{block}</Latest>" for block in receipts)
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'
        self._publish({"comp": "blocklist"}, {}, body.encode())

    def discard(self) -> None:
        """Azure drops uncommitted blocks at the next write, or after a week. No call drops only this writer's."""

    def _publish(self, query: Mapping[str, str], headers: Mapping[str, str], body: bytes | memoryview) -> None:
        def attempt() -> None:
            if self._in_doubt and self._has_landed():
                return
            self._in_doubt = True
            answer = self._requests.send("PUT", self._blob, query, {**self._headers, **headers}, body)
            if not (isinstance(answer, Refusal) and answer.code in _CONFLICTS):
                finish(answer)
            elif not self._has_landed():  # the transport may have sent it twice
                if self._exclusive:
                    raise AlreadyExistsError("it already exists")
                raise FileChangedError("another writer changed the blob first; nothing was written")

        try:
            self._retry(attempt)
        except UnavailableError:
            with contextlib.suppress(UnavailableError):
                if self._retry(self._has_landed):
                    return
            raise

    def _has_landed(self) -> bool:
        try:
            return (self._requests.properties(self._blob) or {}).get(TOKEN_HEADER) == self.token
        except PermissionDeniedError:  # credentials may allow writing and not reading
            return False


def copy_blob(plugin: FileSystem, requests: Requests, source: Blob, version: str | None, target: Blob) -> None:
    """Returns once the store has finished the copy."""
    if source.account.endpoint != target.account.endpoint:
        raise UnsupportedError("the server copies only within one account")
    if not all(name.startswith(_FOR_COPIES) for name in requests.upload_headers):
        raise UnsupportedError("a copy on the server cannot honour all of 'upload_headers'")
    headers = {**requests.upload_headers, "x-ms-copy-source": source.account.url(source.resource)}
    if version:
        headers["x-ms-source-if-match"] = f'"{version}"'

    def start() -> dict[str, str]:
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
        state = plugin.retry(lambda: requests.properties(target) or {})
        if state.get("x-ms-copy-id") != copy_id:
            raise FileChangedError("the target was replaced or removed while the store was copying to it")
        if state.get("x-ms-copy-progress") != progress:
            moved_at = time.monotonic()
    if (status := state.get("x-ms-copy-status")) != "success":
        cause = state.get("x-ms-copy-status-description", "no cause given").partition("?")[0]
        raise Error(f"the store's copy ended as {status!r} ({cause!r}); the target may be left empty")
