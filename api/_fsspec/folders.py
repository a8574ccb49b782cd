"""The fsspec adapter's calls that make and remove folders, and remove files."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from fsspec.utils import stringify_path

from warmfs._client import Client
from warmfs._fsspec.base import Call
from warmfs._fsspec.batching import outcomes
from warmfs._fsspec.displaced import passes_on
from warmfs._fsspec.errors import NoSuchBucketError
from warmfs._fsspec.listing import ListingFileSystem
from warmfs._fsspec.paths import is_one_path
from warmfs._internals import has_wildcards
from warmfs._ops.tree import MISSING
from warmfs._storage_options.translation import cannot_honour
from warmfs.core.errors import (
    AlreadyExistsError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)

T = TypeVar("T")


class FolderFileSystem(ListingFileSystem):
    def mkdir(self, path: str, create_parents: bool | None = None, **kwargs: Any) -> None:
        """Other arguments describe a new bucket, or the mode of a folder, which is left to the umask."""
        if not self._is_object_store(path):
            (self._client.mkdir if create_parents is False else self._client.makedirs)(self._uri(path))
        elif self._bucket_is_missing(path):
            self._make_bucket(
                "mkdir", path, kwargs | ({} if create_parents is None else {"create_parents": create_parents})
            )
        else:
            self._refuse_existing_bucket(path, exist_ok=kwargs.get("exist_ok", self.scheme != "s3"))
            self._made_folders.append(self._strip_protocol(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not self._is_object_store(path):  # an object store needs no folders, and checking costs two requests
            self._client.makedirs(self._uri(path), exist_ok=exist_ok)
        elif self._bucket_is_missing(path):
            self._make_bucket("makedirs", path, {"exist_ok": exist_ok})
        else:
            self._refuse_existing_bucket(path, exist_ok=exist_ok or self.scheme != "s3")

    def _is_bucket(self, path: str) -> bool:
        uri = self._uri(path)
        if not self._internals.has_buckets(uri):
            return False
        bucket, key = self._internals.bucket_and_key(uri)
        return bool(bucket) and not key

    def _bucket_is_missing(self, path: str) -> bool:
        """It asks once for each bucket, unless the path is the bucket itself."""
        if not self._internals.has_buckets(uri := self._uri(path)):
            return False
        bucket = uri.removesuffix(self._internals.bucket_and_key(uri)[1]).removesuffix("/")
        if bucket != uri and bucket in self._known_buckets.copy():
            return False
        with contextlib.suppress(PermissionDeniedError):  # credentials may allow writing alone
            if not self._client.exists(bucket):
                return True
        self._known_buckets.append(bucket)
        return False

    def _make_bucket(self, method: str, path: str, arguments: dict[str, Any]) -> None:
        if not self._displaced.is_installed:
            uri = self._location(path).shown
            raise NoSuchBucketError(f"{uri}: there is no such bucket, and warmfs's {method} makes none", filename=uri)
        self._pass_on(method, [self._strip_protocol(path)], arguments, changes=True)

    def _refuse_existing_bucket(self, path: str, *, exist_ok: bool) -> None:
        if not exist_ok and self._is_bucket(path):
            uri = self._location(path).shown
            raise AlreadyExistsError(f"{uri}: the bucket already exists", filename=uri)

    def _with_parents(self, path: str, action: Callable[[], T]) -> T:
        """Runs `action`, making the parents if they are missing: programs written for object stores make none."""
        try:
            return action()
        except FileNotFoundError:
            if self._is_object_store(path):
                raise
        self.makedirs(self._parent(path), exist_ok=True)
        return action()

    def rmdir(self, path: str) -> None:
        may_be_absent = self._strip_protocol(path) in self._made_folders.copy() or self.scheme in ("gs", "az")
        self._made_folders.clear()
        if self._is_bucket(path) and self._displaced.is_installed:
            self._pass_on("rmdir", [self._strip_protocol(path)], {}, changes=True)
            return
        with contextlib.suppress(*[NotFoundError] * may_be_absent):  # a folder goes with its last key
            self._client.rmdir(self._uri(path))

    def _resolve_to_remove(self, path: str, arguments: dict[str, Any]) -> Call:
        call = self._resolve(path, arguments)
        if self.scheme == "gs" and "version_id" in call.options and not arguments:  # gcsfs removes that generation
            raise cannot_honour(["the removal of a version"])
        if names := sorted(call.options.keys() & {"if_version", "version_id"}):  # the others would remove the newest
            raise InvalidArgumentError(f"warmfs removes only a file's current version, so it takes no {names[0]!r}")
        return call

    @passes_on(changes=True)
    def rm_file(self, path: str, **kwargs: Any) -> None:
        call = self._resolve_to_remove(path, kwargs)
        # s3fs passes over what is not a file.
        with contextlib.suppress(*(*MISSING, IsADirectoryError) if self.scheme else ()):
            if stringify_path(path).endswith("/") and call.internals.has_buckets(call.uri):
                call.internals.remove_marker(call.uri + "/")
            else:
                call.internals.client.remove(call.uri)

    def rm(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, batch_size: object = None, **kwargs: Any
    ) -> None:
        given = [path] if is_one_path(path) else list(path)
        self._made_folders.clear()
        if given:
            self._remove(
                given, recursive=recursive, **({"maxdepth": maxdepth} if maxdepth is not None else {}), **kwargs
            )

    @passes_on(changes=True, name="rm")
    def _remove(self, given: list[Any], recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        for each in given if kwargs or self.version_aware else ():
            self._resolve_to_remove(each, kwargs)  # before anything goes
        to_depth = recursive and maxdepth is not None
        paths = self.expand_path(given, recursive=to_depth, maxdepth=maxdepth if to_depth else None)
        if recursive and not to_depth:
            results = outcomes(lambda each: self._remove_file_and_tree(each, kwargs), paths)
            errors = [each for each in results if each and not isinstance(each, NotFoundError)]
            errors = errors or (results if all(results) else [])  # some may have gone with their parents
        else:
            takes_only_files = recursive or any(has_wildcards(str(each)) for each in given)
            remove = self.rm_file if takes_only_files else self._remove_file_or_bucket
            results = outcomes(lambda each: remove(each, **kwargs), paths)
            errors = [
                each for each in results if each and not (takes_only_files and isinstance(each, IsADirectoryError))
            ]
        if errors:
            raise errors[0]

    def _remove_file_or_bucket(self, path: str, **kwargs: Any) -> None:
        if self.scheme and self._is_bucket(path):
            self.rmdir(path)
        else:
            self.rm_file(path, **kwargs)

    def _remove_file_and_tree(self, path: str, arguments: dict[str, Any]) -> None:
        call = self._resolve_to_remove(path, arguments)
        client = call.internals.client
        if self._is_bucket(path) and self._displaced.is_installed:
            self._pass_on("rm", [path], {"recursive": True}, changes=True)
            return
        try:
            client.rmtree(call.uri)
        except NotADirectoryError:
            client.remove(call.uri)
            return
        if self._is_object_store(path) and _is_visible_file(client, call.uri):  # a key `p` may lie beside `p/q`
            client.remove(call.uri)


def _is_visible_file(client: Client, uri: str) -> bool:
    try:
        return client.isfile(uri)
    except PermissionDeniedError:  # a policy may allow only the keys below `p/`
        return False
