"""Making an S3 object: from bytes that are written, or from another object."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlencode

from warmfs.core import errors
from warmfs.fs_plugins._objectstore.uploads import PartUpload
from warmfs.fs_plugins.s3 import xml
from warmfs.fs_plugins.s3.headers import TOKEN
from warmfs.fs_plugins.s3.requests import Refusal, Requests, Result, accepted
from warmfs.registry.appending import CHANGED
from warmfs.registry.plugin import FileSystem

MOST_PARTS = 10_000
LARGEST_WHOLE_COPY = 5 * 10**9
COPY_PART = 256 * 2**20


class Key(NamedTuple):
    bucket: str
    name: str


class Upload(PartUpload[str]):
    """`headers` describe the new object. With `exclusive` there must be no old one; with `replaces`, that version."""

    def __init__(
        self,
        plugin: FileSystem,
        requests: Requests,
        key: Key,
        part_size: int,
        headers: Mapping[str, str] = {},
        *,
        exclusive: bool = False,
        replaces: str | None = None,
    ) -> None:
        super().__init__(plugin, part_size, MOST_PARTS)
        self._plugin, self._requests, self._key = plugin, requests, key
        self._headers = {**headers, **requests.headers.creating, TOKEN: self.token}
        self._exclusive, self._replaces = exclusive, replaces
        self._condition = {"if-none-match": "*"} if exclusive else {"if-match": f'"{replaces}"'} if replaces else {}
        self._upload: dict[str, str] = {}  # the query that names the multipart upload
        self._unanswered = False  # whether a commit was sent whose outcome is not known

    def put_whole(self, data: memoryview) -> None:
        self._publish("PUT", self._headers, data, None)

    def begin(self) -> None:
        def attempt() -> str:
            answer = self._requests.call("POST", *self._key, query={"uploads": ""}, headers=self._headers)
            return xml.field(accepted(answer).body, "InitiateMultipartUploadResult", "UploadId")

        self._upload = {"uploadId": self._plugin.retry(attempt)}

    def put_part(self, number: int, data: memoryview, last: bool) -> str:
        result = self._plugin.retry(lambda: accepted(self._send_part(number, {}, data)))
        if etag := result.headers.get("etag"):
            return etag
        raise errors.Error("the answer to a part has no ETag; check the option 'endpoint_url'")

    def complete(self, receipts: list[str]) -> None:
        body = xml.part_list(receipts)
        self._publish("POST", self._requests.headers.customer_key, body, "CompleteMultipartUploadResult")

    def discard(self) -> None:
        def attempt() -> None:
            answer = self._requests.call("DELETE", *self._key, query=self._upload)
            if isinstance(answer, Refusal) and answer.status != 404:
                raise answer.error

        if self._upload:
            self._plugin.retry(attempt)

    def _send_part(self, number: int, headers: Mapping[str, str], data: memoryview | None) -> Result | Refusal:
        query = {**self._upload, "partNumber": str(number + 1)}
        headers = {**self._requests.headers.customer_key, **headers}
        return self._requests.call("PUT", *self._key, query=query, headers=headers, body=data)

    def _publish(self, method: str, headers: Mapping[str, str], body: bytes | memoryview, root: str | None) -> None:
        """Sends the request that makes the object appear. `root` names the document that confirms it."""

        def send() -> Refusal | None:
            fields = {**headers, **self._condition}
            answer = self._requests.call(method, *self._key, query=self._upload, headers=fields, body=body)
            if isinstance(answer, Refusal):
                if isinstance(answer.error, errors.UnavailableError):
                    raise answer.error
                return answer
            if root:
                xml.document(answer.body, root)
            return None

        def attempt() -> None:
            try:
                refusal = send()
                if refusal and self._refuses_conditions(refusal):
                    self._condition = {}
                    refusal = send()
            except (errors.UnavailableError, ConnectionError, TimeoutError):
                self._unanswered = True
                if self._is_stored():
                    return
                raise
            if refusal:
                self._settle(refusal)

        if self._exclusive and self._plugin.retry(self._look):  # some stores ignore If-None-Match
            raise errors.AlreadyExistsError("it already exists")
        self._plugin.retry(attempt)

    def _refuses_conditions(self, refusal: Refusal) -> bool:
        """Whether the store cannot check the condition. The look just before the commit then has to do."""
        if refusal.status == 412 and self._replaces and (now := self._look()):
            return now.get("etag", "").strip('"') == self._replaces and now.get(TOKEN) != self.token
        return refusal.status == 501 and bool(self._condition)

    def _settle(self, refusal: Refusal) -> None:
        """Raises, unless the refusal only shows that an earlier try succeeded."""
        clash = refusal.status in (409, 412) or refusal.code in ("NoSuchKey", "NoSuchUpload", "PreconditionFailed")
        if (clash or self._unanswered) and self._is_stored():
            return
        if not clash:
            raise refusal.error
        if self._unanswered and self._look() is None:
            raise errors.Error(
                "the reply to the commit was lost, and without permission to read the object it cannot be confirmed"
            )
        if refusal.code == "ConditionalRequestConflict" and not self._upload:  # a multipart upload cannot go on
            raise errors.UnavailableError(str(refusal.error))
        if self._exclusive and (refusal.code == "PreconditionFailed" or refusal.status == 412 or self._look()):
            raise errors.AlreadyExistsError("it already exists")
        if self._replaces and refusal.code != "NoSuchUpload":
            raise errors.FileChangedError(CHANGED)
        raise errors.FailedPreconditionError(str(refusal.error))

    def _is_stored(self) -> bool:
        return (self._look() or {}).get(TOKEN) == self.token

    def _look(self) -> Mapping[str, str] | None:
        """The headers of the object that is there now: empty if there is none, None if that cannot be seen."""
        try:
            return self._requests.describe(*self._key) or {}
        except (errors.PermissionDeniedError, errors.InvalidArgumentError):
            return None


class Copy(Upload):
    """A copy on the server of the object at `source`, whose reply had the headers `old`."""

    def __init__(
        self, plugin: FileSystem, requests: Requests, source: Key, target: Key, old: Mapping[str, str], size: int
    ) -> None:
        inherited = requests.headers.inherited(old, same_bucket=source.bucket == target.bucket)
        super().__init__(plugin, requests, target, 1, inherited)  # one byte written stands for one part to copy
        self._source, self._old, self._total = source, old, size
        self._step = max(COPY_PART, -(-size // MOST_PARTS))
        between = "/object/" if source.bucket.startswith("arn:") else "/"
        self._origin = {"x-amz-copy-source": source.bucket + between + quote(source.name)}
        self._origin |= requests.headers.for_source(old)

    def run(self, *, marked: bool) -> None:
        """With `marked`, the copy is sure to carry `token`."""
        if self._total <= LARGEST_WHOLE_COPY:
            self._copy_whole(replace=marked or self._requests.headers.sets_metadata)
            return
        self._headers = tags_of(self._plugin, self._requests, self._source, self._old) | self._headers
        try:
            self.write(bytes(-(-self._total // self._step)))
            self.commit()
        except BaseException:
            with contextlib.suppress(OSError):
                self.abort()
            raise

    def put_part(self, number: int, data: memoryview, last: bool) -> str:
        start = number * self._step
        span = f"bytes={start}-{min(start + self._step, self._total) - 1}"
        headers = self._origin | self._pinned() | {"x-amz-copy-source-range": span}
        return self._plugin.retry(
            lambda: xml.field(_copied(self._send_part(number, headers, None)), "CopyPartResult", "ETag")
        )

    def _copy_whole(self, *, replace: bool) -> None:
        headers = self._headers | self._origin | {"x-amz-metadata-directive": "REPLACE" if replace else "COPY"}
        if replace:
            headers |= self._pinned()
        else:
            headers = self._requests.headers.without_metadata(headers)
        if "x-amz-tagging" in headers:
            headers["x-amz-tagging-directive"] = "REPLACE"

        def attempt() -> None:
            xml.document(_copied(self._requests.call("PUT", *self._key, headers=headers)), "CopyObjectResult")

        self._plugin.retry(attempt)

    def _pinned(self) -> dict[str, str]:
        version, _ = xml.split_etag(self._old.get("etag", ""))
        return {"x-amz-copy-source-if-match": f'"{version}"'} if version else {}


def tags_of(plugin: FileSystem, requests: Requests, key: Key, old: Mapping[str, str]) -> dict[str, str]:
    """The header that gives a new object the tags of the one whose reply had the headers `old`."""
    if old.get("x-amz-tagging-count", "0") == "0":
        return {}
    tags = plugin.retry(lambda: xml.tags(accepted(requests.call("GET", *key, query={"tagging": ""})).body))
    return {"x-amz-tagging": urlencode(tags, quote_via=quote)}


def _copied(answer: Result | Refusal) -> bytes:
    if isinstance(answer, Refusal) and (answer.status == 412 or answer.code == "PreconditionFailed"):
        raise errors.FileChangedError("the source changed while it was being copied; nothing was written")
    if isinstance(answer, Refusal) and answer.status == 501:
        raise errors.UnsupportedError(str(answer.error))
    return accepted(answer).body
