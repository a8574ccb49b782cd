"""Google Cloud Storage, through its JSON API. A path is "bucket/key", and the key is literal."""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from warmfs.core.errors import DataLossError, InvalidArgumentError, NotFoundError, UnavailableError, UnsupportedError
from warmfs.core.file_info import FOLDER, Attributes, FileInfo
from warmfs.fs_plugins._objectstore.bucket_store import BucketStore
from warmfs.fs_plugins._objectstore.objects import Condition, Head, Location, Page
from warmfs.fs_plugins._transport.replies import parse_http_date, range_reply
from warmfs.fs_plugins._transport.response import Response
from warmfs.fs_plugins.gcs.account import GcsOptions
from warmfs.fs_plugins.gcs.batch import delete_batch
from warmfs.fs_plugins.gcs.headers import TOKEN_KEY, UploadSettings
from warmfs.fs_plugins.gcs.requests import Json, Requests, info_of, object_path, version_info_of
from warmfs.fs_plugins.gcs.signing import signed_url
from warmfs.fs_plugins.gcs.writing import Upload, rewrite
from warmfs.registry.plugin import Reply, Writer
from warmfs.registry.retry import Context

_PAGE_FIELDS = "kind,nextPageToken,prefixes,items(name,size,generation,updated)"
_MAX_KEY_BYTES = 1024
_MAX_HELD = 8 * 2**20  # of a reply that has to be checked before it is handed on
_PATH = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]{0,221})(?:/([^\ud800-\udfff]*))?|")
_USER_AND_PASSWORD = re.compile(r"\A(?:[^/]*:[^@]*|[^/]*)@")


class GcsFileSystem(BucketStore):
    """An object's version is its generation, and its bytes are the stored ones, even if they are marked as gzip."""

    Options = GcsOptions
    batch_size = 100

    def __init__(self, scheme: str, options: GcsOptions, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._requests = Requests(options, context)
        self._settings = UploadSettings(options)
        self._names_generations = True  # in downloads; some emulators do not

    def locate(self, path: str) -> Location:
        if match := _PATH.fullmatch(path):
            return Location(*match.groups(""))
        raise InvalidArgumentError(
            "expected gs://BUCKET/KEY, where BUCKET is letters, digits, '.', '-' and '_' and KEY is valid Unicode; "
            "credentials go in the options"
        )

    def head_object(self, location: Location) -> Head | None:
        if self.key_fault(location.key):
            return None
        try:
            target = self._requests.target("/storage/v1" + object_path(location), _generation(location))
            resource = self._requests.call("GET", target)
        except NotFoundError:
            return None
        info = info_of(resource)
        return Head(info, (resource.get("metadata") or {}).get(TOKEN_KEY), resource, info.version)

    def get_object(self, location: Location, span: str, version: str | None) -> Response | None:
        if fault := self.key_fault(location.key):
            raise NotFoundError(fault)
        query = {"alt": "media", "ifGenerationMatch": version} if version else {"alt": "media"}
        # Unless it may send gzip, the store decodes an object that is marked so, and ignores the range.
        headers = {"range": span, "accept-encoding": "gzip", **self._settings.key_headers}
        target = self._requests.target("/download/storage/v1" + object_path(location), query | _generation(location))
        response = self._requests.send("GET", target, headers, also=(416,))
        if response.status != 416:
            return response
        response.close()
        return None

    def reply_of(self, response: Response, offset: int) -> Reply:
        headers = response.headers
        stored, sent = headers.get("x-goog-stored-content-encoding"), headers.get("content-encoding", "identity")
        if stored and (stored == "gzip") != (sent == "gzip"):
            raise DataLossError("the store or a proxy changed the object's gzip encoding on the way")
        mtime = parse_http_date(headers.get("last-modified"))
        return range_reply(response, offset, version=headers.get("x-goog-generation"), mtime=mtime)

    def version_id_of(self, response: Response) -> str | None:
        return response.headers.get("x-goog-generation")

    def attributes_of(self, head: Head) -> Attributes:
        metadata = {name: value for name, value in (head.fields.get("metadata") or {}).items() if name != TOKEN_KEY}
        return Attributes(content_type=head.fields.get("contentType"), metadata=metadata)

    def version_page(self, location: Location, token: str) -> Page:
        return self._page(location, token, self.page_size, {"versions": "true"}, version_info_of)

    def newest_first(self, versions: list[FileInfo]) -> list[FileInfo]:
        return versions[::-1]  # GCS lists them by generation

    def signed_url(self, location: Location, method: str, seconds: int) -> str:
        account, billing = self._requests.account, self._requests.billing
        return self.retry(
            lambda: signed_url(
                account.endpoint, location, method, seconds, billing, *account.signer(self.context.timeout)
            )
        )

    def list_page(self, prefix: Location, token: str, limit: int, *, flat: bool) -> Page:
        return self._page(prefix, token, limit, {} if flat else {"delimiter": "/"}, info_of)

    def _page(
        self, prefix: Location, token: str, limit: int, kind: Mapping[str, str], describe: Callable[[Json], FileInfo]
    ) -> Page:
        if not prefix.bucket:
            raise UnsupportedError("buckets cannot be listed; name one, as in gs://BUCKET")
        wishes = {"prefix": prefix.key, **kind, "maxResults": str(limit), "pageToken": token}
        query = {name: value for name, value in wishes.items() if value}
        query |= {"fields": _PAGE_FIELDS, "prettyPrint": "false"}
        page = self._requests.call("GET", self._requests.target(f"/storage/v1/b/{prefix.bucket}/o", query))
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            if page["kind"] == "storage#objects":
                items = page.get("items") or ()
                entries = [(item["name"], FOLDER if item["name"].endswith("/") else describe(item)) for item in items]
                entries += [(str(folder), FOLDER) for folder in page.get("prefixes") or ()]
                return Page(entries, str(page.get("nextPageToken") or ""))
        raise DataLossError("the store's reply is not a listing; check the option 'endpoint_url'")

    def put_object(self, location: Location, condition: Condition, old: Head | None) -> Writer:
        return Upload(self, self._requests, self._settings, location, condition, old)

    def copy_object(self, source: Location, head: Head, target: Location, *, marked: bool) -> str:
        return rewrite(self, self._requests, self._settings, source, head, target)

    def delete_object(self, location: Location, version: str | None) -> None:
        query = {"ifGenerationMatch": version} if version else {}
        self._requests.send("DELETE", self._requests.target("/storage/v1" + object_path(location), query)).close()

    def delete_objects(self, bucket: Location, keys: Sequence[str]) -> Mapping[str, Exception]:
        return delete_batch(self._requests, bucket, keys)

    def key_fault(self, key: str) -> str | None:
        if key in (".", "..") or "\r" in key or "\n" in key or len(key.encode()) > _MAX_KEY_BYTES:
            return f"a GCS object's name cannot be '.' or '..', hold a line break, or be over {_MAX_KEY_BYTES} bytes"
        return None

    @contextlib.contextmanager
    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> Iterator[Reply]:
        if self._names_generations:
            with super().stream(path, offset, size, version=version) as reply:
                if _names_generation(reply):
                    yield reply
                    return
            self._names_generations = False
        yield self._read_between_looks(self.locate(path), offset, min(size, _MAX_HELD), version)

    @contextlib.contextmanager
    def stream_tail(self, path: str, size: int) -> Iterator[Reply]:
        if self._names_generations:
            with super().stream_tail(path, size) as reply:
                if _names_generation(reply):
                    yield reply
                    return
        raise UnsupportedError("the store did not say which generation it sends")

    def close(self) -> None:
        self._requests.close()

    def redact(self, path: str) -> str:
        return _USER_AND_PASSWORD.sub("***@", path) if "@" in path else path

    def identity(self, path: str) -> str:
        who = self._requests.account.identity(self.context.timeout)
        return ascii((who, self.options.user_project, dict(self._settings.key_headers)))

    @property
    def store_id(self) -> str:
        return hashlib.sha256(ascii(("gs", self._requests.account.store)).encode()).hexdigest()

    def _read_between_looks(self, location: Location, offset: int, size: int, version: str | None) -> Reply:
        """The bytes are of one generation if the object had it both before and after the download."""
        info, start, data = self._require_file(location, version).info, offset, b""
        if offset >= (info.size or 0):
            return Reply(info=info, offset=offset, chunks=())
        if response := self._download(location, f"bytes={offset}-{offset + size - 1}", info.version):
            with response:
                start, data = self.reply_of(response, offset).offset, response.read(_MAX_HELD)
        self._require_file(location, info.version)
        if not data:
            raise UnavailableError("the store refused a range that lies inside the object")
        return Reply(info=info, offset=start, chunks=(data,))


def _names_generation(reply: Reply) -> bool:
    return bool(reply.info.version or reply.info.validator)


def _generation(location: Location) -> dict[str, str]:
    return {"generation": location.version_id} if location.version_id else {}
