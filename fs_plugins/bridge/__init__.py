"""Serves any fsspec protocol that has no plugin of its own."""

import contextlib
import dataclasses
import functools
import importlib
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import fsspec

from warmfs.core.errors import (
    DataLossError,
    FileChangedError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    UnsupportedError,
    cause_of,
    kind_of,
)
from warmfs.core.file_info import FileInfo, same_file
from warmfs.core.process import forking
from warmfs.fs_plugins.bridge.pool import Pool
from warmfs.fs_plugins.bridge.session import Session
from warmfs.fs_plugins.bridge.urls import locate, without_login
from warmfs.fs_plugins.bridge.writer import StagedWriter
from warmfs.registry import options as typed_options
from warmfs.registry.plugin import FileSystem, Reply, Writer
from warmfs.registry.retry import Context

T = TypeVar("T")

_LARGEST_READ = 8 * 2**20  # a reply is held whole, outside the cache's budget
_WRAPPERS = {
    *("warm", "blockcache", "cached", "filecache", "simplecache", "dask", "dir", "generic", "reference"),
    *("async_wrapper", "asyncwrapper", "asynclocal", "libarchive", "tar", "zip"),
}
_WRAPPER_CLASSES = {"ChainedFileSystem", "CachingFileSystem", "AbstractArchiveFileSystem", "DirFileSystem"}
_SESSIONS = {
    "fsspec.implementations.sftp": ("warmfs.fs_plugins.bridge.sftp", "SftpSession"),
    "fsspec.implementations.smb": ("warmfs.fs_plugins.bridge.smb", "SmbSession"),
}


def plugin_for(scheme: str) -> type[FileSystem] | None:
    """The bridge if it serves `scheme`, else None. UnsupportedError if the protocol's package is missing."""
    if scheme in _WRAPPERS or (scheme not in fsspec.registry and scheme not in fsspec.available_protocols()):
        return None
    for base in _class_for(scheme).__mro__:
        if base.__name__ in _WRAPPER_CLASSES or base.__module__.partition(".")[0] == "warmfs":
            return None
    return BridgeFileSystem


def _class_for(scheme: str) -> Any:
    try:
        return forking.delaying_forks(lambda: fsspec.get_filesystem_class(scheme))
    except Exception as error:
        advice = f"; {error}" if error.__cause__ and error.args and error.args[0] else ""
        cause = cause_of(error.__cause__ or error)
        raise UnsupportedError(f"fsspec's filesystem for {scheme!r} cannot be loaded: {cause}{advice}") from error


class BridgeFileSystem(FileSystem):
    class Options(typed_options.Options):
        storage_options: Mapping[str, Any] | None = typed_options.option(
            None, description="Arguments for the fsspec filesystem. What the URI says comes first.", secret=True
        )

    def __init__(self, scheme: str, options: Any, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._kind = _class_for(scheme)
        self._session_kind: type[Session] = Session
        if special := _SESSIONS.get(self._kind.__module__):
            self._session_kind = getattr(
                forking.delaying_forks(lambda: importlib.import_module(special[0])), special[1]
            )
        self._pool = Pool()

    def stat(self, path: str) -> FileInfo:
        return self._once(path, lambda session, name: session.info(name))

    def stream(
        self, path: str, offset: int, size: int, *, version: str | None = None
    ) -> contextlib.AbstractContextManager[Reply]:
        def fetch(session: Session, name: str) -> Reply:
            info = session.info(name)
            if info.is_dir:
                raise IsDirectoryError("it is a folder")
            if version is not None and info.version not in (None, version):
                raise FileChangedError("the file has changed")
            wanted = min(size, _LARGEST_READ, size if info.size is None else info.size - offset)
            if wanted <= 0:
                return Reply(info=info, offset=offset, chunks=())
            data = session.read(name, offset, wanted)
            if not same_file(info, session.info(name)):
                raise FileChangedError("the file changed while it was read")
            if len(data) > wanted:
                raise DataLossError(f"the fsspec filesystem returned {len(data)} bytes when asked for {wanted}")
            if info.size is None and len(data) < wanted and (data or not offset):
                info = dataclasses.replace(info, size=offset + len(data))
            return Reply(info=info, offset=offset, chunks=(data,))

        return contextlib.nullcontext(self._once(path, fetch))

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        def entries(session: Session, name: str) -> list[tuple[str, FileInfo]]:
            if not session.info(name).is_dir:
                raise NotDirectoryError("it is a file")
            return session.entries(name)

        yield from self._request(path, entries)

    def create(self, path: str, *, exclusive: bool) -> Writer:
        def request(action: Callable[[Session], None]) -> None:
            self._request(path, lambda session, _: action(session))

        return StagedWriter(request, self._locate(path)[1], exclusive=exclusive)

    def remove(self, path: str) -> None:
        def remove(session: Session, name: str) -> None:
            if _is_folder(session, name):
                raise IsDirectoryError("it is a folder")
            session.remove(name)

        self._request(path, remove)

    def mkdir(self, path: str) -> None:
        def mkdir(session: Session, name: str) -> None:
            if not session.has_folders:
                session.require_absent(name)
            session.mkdir(name)

        self._request(path, mkdir)

    def rmdir(self, path: str) -> None:
        def rmdir(session: Session, name: str) -> None:
            if not _is_folder(session, name):
                raise NotDirectoryError("it is not a folder")
            session.rmdir(name)

        self._request(path, rmdir)

    def rename(self, source: str, target: str) -> None:
        server, new_name = self._locate(target)

        def rename(session: Session, name: str) -> None:
            if not session.renames:
                raise self._lacks("renaming on the server")
            if _is_folder(session, name) or ((old := session.find(new_name)) and old.is_dir):
                raise IsDirectoryError("it is a folder")
            # A link moved onto its own target would destroy the file.
            if session.resolve(name) not in (new_name, session.in_real_folder(new_name)):
                session.move(name, new_name, replace=True)

        if server != self._locate(source)[0]:
            raise self._lacks("renaming between servers or logins")
        self._request(source, rename)

    def close(self) -> None:
        self._pool.close()

    def redact(self, path: str) -> str:
        return without_login(path)

    def _locate(self, path: str) -> tuple[dict[str, Any], str]:
        return locate(self._kind, self.scheme, path)

    def _request(self, path: str, action: Callable[[Session, str], T]) -> T:
        return self.retry(lambda: self._once(path, action))

    def _once(self, path: str, action: Callable[[Session, str], T]) -> T:
        server, name = self._locate(path)
        try:
            with self._pool.lend(server, functools.partial(self._connect, server)) as session:
                session.set_timeout(self.context.timeout)
                return action(session, name)
        except Exception as error:
            known = self._session_kind.translate(error)
            password, cause = server.get("password"), cause_of(known)
            if not password or len(password) < typed_options.SHORTEST_SECRET or password not in cause:
                if known is error:
                    raise
                raise known from error
        raise kind_of(known)(cause.replace(password, typed_options.MASK))  # outside the handler, to keep no context

    def _connect(self, server: dict[str, Any]) -> Session:
        given = {key: value for key, value in server.items() if value is not None}
        try:
            return self._session_kind(
                self._kind, {**(self.options.storage_options or {}), **given}, self.context.timeout
            )
        except socket.gaierror as error:
            raise ConnectionError(f"the host cannot be found: {cause_of(error)}") from error
        except (TypeError, FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            # A missing key file must not pass for a missing remote file.
            raise InvalidArgumentError(f"cannot connect; check the host and storage_options: {error}") from error


def _is_folder(session: Session, name: str) -> bool:
    """False for a link to a folder. Raises if there is no such name."""
    info = session.find(name) or session.info(name)
    return info.is_dir and not info.is_link
