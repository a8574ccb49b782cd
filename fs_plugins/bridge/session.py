"""One instance of an fsspec filesystem, behind the few calls that the bridge makes."""

import contextlib
import errno
import posixpath
import shutil
import time
from collections.abc import Mapping
from datetime import datetime
from typing import IO, Any, ClassVar

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from warmfs.core.errors import AlreadyExistsError, Error, UnsupportedError
from warmfs.core.file_info import FileInfo

PIECE = 2**20
_SETTLED = 2.0  # seconds after which no later write can have the same whole-second time
_TAGS = ("generation", "etag", "blob_id", "sha256", "sha", "md5")
_TIMES = ("mtime", "lastmodified", "last_modified", "modified", "modificationtime", "modify", "updated")


def describe(details: Mapping[str, Any]) -> FileInfo:
    """What an fsspec `info` says. Each filesystem has its own names for versions and times."""
    facts = {key.lower(): value for key, value in details.items() if value not in (None, "")}
    stamp = next((facts[key] for key in _TIMES if key in facts), None)
    mtime = _seconds(stamp)
    is_link = bool(facts.get("islink")) or facts.get("type") == "link"
    if facts.get("type") in ("directory", "dir"):
        return FileInfo(size=0, mtime=mtime, is_dir=True, is_link=is_link)
    size = int(facts["size"]) if "size" in facts else None
    tag = next((str(facts[key]) for key in _TAGS if key in facts), None)
    if tag and not tag.startswith("W/"):
        return FileInfo(size=size, version=tag, mtime=mtime, is_link=is_link)
    mark = tag if stamp is None else f"{facts.get('ino', '')}-{size}-{stamp}"
    settled = mtime is not None and (mtime % 1 != 0 or time.time() - mtime >= _SETTLED)
    return FileInfo(size=size, version=mark if settled else None, validator=mark, mtime=mtime, is_link=is_link)


def _seconds(stamp: object) -> float | None:
    """None for a time in no known zone, whose age cannot be told."""
    if isinstance(stamp, str):
        with contextlib.suppress(ValueError):
            stamp = datetime.fromisoformat(stamp)
    if isinstance(stamp, datetime):
        return stamp.timestamp() if stamp.tzinfo else None
    if isinstance(stamp, int | float):
        return stamp / 1000 if stamp > 1e11 else float(stamp)  # Hadoop counts milliseconds
    return None


class Session:
    """One thread at a time may use it. It avoids fsspec's `exists`, `isdir` and `walk`, which swallow errors."""

    has_folders: ClassVar[bool] = False
    """True if a file is known to need its folder."""

    def __init__(self, kind: Any, arguments: dict[str, Any], timeout: float) -> None:
        self.fs = kind(**{**arguments, "skip_instance_cache": True})

    def set_timeout(self, timeout: float) -> None:
        """Sets how many seconds of silence the next calls bear, where the client has such a setting."""

    def close(self) -> None:
        """Most fsspec filesystems have no such call, and disconnect when dropped."""
        del self.fs

    @classmethod
    def translate(cls, error: Exception) -> Exception:
        """The error as one whose kind warmfs knows."""
        if isinstance(error, Error):
            return error
        if isinstance(error, NotImplementedError):
            return UnsupportedError(f"the fsspec filesystem does not offer this operation {error}".strip())
        if isinstance(error, EOFError):  # from a socket: the end of a file is never an error in fsspec
            return ConnectionError("the server closed the connection")
        return error

    def info(self, name: str) -> FileInfo:
        self.fs.invalidate_cache()
        return describe(self.fs.info(name))

    def find(self, name: str) -> FileInfo | None:
        """As `info`, but None if there is no such name. A link counts even if it leads nowhere."""
        try:
            return self._entry(name)
        except OSError as error:
            if isinstance(self.translate(error), FileNotFoundError):
                return None
            raise

    def _entry(self, name: str) -> FileInfo:
        return self.info(name)

    def entries(self, name: str) -> list[tuple[str, FileInfo]]:
        self.fs.invalidate_cache()
        listed = ((each["name"].rstrip("/"), each) for each in self.fs.ls(name, detail=True))
        return [(posixpath.basename(at), describe(each)) for at, each in listed if at.strip("/") != name.strip("/")]

    def read(self, name: str, offset: int, size: int) -> bytes:
        return bytes(self.fs.cat_file(name, start=offset, end=offset + size))

    @property
    def renames(self) -> bool:
        """Whether the store moves files itself. fsspec's default copies and deletes."""
        return type(self.fs).mv is not AbstractFileSystem.mv

    def resolve(self, name: str) -> str:
        """The name that a write to `name` should replace: another one if it is a link."""
        return name

    def in_real_folder(self, name: str) -> str:
        """`name`, with the links and dots in its folder resolved."""
        return name

    def upload(self, source: IO[bytes], name: str, *, like: str) -> None:
        """Stores `source`, with the permissions of the file `like` where there are any."""
        file = self.fs.open(name, "wb")
        try:
            shutil.copyfileobj(source, file, PIECE)
        except BaseException:
            with contextlib.suppress(Exception):
                if isinstance(file, AbstractBufferedFile):
                    file.closed = True  # or its finaliser would publish the part that was written
                    file.discard()
                elif self.renames:
                    file.close()
            raise
        file.close()

    def move(self, source: str, target: str, *, replace: bool) -> None:
        if not replace:
            self.require_absent(target)
        self.fs.mv(source, target)

    def require_absent(self, name: str) -> None:
        if self.find(name):
            raise AlreadyExistsError("it already exists")

    def remove(self, name: str) -> None:
        self.fs.rm_file(name)  # `rm` would take the name for a pattern

    def mkdir(self, name: str) -> None:
        self.fs.mkdir(name, create_parents=False)

    def rmdir(self, name: str) -> None:
        self.require_empty(name)
        self.fs.rmdir(name)

    def require_empty(self, name: str) -> None:
        if self.entries(name):
            raise OSError(errno.ENOTEMPTY, "the folder is not empty")
