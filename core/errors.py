"""The errors warmfs raises. Each is also the built-in exception that a Python user would catch."""

import errno as errnos
import io
from typing import Any, ClassVar


def printable(text: str) -> str:
    """Text with its control characters escaped, so that a name cannot steer a terminal or forge a log line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Error(OSError):
    """The base of all warmfs errors, and itself the error for a cause that fits no other.

    `code` names the kind, `filename` is the URI less its secrets, and both survive pickling, as `errno` does.
    """

    code: ClassVar[str] = "UNKNOWN"
    _errno: ClassVar[int] = errnos.EIO

    def __init__(self, message: str, *, filename: str | None = None) -> None:
        super().__init__(message)
        self.errno = self._errno
        self.strerror = message
        self.filename = filename

    def __str__(self) -> str:
        message, name = printable(str(self.strerror)), printable(str(self.filename or ""))
        return message if name in message else f"{name}: {message}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.strerror,), {**vars(self), "errno": self.errno, "filename": self.filename}


class NotFoundError(Error, FileNotFoundError):
    """The store said that there is no such file. An outage or a refusal is never reported this way."""

    code = "NOT_FOUND"
    _errno = errnos.ENOENT


class AlreadyExistsError(Error, FileExistsError):
    """The file, folder or scheme to be made is already there."""

    code = "ALREADY_EXISTS"
    _errno = errnos.EEXIST


class PermissionDeniedError(Error, PermissionError):
    """The store refused the credentials, or there were none."""

    code = "PERMISSION_DENIED"
    _errno = errnos.EACCES


class FailedPreconditionError(Error):
    """The file, store or client is not in the state that the call needs."""

    code = "FAILED_PRECONDITION"
    _errno = errnos.EPERM


class FileChangedError(FailedPreconditionError):
    """The file was replaced or removed while in use. Opening it again gives the new one."""

    _errno = errnos.ESTALE


class IsDirectoryError(FailedPreconditionError, IsADirectoryError):
    """The call needs a file, and this is a folder."""

    _errno = errnos.EISDIR


class NotDirectoryError(FailedPreconditionError, NotADirectoryError):
    """The call needs a folder, and this is a file."""

    _errno = errnos.ENOTDIR


class OutOfRangeError(Error, EOFError):
    """The read starts at or past the end of the file."""

    code = "OUT_OF_RANGE"
    _errno = errnos.ERANGE


class InvalidArgumentError(Error, ValueError):
    """An argument, URI or option is wrong, whatever the state of the store."""

    code = "INVALID_ARGUMENT"
    _errno = errnos.EINVAL


class UnsupportedError(Error, io.UnsupportedOperation):
    """The scheme is unknown, its extra is not installed, or its plugin lacks the operation."""

    code = "UNIMPLEMENTED"
    _errno = errnos.ENOTSUP


class UnavailableError(Error):
    """The store kept failing or stayed silent. A plugin raises it to ask for a retry."""

    code = "UNAVAILABLE"
    _errno = errnos.EHOSTUNREACH


class DeclinedError(UnavailableError):
    """The store answered that it cannot serve the request now. It is retried, so callers never see it."""


class ThrottledError(DeclinedError):
    """The store asked for fewer requests, and perhaps for none in the next `retry_after` seconds."""

    retry_after: float | None = None


class ResourceExhaustedError(Error):
    """A disk, a quota or a stated limit is used up."""

    code = "RESOURCE_EXHAUSTED"
    _errno = errnos.ENOSPC


class DataLossError(Error):
    """The store or plugin gave bytes that cannot be right."""

    code = "DATA_LOSS"


_KIND_OF_BUILTIN: dict[type[BaseException] | tuple[type[BaseException], ...], type[Error]] = {
    FileNotFoundError: NotFoundError,
    FileExistsError: AlreadyExistsError,
    PermissionError: PermissionDeniedError,
    IsADirectoryError: IsDirectoryError,
    NotADirectoryError: NotDirectoryError,
    io.UnsupportedOperation: UnsupportedError,
    (ConnectionError, TimeoutError): UnavailableError,
}
_KIND_OF_ERRNO: dict[int | None, type[Error]] = {
    errnos.ENOSPC: ResourceExhaustedError,
    errnos.EDQUOT: ResourceExhaustedError,
    errnos.EMFILE: ResourceExhaustedError,
    errnos.ENFILE: ResourceExhaustedError,
    errnos.EFBIG: ResourceExhaustedError,
    errnos.EROFS: PermissionDeniedError,
    errnos.ENOTEMPTY: FailedPreconditionError,
    errnos.EINVAL: InvalidArgumentError,
    errnos.ENAMETOOLONG: InvalidArgumentError,
    errnos.ENOTSUP: UnsupportedError,
}


def kind_of(error: BaseException) -> type[Error]:
    """The warmfs error class that stands for any exception."""
    if isinstance(error, Error):
        return type(error)
    for builtin, kind in _KIND_OF_BUILTIN.items():
        if isinstance(error, builtin):
            return kind
    return _KIND_OF_ERRNO.get(error.errno, Error) if isinstance(error, OSError) else Error


def cause_of(error: BaseException) -> str:
    """What went wrong, in words, without the file's name."""
    if isinstance(error, OSError):
        return str(error.strerror or error) or type(error).__name__
    return f"{type(error).__name__}: {error}"
