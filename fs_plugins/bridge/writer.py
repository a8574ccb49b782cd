"""All-or-nothing writes on filesystems that write in place."""

import contextlib
import posixpath
import secrets
import tempfile
from collections.abc import Callable

from warmfs.core.errors import IsDirectoryError, NotDirectoryError
from warmfs.fs_plugins.bridge.session import Session


class StagedWriter:
    """Gathers the bytes in a local temporary file, so that it holds no connection and the upload can be retried.

    `request(action)` runs one retried action on a session.
    """

    def __init__(self, request: Callable[[Callable[[Session], None]], None], name: str, *, exclusive: bool) -> None:
        self._request, self._name, self._exclusive = request, name, exclusive
        self._staged: str | None = None  # the sibling file, from when it may exist
        self._sent = False  # the request that publishes the file, whose reply may have been lost
        request(self._check)
        # Unbuffered, or a forked child would flush a second copy of the buffer into it.
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by commit or abort)

    def write(self, data: bytes, /) -> None:
        view = memoryview(data)
        while view:
            view = view[self._spool.write(view) :]

    def commit(self) -> None:
        self._request(self._upload)
        if self._staged:
            self._request(self._publish)
            self._staged = None
        self._spool.close()

    def abort(self) -> None:
        self._spool.close()
        if staged := self._staged:
            self._staged = None
            with contextlib.suppress(FileNotFoundError):
                self._request(lambda session: session.remove(staged))

    def _check(self, session: Session) -> None:
        if not self._exclusive:
            self._name = session.resolve(self._name)
        old = session.find(self._name)
        if old and old.is_dir and not self._exclusive:
            raise IsDirectoryError("it is a folder")
        if not old and session.has_folders and not session.info(posixpath.dirname(self._name)).is_dir:
            raise NotDirectoryError("its parent is a file")

    def _upload(self, session: Session) -> None:
        if session.renames:
            folder = posixpath.dirname(self._name)
            self._staged = self._staged or posixpath.join(folder, f".warmfs-{secrets.token_hex(8)}.tmp")
        elif self._exclusive:
            session.require_absent(self._name)
        self._spool.seek(0)
        session.upload(self._spool, self._staged or self._name, like=self._name)

    def _publish(self, session: Session) -> None:
        assert self._staged
        if self._sent and not session.find(self._staged) and session.find(self._name):
            return
        self._sent = True
        session.move(self._staged, self._name, replace=not self._exclusive)
