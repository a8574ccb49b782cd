"""One path on one store, and the requests that can be made about it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from warmfs.core.errors import FileChangedError
from warmfs.core.file_info import Body, FileInfo, Reason
from warmfs.registry.dispatch.plugin_handle import PluginHandle
from warmfs.registry.dispatch.resuming_body import CHANGED, ResumingBody
from warmfs.registry.plugin import FileSystem
from warmfs.registry.retry import Attempts, label_requests

T = TypeVar("T")


class RemoteFile:
    """Any thread may call it. All that it raises is a warmfs error naming `uri`, which holds no secret."""

    __slots__ = ("handle", "path", "uri")

    def __init__(self, handle: PluginHandle, path: str) -> None:
        self.handle = handle
        self.path = path
        self.uri = f"{handle.scheme}://" + handle.call(lambda: handle.plugin.redact(path), path, f"{handle.scheme}://")

    def __repr__(self) -> str:
        return f"RemoteFile({self.uri!r})"

    def explained(self, action: Callable[[], T]) -> T:
        return self.handle.call(action, self.path, self.uri)

    def call(self, op: str, action: Callable[[FileSystem], T]) -> T:
        """Runs a plugin operation that passes its own requests through `retry`."""
        label_requests(self.handle.context, op, self.uri)
        return self.explained(lambda: action(self.handle.plugin))

    def stat(self) -> FileInfo:
        attempts = Attempts(self.handle.context, "stat", self.uri)
        return self.call("stat", lambda plugin: attempts.run(lambda: plugin.stat(self.path)))

    def call_from(self, source: "RemoteFile", op: str, action: Callable[[FileSystem], T]) -> T:
        """As `call`, for an operation that has `source` too. Its errors name both."""
        label_requests(self.handle.context, op, both := f"{source.uri} -> {self.uri}")
        try:
            return source.explained(lambda: action(self.handle.plugin))
        except OSError as error:
            message = str(error.strerror).replace(self.path, self.uri.partition("://")[2]) if self.path else str(error)
            error.strerror = message if self.uri in message else message.replace(source.uri, both, 1)
            raise

    def call_even_if_closed(self, op: str, action: Callable[[], T]) -> T:
        label_requests(self.handle.context, op, self.uri)
        return self.explained(action)

    def scandir(self, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        return self._list(lambda plugin: plugin.scandir(self.path, prefix=prefix))

    def scantree(self) -> Iterator[tuple[str, FileInfo]]:
        return self._list(lambda plugin: plugin.scantree(self.path))

    def _list(self, begin: Callable[[FileSystem], Iterable[T]]) -> Iterator[T]:
        entries = self.call("list", lambda plugin: iter(begin(plugin)))
        while (entry := self.call("list", lambda _: next(entries, None))) is not None:
            yield entry

    def remove_many(self, paths: Sequence[str]) -> list[OSError]:
        """The error for each of these paths, of the same store, that stays."""
        try:
            failures = self.call("remove", lambda plugin: list(plugin.remove_many(paths)))
        except OSError as error:
            return [error]
        return [self.handle.explain(error, path, RemoteFile(self.handle, path).uri) for path, error in failures]

    def fetch(
        self, offset: int, size: int, known: FileInfo | None, reason: Reason, pulse: Callable[[], None] | None = None
    ) -> Body:
        return self.explained(
            lambda: ResumingBody(self.handle, self.path, self.uri, offset, size, known, reason, pulse)
        )

    def changed(self) -> Exception:
        return self.handle.explain(FileChangedError(CHANGED), self.path, self.uri)
