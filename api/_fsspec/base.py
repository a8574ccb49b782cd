"""The base of the fsspec adapter: its client, its pickling, and the URI that each path stands for."""

import functools
from collections import deque
from typing import Any, ClassVar

from fsspec import AbstractFileSystem
from fsspec.utils import stringify_path

from warmfs._client import Client
from warmfs._default import default_client
from warmfs._fsspec.views import View
from warmfs._internals import ClientInternals, Location
from warmfs._storage_options import translate
from warmfs.core.errors import InvalidArgumentError
from warmfs.registry.options.values import FrozenMapping


class BaseFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """With a `scheme`, a path is a URI less its "scheme://". Without, the path's first segment is the scheme."""

    protocol: ClassVar[Any] = "warm"
    scheme: ClassVar[str | None] = None

    def __init__(self, **storage_options: Any) -> None:
        AbstractFileSystem.__init__(self)  # not that of the async base, which starts fsspec's shared loop
        self._view = View(default_client(), storage_options)
        # On an object store mkdir writes nothing, yet DuckDB lists the folder that it has just made.
        # The next put, copy or removal forgets them, and the store alone answers again.
        self._made_folders: deque[str] = deque(maxlen=1024)
        if self.scheme and storage_options:
            self._location("")  # so that a wrong option is refused now

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self.storage_options, self._view.base)

    @property
    def _internals(self) -> ClientInternals:
        return self._view.internals()

    @property
    def _client(self) -> Client:
        return self._internals.client

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return cls._stripped(stringify_path(path))

    @classmethod
    @functools.lru_cache(maxsize=256)  # one `fsspec.open` asks five times
    def _stripped(cls, path: str) -> str:
        path = str(super()._strip_protocol(path)).lstrip("/")
        if cls.scheme:
            return path
        scheme, slash, rest = path.partition("/")
        if scheme.endswith(":"):  # as in warm://s3://bucket
            scheme, rest = scheme[:-1], rest.removeprefix("/")
        return scheme + slash + (rest.lstrip("/") if scheme == "file" else rest)

    def _uri(self, path: str) -> str:
        path = self._strip_protocol(path)
        if self.scheme:
            return f"{self.scheme}://{path}"
        scheme, _, rest = path.partition("/")
        if len(scheme) < 2:
            raise InvalidArgumentError("a warm:// URL starts with a scheme, as in warm://s3/bucket/key")
        return f"{scheme}://{'/' * (scheme == 'file')}{rest}"

    def _file_options(self, uri: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments of fsspec's `open` as per-file options."""
        scheme = uri.partition(":")[0]
        options = translate(scheme, arguments)
        if "upload_headers" in options:  # an ACL for one file must not drop the filesystem's encryption
            shared = self._internals.overrides_for(scheme).get("upload_headers", {})
            options["upload_headers"] = FrozenMapping({**shared, **options["upload_headers"]})
        return options

    def _location(self, path: str) -> Location:
        return self._internals.locate(self._uri(path))


def _unpickle(kind: type[BaseFileSystem], storage_options: dict[str, Any], client: Client) -> Any:
    if client is default_client():
        return kind(**storage_options)
    filesystem = kind(**storage_options, skip_instance_cache=True)  # the cached one is this process's own
    filesystem._view = View(client, storage_options)
    return filesystem
