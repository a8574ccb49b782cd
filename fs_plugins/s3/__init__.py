"""Amazon S3 and the stores that speak its protocol. A path is "bucket/key", and the key is literal."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence

from warmfs.core.errors import DataLossError, NotFoundError, UnavailableError, UnsupportedError
from warmfs.core.file_info import Attributes, FileInfo
from warmfs.core.sync.once import Once
from warmfs.fs_plugins._objectstore.bucket_store import BucketStore
from warmfs.fs_plugins._objectstore.objects import Condition, Head, Location, Page
from warmfs.fs_plugins._transport.parser import content_length
from warmfs.fs_plugins._transport.replies import parse_http_date, range_reply
from warmfs.fs_plugins._transport.response import Response
from warmfs.fs_plugins.s3 import xml
from warmfs.fs_plugins.s3.account import S3Options, is_directory_bucket
from warmfs.fs_plugins.s3.headers import TOKEN, VERSION_ID, attributes_in, content_md5
from warmfs.fs_plugins.s3.requests import Refusal, Requests, accepted, split_path
from warmfs.fs_plugins.s3.uploads import Copy, Upload, tags_of
from warmfs.registry.plugin import Reply, Writer
from warmfs.registry.retry import Context

_MAX_PAGE_BYTES = 16 * 2**20  # four times a page of the longest keys, fully escaped
_MAX_KEY_BYTES = 1024
_USER_AND_PASSWORD = re.compile(r"\A(?!arn:)(?:[^/]*:[^@]*|[^/]*)@")  # a secret key may hold slashes
# XML cannot hold most control characters. Parsers rewrite the rest, and some trim spaces: another key would go.
_NOT_FOR_XML = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\ufffe\uffff]|\A\s|\s\Z")


class S3FileSystem(BucketStore):
    """An object's version is its ETag, unless that is weak."""

    Options = S3Options
    batch_size = 1000

    def __init__(self, scheme: str, options: S3Options, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._requests = Once(functools.partial(Requests, options, context))
        self._takes_if_match = True

    def locate(self, path: str) -> Location:
        return Location(*split_path(path))

    def head_object(self, location: Location) -> Head | None:
        read = self._requests().read
        answer = read("HEAD", location, {})
        if isinstance(answer, Response):
            with answer:
                if (size := content_length(answer.headers)) is not None:
                    version, validator = xml.split_etag(answer.headers.get("etag", ""))
                    mtime = parse_http_date(answer.headers.get("last-modified"))
                    info = FileInfo(size=size, version=version, validator=validator, mtime=mtime)
                    return Head(info, answer.headers.get(TOKEN), answer.headers, self.version_id_of(answer))
        elif answer.status == 404:
            return None
        elif isinstance(answer.error, UnavailableError):
            raise answer.error
        # A GET may be allowed where a HEAD is not, and if it is refused too, its body says why.
        try:
            response = self.get_object(location, "bytes=0-0", None) or accepted(read("GET", location, {}))
        except NotFoundError:
            return None
        with response:
            info = self.reply_of(response, 0).info
            return Head(info, response.headers.get(TOKEN), response.headers, self.version_id_of(response))

    def get_object(self, location: Location, span: str, version: str | None) -> Response | None:
        read, pinned = self._requests().read, version is not None and self._takes_if_match
        answer = read("GET", location, {"range": span, "if-match": f'"{version}"'} if pinned else {"range": span})
        if pinned and isinstance(answer, Refusal) and answer.status in (400, 412, 501):
            # Some stores refuse every If-Match. The tag of a plain reply shows whether the object really changed.
            answer = read("GET", location, {"range": span})
            if isinstance(answer, Response) and xml.split_etag(answer.headers.get("etag", ""))[0] == version:
                self._takes_if_match = False
        return None if answer.status == 416 else accepted(answer)

    def reply_of(self, response: Response, offset: int) -> Reply:
        version, validator = xml.split_etag(response.headers.get("etag", ""))
        mtime = parse_http_date(response.headers.get("last-modified"))
        return range_reply(response, offset, version=version, validator=validator, mtime=mtime)

    def version_id_of(self, response: Response) -> str | None:
        return response.headers.get(VERSION_ID)

    def attributes_of(self, head: Head) -> Attributes:
        return attributes_in(head.fields)

    def version_page(self, location: Location, token: str) -> Page:
        query = {"versions": "", "prefix": location.key, "encoding-type": "url", "max-keys": str(self.page_size)}
        if token:
            markers = zip(("key-marker", "version-id-marker"), json.loads(token), strict=True)
            query |= {name: value for name, value in markers if value}
        with accepted(self._requests().send("GET", Location(location.bucket), query=query)) as response:
            return xml.version_page(response.read(_MAX_PAGE_BYTES))

    def newest_first(self, versions: list[FileInfo]) -> list[FileInfo]:
        return versions

    def signed_url(self, location: Location, method: str, seconds: int) -> str:
        return self.retry(lambda: self._requests().signed_url(location, method, seconds))

    def list_page(self, prefix: Location, token: str, limit: int, *, flat: bool) -> Page:
        query = {"continuation-token": token} if token else {}
        parse: Callable[[bytes], Page] = xml.bucket_page
        if prefix.bucket:
            parse = xml.object_page
            query |= {"list-type": "2", "prefix": prefix.key, "encoding-type": "url"}
            if not flat:
                query["delimiter"] = "/"
        query["max-keys" if prefix.bucket else "max-buckets"] = str(limit)
        answer = self._requests().send("GET", Location(prefix.bucket), query=query)
        if isinstance(answer, Refusal) and answer.status in (400, 501) and not (prefix.bucket or token):
            answer = self._requests().send("GET", Location(""))  # some stores, such as R2, do not page buckets
        with accepted(answer) as response:
            return parse(response.read(_MAX_PAGE_BYTES))

    def put_object(self, location: Location, condition: Condition, old: Head | None) -> Writer:
        requests, headers = self._requests(), {}
        if old:
            headers = requests.headers.inherited(old.fields, same_bucket=True) | tags_of(self, requests, location, old)
        return Upload(self, requests, location, self.options.part_size, headers, condition)

    def copy_object(self, source: Location, head: Head, target: Location, *, marked: bool) -> str:
        copy = Copy(self, self._requests(), source, head, target)
        copy.run(marked=marked)
        return copy.token

    def delete_object(self, location: Location, version: str | None) -> None:
        requests, condition = self._requests(), {"if-match": f'"{version}"'} if version else {}
        accepted(requests.call("DELETE", location, headers=requests.headers.deleting | condition))

    def delete_objects(self, bucket: Location, keys: Sequence[str]) -> Mapping[str, Exception]:
        requests, body = self._requests(), xml.key_list(keys)
        headers = {**requests.headers.deleting, "content-md5": content_md5(body), "content-type": "application/xml"}
        answer = requests.call("POST", bucket, query={"delete": ""}, headers=headers, body=body)
        if isinstance(answer, Refusal) and _lacks_bulk_delete(answer):
            raise UnsupportedError("the store has no bulk delete")
        reports = xml.delete_errors(accepted(answer).body)
        failures = {fields.get("Key", ""): requests.error_within(fields) for fields in reports}
        if any(not isinstance(failures.pop(key), NotFoundError) for key in failures.keys() - keys):
            raise DataLossError("the store reported a failure to delete a key that it was not asked to delete")
        return failures

    def key_fault(self, key: str) -> str | None:
        too_long = len(key.encode()) > _MAX_KEY_BYTES
        return f"the key is longer than S3's limit of {_MAX_KEY_BYTES:,} bytes" if too_long else None

    def fits_batch(self, key: str) -> bool:
        return not _NOT_FOR_XML.search(key)

    def lists_in_order(self, bucket: str) -> bool:
        return not is_directory_bucket(bucket)

    def close(self) -> None:
        for requests in self._requests.made:
            requests.close()

    def redact(self, path: str) -> str:
        return _USER_AND_PASSWORD.sub("***@", path) if "@" in path else path

    def identity(self, path: str) -> str:
        options = self.options  # a customer's encryption key is among the upload headers
        return ascii(
            (self._requests().account.credentials(), options.requester_pays, dict(options.upload_headers or {}))
        )

    @property
    def store_id(self) -> str:
        return hashlib.sha256(ascii(("s3", self._requests().account.store)).encode()).hexdigest()


def _lacks_bulk_delete(refusal: Refusal) -> bool:
    """Stores say so in many ways. If the cause is another, single deletes will report it."""
    is_final = not isinstance(refusal.error, UnavailableError | PermissionError)
    return refusal.code == "NotImplemented" or (refusal.status in (400, 405, 501) and is_final)
