"""The file objects for modes w, x and a. The file appears at `close`, whole, or not at all."""

import contextlib
import functools
import io
import os
import warnings
from typing import TYPE_CHECKING, Any, NoReturn, Self

from warmfs._files import compression
from warmfs._files.modes import Mode
from warmfs._files.typed import BinaryFile
from warmfs._leftovers import ABORT_WAIT_SECONDS, leftovers
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.core.abilities import Ability
from warmfs.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    FileChangedError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnsupportedError,
)
from warmfs.core.file_info import FileInfo
from warmfs.core.sync.cleanup import abort_or_warn
from warmfs.registry import plugin
from warmfs.registry.appending import NOT_AT_VERSION

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_BATCH = 2**18  # smaller writes are gathered, and larger ones are copied or compressed in steps of `_STEP`
_STEP = 2**22


def check_bytes(data: "ReadableBuffer") -> None:
    try:
        memoryview(data).release()
    except TypeError:
        message = f'data must be bytes-like, not {type(data).__name__}; encode text, or use open(uri, "w")'
        raise InvalidArgumentError(message) from None


def open_writer(
    runtime: Runtime, file: ResolvedUri, mode: Mode, kind: "type[BinaryWriter] | None" = None
) -> "BinaryWriter | TextWriter":
    remote, position, version = file.remote, 0, _checked_condition(file, mode)
    compressor = compression.compressor(mode.compression) if mode.compression else None
    if mode.action != "w":
        # Credentials may allow writing and not looking. The commit enforces x in any case.
        with contextlib.suppress(NotFoundError, PermissionDeniedError):
            position = remote.stat().size or 0
            if mode.action == "x":
                raise AlreadyExistsError(f"{remote.uri}: it already exists", filename=remote.uri)
    if mode.action == "a":
        upload = remote.call("write", lambda instance: instance.append(remote.path))
    elif version:
        upload = remote.call("write", lambda instance: instance.create_if(remote.path, version))
    else:
        upload = remote.call("write", lambda instance: instance.create(remote.path, exclusive=mode.action == "x"))
    writer = (kind or BinaryWriter)(runtime, file, upload, f"{mode.action}b", compressor, position)
    if version and mode.action == "a":
        _require_version(runtime, file, writer, version)
    return TextWriter(writer, mode) if mode.encoding else writer


def open_binary_writer(runtime: Runtime, file: ResolvedUri) -> "BinaryWriter":
    writer = open_writer(runtime, file, Mode("w", None, None, None, None))
    assert isinstance(writer, BinaryWriter)
    return writer


def _checked_condition(file: ResolvedUri, mode: Mode) -> str | None:
    """The version that the file must have. Options that the write could not honour are refused."""
    options, uri = file.options, file.remote.uri
    if options.version_id is not None:
        raise InvalidArgumentError(f"{uri}: 'version_id' is for reading; to guard a write, give 'if_version'")
    if options.metadata:  # a plugin that keeps any has an option of its own
        raise UnsupportedError(f"{uri}: its store keeps no metadata", filename=uri)
    if options.if_version is None:
        return None
    if mode.action == "x":
        raise InvalidArgumentError(f"{uri}: mode x needs the file to be missing, so it takes no 'if_version'")
    if (version := options.if_version.strip().strip('"')) in ("", "*"):  # other tools show an ETag in quotes
        raise InvalidArgumentError(f"{uri}: 'if_version' names no version; for a file that must be new, use mode x")
    file.remote.require(Ability.CONDITIONAL_WRITES, "conditional writes")
    return version


def _require_version(runtime: Runtime, file: ResolvedUri, writer: "BinaryWriter", version: str) -> None:
    """An append commits only on the version that it began with, so that is the right one if it is there now."""
    with contextlib.ExitStack() as undo:
        undo.callback(runtime.forget, file)
        undo.callback(writer.abort)
        with contextlib.suppress(NotFoundError):
            if file.remote.stat().version == version:
                undo.pop_all()
                return
        raise FileChangedError(f"{file.remote.uri}: {NOT_AT_VERSION}", filename=file.remote.uri)


class BinaryWriter(BinaryFile):
    """A file in the making, for one thread at a time. `flush` publishes nothing.

    An exception in its `with` block, a failed write, or dropping it unclosed leaves the old file. In a forked
    child it refuses writes, and closing it does nothing.
    """

    written: FileInfo  # known once it is committed
    commit_if_dropped = False
    _ended = True  # until it is fully made, so that the finaliser leaves it alone

    def __init__(
        self, runtime: Runtime, file: ResolvedUri, upload: plugin.Writer, mode: str, compressor: Any, position: int
    ) -> None:
        self.name, self.mode = file.remote.uri, mode
        self._runtime, self._file, self._upload, self._compressor = runtime, file, upload, compressor
        self._position = position
        self._gathered = bytearray()
        self._pid = os.getpid()
        self._failure: BaseException | None = None
        self._claims_seekable = False
        self._ended = False
        leftovers.watch(self)

    @property
    def closed(self) -> bool:
        return self._ended

    @property
    def inherited(self) -> bool:
        return self._pid != os.getpid()

    def writable(self) -> bool:
        return self._check_open()

    def seekable(self) -> bool:
        return self._claims_seekable

    def tell(self) -> int:
        self._check_open()
        return self._position

    def flush(self) -> None:
        self._check_open()

    def write(self, data: "ReadableBuffer", /) -> int:
        self._check_open()
        view = memoryview(data)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        if self.inherited:
            raise FailedPreconditionError(f"{self.name}: only the process that opened it may write", filename=self.name)
        self._check_sound()
        try:
            if len(view) < _BATCH:
                self._gathered += view
            if len(view) >= _BATCH or len(self._gathered) >= _BATCH:
                self._pass_on_gathered()
            for start in range(0, len(view), _STEP) if len(view) >= _BATCH else ():
                self._pass_on(
                    data if type(data) is bytes and len(view) <= _STEP else bytes(view[start : start + _STEP])
                )
        except BaseException as error:
            self._failure = error  # some of the bytes may have gone, so the file can never be right
            raise
        self._position += len(view)
        return len(view)

    def close(self) -> None:
        """Commits the file. If that fails, nothing of it stays, and the error is raised."""
        if self._end():
            self._commit()

    def abort(self) -> None:
        """Closes it, and leaves the old file."""
        if self._end():
            self._abort()

    def dropped(self, *, wait: bool) -> None:
        if not self._end():
            return
        commits = self.commit_if_dropped
        work = leftovers.start(
            self._commit if commits else self._abort,
            self._file.options.timeout if commits else ABORT_WAIT_SECONDS,
            self._file.remote.path,
        )
        if wait:
            work.wait_through_stalls(ABORT_WAIT_SECONDS)
        if not commits:
            warnings.warn(f"{self.name} was never closed, so it has not been written", RuntimeWarning, stacklevel=3)

    def __del__(self) -> None:
        self.dropped(wait=True)

    def __enter__(self) -> Self:
        self._check_open()
        self.commit_if_dropped = False  # only the block's end says whether the file is whole
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def __repr__(self) -> str:
        return f"<warmfs file {self.name!r}, mode {self.mode!r}>"

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise UnsupportedError(f"{self.name}: a file that is being written cannot be pickled", filename=self.name)

    def _check_open(self) -> bool:
        if self._ended:
            raise ValueError("I/O operation on closed file")
        return True

    def _check_sound(self) -> None:
        if self._failure:
            message = f"{self.name}: an earlier write failed, so the file is not written"
            raise FailedPreconditionError(message, filename=self.name) from self._failure

    def _end(self) -> bool:
        """Whether it falls to this call to commit or abort."""
        ended, self._ended = self._ended, True
        return not ended and not self.inherited

    def _pass_on_gathered(self) -> None:
        gathered, self._gathered = bytes(self._gathered), bytearray()
        self._pass_on(gathered)

    def _pass_on(self, data: bytes) -> None:
        self._send(self._compressor.compress(data) if self._compressor else data)

    def _send(self, data: bytes) -> None:
        if data:
            self._file.remote.call("write", lambda _: self._upload.write(data))

    def _commit(self) -> None:
        try:
            self._check_sound()
            self._pass_on_gathered()
            self._send(self._compressor.flush() if self._compressor else b"")
            made = self._file.remote.call("write", lambda _: self._upload.commit())
            # Not a stat, which could describe a later writer's file.
            self.written = made if isinstance(made, FileInfo) else FileInfo(size=self._position)
        except BaseException:
            self._abort()
            raise
        finally:
            with contextlib.suppress(FailedPreconditionError):  # a closed client has nothing to forget
                self._runtime.forget(self._file)  # even a commit that failed may have happened

    def _abort(self) -> None:
        remote = self._file.remote
        abort = functools.partial(remote.call_even_if_closed, "write", self._upload.abort)
        abort_or_warn(abort, self.name, may_be_slow=remote.handle.kind.cacheable)


class TextWriter(io.TextIOWrapper):
    """Unlike a plain TextIOWrapper, it does not commit after an exception or when it is dropped."""

    def __init__(self, writer: BinaryWriter, mode: Mode) -> None:
        self._writer = writer
        writer._claims_seekable = True  # so that a byte order mark is written at position 0, and only there
        try:
            super().__init__(writer, mode.encoding, mode.errors, mode.newline, write_through=True)
        finally:
            writer._claims_seekable = False
        vars(self)["mode"] = mode.action

    def seekable(self) -> bool:
        return False

    def __del__(self) -> None:
        """The writer below has every byte already, and its own finaliser."""

    def __enter__(self) -> Self:
        self._writer.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()  # passes on any text that `reconfigure` made it hold back
        else:
            self._writer.abort()
