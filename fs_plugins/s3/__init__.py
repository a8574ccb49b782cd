"""Amazon S3 and the stores that speak its protocol. A path is "bucket/key", and the key is literal."""

import contextlib
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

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
from warmfs.core.sync.once import Once
from warmfs.fs_plugins._objectstore.store import FOLDER, SOURCE_KEPT, Entry, ObjectStore, Page, as_folder
from warmfs.fs_plugins._transport.replies import parse_http_date, range_reply
from warmfs.fs_plugins._transport.response import Response, content_length
from warmfs.fs_plugins.s3.account import S3Options, is_directory_bucket
from warmfs.fs_plugins.s3.deleting import delete_key, delete_keys
from warmfs.fs_plugins.s3.headers import TOKEN
from warmfs.fs_plugins.s3.requests import Refusal, Requests, split_path
from warmfs.fs_plugins.s3.uploads import Copy, Key, Upload, tags_of
from warmfs.fs_plugins.s3.xml import bucket_page, object_page, split_etag
from warmfs.registry.appending import CHANGED, CheckedAppend, look_up
from warmfs.registry.plugin import Reply, Writer
from warmfs.registry.retry import Context

_PAGE_KEYS = 1000
_MAX_PAGE_BYTES = 16 * 2**20  # four times a page of the longest keys, fully escaped
_MAX_KEY_BYTES = 1024
_USER_AND_PASSWORD = re.compile(r"\A(?!arn:)(?:[^/]*:[^@]*|[^/]*)@")  # a secret key may hold slashes


class S3FileSystem(ObjectStore):
    """A folder exists while any key starts with its name and a slash. `p` beside `p/q` is a file."""

    Options = S3Options

    def __init__(self, scheme: str, options: S3Options, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._requests = Once(functools.partial(Requests, options, context))
        self._takes_if_match = True

    def stat(self, path: str) -> FileInfo:
        bucket, key = split_path(path)
        if not key:
            if bucket:
                self._page(bucket, "", 1, "")
            return FOLDER
        try:
            info = None if key.endswith("/") else self._find_object(bucket, key)
        except PermissionDeniedError:
            # A policy that allows only `d/*` refuses the key `d`, which is a folder all the same.
            with contextlib.suppress(PermissionDeniedError):
                if self._has_keys(bucket, key + "/"):
                    return FOLDER
            raise
        return info or self._stat_folder(bucket, key)

    @contextlib.contextmanager
    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> Iterator[Reply]:
        bucket, key = split_path(path)
        if not key or key.endswith("/"):
            self.stat(path)
            raise IsDirectoryError("it is a folder")
        answer = self._get(bucket, key, f"bytes={offset}-{offset + size - 1}", version)
        if isinstance(answer, Response):
            with answer:
                yield _reply(answer, offset)
        elif answer.status == 416:
            yield self._past_the_end(bucket, key, offset, version)
        elif version is not None and isinstance(answer.error, NotFoundError):
            raise FileChangedError("the object was removed")
        elif answer.code == "NoSuchKey":
            self._stat_folder(bucket, key)
            raise IsDirectoryError("it is a folder")
        else:
            raise answer.error

    @contextlib.contextmanager
    def stream_tail(self, path: str, size: int) -> Iterator[Reply]:
        answer = self._get(*split_path(path), f"bytes=-{size}", None)
        if not isinstance(answer, Response):
            raise UnsupportedError(f"the store answered HTTP {answer.status}")  # `stream` can tell why
        with answer:
            yield _reply(answer, 0)

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        """Gives a name twice if it is both a file and a folder."""
        bucket, key = split_path(path)
        folder = as_folder(key)
        hint = "" if is_directory_bucket(bucket) else prefix.partition("/")[0]  # those list only whole folders
        exists = not folder
        for found, info in self._entries(bucket, folder, hint, _PAGE_KEYS):
            exists = True
            name, slash, _ = found[len(folder) :].partition("/")
            if slash:
                yield name, FOLDER
            elif name:  # else it is the folder's own marker
                yield name, info
        if not exists:
            self._need_folder(bucket, folder, hint)

    def scantree(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        bucket, key = split_path(path)
        if not bucket or is_directory_bucket(bucket):  # those list in no order
            raise self._lacks("flat listing here")
        return self._flat(bucket, as_folder(key), prefix)

    def create(self, path: str, *, exclusive: bool) -> Writer:
        return Upload(self, self._requests(), _file_key(path), self.options.part_size, exclusive=exclusive)

    def append(self, path: str) -> Writer:
        key, requests, part_size = _file_key(path), self._requests(), self.options.part_size

        def create(old: FileInfo | None) -> Writer:
            if old is None:
                return self.create(path, exclusive=True)
            if (seen := self.retry(lambda: requests.describe(*key))) is None:
                raise FileChangedError(CHANGED)
            headers = requests.headers.inherited(seen, same_bucket=True) | tags_of(self, requests, key, seen)
            return Upload(self, requests, key, part_size, headers, replaces=old.version)

        return CheckedAppend(self, path, create)

    def delete(self, path: str) -> None:
        delete_key(self, self._requests(), *split_path(path))

    def remove_many(self, paths: Sequence[str]) -> Iterator[tuple[str, Exception]]:
        for bucket, group in itertools.groupby(map(split_path, paths), lambda pair: pair[0]):
            keys = [key for _, key in group if key]  # a bucket is emptied, and stays
            for key, error in delete_keys(self, self._requests(), bucket, keys):
                yield f"{bucket}/{key}", error

    def mkdir(self, path: str) -> None:
        super().mkdir(path)
        if not split_path(path)[1]:
            raise UnsupportedError("there is no such bucket, and warmfs does not make buckets")

    def copy(self, source: str, target: str) -> None:
        self._copy(source, target, self._describe_file(source), marked=False)

    def rename(self, source: str, target: str) -> None:
        old, new = Key(*split_path(source)), _file_key(target)
        # An access point is another name for its bucket. The copy's token then shows up at the source.
        before = self._describe_file(source)
        if not (token := self._copy(source, target, before, marked=old.name == new.name)):
            return
        now = self.retry(lambda: self._requests().describe(*old))  # some stores ignore the delete's condition
        if now is None or now.get(TOKEN) == token:
            return
        if any(now.get(name) != before.get(name) for name in ("etag", "last-modified", "content-length", TOKEN)):
            raise FileChangedError(SOURCE_KEPT)
        delete_key(self, self._requests(), *old, before.get("etag"))

    def close(self) -> None:
        for requests in self._requests.made:
            requests.close()

    def redact(self, path: str) -> str:
        return _USER_AND_PASSWORD.sub("***@", path) if "@" in path else path

    @property
    def store_id(self) -> str:
        return hashlib.sha256(ascii(("s3", self._requests().account.store)).encode()).hexdigest()

    def _copy(self, source: str, target: str, seen: Mapping[str, str], *, marked: bool) -> str | None:
        """Returns the copy's token, or None if the two are one."""
        old, new = Key(*split_path(source)), _file_key(target)
        if old == new:
            return None
        copy = Copy(self, self._requests(), old, new, seen, content_length(seen) or 0)
        copy.run(marked=marked)
        return copy.token

    def _describe_file(self, path: str) -> Mapping[str, str]:
        bucket, key = split_path(path)
        if key and not key.endswith("/") and (seen := self.retry(lambda: self._requests().describe(bucket, key))):
            return seen
        if (info := look_up(self, path)) and info.is_dir:
            raise IsDirectoryError("it is a folder")
        raise NotFoundError("no such object")

    def _flat(self, bucket: str, folder: str, hint: str) -> Iterator[tuple[str, FileInfo]]:
        exists, start = not folder, len(folder)
        for found, info in self._entries(bucket, folder, hint, _PAGE_KEYS, flat=True):
            exists = True
            yield found[start:], FOLDER if found.endswith("/") else info
        if not exists:
            self._need_folder(bucket, folder, hint)

    def _need_folder(self, bucket: str, folder: str, hint: str) -> None:
        """After a listing that gave nothing, raises unless the hint was the reason."""
        if hint and self._has_keys(bucket, folder):
            return
        with contextlib.suppress(PermissionDeniedError):
            if folder != "/" and self.retry(lambda: self._find_object(bucket, folder[:-1])):
                raise NotDirectoryError("it is a file")
        raise NotFoundError("no such folder")

    def _get(self, bucket: str, key: str, span: str, version: str | None) -> Response | Refusal:
        read = self._requests().read
        if version is None or not self._takes_if_match:
            return read("GET", bucket, key, {"range": span})
        answer = read("GET", bucket, key, {"range": span, "if-match": f'"{version}"'})
        if isinstance(answer, Refusal) and answer.status in (400, 412, 501):
            # Some stores refuse every If-Match. The tag of a plain reply shows whether the object really changed.
            answer = read("GET", bucket, key, {"range": span})
            if isinstance(answer, Response) and split_etag(answer.headers.get("etag", ""))[0] == version:
                self._takes_if_match = False
        return answer

    def _past_the_end(self, bucket: str, key: str, offset: int, version: str | None) -> Reply:
        """A 416 names no version, so the object is looked up."""
        info = self._find_object(bucket, key)
        if info and (info.size is None or offset >= info.size):
            return Reply(info=info, offset=offset, chunks=())
        if version is not None and (info is None or info.version != version):
            raise FileChangedError("the object was replaced or removed")
        raise UnavailableError("the store refused a range that lies inside the object")

    def _find_object(self, bucket: str, key: str) -> FileInfo | None:
        answer = self._requests().read("HEAD", bucket, key, {})
        if isinstance(answer, Response):
            with answer:
                if (size := content_length(answer.headers)) is not None:
                    version, validator = split_etag(answer.headers.get("etag", ""))
                    mtime = parse_http_date(answer.headers.get("last-modified"))
                    return FileInfo(size=size, version=version, validator=validator, mtime=mtime)
        elif answer.status == 404:
            return None
        elif isinstance(answer.error, UnavailableError):
            raise answer.error
        # A GET may be allowed where a HEAD is not, and if it is refused too, its body says why.
        answer = self._get(bucket, key, "bytes=0-0", None)
        if isinstance(answer, Response):
            with answer:
                return _reply(answer, 0).info
        if answer.status == 416:
            return FileInfo(size=0)
        if answer.code == "NoSuchKey":
            return None
        raise answer.error

    def _stat_folder(self, bucket: str, key: str) -> FileInfo:
        """For a key that is no object. The listing also shows that a HEAD's bare 404 came from a real store."""
        folder = as_folder(key)
        try:
            found = len(folder.encode()) <= _MAX_KEY_BYTES and self._has_keys(bucket, folder)
        except PermissionDeniedError:
            answer = self._get(bucket, folder, "bytes=0-0", None)  # a marker is all that can be seen
            if isinstance(answer, Response):
                answer.close()
            elif isinstance(answer.error, UnavailableError):
                raise answer.error from None
            found = isinstance(answer, Response) or answer.status == 416
            if not found and key == folder:  # the store has not said that anything is missing
                raise
        if not found:
            raise NotFoundError("no such object or folder")
        return FOLDER

    def _has_keys(self, bucket: str, prefix: str) -> bool:
        return any(self._entries(bucket, prefix, "", 1))

    def _entries(self, bucket: str, folder: str, hint: str, limit: int, *, flat: bool = False) -> Iterator[Entry]:
        return self._listing(folder, functools.partial(self._page, bucket, folder + hint, limit, flat=flat))

    def _page(self, bucket: str, prefix: str, limit: int, token: str, *, flat: bool = False) -> Page:
        query = {"continuation-token": token} if token else {}
        parse: Callable[[bytes], Page] = bucket_page
        if bucket:
            parse = object_page
            query |= {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
            if not flat:
                query["delimiter"] = "/"
        query["max-keys" if bucket else "max-buckets"] = str(limit)
        answer = self._requests().send("GET", bucket, query=query)
        if isinstance(answer, Refusal):
            raise answer.error
        with answer:
            return parse(answer.read(_MAX_PAGE_BYTES))


def _file_key(path: str) -> Key:
    key = Key(*split_path(path))
    if not key.name or key.name.endswith("/"):
        raise IsDirectoryError("it names a folder or a bucket, not a file")
    if len(key.name.encode()) > _MAX_KEY_BYTES:
        raise InvalidArgumentError(f"the key is longer than S3's limit of {_MAX_KEY_BYTES:,} bytes")
    return key


def _reply(response: Response, offset: int) -> Reply:
    version, validator = split_etag(response.headers.get("etag", ""))
    mtime = parse_http_date(response.headers.get("last-modified"))
    return range_reply(response, offset, version=version, validator=validator, mtime=mtime)
