"""SMB, with fsspec's settings and its client library.

fsspec's own calls share one connection for each server across the process: a forked child would use its parent's
socket, and every user the first login. They also lock a file against other readers, and cannot replace one.
"""

import dataclasses
import errno
import functools
import shutil
import stat
from typing import IO, Any

import smbclient
from smbprotocol import exceptions
from smbprotocol.header import NtStatus

from warmfs.core.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins.bridge.session import PIECE, Session, describe

_KINDS: dict[int, type[Error]] = {
    NtStatus.STATUS_ACCESS_DENIED: PermissionDeniedError,
    NtStatus.STATUS_LOGON_FAILURE: PermissionDeniedError,
    NtStatus.STATUS_BAD_NETWORK_NAME: NotFoundError,
    NtStatus.STATUS_OBJECT_NAME_INVALID: InvalidArgumentError,
    NtStatus.STATUS_SHARING_VIOLATION: UnavailableError,
    NtStatus.STATUS_DELETE_PENDING: UnavailableError,
    NtStatus.STATUS_USER_SESSION_DELETED: UnavailableError,
    NtStatus.STATUS_NETWORK_NAME_DELETED: UnavailableError,
    0xC000007F: ResourceExhaustedError,  # STATUS_DISK_FULL
}


class _Connections(dict[str, Any]):
    """smbclient's cache. It connects anew inside any call, and has no setting for how long it waits for a reply."""

    timeout = 0.0

    def __setitem__(self, key: str, connection: Any) -> None:
        connection.receive = functools.partial(type(connection).receive, connection, timeout=self.timeout)
        super().__setitem__(key, connection)


class SmbSession(Session):
    has_folders = True

    def __init__(self, kind: Any, arguments: dict[str, Any], timeout: float) -> None:
        super().__init__(kind, {"timeout": timeout, **arguments, "register_session_retries": -1}, timeout)
        fs = self.fs
        self._login = {
            "username": fs.username,
            "password": fs.password,
            "port": fs.port or 445,
            "encrypt": fs.encrypt,
            "connection_timeout": fs.timeout,
            "connection_cache": _Connections(),
        }
        self.set_timeout(timeout)
        try:
            smbclient.register_session(fs.host, **self._login)
        except BaseException:
            self.close()
            raise

    def set_timeout(self, timeout: float) -> None:
        connections = self._login["connection_cache"]
        connections.timeout = timeout
        for key, connection in list(connections.items()):
            connections[key] = connection

    def close(self) -> None:
        for connection in self._login["connection_cache"].values():
            connection.disconnect(close=False)  # a polite log-off would wait for a server that may be gone

    @classmethod
    def translate(cls, error: Exception) -> Exception:
        if isinstance(error, exceptions.SMBOSError):
            if kind := _KINDS.get(error.ntstatus):
                return kind(error.strerror)
            return OSError(error.errno or errno.EIO, error.strerror)  # which picks the built-in subclass
        if isinstance(error, exceptions.SMBResponseException):
            return _KINDS.get(error.status, FailedPreconditionError)(str(error))
        if isinstance(error, exceptions.SMBAuthenticationError):
            return PermissionDeniedError(str(error))
        if isinstance(error, exceptions.SMBConnectionClosed) or (
            isinstance(error, ValueError) and isinstance(error.__cause__, OSError)
        ):
            return ConnectionError(str(error))
        if isinstance(error, OSError) and error.errno == errno.EBADF:  # its receiving thread has closed the socket
            return ConnectionError("the server closed the connection")
        if isinstance(error, exceptions.SMBException) and "timeout" in str(error):
            return TimeoutError("the server did not answer in time")
        return super().translate(error)

    def _unc(self, name: str) -> str:
        if "\\" in name or ":" in name:
            raise InvalidArgumentError("an SMB name cannot hold a backslash or a colon")
        if not name.strip("/"):
            raise InvalidArgumentError("name a share, as in smb://host/share/file")
        return f"\\\\{self.fs.host}" + name.replace("/", "\\")

    def info(self, name: str) -> FileInfo:
        return _describe(smbclient.stat(self._unc(name), **self._login))

    def _entry(self, name: str) -> FileInfo:
        status = smbclient.lstat(self._unc(name), **self._login)
        return self._link(name) if stat.S_ISLNK(status.st_mode) else _describe(status)

    def _link(self, name: str) -> FileInfo:
        try:
            return dataclasses.replace(self.info(name), is_link=True)
        except OSError as error:
            if isinstance(self.translate(error), FileNotFoundError | PermissionError):
                return FileInfo(size=None, is_link=True)
            raise

    def entries(self, name: str) -> list[tuple[str, FileInfo]]:
        found = []
        for entry in list(smbclient.scandir(self._unc(name), **self._login)):
            # A listing's times lag behind a file that is being written, so they make no version.
            is_dir, facts = entry.is_dir(follow_symlinks=False), entry.smb_info
            info = FileInfo(
                size=0 if is_dir else facts.end_of_file, mtime=facts.last_write_time.timestamp(), is_dir=is_dir
            )
            found.append((entry.name, self._link(f"{name}/{entry.name}") if entry.is_symlink() else info))
        return found

    def read(self, name: str, offset: int, size: int) -> bytes:
        data = bytearray()
        with smbclient.open_file(self._unc(name), "rb", buffering=0, share_access="rwd", **self._login) as file:
            file.seek(offset)
            while len(data) < size and (piece := file.read(min(size - len(data), PIECE))):
                data += piece
        return bytes(data)

    def upload(self, source: IO[bytes], name: str, *, like: str) -> None:
        with smbclient.open_file(self._unc(name), "wb", share_access="rwd", **self._login) as file:
            shutil.copyfileobj(source, file, PIECE)

    def move(self, source: str, target: str, *, replace: bool) -> None:
        (smbclient.replace if replace else smbclient.rename)(self._unc(source), self._unc(target), **self._login)

    def remove(self, name: str) -> None:
        smbclient.remove(self._unc(name), **self._login)

    def mkdir(self, name: str) -> None:
        self.require_absent(name)  # a share's own root is otherwise "access denied"
        smbclient.mkdir(self._unc(name), **self._login)

    def rmdir(self, name: str) -> None:
        smbclient.rmdir(self._unc(name), **self._login)


def _describe(status: Any) -> FileInfo:
    kind = "directory" if stat.S_ISDIR(status.st_mode) else "file"
    return describe({"type": kind, "size": status.st_size, "mtime": status.st_mtime, "ino": status.st_ino})
