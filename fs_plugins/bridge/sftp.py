"""SFTP, through the paramiko client that fsspec connects.

fsspec's own calls wait for each 32 KiB in turn, take a listing that was cut for a whole one, and cannot see links.
"""

import contextlib
import dataclasses
import posixpath
import socket
import stat
import threading
from typing import IO, Any

import paramiko

from warmfs.core.errors import DataLossError, Error, FileChangedError, PermissionDeniedError
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins.bridge.session import PIECE, Session, describe

_PACKET = 32_768  # the most that every server must give in one reply
_BROKEN = ("connection dropped", "protocol banner", "no existing session", "not active", "closed", "timeout", "eof")


class SftpSession(Session):
    has_folders = True

    def __init__(self, kind: Any, arguments: dict[str, Any], timeout: float) -> None:
        limits = dict.fromkeys(("timeout", "banner_timeout", "auth_timeout", "channel_timeout"), timeout)
        self.fs = object.__new__(kind)  # in two steps, so that a login that fails or stalls can be closed
        patience = sum(arguments.get(name) or timeout for name in limits)
        watchdog = threading.Timer(patience, self.close)  # paramiko has no time-out for the start of SFTP
        watchdog.daemon = True
        try:
            watchdog.start()
            self.fs.__init__(**(limits | arguments))
        except BaseException:
            self.close()
            raise
        finally:
            watchdog.cancel()
        self._sftp = self.fs.ftp
        with contextlib.suppress(AttributeError, OSError):  # a proxy command is no TCP socket
            self.fs.client.get_transport().sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def set_timeout(self, timeout: float) -> None:
        self._sftp.get_channel().settimeout(timeout)

    def close(self) -> None:
        if client := getattr(self.fs, "client", None):
            client.close()

    @classmethod
    def translate(cls, error: Exception) -> Exception:
        if isinstance(error, TimeoutError):
            return TimeoutError("the server did not answer in time")
        if isinstance(error, paramiko.ssh_exception.NoValidConnectionsError):
            return ConnectionError(error.strerror)
        if isinstance(error, paramiko.SSHException) or (type(error) is OSError and error.errno is None):
            text = str(error).lower()
            if any(sign in text for sign in _BROKEN):  # paramiko has no class for these
                return ConnectionError(str(error))
            if isinstance(error, paramiko.AuthenticationException) or "authentication" in text:
                return PermissionDeniedError(f"the server refused the login: {error}")
        return super().translate(error)

    def info(self, name: str) -> FileInfo:
        return _describe(self._sftp.stat(name))

    def _entry(self, name: str) -> FileInfo:
        return self._follow(name, self._sftp.lstat(name))

    def _follow(self, name: str, status: Any) -> FileInfo:
        if not stat.S_ISLNK(status.st_mode or 0):
            return _describe(status)
        try:
            return dataclasses.replace(self.info(name), is_link=True)
        except (FileNotFoundError, PermissionError):
            return FileInfo(size=None, is_link=True)

    def entries(self, name: str) -> list[tuple[str, FileInfo]]:
        listed = self._sftp.listdir_attr(name)
        return [(each.filename, self._follow(f"{name.rstrip('/')}/{each.filename}", each)) for each in listed]

    def read(self, name: str, offset: int, size: int) -> bytes:
        with self._sftp.open(name, "rb") as file:
            end = min(offset + size, file.stat().st_size)
            if end <= offset:
                return b""
            data = b"".join(file.readv([(at, min(_PACKET, end - at)) for at in range(offset, end, _PACKET)]))
            # paramiko reports some broken connections as the end of the file; then this request fails.
            if len(data) < end - offset and file.stat():
                raise FileChangedError("the file shrank while it was read")
            return data

    def resolve(self, name: str) -> str:
        found = self.find(name)
        return str(self._sftp.normalize(name)) if found and found.is_link else name

    def in_real_folder(self, name: str) -> str:
        folder, base = posixpath.split(name)
        return posixpath.join(self._sftp.normalize(folder), base)

    def upload(self, source: IO[bytes], name: str, *, like: str) -> None:
        with self._sftp.open(name, "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                mode = self._sftp.stat(like).st_mode
                if mode is not None and mode != file.stat().st_mode:
                    file.chmod(stat.S_IMODE(mode))
            file.set_pipelined(True)
            piece = source.read(PIECE)
            while following := source.read(PIECE):
                file.write(piece)
                piece = following
            file.write(piece[:-1])
            file.set_pipelined(False)  # only such a write makes paramiko read the replies to the earlier ones
            file.write(piece[-1:])
        # paramiko drops a refusal of the close.
        if (stored := self._sftp.stat(name).st_size) != source.tell():
            raise DataLossError(f"the server stored {stored} of {source.tell()} bytes; its disk may be full")

    def move(self, source: str, target: str, *, replace: bool) -> None:
        try:
            (self._sftp.posix_rename if replace else self._sftp.rename)(source, target)
        except OSError as error:
            if not replace:
                self.require_absent(target)  # the protocol says only "failure"
            if not replace or error.errno is not None or isinstance(error, TimeoutError):
                raise
            # posix-rename is an extension. Each server words its refusal differently, and paramiko drops the code.
            try:
                self._sftp.rename(source, target)
            except OSError as second:
                if second.errno is None and self.find(target):
                    raise Error(f"the server did not replace the file, which takes posix-rename: {error}") from None
                raise

    def remove(self, name: str) -> None:
        self._sftp.remove(name)

    def mkdir(self, name: str) -> None:
        try:
            self._sftp.mkdir(name)
        except OSError:
            self.require_absent(name)
            raise

    def rmdir(self, name: str) -> None:
        try:
            self._sftp.rmdir(name)
        except OSError:
            self.require_empty(name)
            raise


def _describe(status: Any) -> FileInfo:
    kind = "directory" if stat.S_ISDIR(status.st_mode or 0) else "file"
    return describe({"type": kind, "size": status.st_size, "mtime": status.st_mtime})
