"""The contract between warmfs and a filesystem plugin."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from warmfs.core.abilities import Ability
from warmfs.core.errors import (
    DataLossError,
    FileChangedError,
    InvalidArgumentError,
    IsDirectoryError,
    OutOfRangeError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.core.file_info import Attributes, FileInfo, same_file
from warmfs.core.process import signals
from warmfs.registry import options as typed_options
from warmfs.registry.appending import CHANGED, CheckedAppend
from warmfs.registry.retry import Attempts, Context
from warmfs.registry.writer import Writer as Writer

API_VERSION = 1

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, slots=True)
class Reply:
    """A store's answer to `FileSystem.stream`.

    `info` describes the whole file as this very reply saw it, and `offset` is where the bytes really start. Give
    the bytes as `chunks`, or as `readinto`: a function that stores some in a buffer and returns how many, 0 at the
    end. `whole` says that the store sends no ranges, so that the bytes run from 0 to the end of the file.
    """

    info: FileInfo
    offset: int
    chunks: Iterable[bytes] | None = None
    readinto: Callable[[memoryview], int] | None = None
    whole: bool = False

    def __post_init__(self) -> None:
        if (self.chunks is None) == (self.readinto is None):
            raise InvalidArgumentError("a Reply takes either chunks or readinto")


class FileSystem:
    """The base class of plugins. `stat`, and `read` or `stream`, are required; the rest is optional.

    A client makes one instance for each scheme and set of resolved options, again after a fork, and calls it from
    many threads at once. A `path` is all of the URI after "scheme://", unchanged. Raise warmfs errors or built-in
    OSErrors; UnavailableError, ConnectionError and TimeoutError are retried. Only a true "no such file" may be
    reported as not found. The client retries `stat` and `stream`; other operations pass their requests to `retry`.
    """

    Options: ClassVar[type[typed_options.Options]] = typed_options.Options
    """The plugin's options: a nested subclass of `warmfs.Options`."""

    cacheable: ClassVar[bool] = True
    """False for files as near as the cache itself, which then skip both caches."""

    abilities: ClassVar[Ability] = Ability.NONE
    """What the client may rely on, and which of the later members it may call."""

    api_version: ClassVar[int] = API_VERSION
    """The version of this contract that the plugin needs."""

    def __init__(self, scheme: str, options: Any, context: Context) -> None:
        self.scheme = scheme
        self.options = options
        self.context = context

    def stat(self, path: str) -> FileInfo:
        """Describes a file or folder, or raises NotFoundError."""
        raise self._lacks("stat")

    def read(self, path: str, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer only at the end of the file, and b"" or OutOfRangeError past it."""
        if type(self).stream is FileSystem.stream:
            raise self._lacks("read")
        return read_replies(self, path, offset, size)

    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> AbstractContextManager[Reply]:
        """Starts reading `size` bytes, at least 1, from `offset`. Override it to open a file in one round trip.

        `version` is the one that the caller has, for use as a precondition (raise FileChangedError if it fails);
        the caller checks the reply in any case. The reply may start earlier or end sooner than asked. Past the end
        of the file, give a reply with no bytes, or raise OutOfRangeError. The block may be left before all bytes
        are read, and on another thread.
        """
        # Bytes are of one version only if that version was there both before and after they were read.
        before = self.stat(path) if version is None else FileInfo(size=None, version=version)
        if before.is_dir:
            raise IsDirectoryError("it is a folder")
        try:
            data = b"" if before.size is not None and offset >= before.size else self.read(path, offset, size)
        except OutOfRangeError:
            data = b""
        if len(data) > size:
            raise DataLossError(f"the plugin returned {len(data)} bytes when asked for {size}")
        after = self.stat(path)
        if not same_file(before, after):
            raise FileChangedError("the file changed while it was read")
        return contextlib.nullcontext(Reply(info=after, offset=offset, chunks=(data,)))

    def stream_tail(self, path: str, size: int) -> AbstractContextManager[Reply]:
        """As `stream`, for the last `size` bytes. It saves a round trip on formats that are read from their end.

        Only ever a shortcut: if it fails or gives anything else, the file is opened through `stream`.
        """
        raise self._lacks("reading from the end")

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        """A folder's `(name, info)` pairs, lazily, each page fetched through `self.retry`.

        Raises NotFoundError or NotDirectoryError. `prefix` is a hint: names that do not start with it may be left out.
        """
        raise self._lacks("listing")

    def scantree(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        """Everything stored below a folder, as `(relative path, info)`, for a store that lists flat in few requests.

        The entries below one folder must come together, as they do in key order. A folder that is stored in its
        own right (a marker) ends in "/", and the listed folder's own is "". Errors and `prefix` are as for `scandir`.
        """
        raise self._lacks("flat listing")

    def create(self, path: str, *, exclusive: bool) -> Writer:
        """Starts a file that replaces any old one at commit; with `exclusive`, commit raises AlreadyExistsError."""
        raise self._lacks("writing")

    def append(self, path: str) -> Writer:
        """Starts a file that begins with the old bytes, if any. Commit raises FileChangedError if they have changed.

        The default copies them through `create`, and looks at the file again just before the commit.
        """
        return CheckedAppend(self, path)

    def create_if(self, path: str, version: str) -> Writer:
        """With `Ability.CONDITIONAL_WRITES`: as `create`, but commit raises FileChangedError unless the file is there
        at `version`. That error must mean that nothing was written.
        """
        raise self._lacks("conditional writes")

    def remove(self, path: str) -> None:
        """Removes a file or a link. Raises NotFoundError or IsDirectoryError."""
        raise self._lacks("removing")

    def remove_many(self, paths: Sequence[str]) -> Iterator[tuple[str, Exception]]:
        """Removes up to 1,000 entries that a listing gave, and yields `(path, error)` for each that stays.

        A path that ends in "/" is a folder that has been emptied. An entry that is already gone is no error.
        """
        for path in paths:
            try:
                (self.rmdir if path.endswith("/") else self.remove)(path)
            except FileNotFoundError:
                pass
            except Exception as error:
                signals.pass_on(error)
                yield path, error

    def mkdir(self, path: str) -> None:
        """Makes one folder. Raises AlreadyExistsError, or NotFoundError if it needs a parent that is missing."""
        raise self._lacks("making folders")

    def rmdir(self, path: str) -> None:
        """Removes an empty folder. Raises NotFoundError, NotDirectoryError, or OSError with errno ENOTEMPTY."""
        raise self._lacks("removing folders")

    def copy(self, source: str, target: str) -> None:
        """Copies a file on the server, all or nothing. After UnsupportedError, the client streams it instead."""
        raise self._lacks("copying on the server")

    def rename(self, source: str, target: str) -> None:
        """Moves a file on the server, replacing. After UnsupportedError, the client copies and removes instead."""
        raise self._lacks("renaming on the server")

    def versions(self, path: str) -> list[FileInfo]:
        """With `Ability.OLD_VERSIONS`: each version that can be read, newest first, with its `version_id`.

        Raises NotFoundError if there is none.
        """
        raise self._lacks("old versions")

    def stat_version(self, path: str, version_id: str) -> FileInfo:
        """With `Ability.OLD_VERSIONS`: as `stat`. The client retries it."""
        raise self._lacks("old versions")

    def stream_version(self, path: str, version_id: str, offset: int, size: int) -> AbstractContextManager[Reply]:
        """With `Ability.OLD_VERSIONS`: as `stream`. The client retries it."""
        raise self._lacks("old versions")

    def attributes(self, path: str) -> Attributes:
        """With `Ability.ATTRIBUTES`: a file's. Raises NotFoundError or IsDirectoryError."""
        raise self._lacks("attributes")

    def sign(self, path: str, method: str, seconds: int) -> str:
        """With `Ability.SIGNED_URLS`: a URL that lets anyone send "GET" or "PUT" for this file, for so long."""
        raise self._lacks("signed URLs")

    def close(self) -> None:
        """Releases connections. Called when the client closes."""

    def redact(self, path: str) -> str:
        """The path as messages, logs and the disk cache may show it."""
        return path

    @property
    def store_id(self) -> str:
        """Which store this is. Instances with one id must give the same bytes for the same path and version."""
        kind = type(self)
        identity = (self.scheme, kind.__module__, kind.__qualname__, sorted(vars(self.options).items()))
        return hashlib.sha256(ascii(identity).encode()).hexdigest()

    def identity(self, path: str) -> str | None:
        """With `Ability.IDENTITY`: the credentials that were found, and all else that decides who may read `path`.

        It may hold secrets, since only a salted hash of it is stored. None if it cannot be told.
        """
        return None

    def retry(self, call: Callable[[], T]) -> T:
        """Makes one request, `call()`, under the client's retry rules, time-out and connection limit."""
        return Attempts(self.context).run(call)

    def _lacks(self, operation: str) -> UnsupportedError:
        return UnsupportedError(f"the {self.scheme} plugin does not offer {operation}")


def read_replies(plugin: FileSystem, path: str, offset: int, size: int, known: FileInfo | None = None) -> bytes:
    """`read`, by way of `stream`. With `known`, every reply must be of that version."""
    data = bytearray()
    while len(data) < size:
        start = offset + len(data)
        with plugin.stream(path, start, size - len(data)) as reply:
            if known and not same_file(known, reply.info):
                raise FileChangedError(CHANGED)
            if reply.offset > start:
                raise UnavailableError(f"the store sent offset {reply.offset} when asked for {start}")
            piece = b"".join(_chunks_of(reply))[start - reply.offset :]
        data += piece
        if not piece or reply.whole or offset + len(data) == reply.info.size:
            break
    return bytes(data[:size])


def _chunks_of(reply: Reply) -> Iterator[bytes]:
    yield from reply.chunks or ()
    if reply.readinto:
        view = memoryview(bytearray(2**18))
        while count := reply.readinto(view):
            yield bytes(view[:count])
