"""Making an S3 object: from bytes that are written, or from another object."""

import math
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from warmfs.core import errors
from warmfs.core.file_info import FileInfo
from warmfs.core.sync.cleanup import abort_or_warn
from warmfs.fs_plugins._objectstore.commits import Commit, RivalWriteError
from warmfs.fs_plugins._objectstore.objects import Condition, Head, Location
from warmfs.fs_plugins._objectstore.primitives import Primitives
from warmfs.fs_plugins._objectstore.uploads import PartUpload
from warmfs.fs_plugins.s3 import xml
from warmfs.fs_plugins.s3.checksums import ALGORITHM, checksum_header
from warmfs.fs_plugins.s3.headers import TOKEN, VERSION_ID
from warmfs.fs_plugins.s3.requests import Refusal, Requests, Result, accepted

MOST_PARTS = 10_000
LARGEST_WHOLE_COPY = 128 * 2**20  # some stores are silent while they copy, which must not outlast `timeout`
COPY_PART = 64 * 2**20
_MOST_IN_ONE_COPY = 5 * 10**9

Receipt = Mapping[str, str]


class Upload(PartUpload[Receipt]):
    """`headers` describe the new object."""

    def __init__(
        self,
        plugin: Primitives,
        requests: Requests,
        location: Location,
        part_size: int,
        headers: Mapping[str, str],
        condition: Condition,
    ) -> None:
        super().__init__(plugin, part_size, MOST_PARTS)
        self._plugin, self._requests, self._location, self._condition = plugin, requests, location, condition
        self._commit = Commit(plugin, location, self.token, condition)
        self._headers = {**headers, **requests.headers.creating, TOKEN: self.token}
        self._checksum = requests.headers.checksum
        self._asking_for_checksum = {ALGORITHM: self._checksum} if self._checksum else {}
        self._upload: dict[str, str] = {}  # the query that names the multipart upload

    def put_whole(self, data: memoryview) -> None:
        self._publish("PUT", self._headers | checksum_header(self._checksum, data), data, None)

    def begin(self) -> None:
        def attempt() -> str:
            headers = self._headers | self._asking_for_checksum
            answer = self._requests.call("POST", self._location, query={"uploads": ""}, headers=headers)
            return xml.field(accepted(answer).body, "InitiateMultipartUploadResult", "UploadId")

        self._upload = {"uploadId": self._plugin.retry(attempt)}

    def put_part(self, number: int, data: memoryview, last: bool) -> Receipt:
        checksum = checksum_header(self._checksum, data)
        result = self._plugin.retry(lambda: accepted(self._send_part(number, checksum, data)))
        if etag := result.headers.get("etag"):
            return {"ETag": etag, **dict(zip([f"Checksum{self._checksum}"], checksum.values(), strict=False))}
        raise errors.Error("the answer to a part has no ETag; check the option 'endpoint_url'")

    def complete(self, receipts: list[Receipt]) -> None:
        body = xml.part_list(receipts)
        self._publish("POST", self._requests.headers.customer_key, body, "CompleteMultipartUploadResult")

    def discard(self) -> None:
        def attempt() -> None:
            answer = self._requests.call("DELETE", self._location, query=self._upload)
            if isinstance(answer, Refusal) and answer.status != 404:
                raise answer.error

        if self._upload:
            self._plugin.retry(attempt)

    def _send_part(self, number: int, headers: Mapping[str, str], data: memoryview | None) -> Result | Refusal:
        query = {**self._upload, "partNumber": str(number + 1)}
        headers = {**self._requests.headers.customer_key, **headers}
        return self._requests.call("PUT", self._location, query=query, headers=headers, body=data)

    def _publish(self, method: str, headers: Mapping[str, str], body: bytes | memoryview, root: str | None) -> None:
        """Sends the request that makes the object appear. `root` names the document that confirms it."""
        absent, version = self._condition.absent, self._condition.version
        precondition = {"if-none-match": "*"} if absent else {"if-match": f'"{version}"'} if version else {}

        def send(is_repeat: bool = False) -> FileInfo:
            fields = {**headers, **precondition}
            answer = self._requests.call(method, self._location, query=self._upload, headers=fields, body=body)
            if not isinstance(answer, Refusal):
                return self._described(answer, root)
            if not (precondition and self._refuses_conditions(answer)):
                raise self._error_for(answer)
            if not self._condition.from_if_version:
                precondition.clear()
            elif is_repeat:  # once could be chance: an ETag comes back when the same bytes do
                raise errors.UnsupportedError("the store refuses conditional writes, so nothing was written")
            return send(True)

        if absent:
            self._commit.require_absent()
        elif self._condition.from_if_version and self._requests.account.endpoint:  # not all such stores heed If-Match
            self._commit.require_version()
        self.info = self._commit.run(send) or self._commit.landed

    def _described(self, result: Result, root: str | None) -> FileInfo:
        etag = result.headers.get("etag", "")
        if root:
            document, space = xml.document(result.body, root)
            etag = document.findtext(f"{space}ETag") or etag
        version, validator = xml.split_etag(etag)
        return FileInfo(size=self.size, version=version, validator=validator, version_id=result.headers.get(VERSION_ID))

    def _refuses_conditions(self, refusal: Refusal) -> bool:
        """Whether the store cannot check the condition. The look just before the commit then has to do."""
        if refusal.status == 412 and self._condition.version and (now := self._commit.look()):
            return now.info.version == self._condition.version and now.token != self.token
        return refusal.status == 501

    def _error_for(self, refusal: Refusal) -> errors.Error:
        if refusal.code == "ConditionalRequestConflict" and not self._upload:  # a multipart upload cannot go on
            return RivalWriteError(str(refusal.error))
        if refusal.status == 412 or refusal.code == "PreconditionFailed":
            return self._condition.failure(refusal.error)
        conflict = refusal.status == 409 or refusal.code in ("NoSuchKey", "NoSuchUpload")
        if not conflict or isinstance(refusal.error, errors.UnavailableError):
            return refusal.error
        # These answers do not say whether another writer is the cause.
        rival = self._commit.look() is not None if self._condition.absent else refusal.code != "NoSuchUpload"
        return self._condition.failure(refusal.error) if rival else errors.FailedPreconditionError(str(refusal.error))


class Copy(Upload):
    """A copy on the server of the object at `source`, which `old` describes."""

    def __init__(self, plugin: Primitives, requests: Requests, source: Location, old: Head, target: Location) -> None:
        inherited = requests.headers.inherited(old.fields, same_bucket=source.bucket == target.bucket)
        super().__init__(plugin, requests, target, 1, inherited, Condition())  # one byte stands for one part to copy
        self._source, self._old, self._total = source, old, old.info.size or 0
        self._step = max(COPY_PART, math.ceil(self._total / MOST_PARTS))
        between = "/object/" if source.bucket.startswith("arn:") else "/"
        self._origin = {"x-amz-copy-source": source.bucket + between + quote(source.key)}
        self._origin |= requests.headers.for_source(old.fields)

    def run(self, *, marked: bool) -> None:
        """With `marked`, the copy is sure to carry `token`."""
        # MinIO gives a copied part no checksum, and then refuses to complete the upload.
        if self._total > (_MOST_IN_ONE_COPY if self._checksum else LARGEST_WHOLE_COPY):
            try:
                self._copy_in_parts()
                return
            except errors.UnsupportedError:
                if self._total > _MOST_IN_ONE_COPY:
                    raise
        self._copy_whole(replace=marked or self._requests.headers.sets_metadata or self._source == self._location)

    def _copy_in_parts(self) -> None:
        self._headers = tags_of(self._plugin, self._requests, self._source, self._old) | self._headers
        try:
            self.write(bytes(math.ceil(self._total / self._step)))
            self.commit()
        except BaseException:
            abort_or_warn(self.abort)
            raise

    def put_part(self, number: int, data: memoryview, last: bool) -> Receipt:
        start = number * self._step
        span = f"bytes={start}-{min(start + self._step, self._total) - 1}"
        headers = self._origin | self._pinned() | {"x-amz-copy-source-range": span}

        def attempt() -> Receipt:
            body = _copied(self._send_part(number, headers, None))
            checksum = xml.optional_fields(body, "CopyPartResult", f"Checksum{self._checksum}")
            return {"ETag": xml.field(body, "CopyPartResult", "ETag"), **checksum}

        return self._plugin.retry(attempt)

    def _copy_whole(self, *, replace: bool) -> None:
        headers = self._headers | self._origin | {"x-amz-metadata-directive": "REPLACE" if replace else "COPY"}
        headers |= self._asking_for_checksum
        if replace:
            headers |= self._pinned()
        else:
            headers = self._requests.headers.without_metadata(headers)
        if "x-amz-tagging" in headers:
            headers["x-amz-tagging-directive"] = "REPLACE"

        def attempt() -> None:
            xml.document(_copied(self._requests.call("PUT", self._location, headers=headers)), "CopyObjectResult")

        if replace:
            self._commit.run(attempt)
        else:  # the copy keeps the source's token, so a lost reply cannot be confirmed
            self._plugin.retry(attempt)

    def _pinned(self) -> dict[str, str]:
        version = self._old.info.version
        return {"x-amz-copy-source-if-match": f'"{version}"'} if version else {}


def tags_of(plugin: Primitives, requests: Requests, location: Location, old: Head) -> dict[str, str]:
    """The header that gives a new object the tags of the one that `old` describes."""
    if old.fields.get("x-amz-tagging-count", "0") == "0":
        return {}
    tags = plugin.retry(lambda: xml.tags(accepted(requests.call("GET", location, query={"tagging": ""})).body))
    return {"x-amz-tagging": urlencode(tags, quote_via=quote)}


def _copied(answer: Result | Refusal) -> bytes:
    if isinstance(answer, Refusal) and (answer.status == 412 or answer.code == "PreconditionFailed"):
        raise errors.FileChangedError("the source changed while it was being copied; nothing was written")
    if isinstance(answer, Refusal) and answer.status == 501:
        raise errors.UnsupportedError(str(answer.error))
    return accepted(answer).body
