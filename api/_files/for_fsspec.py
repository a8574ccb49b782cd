"""The reader and the writer, with the members that programs expect of fsspec's own files and those of s3fs."""

import functools
import os
from typing import Any

from warmfs._files.reader import BinaryReader
from warmfs._files.writer import BinaryWriter
from warmfs.core.file_info import FileInfo

_read, _seek = BinaryReader.read, BinaryReader.seek


class _Members:
    """The adapter sets the first three."""

    fs: Any
    path: str
    blocksize: int
    autocommit = True

    @property
    def full_name(self) -> Any:
        return self.fs.unstrip_protocol(self.path)

    @property
    def bucket(self) -> Any:
        return self.fs.split_path(self.path)[0]

    @property
    def key(self) -> Any:
        return self.fs.split_path(self.path)[1]

    @property
    def metadata(self) -> Any:
        """A method in s3fs, and a mapping in gcsfs and adlfs."""
        if self.fs.scheme in ("gs", "az"):
            return self.fs.info(self.path).get("metadata", {})
        return functools.partial(self.fs.metadata, self.path)

    def getxattr(self, xattr_name: str, **kwargs: Any) -> Any:
        return self.fs.getxattr(self.path, xattr_name, **kwargs)

    def url(self, **kwargs: Any) -> Any:
        return self.fs.url(self.path, **kwargs)


class FsspecReader(_Members, BinaryReader):
    version_id: str | None = None
    _closed_at = 0

    def read(self, length: int | None = -1) -> bytes:
        if type(length) is not int and length is not None:
            length = int(length)
        return _read(self, -1 if length is None or length < 0 else length)

    def seek(self, loc: int, whence: int = os.SEEK_SET) -> int:
        if whence or type(loc) is not int or loc < 0 or self.closed:
            return _seek(self, int(loc), whence)
        if loc != self._position:  # not left to `_seek`: one more call would slow small cached reads by a tenth
            self._position = self._run_start = loc
        return loc

    def tell(self) -> int:
        return self._closed_at if self.closed else self._position

    @property
    def loc(self) -> int:
        return self.tell()

    @loc.setter
    def loc(self, position: int) -> None:
        self.seek(position)

    def readuntil(self, char: bytes = b"\n", blocks: object = None) -> bytes:
        data = bytearray()
        while piece := self.read1(2**16):
            start = max(len(data) - len(char) + 1, 0)
            data += piece
            if (found := data.find(char, start)) >= 0:
                self.seek(found + len(char) - len(data), os.SEEK_CUR)
                return bytes(data[: found + len(char)])
        return bytes(data)

    @property
    def version(self) -> FileInfo:
        return super().info

    @functools.cached_property
    def details(self) -> Any:
        return self.fs.details_of(self)

    def info(self) -> Any:  # type: ignore[override]
        return self.details

    @functools.cached_property
    def cache(self) -> Any:
        """It keeps nothing, since the client's cache does."""
        from fsspec.caching import BaseCache

        return BaseCache(self.blocksize, self._fetch_range, self.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.pread(start, max(end - start, 0))

    def setxattr(self, copy_kwargs: object = None, **kwargs: Any) -> Any:
        return self.fs.setxattr(self.path, copy_kwargs=copy_kwargs, **kwargs)

    def flush(self, force: bool = False) -> None:
        super().flush()

    def commit(self) -> None:
        """A reader has nothing to commit."""

    def discard(self) -> None:
        """Nor to discard."""

    def close(self) -> None:
        self._closed_at = self.tell()
        super().close()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        kept = {name: getattr(self, name) for name in ("fs", "path", "blocksize", "version_id")}
        return *super().__reduce_ex__(protocol), kept


class FsspecWriter(_Members, BinaryWriter):
    """Without `autocommit`, closing it only ends the writing, and the file appears at `commit`."""

    forced = False
    _awaits_commit = False

    @property
    def closed(self) -> bool:
        return self._ended or self._awaits_commit

    def tell(self) -> int:
        return self._position

    loc = property(tell)

    @property
    def version_id(self) -> str | None:
        return self.written.version_id if hasattr(self, "written") else None

    @property
    def details(self) -> Any:
        return self.fs.info(self.path)

    def info(self) -> Any:
        raise ValueError("a file that is being written has no info yet")

    def flush(self, force: bool = False) -> None:
        """With `force`, it is the last write."""
        if not self.forced:
            self._check_open()
        if force:
            self.forced = True
            self.close()

    def close(self) -> None:
        if self.autocommit or self._failure:
            super().close()
        else:
            self._awaits_commit = True

    def commit(self) -> None:
        super().close()

    def discard(self) -> None:
        self.abort()

    def _check_open(self) -> bool:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return True
