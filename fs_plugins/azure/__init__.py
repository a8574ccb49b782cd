"""Azure Blob Storage. A path is "container/blob" or "container@account.dfs.core.windows.net/blob"."""

import contextlib
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence

from warmfs.core.errors import (
    InvalidArgumentError,
    IsDirectoryError,
    NotFoundError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.core.file_info import FOLDER, Attributes, FileInfo
from warmfs.fs_plugins._objectstore import metadata
from warmfs.fs_plugins._objectstore.bucket_store import BucketStore
from warmfs.fs_plugins._objectstore.objects import Condition, Entry, Head, Location, Page
from warmfs.fs_plugins._transport.parser import content_length
from warmfs.fs_plugins._transport.replies import parse_http_date, range_reply
from warmfs.fs_plugins._transport.response import Response
from warmfs.fs_plugins.azure.account import AzureOptions
from warmfs.fs_plugins.azure.append_blob import BlobAppend
from warmfs.fs_plugins.azure.listing import parse_page, with_markers_in_place
from warmfs.fs_plugins.azure.requests import METADATA, TOKEN_HEADER, VERSION_ID, Requests, accepted, finish, version_of
from warmfs.fs_plugins.azure.signing import signed_url
from warmfs.fs_plugins.azure.writes import BlockUpload, copy_blob
from warmfs.registry.plugin import FileSystem, Reply, Writer
from warmfs.registry.retry import Context

_MAX_NAME = 1024
_MAX_PAGE_BYTES = 128 * 2**20  # above a page of the longest names, each with 8 KiB of metadata
_CONTAINER = re.compile(r"\$?[A-Za-z0-9][A-Za-z0-9-]{0,62}")
_WORKSPACE = re.compile(r"\w[\w .-]{0,255}")  # what OneLake has for a container
_USER_AND_PASSWORD = re.compile(r"\A[^/@]*:[^@]*@")  # without a colon, what precedes the @ is the container
_SIGNATURE = re.compile(r"([?&]sig=)[^&]*", re.I)


class AzureFileSystem(BucketStore):
    """A blob's version is its ETag. A blob that is marked hdi_isfolder is a folder."""

    Options = AzureOptions
    page_size = 5000
    batch_size = 256
    has_folder_objects = True
    # Azure takes no suffix ranges. The client skips the shortcut if this is the default.
    stream_tail = FileSystem.stream_tail  # type: ignore[assignment]

    def __init__(self, scheme: str, options: AzureOptions, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._requests = Requests(options, context)

    def locate(self, path: str) -> Location:
        authority, _, name = path.partition("/")
        container, _, host = authority.partition("@")
        endpoint = self._requests.accounts.find(host).endpoint  # refuses an account that the options do not fit
        is_onelake = endpoint.lower().endswith(".fabric.microsoft.com")
        if (container or name) and not (_WORKSPACE if is_onelake else _CONTAINER).fullmatch(container):
            raise InvalidArgumentError("a container's name has only letters, digits and hyphens")
        # Whatever lies on the way may resolve them, and then deleting `d/../x` deletes `x`.
        if not {".", ".."}.isdisjoint(name.split("/")):
            raise InvalidArgumentError("a blob's name cannot have '.' or '..' as a segment")
        if "\\" in name:
            raise InvalidArgumentError("a blob's name cannot hold a backslash, which Azure takes for a slash")
        if fault := self.key_fault(name.removesuffix("/")):
            raise InvalidArgumentError(fault)
        if re.search(r"[\ud800-\udfff]", name):
            raise InvalidArgumentError("a blob's name must be valid Unicode")
        return Location(container, name, host)

    def head_object(self, location: Location) -> Head | None:
        try:
            headers = finish(self._requests.read("HEAD", location, {}))
        except NotFoundError:
            return None
        if (size := content_length(headers)) is None and not _marks_folder(headers):
            raise UnavailableError("the store's reply does not give the blob's size")
        mtime = parse_http_date(headers.get("last-modified"))
        info = FileInfo(size=size, version=version_of(headers.get("etag")), mtime=mtime)
        return Head(
            FOLDER if _marks_folder(headers) else info, headers.get(TOKEN_HEADER), headers, headers.get(VERSION_ID)
        )

    def get_object(self, location: Location, span: str, version: str | None) -> Response | None:
        answer = self._requests.read("GET", location, {"x-ms-range": span, **_if_match(version)})
        return None if answer.status == 416 else accepted(answer)

    def reply_of(self, response: Response, offset: int) -> Reply:
        if _marks_folder(response.headers):
            raise IsDirectoryError("it is a folder")
        mtime = parse_http_date(response.headers.get("last-modified"))
        return range_reply(response, offset, version=version_of(response.headers.get("etag")), mtime=mtime)

    def version_id_of(self, response: Response) -> str | None:
        return response.headers.get(VERSION_ID)

    def attributes_of(self, head: Head) -> Attributes:
        found = metadata.from_headers(head.fields, METADATA, TOKEN_HEADER)
        return Attributes(content_type=head.fields.get("content-type"), metadata=found)

    def version_page(self, location: Location, token: str) -> Page:
        query = {"restype": "container", "comp": "list", "include": "metadata,versions"}
        query |= {"prefix": location.key, "marker": token, "maxresults": str(self.page_size)}
        with accepted(self._requests.send("GET", location.with_key(""), query)) as response:
            return parse_page(response.read(_MAX_PAGE_BYTES), with_version_ids=True)

    def newest_first(self, versions: list[FileInfo]) -> list[FileInfo]:
        # An id is a time. A blob that was written with versioning off has none, and is the current one.
        return sorted(versions, key=lambda info: (info.version_id is None, info.version_id), reverse=True)

    def signed_url(self, location: Location, method: str, seconds: int) -> str:
        return signed_url(self, self._requests, location, method, seconds)

    def list_page(self, prefix: Location, token: str, limit: int, *, flat: bool) -> Page:
        query = {"comp": "list", "prefix": prefix.key, "marker": token, "maxresults": str(limit)}
        if prefix.bucket:
            query |= {"restype": "container", "delimiter": "" if flat else "/", "include": "metadata"}
        with accepted(self._requests.send("GET", prefix.with_key(""), query)) as response:
            return parse_page(response.read(_MAX_PAGE_BYTES))

    def put_object(self, location: Location, condition: Condition, old: Head | None) -> Writer:
        return BlockUpload(self, self._requests, location, condition, old)

    def append(self, path: str) -> Writer:
        location = self._locate_target(path)
        head = self._visible(location)
        if head and head.fields.get("x-ms-blob-type") == "AppendBlob":
            return BlobAppend(self, self._requests, path, location, head)
        return super().append(path)

    def copy_object(self, source: Location, head: Head, target: Location, *, marked: bool) -> None:
        copy_blob(self, self._requests, source, head.info.version, target)

    def delete_object(self, location: Location, version: str | None) -> None:
        finish(self._requests.send("DELETE", location, headers=_if_match(version)))

    def delete_objects(self, bucket: Location, keys: Sequence[str]) -> Mapping[str, Exception]:
        """A blob that the batch leaves is deleted singly, which retries it and gives its error."""
        gone, left = self._requests.delete_batch(bucket, keys), UnsupportedError("the batch did not delete it")
        return {key: left for number, key in enumerate(keys) if number not in gone}

    def key_fault(self, key: str) -> str | None:
        return f"a blob's name is longer than the limit of {_MAX_NAME} characters" if len(key) > _MAX_NAME else None

    def fits_batch(self, key: str) -> bool:
        return not key.endswith("/")

    def is_same_object(self, one: Location, other: Location) -> bool:
        find = self._requests.accounts.find
        same_account = find(one.account).endpoint.lower() == find(other.account).endpoint.lower()
        return same_account and (one.bucket, one.key) == (other.bucket, other.key)

    def delete(self, path: str) -> None:
        """A folder's marker may be either `d/` or a marked `d`."""
        location = self.locate(path)
        stem = location.with_key(location.key[:-1])
        head = self.retry(lambda: self.head_object(stem)) if location.is_folder_name and stem.key else None
        if not (head and head.info.is_dir):
            super().delete(path)
            return
        self._delete(stem, version_of(head.fields.get("etag")))
        with contextlib.suppress(InvalidArgumentError):  # a hierarchical namespace has no such names
            super().delete(path)

    def close(self) -> None:
        self._requests.close()

    def redact(self, path: str) -> str:
        return _SIGNATURE.sub(r"\1***", _USER_AND_PASSWORD.sub("***@", path))

    def identity(self, path: str) -> str:
        account = self._requests.accounts.find(self.locate(path).account)
        return ascii((account.identity(self.context.timeout), dict(self.options.upload_headers or {})))

    @property
    def store_id(self) -> str:
        settings = self._requests.accounts.settings
        return hashlib.sha256(ascii(("az", settings.endpoint, settings.name)).encode()).hexdigest()

    def _entries(self, folder: Location, hint: str, limit: int, *, flat: bool) -> Iterator[Entry]:
        return with_markers_in_place(super()._entries(folder, hint, limit, flat=flat))


def _marks_folder(headers: Mapping[str, str]) -> bool:
    return headers.get("x-ms-meta-hdi_isfolder", "").lower() == "true"


def _if_match(version: str | None) -> dict[str, str]:
    return {"if-match": f'"{version}"'} if version else {}
