"""Files on this machine. Paths arrive absolute."""

import contextlib
import dataclasses
import errno
import io
import os
import stat
from collections.abc import Iterator

from warmfs.core.errors import FileChangedError, IsDirectoryError, UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins.local.status import describe, version_of
from warmfs.fs_plugins.local.writer import (
    STAGED_NAME,
    Discard,
    StagedFile,
    is_null_device,
    removed_at_exit,
    replaceable,
    require_regular,
)
from warmfs.registry.appending import CheckedAppend
from warmfs.registry.plugin import FileSystem, Reply, Writer

_LARGEST_PAGE = 65_536  # the size that /sys claims for a file is one memory page
_COPY_PIECE = 2**20


class LocalFileSystem(FileSystem):
    """Regular files and folders. Symbolic links are followed, except by `remove` and `rename`."""

    cacheable = False

    def stat(self, path: str) -> FileInfo:
        # A final slash would hide the link, and let rmtree empty the folder that it leads to.
        return dataclasses.replace(describe(os.stat(path)), is_link=os.path.islink(path.rstrip("/")))

    @contextlib.contextmanager
    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> Iterator[Reply]:
        require_regular(os.stat(path))  # merely opening a pipe or a device disturbs it
        with open(path, "rb", buffering=0, opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            require_regular(status)
            if _is_generated(file, status):
                file.seek(0)
                yield Reply(info=FileInfo(size=None), offset=0, readinto=file.readinto, whole=True)
                return
            info = describe(status)
            if version is not None and version != info.version:
                raise FileChangedError("the file has changed")
            remaining = max(0, min(size, status.st_size - offset))
            file.seek(min(offset, status.st_size))

            def readinto(view: memoryview) -> int:
                nonlocal remaining
                count = file.readinto(view[:remaining])
                remaining -= count
                if version_of(os.fstat(file.fileno())) != info.version:
                    raise FileChangedError("the file changed while it was read")
                return count

            yield Reply(info=info, offset=offset, readinto=readinto)

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        with os.scandir(path) as entries:
            for entry in entries:
                wanted = entry.name.startswith(prefix) and not STAGED_NAME.fullmatch(entry.name)
                if wanted and (info := _describe_entry(entry)):
                    yield entry.name, dataclasses.replace(info, is_link=True) if entry.is_symlink() else info

    def create(self, path: str, *, exclusive: bool) -> Writer:
        return Discard() if not exclusive and is_null_device(path) else StagedFile(path, exclusive=exclusive)

    def append(self, path: str) -> Writer:
        if is_null_device(path):
            return Discard()
        return CheckedAppend(self, os.path.realpath(path) if os.path.islink(path) else path)  # it may lead nowhere yet

    def remove(self, path: str) -> None:
        _refuse_folder(os.lstat(path))  # unlink's own error differs between systems
        os.unlink(path)

    def mkdir(self, path: str) -> None:
        os.mkdir(path)

    def rmdir(self, path: str) -> None:
        try:
            os.rmdir(path)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            # What a killed writer left is in no listing, so it must not keep a folder that looks empty.
            names = os.listdir(path)
            if not all(map(STAGED_NAME.fullmatch, names)):
                raise
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(path, name))
            os.rmdir(path)

    def copy(self, source: str, target: str) -> None:
        status = os.stat(source)
        require_regular(status)
        if _lead_to_one_file(source, target):
            return
        writer = self.create(target, exclusive=False)
        try:
            with removed_at_exit(writer), self.stream(source, 0, status.st_size, version=version_of(status)) as reply:
                assert reply.readinto
                view = memoryview(bytearray(_COPY_PIECE))
                while count := reply.readinto(view):
                    writer.write(bytes(view[:count]))
            writer.commit()
        except BaseException:
            writer.abort()
            raise

    def rename(self, source: str, target: str) -> None:
        status = os.lstat(source)
        _refuse_folder(status)
        # A link must not take the place of the file that it leads to. Two names of one inode are left to the system,
        # which keeps both, or changes the letter case where that is ignored.
        if _lead_to_one_file(source, target) and not os.path.samestat(status, os.lstat(target)):
            return
        replaceable(target)
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno == errno.EXDEV:
                raise UnsupportedError("a file cannot be renamed onto another device") from None
            raise

    @property
    def store_id(self) -> str:
        return "file"


def _describe_entry(entry: os.DirEntry[str]) -> FileInfo | None:
    """None if the entry has been removed since it was listed."""
    try:
        return describe(entry.stat())
    except OSError:
        # A link that leads nowhere is still a name in the folder, as is an entry that may not be examined.
        if entry.is_symlink():
            return FileInfo(size=None)
    try:
        return describe(entry.stat(follow_symlinks=False))
    except FileNotFoundError:
        return None
    except PermissionError:
        return FileInfo(size=None, is_dir=entry.is_dir())


def _refuse_folder(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsDirectoryError("it is a folder")


def _lead_to_one_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # a pipe may have taken the file's place


def _is_generated(file: io.FileIO, status: os.stat_result) -> bool:
    """Whether the file is made as it is read and its size means nothing, as in /proc and /sys."""
    if status.st_size > _LARGEST_PAGE or getattr(status, "st_blocks", None) != 0:
        return False
    length = len(file.read(status.st_size + 1))
    return length != status.st_size and version_of(os.fstat(file.fileno())) == version_of(status)
