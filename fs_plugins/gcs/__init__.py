"""Google Cloud Storage, through its JSON API. A path is "bucket/key", and the key is literal."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator, Sequence

from warmfs.core.errors import (
    DataLossError,
    FileChangedError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._objectstore.store import FOLDER, SOURCE_KEPT, ObjectStore, Page, as_folder
from warmfs.fs_plugins._transport.replies import parse_http_date, range_reply
from warmfs.fs_plugins._transport.response import Response
from warmfs.fs_plugins.gcs.account import GcsOptions
from warmfs.fs_plugins.gcs.batch import BATCH_SIZE, delete_batch
from warmfs.fs_plugins.gcs.headers import UploadSettings
from warmfs.fs_plugins.gcs.requests import Name, Requests, info_of
from warmfs.fs_plugins.gcs.writing import ABSENT, Upload, rewrite
from warmfs.registry.appending import CheckedAppend
from warmfs.registry.plugin import Reply, Writer
from warmfs.registry.retry import Context

_PAGE_KEYS = 1000
_PAGE_FIELDS = "kind,nextPageToken,prefixes,items(name,size,generation,updated)"
_MAX_HELD = 8 * 2**20  # of a reply that has to be checked before it is handed on
_USER_AND_PASSWORD = re.compile(r"\A(?:[^/]*:[^@]*|[^/]*)@")


class GcsFileSystem(ObjectStore):
    """An object's version is its generation, and its bytes are the stored ones, even if they are marked as gzip."""

    Options = GcsOptions

    def __init__(self, scheme: str, options: GcsOptions, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._requests = Requests(options, context)
        self._settings = UploadSettings(options)
        self._names_generations = True  # in downloads; some emulators do not

    def stat(self, path: str) -> FileInfo:
        if not path:
            return FOLDER
        name = Name.of(path)
        try:
            found = None if name.is_folder else self._requests.find(name)
        except PermissionDeniedError:
            # A policy that allows only `d/*` refuses the key `d`, which is a folder all the same.
            with contextlib.suppress(PermissionDeniedError):
                if self._has_keys(name.bucket, name.key + "/"):
                    return FOLDER
            raise
        return info_of(found) if found else self._stat_folder(name)

    @contextlib.contextmanager
    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> Iterator[Reply]:
        name = Name.of(path)
        if self._names_generations:
            with self._download(name, f"{offset}-{offset + size - 1}", version) as response:
                if response.status != 416 and "x-goog-generation" in response.headers:
                    yield _reply(response, offset)
                    return
                self._names_generations = response.status == 416
        yield self._read_between_looks(name, offset, min(size, _MAX_HELD), version)

    @contextlib.contextmanager
    def stream_tail(self, path: str, size: int) -> Iterator[Reply]:
        if self._names_generations:
            with self._download(Name.of(path), f"-{size}", None) as response:
                if response.status != 416 and "x-goog-generation" in response.headers:
                    yield _reply(response, 0)
                    return
        raise UnsupportedError("the store did not say which generation it sends")

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        """Gives a name twice if it is both a file and a folder."""
        for relative, info in self._scan(path, prefix.partition("/")[0], "/"):
            if relative:  # else it is the folder's own marker
                yield relative.removesuffix("/"), info

    def scantree(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        return self._scan(path, prefix, "")

    def create(self, path: str, *, exclusive: bool) -> Writer:
        return Upload(self, self._requests, self._settings, Name.of(path), ABSENT if exclusive else None, {})

    def append(self, path: str) -> Writer:
        name = Name.of(path)

        def create(old: FileInfo | None) -> Writer:
            resource = self.retry(lambda: self._requests.find(name)) if old else None
            return Upload(self, self._requests, self._settings, name, old.version if old else ABSENT, resource or {})

        return CheckedAppend(self, path, create)

    def delete(self, path: str) -> None:
        name = Name.of(path)
        if not name.key:
            raise UnsupportedError("warmfs does not remove buckets")
        self._delete(name, {})

    def remove_many(self, paths: Sequence[str]) -> Iterator[tuple[str, Exception]]:
        objects = [path for path in paths if Name.of(path).key]  # an emptied bucket stays
        for start in range(0, len(objects), BATCH_SIZE):
            yield from delete_batch(self, self._requests, objects[start : start + BATCH_SIZE])

    def copy(self, source: str, target: str) -> None:
        self._copy(Name.of(source), Name.of(target))

    def rename(self, source: str, target: str) -> None:
        name = Name.of(source)
        generation = self._copy(name, Name.of(target))
        if source != target:
            try:
                self._delete(name, {"ifGenerationMatch": generation})
            except FileChangedError:
                raise FileChangedError(SOURCE_KEPT) from None

    def close(self) -> None:
        self._requests.close()

    def redact(self, path: str) -> str:
        return _USER_AND_PASSWORD.sub("***@", path) if "@" in path else path

    @property
    def store_id(self) -> str:
        return hashlib.sha256(ascii(("gs", self._requests.account.store)).encode()).hexdigest()

    def _download(self, name: Name, span: str, version: str | None) -> Response:
        if name.is_storable and not name.is_folder:
            query = {"alt": "media", "ifGenerationMatch": version} if version else {"alt": "media"}
            # Unless it may send gzip, the store decodes an object that is marked so, and ignores the range.
            headers = {"range": f"bytes={span}", "accept-encoding": "gzip", **self._settings.key_headers}
            target = self._requests.target("/download/storage/v1" + name.resource, query)
            with contextlib.suppress(NotFoundError):
                return self._requests.send("GET", target, headers, also=(416,))
        raise self._no_object(name, version)

    def _read_between_looks(self, name: Name, offset: int, size: int, version: str | None) -> Reply:
        """For when a download names no generation, as a 416 never does."""
        if name.is_folder or not (found := self._requests.find(name)):
            raise self._no_object(name, version)
        info = info_of(found)
        if version not in (None, info.version):
            raise FileChangedError("the object was replaced")
        if offset >= (info.size or 0):
            return Reply(info=info, offset=offset, chunks=())
        with self._download(name, f"{offset}-{offset + size - 1}", info.version) as response:
            start = _reply(response, offset).offset
            data = b"" if response.status == 416 else response.read(_MAX_HELD)
        if not (found := self._requests.find(name)) or info_of(found).version != info.version:
            raise FileChangedError("the object changed while it was read")
        if not data:
            raise UnavailableError("the store refused a range that lies inside the object")
        return Reply(info=info, offset=start, chunks=(data,))

    def _no_object(self, name: Name, version: str | None) -> Exception:
        if version is not None:
            return FileChangedError("the object was removed")
        self._stat_folder(name)
        return IsDirectoryError("it is a folder")

    def _stat_folder(self, name: Name) -> FileInfo:
        """For a key that is no object."""
        folder = Name(name.bucket, as_folder(name.key))
        try:
            found = (not name.key or folder.is_storable) and self._has_keys(*folder)
        except PermissionDeniedError:
            found = self._requests.find(folder) is not None  # a marker is all that can be seen
            if not found and name.is_folder:  # the store has not said that anything is missing
                raise
        if name.key and not found:
            raise NotFoundError("no such object or folder")
        return FOLDER

    def _scan(self, path: str, hint: str, delimiter: str) -> Iterator[tuple[str, FileInfo]]:
        if not path:
            raise UnsupportedError("buckets cannot be listed; name one, as in gs://BUCKET")
        bucket, key = Name.of(path)
        folder = as_folder(key)
        exists = not folder
        for found, info in self._listing(
            folder, functools.partial(self._page, bucket, folder + hint, delimiter, _PAGE_KEYS)
        ):
            exists = True
            yield found[len(folder) :], info
        if exists or (hint and self._has_keys(bucket, folder)):
            return
        with contextlib.suppress(PermissionDeniedError):
            if self.retry(lambda: self._requests.find(Name(bucket, folder[:-1]))):
                raise NotDirectoryError("it is a file")
        raise NotFoundError("no such folder")

    def _has_keys(self, bucket: str, prefix: str) -> bool:
        return any(self._listing(prefix, functools.partial(self._page, bucket, prefix, "/", 1)))

    def _page(self, bucket: str, prefix: str, delimiter: str, limit: int, token: str) -> Page:
        wishes = {"prefix": prefix, "delimiter": delimiter, "maxResults": str(limit), "pageToken": token}
        query = {name: value for name, value in wishes.items() if value} | {
            "fields": _PAGE_FIELDS,
            "prettyPrint": "false",
        }
        page = self._requests.call("GET", self._requests.target(f"/storage/v1/b/{bucket}/o", query))
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            if page["kind"] == "storage#objects":
                items = page.get("items") or ()
                entries = [(item["name"], FOLDER if item["name"].endswith("/") else info_of(item)) for item in items]
                entries += [(str(folder), FOLDER) for folder in page.get("prefixes") or ()]
                return Page(entries, str(page.get("nextPageToken") or ""))
        raise DataLossError("the store's reply is not a listing; check the option 'endpoint_url'")

    def _copy(self, source: Name, target: Name) -> str:
        """Returns the generation that was copied."""
        old = None if source.is_folder else self.retry(lambda: self._requests.find(source))
        if not old:
            raise self.retry(lambda: self._no_object(source, None))
        if source != target:
            rewrite(self, self._requests, self._settings, source, old, target)
        return str(old["generation"])

    def _delete(self, name: Name, query: dict[str, str]) -> None:
        target = self._requests.target("/storage/v1" + name.resource, query)
        with contextlib.suppress(NotFoundError):
            self.retry(lambda: self._requests.send("DELETE", target).close())


def _reply(response: Response, offset: int) -> Reply:
    headers = response.headers
    stored, sent = headers.get("x-goog-stored-content-encoding"), headers.get("content-encoding", "identity")
    if response.status != 416 and stored and (stored == "gzip") != (sent == "gzip"):
        raise DataLossError("the store or a proxy changed the object's gzip encoding on the way")
    mtime = parse_http_date(headers.get("last-modified"))
    return range_reply(response, offset, version=headers.get("x-goog-generation"), mtime=mtime)
