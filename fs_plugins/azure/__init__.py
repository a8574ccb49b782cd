"""Azure Blob Storage. A path is "container/blob" or "container@account.dfs.core.windows.net/blob"."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator, Sequence

from warmfs.core.errors import (
    FileChangedError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._objectstore.store import FOLDER, SOURCE_KEPT, Entry, ObjectStore, Page, as_folder
from warmfs.fs_plugins._transport.replies import parse_http_date, range_reply
from warmfs.fs_plugins.azure.account import AzureOptions
from warmfs.fs_plugins.azure.listing import parse_page, with_markers_in_place
from warmfs.fs_plugins.azure.requests import (
    MAX_BATCH,
    MAX_NAME,
    Blob,
    Refusal,
    Requests,
    describe,
    finish,
    marks_folder,
    version_of,
)
from warmfs.fs_plugins.azure.writes import BlockUpload, copy_blob
from warmfs.registry.appending import CheckedAppend
from warmfs.registry.plugin import Reply, Writer
from warmfs.registry.retry import Context

_PAGE_BLOBS = 5000
_MAX_PAGE_BYTES = 128 * 2**20  # above a page of the longest names, each with 8 KiB of metadata
_USER_AND_PASSWORD = re.compile(r"\A[^/@]*:[^@]*@")  # without a colon, what precedes the @ is the container
_SIGNATURE = re.compile(r"([?&]sig=)[^&]*", re.I)


class AzureFileSystem(ObjectStore):
    """A folder exists while a blob lies below it, or a blob of its name is marked hdi_isfolder."""

    Options = AzureOptions

    def __init__(self, scheme: str, options: AzureOptions, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._requests = Requests(options, context)

    def stat(self, path: str) -> FileInfo:
        blob = self._requests.locate(path)
        if not blob.name:
            if blob.container:
                self._page(blob, "/", 1, "")
            return FOLDER
        return (None if blob.is_folder_name else self._find(blob)) or self._stat_folder(blob)

    @contextlib.contextmanager
    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> Iterator[Reply]:
        blob = self._requests.locate(path)
        if blob.is_folder_name:
            self.stat(path)
            raise IsDirectoryError("it is a folder")
        headers = {"x-ms-range": f"bytes={offset}-{offset + size - 1}"}
        if version is not None:
            headers["if-match"] = f'"{version}"'
        answer = self._requests.read("GET", blob, headers)
        if not isinstance(answer, Refusal):
            with answer:
                if marks_folder(answer.headers):
                    raise IsDirectoryError("it is a folder")
                mtime = parse_http_date(answer.headers.get("last-modified"))
                yield range_reply(answer, offset, version=version_of(answer.headers.get("etag")), mtime=mtime)
        elif answer.status == 416:
            yield self._past_the_end(blob, offset, version)
        elif version is not None and isinstance(answer.error, NotFoundError | FileChangedError):
            raise FileChangedError("the blob was replaced or removed")
        elif answer.code == "BlobNotFound":
            self._stat_folder(blob)
            raise IsDirectoryError("it is a folder")
        else:
            raise answer.error

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[Entry]:
        """Gives a name twice if it is both a file and a folder."""
        blob = self._requests.locate(path)
        folder, hint = as_folder(blob.name), prefix.partition("/")[0]
        exists, last = not folder, None
        for name, info in with_markers_in_place(self._entries(blob.named(folder + hint), "/")):
            exists = True
            if name not in (folder, last):
                yield name[len(folder) :].removesuffix("/"), info
            last = name
        if not exists:
            self._require_folder(blob, listed=not hint)

    def scantree(self, path: str, *, prefix: str = "") -> Iterator[Entry]:
        blob = self._requests.locate(path)
        if not blob.container:
            raise UnsupportedError("an account is listed one container at a time")
        return self._tree(blob, prefix)

    def create(self, path: str, *, exclusive: bool) -> Writer:
        return BlockUpload(self, self._requests, self._locate_file(path), exclusive=exclusive)

    def append(self, path: str) -> Writer:
        upload = functools.partial(BlockUpload, self, self._requests, self._locate_file(path))
        return CheckedAppend(self, path, lambda old: upload(exclusive=not old, version=old.version if old else None))

    def delete(self, path: str) -> None:
        """A folder's marker may be either `d/` or a marked `d`."""
        blob = self._requests.locate(path)
        if not blob.name:
            raise UnsupportedError("warmfs does not remove containers")
        if blob.is_folder_name and (stem := blob.named(blob.name[:-1])).name:
            found = self.retry(lambda: self._requests.properties(stem))
            if found and marks_folder(found):
                self._delete(stem, version_of(found.get("etag")))
                with contextlib.suppress(InvalidArgumentError):  # a hierarchical namespace has no such names
                    self._delete(blob)
                return
        self._delete(blob)

    def remove_many(self, paths: Sequence[str]) -> Iterator[tuple[str, Exception]]:
        """What a batch leaves is tried alone, which retries it and gives its error. Folders go last, deepest first."""
        alone, by_container = [], dict[Blob, list[tuple[str, Blob]]]()
        for path in paths:
            try:
                blob = self._requests.locate(path)
            except InvalidArgumentError as error:
                yield path, error
                continue
            if not blob.is_folder_name:
                by_container.setdefault(blob.named(""), []).append((path, blob))
            elif blob.name:
                alone.append(path)
        for files in by_container.values():
            for start in range(0, len(files), MAX_BATCH):
                names, blobs = zip(*files[start : start + MAX_BATCH], strict=True)
                try:
                    gone = self.retry(functools.partial(self._requests.delete_batch, blobs))
                except OSError as error:
                    yield from ((path, error) for path in names)
                else:
                    alone += [path for number, path in enumerate(names) if number not in gone]
        outage: UnavailableError | None = None
        for path in sorted(alone, key=lambda path: (path.endswith("/"), -len(path))):
            if outage:  # rather than wait out the retries for each
                yield path, outage
                continue
            try:
                self.delete(path)
            except OSError as error:
                outage = error if isinstance(error, UnavailableError) else None
                yield path, error

    def copy(self, source: str, target: str) -> None:
        self._copy(source, target)

    def rename(self, source: str, target: str) -> None:
        if copied := self._copy(source, target):
            try:
                self._delete(self._requests.locate(source), copied.version)
            except FileChangedError:
                raise FileChangedError(SOURCE_KEPT) from None

    def close(self) -> None:
        self._requests.close()

    def redact(self, path: str) -> str:
        return _SIGNATURE.sub(r"\1***", _USER_AND_PASSWORD.sub("***@", path))

    @property
    def store_id(self) -> str:
        settings = self._requests.accounts.settings
        return hashlib.sha256(ascii(("az", settings.endpoint, settings.name)).encode()).hexdigest()

    def _locate_file(self, path: str) -> Blob:
        blob = self._requests.locate(path)
        if blob.is_folder_name:
            raise IsDirectoryError("it names a folder")
        return blob

    def _find(self, blob: Blob) -> FileInfo | None:
        headers = self._requests.properties(blob)
        return None if headers is None else describe(headers)

    def _find_stem(self, blob: Blob) -> FileInfo | None:
        """The blob that has a folder's name, if one can be seen."""
        stem = blob.named(blob.name.removesuffix("/"))
        with contextlib.suppress(PermissionDeniedError):
            return None if stem.is_folder_name else self.retry(lambda: self._find(stem))
        return None

    def _has_blobs(self, blob: Blob) -> bool:
        folder = as_folder(blob.name)
        return len(folder) <= MAX_NAME and any(self._entries(blob.named(folder), "/", 1))

    def _stat_folder(self, blob: Blob) -> FileInfo:
        """For a name that is no blob."""
        try:
            if self._has_blobs(blob):
                return FOLDER
        except PermissionDeniedError:
            if blob.is_folder_name:  # the store has not said that anything is missing
                raise
        if blob.is_folder_name and self._find_stem(blob) == FOLDER:
            return FOLDER
        raise NotFoundError("no such blob or folder")

    def _require_folder(self, blob: Blob, *, listed: bool) -> None:
        """After a listing with no entries. `listed` says that it was of the whole folder."""
        if not listed and self._has_blobs(blob):
            return
        if (info := self._find_stem(blob)) is None:
            raise NotFoundError("no such folder")
        if not info.is_dir:
            raise NotDirectoryError("it is a file")

    def _past_the_end(self, blob: Blob, offset: int, version: str | None) -> Reply:
        """A 416 names no version, so the blob is looked up."""
        info = self._find(blob)
        if version is not None and (info is None or info.version != version):
            raise FileChangedError("the blob was replaced or removed")
        if info and info.is_dir:
            raise IsDirectoryError("it is a folder")
        if info and offset >= (info.size or 0):
            return Reply(info=info, offset=offset, chunks=())
        raise UnavailableError("the store refused a range that lies inside the blob")

    def _tree(self, blob: Blob, prefix: str) -> Iterator[Entry]:
        folder = as_folder(blob.name)
        marked = not prefix and self._find_stem(blob) == FOLDER
        if marked:
            yield "", FOLDER
        exists = marked or not folder
        for name, info in with_markers_in_place(self._entries(blob.named(folder + prefix), "")):
            exists = True
            if not (marked and name == folder):
                yield name[len(folder) :], info
        if not exists:
            self._require_folder(blob, listed=not prefix)

    def _entries(self, prefix: Blob, delimiter: str, limit: int = _PAGE_BLOBS) -> Iterator[Entry]:
        return self._listing(prefix.name, functools.partial(self._page, prefix, delimiter, limit))

    def _page(self, prefix: Blob, delimiter: str, limit: int, marker: str) -> Page:
        query = {"comp": "list", "prefix": prefix.name, "marker": marker, "maxresults": str(limit)}
        if prefix.container:
            query |= {"restype": "container", "delimiter": delimiter, "include": "metadata"}
        answer = self._requests.send("GET", prefix.named(""), query)
        if isinstance(answer, Refusal):
            raise answer.error
        with answer:
            return parse_page(answer.read(_MAX_PAGE_BYTES))

    def _delete(self, blob: Blob, version: str | None = None) -> None:
        headers = {"if-match": f'"{version}"'} if version else {}
        try:
            self.retry(lambda: finish(self._requests.send("DELETE", blob, headers=headers)))
        except NotFoundError:
            pass
        except FileChangedError:
            if self.retry(lambda: self._find(blob)):  # else an earlier try deleted it
                raise

    def _copy(self, source: str, target: str) -> FileInfo | None:
        """The source as it was copied, or None if the two paths name one blob."""
        old, new = self._requests.locate(source), self._locate_file(target)
        info = self.retry(lambda: self.stat(source))
        if info.is_dir:
            raise IsDirectoryError("it is a folder")
        if (old.account.endpoint.lower(), old.resource) == (new.account.endpoint.lower(), new.resource):
            return None
        copy_blob(self, self._requests, old, info.version, new)
        return info
