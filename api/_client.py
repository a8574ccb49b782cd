"""The client: every public operation, with its contract."""

import functools
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from warmfs._files import version_pin
from warmfs._files.decoding import DecompressingReader, TextReader, decoded
from warmfs._files.modes import parse_mode
from warmfs._files.reader import BinaryReader
from warmfs._files.typed import ReadBinary, ReadText, WriteBinary, WriteText
from warmfs._files.writer import BinaryWriter, TextWriter, check_bytes, open_binary_writer, open_writer
from warmfs._locator import Locator, Overrides
from warmfs._ops import copying, describing, folders, listing, prefetching, reading, removing
from warmfs._ops.local_copy import local_path
from warmfs._ops.read_many import read_many
from warmfs._ops.sync.running import Sync
from warmfs._runtime import Config, ResolvedUri, Runtime
from warmfs._serve.endpoint import Endpoint
from warmfs.cache.task import CancelToken
from warmfs.core.errors import InvalidArgumentError, NotDirectoryError, NotFoundError
from warmfs.core.file_info import Attributes, FileInfo
from warmfs.core.metrics import Metrics
from warmfs.core.uri import UriLike
from warmfs.registry.options import OptionInfo
from warmfs.registry.plugin import FileSystem
from warmfs.registry.schemes import Registry, parse_scheme
from warmfs.registry.settings import Explicit, Settings

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# Clients that have been pickled or unpickled, by identity, so that all copies in one process are one client.
_clients: weakref.WeakValueDictionary[bytes, "Client"] = weakref.WeakValueDictionary()
_recently_unpickled: deque["Client"] = deque(maxlen=8)  # kept alive, so that a worker's next task finds the cache


class Client:
    """Owns a registry, options, caches and threads. Any thread may use it, and so may a forked child.

    `options` apply to the whole client, and `scopes` maps a scheme or URI prefix to its own options. A URI may also
    be a bare path or an `os.PathLike`, which is a local file. InvalidArgumentError for an unknown option or a wrong
    value, in the arguments, the configuration file or the environment.

    It pickles as its registrations and the options set in code, secrets included. All copies that are unpickled in
    one process are one client, with the newest configuration.
    """

    def __init__(self, scopes: Mapping[str, Mapping[str, Any]] | None = None, /, **options: Any) -> None:
        if not isinstance(scopes, Mapping | None) or not all(isinstance(it, Mapping) for it in (scopes or {}).values()):
            raise InvalidArgumentError('scopes must map each scope to its options, as in {"s3": {"region": ...}}')
        registry = Registry()
        settings = Settings.load(registry)
        for scope, scoped in (*(scopes or {}).items(), (None, options)):
            settings = settings.updated(registry, scope, scoped, defer_unknown_scheme=True)
        self._attach(Runtime(Config(registry, settings)), os.urandom(16))

    def _attach(self, runtime: Runtime, identity: bytes) -> None:
        self._runtime, self._locate, self._id = runtime, Locator(runtime), identity
        self._base: Client | None = None  # the client that this one is a view of

    def _view(self, overrides: Overrides) -> "Client":
        """This client with further options on top. The two share everything else."""
        view = Client.__new__(Client)
        view._attach(self._runtime, self._id)
        view._locate, view._base = Locator(self._runtime, overrides), self._base or self
        return view

    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: ReadBinary = ...,
        *,
        encoding: None = ...,
        errors: None = ...,
        newline: None = ...,
        compression: None = ...,
        **per_file_options: Any,
    ) -> BinaryReader: ...
    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: ReadBinary = ...,
        *,
        encoding: None = ...,
        errors: None = ...,
        newline: None = ...,
        compression: str | None,
        **per_file_options: Any,
    ) -> BinaryReader | DecompressingReader: ...
    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: WriteBinary,
        *,
        encoding: None = ...,
        errors: None = ...,
        newline: None = ...,
        compression: str | None = ...,
        **per_file_options: Any,
    ) -> BinaryWriter: ...
    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: ReadText,
        *,
        encoding: str | None = ...,
        errors: str | None = ...,
        newline: str | None = ...,
        compression: str | None = ...,
        **per_file_options: Any,
    ) -> TextReader: ...
    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: WriteText,
        *,
        encoding: str | None = ...,
        errors: str | None = ...,
        newline: str | None = ...,
        compression: str | None = ...,
        **per_file_options: Any,
    ) -> TextWriter: ...
    @overload
    def open(
        self,
        /,
        uri: UriLike,
        mode: str,
        *,
        encoding: str | None = ...,
        errors: str | None = ...,
        newline: str | None = ...,
        compression: str | None = ...,
        **per_file_options: Any,
    ) -> Any: ...
    def open(
        self,
        /,
        uri: UriLike,
        mode: str = "rb",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        compression: str | None = None,
        **per_file_options: Any,
    ) -> Any:
        """Opens a file, as the built-in `open` does. Text is UTF-8 by default.

        A file opened "rb" reads one version, and has a thread-safe `pread(offset, size)`. A later read raises
        FileChangedError if that version is gone. `compression` is None, "infer" (from the name), "gzip", "bz2",
        "xz" or "zstd". Raises NotFoundError, IsDirectoryError, or InvalidArgumentError for a wrong argument or option.
        Reading compressed data that is damaged or cut short raises DataLossError. A file that is open for reading has
        `info`, and the option `version_id` opens an old version.

        In modes w, x and a the file appears, whole, at `close`. An exception in the `with` block, or dropping the
        handle unclosed, leaves the old file. Mode x raises AlreadyExistsError, here or at `close`. Mode a raises
        FileChangedError at `close` if the file changed meanwhile, and so does any write if the file is not at the
        option `if_version`.
        """
        locate = self._locate.including(uri)
        file = locate(uri, per_file_options)
        parsed = parse_mode(mode, encoding, errors, newline, compression, file.remote.uri)
        if parsed.action != "r":
            return open_writer(self._runtime, file, parsed)
        return decoded(self._open_reader(file.to_read(), locate.options_for(file.scheme, per_file_options)), parsed)

    def _open_reader(
        self, file: ResolvedUri, options: Mapping[str, Any], kind: type[BinaryReader] = BinaryReader
    ) -> BinaryReader:
        unpickle = functools.partial(_unpickle_reader, self, file.address, file.remote.uri, options, kind=kind)
        return kind(version_pin.VersionPin(self._runtime, lambda: file), file.remote.uri, unpickle)

    def read(self, uri: UriLike, offset: int = 0, size: int | None = None) -> bytes:
        """`size` bytes of one version from `offset`, or with None all the rest; fewer only at the end of the file.

        OutOfRangeError if a positive `size` starts at or past the end. InvalidArgumentError for a negative number.
        """
        if size is not None:
            return self.read_ranges(uri, [(offset, size)])[0]
        return reading.to_end(offset).run(self._runtime, self._locate(uri))

    def read_ranges(self, uri: UriLike, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """The bytes of each `(offset, size)`, in the order given, all of one version. Errors are as for `read`.

        Nearby ranges share a request, and the rest are fetched in parallel.
        """
        checked, file = reading.checked_ranges(ranges), self._locate(uri)
        read = reading.of_ranges(file.remote.uri, checked)
        return read.run(self._runtime, file) if read else [b""] * len(checked)

    def read_many(self, uris: UriLike | Iterable[UriLike]) -> Iterator[bytes]:
        """The bytes of each file, in order, while those that follow are fetched in parallel, within the budget.

        `uris` may be lazy or endless: it is taken from at most 64 items ahead. An error is raised in its file's turn.
        """
        return read_many(self._locate, uris)

    def prefetch(self, uris: UriLike | Iterable[UriLike]) -> None:
        """Brings whole files into the cache, in parallel, and waits for them. A lone string or path is one URI.

        A folder stands for all the files below it, and a glob for its matches; a name that exists is no glob.
        What does not fit the cache is evicted again. The first error is raised.
        """
        prefetching.prefetch(self._locate, uris, CancelToken())

    def write(self, /, uri: UriLike, data: "ReadableBuffer", **per_file_options: Any) -> FileInfo:
        """Makes or replaces a file, all or nothing. InvalidArgumentError unless `data` is bytes-like.

        It returns what the store's reply says of the new file, which may lack a time or a version. With `if_version`,
        it raises FileChangedError and writes nothing unless the file is at that version.
        """
        check_bytes(data)
        with open_binary_writer(self._runtime, self._locate(uri, per_file_options)) as file:
            file.write(data)
        return file.written

    def attributes(self, uri: UriLike) -> Attributes:
        """A file's content type and metadata, never cached. UnsupportedError if its store keeps none."""
        return describing.attributes(self._locate(uri))

    def versions(self, uri: UriLike) -> list[FileInfo]:
        """The versions that the store keeps of a file, newest first, even if it has been removed since.

        Give one's `version_id` to `open` or `copy`. Raises NotFoundError or UnsupportedError.
        """
        return describing.versions(self._locate(uri))

    def sign(self, uri: UriLike, *, expires: str | float | timedelta = "1h", method: str = "GET") -> str:
        """A URL with which anyone can "GET" or "PUT" this file, for up to 7 days. It is a secret.

        UnsupportedError if the store, or these credentials, cannot sign one.
        """
        return describing.sign(self._locate(uri), expires, method)

    def stat(self, uri: UriLike) -> FileInfo:
        """Describes a file or folder, as of at most `stat_max_age` ago. NotFoundError if there is neither."""
        return version_pin.stat(self._runtime, self._locate(uri))

    def exists(self, uri: UriLike) -> bool:
        """Whether there is a file or folder. A refusal or an outage is raised, never taken for False."""
        return self._stat_if_there(uri) is not None

    def isfile(self, uri: UriLike) -> bool:
        """Whether there is a file. Errors are as for `exists`."""
        return (info := self._stat_if_there(uri)) is not None and not info.is_dir

    def isdir(self, uri: UriLike) -> bool:
        """Whether there is a folder. Errors are as for `exists`."""
        return (info := self._stat_if_there(uri)) is not None and info.is_dir

    def _stat_if_there(self, uri: UriLike) -> FileInfo | None:
        try:
            return self.stat(uri)
        except (NotFoundError, NotDirectoryError):
            return None

    def listdir(self, uri: UriLike) -> list[str]:
        """The sorted bare names in a folder, never cached. Raises NotFoundError or NotDirectoryError."""
        return listing.listdir(self._locate.including(uri), uri)

    def scandir(self, uri: UriLike, *, recursive: bool = False) -> Iterator[tuple[str, FileInfo]]:
        """The full URI and the info of each file and folder in a folder, lazily, in the store's order.

        With `recursive` it goes to any depth, a folder before its contents, and follows no link. Errors are as for
        `listdir`, and are raised as the entries are taken.
        """
        return listing.scandir(self._locate.including(uri), self._locate(uri).address, recursive)

    def walk(self, uri: UriLike) -> Iterator[tuple[str, list[str], list[str]]]:
        """As `os.walk`, top down and with sorted names, but errors are raised. Links are listed and not followed."""
        self._locate(uri)  # a wrong URI is refused now, though nothing is listed until the first step
        return listing.walk(self._locate.including(uri), uri)

    def glob(self, pattern: UriLike) -> list[str]:
        """The sorted full URIs of the files and folders that match. A listing that fails is raised.

        `*`, `?` and `[...]` match within a name, dot files included, and `**` any number of folders. A final "/"
        matches only folders. InvalidArgumentError for a pattern of more than 4,096 characters.
        """
        return listing.glob(self._locate.including(pattern), pattern)

    def mkdir(self, uri: UriLike) -> None:
        """Makes a folder; on an object store, that writes nothing. Raises AlreadyExistsError or NotFoundError."""
        folders.mkdir(self._locate(uri))

    def makedirs(self, uri: UriLike, *, exist_ok: bool = False) -> None:
        """Makes a folder and its parents. AlreadyExistsError for a file, and for a folder unless `exist_ok`."""
        folders.makedirs(self._locate.including(uri), self._locate(uri), exist_ok)

    def remove(self, uri: UriLike) -> None:
        """Removes a file or a link. Raises NotFoundError or IsDirectoryError."""
        removing.remove(self._runtime, self._locate(uri))

    def rmdir(self, uri: UriLike) -> None:
        """Removes an empty folder. Raises NotFoundError, NotDirectoryError, or FailedPreconditionError if not empty."""
        folders.rmdir(self._locate(uri))

    def rmtree(self, uri: UriLike) -> None:
        """Removes a folder and all in it, following no link. It raises the first error, at the end or at an outage.

        Raises NotFoundError or NotDirectoryError, and InvalidArgumentError for the root of a whole store or, except
        on an object store, a path that ends in "." or "..".
        """
        removing.rmtree(self._locate.including(uri), self._locate(uri))

    def copy(self, /, src: UriLike, dst: UriLike, **per_file_options: Any) -> None:
        """Copies one file to exactly `dst`, replacing it, all or nothing. The schemes may differ.

        Raises NotFoundError or IsDirectoryError. Copying a file onto itself leaves it as it is, but for the
        `content_type` or `metadata` given. `version_id` is for the source, and the other options for the copy.
        """
        if per_file_options:
            copying.copy_with_options(self._locate, src, dst, per_file_options)
        else:
            copying.copy(self._runtime, self._locate(src), self._locate(dst))

    def rename(self, src: UriLike, dst: UriLike) -> None:
        """Moves one file as `copy` would copy it. On an object store, or between stores, that is not atomic."""
        copying.rename(self._runtime, self._locate(src), self._locate(dst))

    def sync(self, src: UriLike, dst: UriLike, *, delete: bool = False) -> None:
        """Makes the folder `dst` hold what the folder `src` does, copying in parallel only the files that differ.

        It is safe to interrupt and repeat. With `delete`, what `src` lacks is removed from `dst`, unless a listing or
        a copy failed. It copies all that it can, and then raises the first error. Raises NotFoundError or
        NotDirectoryError for `src`, and InvalidArgumentError if one folder lies in the other.
        """
        Sync(self._locate, src, dst, delete, CancelToken()).run()

    def local_path(self, uri: UriLike) -> AbstractContextManager[Path]:
        """For a `with` block: a read-only local file that holds one version, and has the same suffix.

        With `cache_dir` it is kept there, and downloaded once for all processes; else it is temporary. A local file
        is given as it is. ResourceExhaustedError if it is larger than `disk_max_bytes` or the free space.
        """
        return local_path(self._runtime, self._locate(uri))

    def serve(self, *uris: UriLike, host: str = "127.0.0.1", port: int = 0) -> Endpoint:
        """Starts a read-only S3 endpoint over the cache, for a `with` block. Port 0 is any free one.

        Each URI is a folder, and becomes a bucket: "NAME=URI", or by default named as its own bucket or folder. Only
        requests that are signed with the endpoint's own keys are let in. UnsupportedError without the extra `serve`.
        """
        return Endpoint(self._locate, uris, host, port)

    def invalidate(self, uri: UriLike | None = None) -> None:
        """Forgets what is cached about a URI and all below it, or with None about everything, in memory and on disk."""
        self._runtime.invalidate(None if uri is None else self._locate(uri))

    def register(self, scheme: str, plugin: type[FileSystem], *, replace: bool = False) -> None:
        """Makes a plugin class serve a scheme, for this client. Open handles keep the plugin that they have.

        AlreadyExistsError if the scheme is taken, unless `replace`. InvalidArgumentError for a malformed scheme or
        a class that lacks a required operation.
        """
        self._runtime.change(
            lambda old: old._replace(registry=old.registry.with_plugin(scheme, plugin, replace=replace))
        )
        if replace:
            self._runtime.forget_below(parse_scheme(scheme))

    def unregister(self, scheme: str) -> None:
        """Removes a scheme from this client. UnsupportedError if it is unknown."""
        self._runtime.change(lambda old: old._replace(registry=old.registry.without(scheme)))
        self._runtime.forget_below(parse_scheme(scheme))

    def schemes(self) -> list[str]:
        """The schemes that have a plugin, sorted."""
        return self._runtime.config.registry.schemes()

    def configure(self, scope: str | None = None, /, **options: Any) -> None:
        """Sets options for the client, a scheme or a URI prefix: all of them, or on InvalidArgumentError none.

        `warmfs.UNSET` removes a setting. Open handles go on working.
        """
        self._runtime.change(lambda old: old._replace(settings=old.settings.updated(old.registry, scope, options)))

    def get_option(self, name: str, scope: str | None = None) -> Any:
        """An option's value in a scope. InvalidArgumentError if there is no such option."""
        registry, settings, _ = self._runtime.config
        return settings.value(registry, name, scope)

    def list_options(self, scope: str | None = None) -> dict[str, OptionInfo]:
        """Every option of a scope, with its value and source. Secrets are masked."""
        registry, settings, _ = self._runtime.config
        return settings.describe(registry, scope)

    def metrics(self) -> Metrics:
        """A frozen snapshot of the counts since this client was made, or since the last fork."""
        return self._runtime.metrics()

    def close(self) -> None:
        """Frees the caches, connections and threads. Later reads and writes raise FailedPreconditionError."""
        if _clients.get(self._id) is self:
            _clients.pop(self._id, None)
        self._runtime.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<warmfs.Client{' (closed)' * self._runtime.closed}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._runtime.closed:
            _clients.setdefault(self._id, self._base or self)
        registry, settings, revision = self._runtime.config
        return _unpickle_client, (self._id, registry, settings.explicit, revision)


def _unpickle_client(identity: bytes, registry: Registry, explicit: Explicit, revision: int) -> Client:
    if (client := _clients.get(identity)) is None:
        copy = Client.__new__(Client)
        settings = Settings.load(registry).with_explicit(explicit)
        copy._attach(Runtime(Config(registry, settings, revision)), identity)
        client = _clients.setdefault(identity, copy)
        _recently_unpickled.append(client)

    def newest(old: Config) -> Config:
        return Config(registry, old.settings.with_explicit(explicit), revision) if revision > old.revision else old

    client._runtime.change(newest)
    return client


def _unpickle_reader(
    client: Client,
    uri: str,
    name: str,
    options: Mapping[str, Any],
    info: FileInfo,
    position: int,
    kind: type[BinaryReader] = BinaryReader,
) -> BinaryReader:
    runtime = client._runtime
    version = version_pin.VersionPin(runtime, lambda: runtime.locate(uri, options, per_file_only=False).to_read(), info)
    return kind(version, name, functools.partial(_unpickle_reader, client, uri, name, options, kind=kind), position)
