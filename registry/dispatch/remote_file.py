"""One path on one store, and the requests that can be made about it."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from warmfs.core.abilities import Ability
from warmfs.core.errors import Error, FileChangedError, UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.core.source import Body, FileKey, Reason
from warmfs.registry.dispatch.plugin_handle import PluginHandle
from warmfs.registry.dispatch.resuming_body import CHANGED, ResumingBody
from warmfs.registry.plugin import FileSystem
from warmfs.registry.retry import Attempts, Label, label_requests

T = TypeVar("T")


class RemoteFile:
    """The cache's `Source`. Any thread may call it. Its errors name `uri`, which holds no secret."""

    __slots__ = ("_key", "_scope_of", "credentials", "handle", "path", "stat_key", "uri")

    def __init__(self, handle: PluginHandle, path: str, scope_of: Callable[[str], str] = str) -> None:
        """`scope_of` gives equal results for paths that have the same options."""
        self.handle, self.path, self._scope_of = handle, path, scope_of
        self.stat_key, self.credentials = (handle.scheme, path), handle.credentials
        self._key: FileKey | None = None
        self.uri = f"{handle.scheme}://" + handle.call(lambda: handle.plugin.redact(path), path, f"{handle.scheme}://")

    def __repr__(self) -> str:
        return f"RemoteFile({self.uri!r})"

    @property
    def key(self) -> FileKey:
        if self._key is None:
            handle, (site, slash, _) = self.handle, self.uri.partition("://")[2].partition("/")
            store = handle.id if handle.is_ready else self.explained(lambda: handle.id)
            self._key = FileKey(store, self.path, self.uri, (handle.server_id, handle.scheme, site if slash else ""))
        return self._key

    @property
    def abilities(self) -> Ability:
        return self.handle.abilities

    def require(self, ability: Ability, what: str) -> None:
        if ability not in self.abilities:
            message = f"{self.uri}: the {self.handle.scheme} plugin does not offer {what}"
            raise UnsupportedError(message, filename=self.uri)

    def identity(self) -> str | None:
        if Ability.IDENTITY in self.abilities:
            try:
                return self.explained(lambda: self.handle.plugin.identity(self.path))
            except Error:  # a request will report it
                return None
        return None

    def sibling(self, path: str) -> "RemoteFile | None":
        if self._scope_of(path) == self._scope_of(self.path) and self.handle.version_id is None:
            with contextlib.suppress(Error):
                return RemoteFile(self.handle, path, self._scope_of)
        return None

    def list_folder(self) -> Iterator[tuple[str, FileInfo]]:
        folder = self.path[: self.path.rfind("/") + 1]
        return ((folder + name, info) for name, info in RemoteFile(self.handle, folder).scandir())

    def explained(self, action: Callable[[], T]) -> T:
        return self.handle.call(action, self.path, self.uri)

    def call(self, op: str, action: Callable[[FileSystem], T]) -> T:
        """Runs a plugin operation that passes its own requests through `retry`."""
        label_requests(self.handle.context, self._label(op))
        return self.explained(lambda: action(self.handle.plugin))

    def stat(self) -> FileInfo:
        attempts = Attempts(self.handle.context, self._label("stat"))
        return self.call("stat", lambda plugin: attempts.run(lambda: plugin.stat(self.path)))

    def call_from(self, source: "RemoteFile", op: str, action: Callable[[FileSystem], T]) -> T:
        """As `call`, for an operation that has `source` too. Its errors name both."""
        label_requests(self.handle.context, Label(op, both := f"{source.uri} -> {self.uri}", self.key.host))
        try:
            return source.explained(lambda: action(self.handle.plugin))
        except Error as error:
            message = str(error.strerror).replace(self.path, self.uri.partition("://")[2]) if self.path else str(error)
            error.strerror = message if self.uri in message else message.replace(source.uri, both, 1)
            raise

    def call_even_if_closed(self, op: str, action: Callable[[], T]) -> T:
        label_requests(self.handle.context, self._label(op))
        return self.explained(action)

    def scandir(self, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        return self._list(lambda plugin: plugin.scandir(self.path, prefix=prefix))

    def scantree(self, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        hint = {"prefix": prefix} if prefix else {}
        return self._list(lambda plugin: plugin.scantree(self.path, **hint))

    def _list(self, begin: Callable[[FileSystem], Iterable[T]]) -> Iterator[T]:
        entries = self.call("list", lambda plugin: iter(begin(plugin)))
        context, label, advance = self.handle.context, self._label("list"), functools.partial(next, entries, None)
        while True:
            label_requests(context, label)
            if (entry := self.handle.call(advance, self.path, self.uri)) is None:
                return
            yield entry

    def remove_many(self, paths: Sequence[str]) -> list[OSError]:
        """The error for each of these paths, of the same store, that stays."""
        try:
            failures = self.call("remove", lambda plugin: list(plugin.remove_many(paths)))
        except Error as error:
            return [error]
        return [self.handle.explain(error, path, RemoteFile(self.handle, path).uri) for path, error in failures]

    def body(self, offset: int, size: int, known: FileInfo | None, reason: Reason, queued_at: float) -> Body:
        return ResumingBody(self.handle, self.key, offset, size, known, reason, queued_at)

    def stat_request(self, queued_at: float) -> Callable[[], FileInfo]:
        attempts = Attempts(self.handle.context, self._label("stat"), queued_at)
        return lambda: self.call("stat", lambda plugin: attempts.once(lambda: plugin.stat(self.path)))

    def changed(self) -> Exception:
        return self.explain(FileChangedError(CHANGED))

    def explain(self, error: BaseException) -> Exception:
        return self.handle.explain(error, self.path, self.uri)

    def _label(self, op: str) -> Label:
        return Label(op, self.uri, self.key.host)
