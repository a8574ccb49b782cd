"""How the cache sees a remote file. The registry implements this, so that neither imports the other."""

from collections.abc import Callable, Hashable, Iterator
from typing import Literal, NamedTuple, Protocol

from warmfs.core.abilities import Ability
from warmfs.core.file_info import FileInfo

Reason = Literal["demand", "guess", "hedge"]


class FileKey(NamedTuple):
    """Which file, whatever its version. The cache only compares these."""

    store: str
    path: str
    label: str  # the file's address with no secret in it
    host: Hashable = None  # equal for files that share a server, and so its speed and its outages


class RetryLater(BaseException):
    """A try failed, and the same call should be made again after `seconds`. No Exception, so nothing translates it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Body(Protocol):
    """The checked bytes of one range of one version, resumed when cut. One thread at a time may use it.

    `connect` and `readinto` never sleep: they raise RetryLater. The caller must hold a connection slot.
    """

    info: FileInfo  # known after `connect`, as are the rest
    position: int  # in the file, of the next byte
    end: int | None  # where its bytes stop; None at the end of a file of unknown size
    whole: bool  # the store sends no ranges: this body starts at 0 and runs to the end, whatever was asked
    reason: Reason  # under which the next bytes are counted
    latency: float  # seconds that the reply took to begin
    streamed: bool  # False if the bytes had all arrived by then

    def connect(self) -> None:
        """Sends the request, and waits for the start of the reply."""

    def readinto(self, view: memoryview) -> int:
        """Stores at least one byte, or returns 0 at the end of the range or of the file."""

    def close(self) -> None: ...


class Source(Protocol):
    """One remote file. Any thread may call it, and no call here makes a request unless it says so.

    `queued_at` is when the caller began to wait for a slot. Waiting for a failing host counts towards the time-out.
    """

    @property
    def key(self) -> FileKey: ...

    @property
    def stat_key(self) -> tuple[str, str]:
        """The scheme and the path, whatever the credentials."""

    @property
    def credentials(self) -> object:
        """Equal for sources that may share stat results."""

    @property
    def abilities(self) -> Ability: ...

    def identity(self) -> str | None:
        """A secret that is equal, in any process, for sources with the same rights. It may look for credentials."""

    def sibling(self, path: str) -> "Source | None":
        """Another file of the same store, if the same options apply to it."""

    def list_folder(self) -> Iterator[tuple[str, FileInfo]]:
        """The whole paths of what is in this file's folder. It makes requests as it goes."""

    def body(self, offset: int, size: int, known: FileInfo | None, reason: Reason, queued_at: float) -> Body:
        """A read, which raises FileChangedError if the file is not the `known` one.

        With no `known` file, a negative `offset` asks for that many bytes at the end if the store can send them, and
        else for `size` bytes from 0.
        """

    def stat_request(self, queued_at: float) -> Callable[[], FileInfo]:
        """A function that asks the store once each time that it is called, and may raise RetryLater."""

    def changed(self) -> Exception:
        """The error to raise when the cache itself finds that the file has changed."""

    def explain(self, error: BaseException) -> Exception:
        """Any exception as a warmfs error about this file."""
