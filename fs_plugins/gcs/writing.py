"""Making a GCS object: by one request, by a resumable upload, or by copying another on the server.

An upload's parts go one after another. The ways to send them at once break "all or nothing": the XML API's multipart
upload takes no precondition, so modes x and a could overwrite, and composing shows each part as an object.
"""

import contextlib
import json
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from urllib.parse import urlsplit

from warmfs.core import errors
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._objectstore.commits import Commit
from warmfs.fs_plugins._objectstore.objects import Condition, Head, Location
from warmfs.fs_plugins._objectstore.primitives import Primitives
from warmfs.fs_plugins._objectstore.uploads import PartUpload
from warmfs.fs_plugins.gcs.account import GOOGLE
from warmfs.fs_plugins.gcs.headers import UploadSettings
from warmfs.fs_plugins.gcs.requests import JSON_TYPE, Json, Requests, object_path, read_json, version_info_of
from warmfs.registry.appending import NOT_AT_VERSION

_QUANTUM = 256 * 2**10
_ANY_NUMBER = 2**40  # GCS limits an object's size, not the number of its parts
_REWRITE_SECONDS = 40.0  # the store asks for a time-out of at least 30 s, and is silent while it copies
_MOST_REPEATS = 10
_STORED = re.compile(r"bytes=0-([0-9]{1,19})")
_GENERATION = re.compile(r"[1-9][0-9]{0,18}")
_INCOMPLETE, _CANCELLED = 308, 499


class Upload(PartUpload[None]):
    """`old` is the object that it continues."""

    def __init__(
        self,
        plugin: Primitives,
        requests: Requests,
        settings: UploadSettings,
        location: Location,
        condition: Condition,
        old: Head | None,
    ) -> None:
        self._step: int = plugin.options.part_size
        if self._step % _QUANTUM:
            raise errors.InvalidArgumentError(
                f"the option 'part_size' must be a multiple of 256 KiB on GCS, such as 8MiB, not {self._step:,} bytes"
            )
        if condition.version and not _GENERATION.fullmatch(condition.version):  # 0 would mean "if there is none"
            raise errors.FileChangedError(
                f"{NOT_AT_VERSION} (a version on GCS is a generation, such as 1700000000000000)"
            )
        super().__init__(plugin, self._step, _ANY_NUMBER, in_order=True)
        self._commit = Commit(plugin, location, self.token, condition)
        self._retry, self._requests, self._settings = plugin.retry, requests, settings
        self._location, self._condition = location, condition
        kept, self._query = settings.continuing(old)
        self._resource = {**kept, **settings.resource(self.token, old), "name": location.key}
        self._session = ""  # a secret: whoever has it can write the object
        self._stored = 0
        self._unsure = self._finished = False

    def commit(self) -> FileInfo | None:
        if self._requests.account.endpoint != GOOGLE:  # emulators ignore preconditions
            if self._condition.absent:
                self._commit.require_absent()
            elif self._condition.from_if_version:
                self._commit.require_version()
        return super().commit() or self._commit.landed

    def put_whole(self, data: memoryview) -> None:
        boundary = uuid.uuid4().hex
        head = (
            f"--{boundary}\r\nContent-Type: {JSON_TYPE['content-type']}\r\n\r\n{json.dumps(self._resource)}\r\n"
            f"--{boundary}\r\nContent-Type: {self._resource['contentType']}\r\n\r\n"
        )
        body = b"".join((head.encode(), data, f"\r\n--{boundary}--".encode()))
        headers = {**self._settings.key_headers, "content-type": f"multipart/related; boundary={boundary}"}

        def send() -> None:
            with self._explaining_412():
                self._made(self._requests.call("POST", self._target("multipart"), headers, body))

        self._commit.run(send)

    def begin(self) -> None:
        headers = {**self._settings.key_headers, **JSON_TYPE, "x-upload-content-type": self._resource["contentType"]}
        body = json.dumps(self._resource).encode()

        def start() -> None:
            target = self._target("resumable")
            with self._explaining_412(), self._requests.send("POST", target, headers, body) as response:
                query = urlsplit(response.headers.get("location", "")).query
            if not query:
                raise errors.UnavailableError("the store began an upload and named no session for it")
            # Bytes and credentials go only to the configured endpoint, whatever host the store calls itself.
            self._session = f"/upload/storage/v1/b/{self._location.bucket}/o?{query}"

        self._retry(start)

    def put_part(self, number: int, data: memoryview, last: bool) -> None:
        start = number * self._step

        def advance() -> bool:
            with self._explaining_412():
                self._advance(start, data, last)
            return self._finished

        if last:
            while self._commit.run(advance) is False:  # None: it had landed, and the reply was lost
                pass
            self._finished = True
        while self._stored < start + len(data) and not self._finished:
            self._retry(advance)

    def complete(self, receipts: list[None]) -> None:
        """The last part has made the object."""

    def discard(self) -> None:
        if self._session and not self._finished:
            over = (_CANCELLED, 404, 410, 405, 501)  # the last two are from stores that cannot cancel
            self._retry(lambda: self._requests.send("DELETE", self._session, None, b"", also=over).close())

    def _advance(self, start: int, data: memoryview, last: bool) -> None:
        """Gets the store further into this part. It may keep less than it is sent."""
        before, stop = self._stored, start + len(data)
        total = str(stop) if last else "*"
        if self._unsure:
            self._exchange("bytes */*", b"", start, stop, last)
        if self._finished or (self._stored == stop and not last):
            self._unsure = False
            return
        rest = data[self._stored - start :]
        self._unsure = True
        span = f"{self._stored}-{stop - 1}" if rest else "*"
        self._exchange(f"bytes {span}/{total}", rest, start, stop, last)
        self._unsure = False
        if self._stored <= before and not self._finished:
            raise errors.UnavailableError("the store kept none of the bytes that it was sent")

    def _exchange(self, span: str, body: bytes | memoryview, start: int, stop: int, last: bool) -> None:
        headers = {**self._settings.key_headers, "content-range": span}
        with self._requests.send("PUT", self._session, headers, body, also=(_INCOMPLETE, 404, 410)) as response:
            if response.status == _INCOMPLETE:
                stored = _STORED.fullmatch(response.headers.get("range", ""))
                self._stored = int(stored[1]) + 1 if stored else 0
                if not start <= self._stored <= stop:
                    raise errors.DataLossError(f"the store has {self._stored:,} bytes of an upload at byte {start:,}")
                return
            made = read_json(response) if response.status < 300 else None
        if made is None:
            raise errors.FailedPreconditionError("the upload has expired or was cancelled; write the file again")
        if not last or str(made.get("size")) != str(stop):
            raise errors.DataLossError("the store ended the upload with another size than was written")
        self._made(made)
        self._finished = True

    def _made(self, resource: Json) -> None:
        with contextlib.suppress(errors.DataLossError):  # it is written, even if the reply does not describe it
            self.info = version_info_of(resource)

    def _target(self, kind: str) -> str:
        query = {"uploadType": kind, **self._query}
        if generation := "0" if self._condition.absent else self._condition.version:
            query["ifGenerationMatch"] = generation
        return self._requests.target(f"/upload/storage/v1/b/{self._location.bucket}/o", query)

    @contextlib.contextmanager
    def _explaining_412(self) -> Iterator[None]:
        try:
            yield
        except errors.FileChangedError as error:
            raise self._condition.failure(error) from None


def rewrite(
    plugin: Primitives, requests: Requests, settings: UploadSettings, source: Location, old: Head, target: Location
) -> str:
    """Returns the copy's token. A large copy between places or storage classes takes many calls."""
    token = uuid.uuid4().hex
    commit = Commit(plugin, target, token)
    path = f"/storage/v1{object_path(source)}/rewriteTo{object_path(target)}"
    query = {"ifSourceGenerationMatch": str(old.info.version), **settings.copy_query}
    headers = {**JSON_TYPE, **settings.key_headers}
    if "customerEncryption" in old.fields:
        headers |= settings.source_key_headers
    body = json.dumps(settings.resource(token, old)).encode()

    def call() -> Json:
        timeout = max(plugin.context.timeout, _REWRITE_SECONDS)
        with requests.send("POST", requests.target(path, query), headers, body, timeout=timeout) as response:
            return read_json(response)

    seen = Counter[str]()
    while True:
        answer = commit.run(call)
        if answer is None or answer.get("done"):
            return token
        if not answer.get("rewriteToken"):
            raise errors.DataLossError("the store left a copy unfinished, and gave no token to go on with")
        seen[step := f"{answer['rewriteToken']} {answer.get('totalBytesRewritten')}"] += 1
        if seen[step] > _MOST_REPEATS:
            raise errors.UnavailableError(
                f"the store's copy makes no progress: it gave one token more than the limit of {_MOST_REPEATS} times"
            )
        query["rewriteToken"] = answer["rewriteToken"]
