"""The filesystem that S3, GCS and Azure share, built from their primitives."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from warmfs.core.abilities import SAVING_REQUESTS, Ability
from warmfs.core.errors import (
    Error,
    FileChangedError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.core.file_info import FOLDER, Attributes, FileInfo
from warmfs.fs_plugins._objectstore.deleting import delete_paths
from warmfs.fs_plugins._objectstore.objects import Condition, Entry, Head, Location, as_folder
from warmfs.fs_plugins._objectstore.paging import all_entries
from warmfs.fs_plugins._objectstore.primitives import Primitives
from warmfs.fs_plugins._transport.memo import Memo
from warmfs.fs_plugins._transport.response import Response
from warmfs.registry.appending import CHANGED, CheckedAppend
from warmfs.registry.plugin import Reply, Writer, read_replies
from warmfs.registry.retry import Context, is_guess

_HEADS_KEPT = 64


class BucketStore(Primitives):
    """A folder exists while any key starts with its name and a slash. `p` beside `p/q` is a file."""

    abilities = (
        SAVING_REQUESTS | Ability.CONDITIONAL_WRITES | Ability.OLD_VERSIONS | Ability.ATTRIBUTES | Ability.SIGNED_URLS
    )

    def __init__(self, scheme: str, options: Any, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._heads = Memo[str, Head](_HEADS_KEPT)

    def stat(self, path: str) -> FileInfo:
        location = self.locate(path)
        try:
            head = None if location.is_folder_name else self.head_object(location)
        except PermissionDeniedError:
            # A policy that allows only `d/*` refuses the key `d`, which is a folder all the same.
            with contextlib.suppress(PermissionDeniedError):
                if self._has_keys(_folder(location)):
                    return FOLDER
            raise
        return self._heads.put(path, head).info if head else self._stat_folder(location)

    def head_of_recent_stat(self, path: str, info: FileInfo) -> Head | None:
        """All that the store said in the recent `stat` that returned this very `info`. It makes no request."""
        return head if (head := self._heads.get(path)) and head.info is info else None

    def head(self, path: str, version_id: str | None) -> Head:
        """All that the store says now of a file, or of an old version of it."""
        if version_id:
            return self.retry(lambda: self._version_head(path, version_id))
        return self.retry(lambda: self._require_file(self.locate(path), None))

    @contextlib.contextmanager
    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> Iterator[Reply]:
        location = self.locate(path)
        if response := self._download(location, f"bytes={offset}-{offset + size - 1}", version):
            with response:
                yield self.reply_of(response, offset)
            return
        yield _past_the_end(self._require_file(location, version).info, offset)  # a 416 names no version

    @contextlib.contextmanager
    def stream_tail(self, path: str, size: int) -> Iterator[Reply]:
        if not (response := self._download(self.locate(path), f"bytes=-{size}", None)):
            raise UnsupportedError("the store refused a range from the end")
        with response:
            yield self.reply_of(response, 0)

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[Entry]:
        """Gives a name twice if it is both a file and a folder."""
        folder, last_folder = _folder(self.locate(path)), None
        hint = prefix.partition("/")[0] if self.lists_in_order(folder.bucket) else ""
        for relative, info in self._scan(folder, hint, flat=False):
            name, slash, _ = relative.partition("/")
            if slash and name != last_folder:
                last_folder = name
                yield name, FOLDER
            elif name and not slash:  # the folder's own marker has no name
                yield name, info

    def scantree(self, path: str, *, prefix: str = "") -> Iterator[Entry]:
        folder = _folder(self.locate(path))
        if not folder.bucket or not self.lists_in_order(folder.bucket):
            raise self._lacks("flat listing here")
        return self._scan(folder, prefix, flat=True)

    def create(self, path: str, *, exclusive: bool) -> Writer:
        return self.put_object(self._locate_target(path), Condition(absent=exclusive), None)

    def create_if(self, path: str, version: str) -> Writer:
        return self.put_object(self._locate_target(path), Condition(version=version, from_if_version=True), None)

    def put_marker(self, path: str) -> FileInfo | None:
        """Writes the empty object `d/`, which keeps a folder in being."""
        location = self.locate(path)
        if not location.key:
            raise IsDirectoryError("it names a bucket or container, not a key")
        return self.put_object(_folder(location), Condition(), None).commit()

    def append(self, path: str) -> Writer:
        location = self._locate_target(path)

        def create(old: FileInfo | None) -> Writer:
            if old is None:
                return self.put_object(location, Condition(absent=True), None)
            if head := self.retry(lambda: self.head_object(location)):
                return self.put_object(location, Condition(version=old.version), head)
            raise FileChangedError(CHANGED)

        return CheckedAppend(self, path, create, functools.partial(read_replies, self, path))

    def delete(self, path: str) -> None:
        location = self.locate(path)
        if not location.key:
            raise UnsupportedError("warmfs does not remove buckets or containers")
        self._delete(location, None)

    def remove_many(self, paths: Sequence[str]) -> Iterator[tuple[str, Exception]]:
        return delete_paths(self, paths)

    def mkdir(self, path: str) -> None:
        super().mkdir(path)
        if not self.locate(path).key:
            raise UnsupportedError("there is no such bucket or container, and warmfs does not make them")

    def copy(self, source: str, target: str) -> None:
        old, new = self.locate(source), self._locate_target(target)
        head = self.retry(lambda: self._require_file(old, None))
        sets_attributes = self.options.content_type or self.options.upload_headers or self.options.metadata is not None
        if sets_attributes or not self.is_same_object(old, new):
            self.copy_object(old, head, new, marked=False)

    def rename(self, source: str, target: str) -> None:
        old, new = self.locate(source), self._locate_target(target)
        head = self.retry(lambda: self._require_file(old, None))
        if self.is_same_object(old, new):
            return
        token = self.copy_object(old, head, new, marked=old.key == new.key)

        def is_left_to_delete() -> bool:
            now = self.retry(lambda: self.head_object(old))
            # The copy's token shows at the source if the two buckets are one under two names.
            if now is None or (token and now.token == token):
                return False
            if (now.info, now.token) != (head.info, head.token):
                raise FileChangedError("the source changed after it was copied, so it was kept") from None
            return True

        if is_left_to_delete():  # some stores ignore the delete's condition
            try:
                self._delete(old, head.info.version)
            except (FileChangedError, InvalidArgumentError, PermissionDeniedError, UnsupportedError):
                if is_left_to_delete():  # other stores, and some policies, refuse every condition
                    self._delete(old, None)

    def attributes(self, path: str) -> Attributes:
        location = self.locate(path)
        return self.attributes_of(self.retry(lambda: self._require_file(location, None)))

    def sign(self, path: str, method: str, seconds: int) -> str:
        return self.signed_url(self._locate_target(path), method, seconds)

    def versions(self, path: str) -> list[FileInfo]:
        location = self._locate_target(path)
        entries = all_entries(location.key, lambda token: self.retry(lambda: self.version_page(location, token)))
        own = itertools.takewhile(lambda entry: entry[0] == location.key, entries)  # it sorts before all longer keys
        if found := [info for _, info in own if not info.is_dir]:
            return self.newest_first(found)
        raise self.retry(lambda: self._no_object(location, None))

    def stat_version(self, path: str, version_id: str) -> FileInfo:
        return self._version_head(path, version_id).info

    def _version_head(self, path: str, version_id: str) -> Head:
        if not (head := self.head_object(self._locate_target(path)._replace(version_id=version_id))):
            raise NotFoundError(f"no such version: {version_id}")
        _check_version_id(version_id, head.version_id)
        return head

    @contextlib.contextmanager
    def stream_version(self, path: str, version_id: str, offset: int, size: int) -> Iterator[Reply]:
        location = self._locate_target(path)._replace(version_id=version_id)
        if response := self.get_object(location, f"bytes={offset}-{offset + size - 1}", None):
            with response:
                _check_version_id(version_id, self.version_id_of(response))
                yield self.reply_of(response, offset)
        else:
            yield _past_the_end(self.stat_version(path, version_id), offset)

    def _locate_target(self, path: str) -> Location:
        location = self.locate(path)
        if location.is_folder_name:
            raise IsDirectoryError("it names a folder, not a file")
        if fault := self.key_fault(location.key):
            raise InvalidArgumentError(fault)
        return location

    def _download(self, location: Location, span: str, version: str | None) -> Response | None:
        try:
            if not location.is_folder_name:
                return self.get_object(location, span, version)
        except NotFoundError:
            if version is None and is_guess(self.context):
                raise  # without the listing that would tell a folder from nothing
        raise self._no_object(location, version)

    def _require_file(self, location: Location, version: str | None) -> Head:
        if location.is_folder_name or not (head := self.head_object(location)):
            raise self._no_object(location, version)
        if version not in (None, head.info.version):
            raise FileChangedError("the object was replaced")
        if head.info.is_dir:
            raise IsDirectoryError("it is a folder")
        return head

    def _no_object(self, location: Location, version: str | None) -> Error:
        """The error for reading a name that no object has."""
        if version is not None:
            return FileChangedError("the object was removed")
        self._stat_folder(location)
        return IsDirectoryError("it is a folder")

    def _stat_folder(self, location: Location) -> FileInfo:
        """For a name that no object has. The listing also shows that a HEAD's bare 404 came from a real store."""
        folder = _folder(location)
        if not folder.key:
            if folder.bucket:
                self.list_page(folder, "", 1, flat=False)
            return FOLDER
        try:
            if self._has_keys(folder) or (location == folder and self._folder_object(folder)):
                return FOLDER
        except PermissionDeniedError:
            if self._visible(folder) or (location == folder and self._folder_object(folder)):  # markers still show
                return FOLDER
            if location == folder:  # the store has not said that anything is missing
                raise
        raise NotFoundError("no such object or folder")

    def _scan(self, folder: Location, hint: str, *, flat: bool) -> Iterator[Entry]:
        """The entries below a folder that start with `hint`, by their relative paths."""
        marked = flat and not hint and self._folder_object(folder) is not None
        if marked:
            yield "", FOLDER
        exists, start = marked or not folder.key, len(folder.key)
        for key, info in self._entries(folder, hint, self.page_size, flat=flat):
            exists = True
            if not (marked and key == folder.key):
                yield key[start:], FOLDER if key.endswith("/") else info
        if exists or (hint and self._has_keys(folder)):
            return
        if not (namesake := self._namesake(folder)):
            raise NotFoundError("no such folder")
        if not namesake.info.is_dir:
            raise NotDirectoryError("it is a file")

    def _entries(self, folder: Location, hint: str, limit: int, *, flat: bool) -> Iterator[Entry]:
        if hint.rpartition("/")[2] in (".", ".."):  # MinIO refuses a prefix that ends so
            entries = self._entries(folder, hint.rstrip("."), limit, flat=flat)
            return (entry for entry in entries if entry[0].startswith(folder.key + hint))
        prefix = folder.with_key(folder.key + hint)
        return all_entries(
            folder.key, lambda token: self.retry(lambda: self.list_page(prefix, token, limit, flat=flat))
        )

    def _has_keys(self, folder: Location) -> bool:
        return not self.key_fault(folder.key) and any(self._entries(folder, "", 1, flat=False))

    def _folder_object(self, folder: Location) -> Head | None:
        """The object `d` that stands for the folder `d/`, on a store that has such objects."""
        head = self._namesake(folder) if self.has_folder_objects else None
        return head if head and head.info.is_dir else None

    def _namesake(self, folder: Location) -> Head | None:
        """The object `d`, for the folder `d/`."""
        stem = folder.with_key(folder.key[:-1])
        return None if stem.is_folder_name else self._visible(stem)

    def _visible(self, location: Location) -> Head | None:
        """The object, if there is one that the credentials can see."""
        try:
            return self.retry(lambda: self.head_object(location))
        except (PermissionDeniedError, InvalidArgumentError):  # a hierarchical namespace refuses a final slash
            return None

    def _delete(self, location: Location, version: str | None) -> None:
        with contextlib.suppress(NotFoundError):
            self.retry(lambda: self.delete_object(location, version))


def _folder(location: Location) -> Location:
    return location.with_key(as_folder(location.key))


def _past_the_end(info: FileInfo, offset: int) -> Reply:
    if info.size is not None and offset < info.size:
        raise UnavailableError("the store refused a range that lies inside the object")
    return Reply(info=info, offset=offset, chunks=())


def _check_version_id(asked: str, sent: str | None) -> None:
    """A store that knows no versions sends the current one. S3 may leave out the id of one from before versioning."""
    if (sent or "null") != asked:
        raise UnsupportedError("the store did not send the version that 'version_id' names; it may keep no old ones")
