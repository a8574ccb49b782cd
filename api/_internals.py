"""What the fsspec adapter, the command line and the conformance suite may use of a client, beyond its public methods.

They reach the runtime, the caches and the file objects only through this module, so those can change without them.
"""

import contextlib
import os
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from warmfs._client import Client
from warmfs._files import compression, version_pin
from warmfs._files.decoding import decoded
from warmfs._files.for_fsspec import FsspecReader as FsspecReader
from warmfs._files.for_fsspec import FsspecWriter as FsspecWriter
from warmfs._files.modes import parse_mode
from warmfs._files.writer import open_writer
from warmfs._locator import Overrides
from warmfs._ops import copying, describing, globbing, listing, paths, reading, removing, tree
from warmfs._ops.sync.running import Sync
from warmfs._ops.walking import Step, Walker
from warmfs._runtime import Config
from warmfs._serve.buckets import split_name
from warmfs._serve.endpoint import Endpoint
from warmfs.cache.task import CancelToken
from warmfs.cache.tier import NO_TIER
from warmfs.core.errors import UnsupportedError
from warmfs.core.file_info import Attributes, FileInfo
from warmfs.core.uri import is_below
from warmfs.fs_plugins._objectstore.bucket_store import BucketStore
from warmfs.fs_plugins._objectstore.objects import Head
from warmfs.registry.options import Options
from warmfs.registry.options.core import FOR_ONE_FILE
from warmfs.registry.options.values import FrozenMapping
from warmfs.registry.plugin import FileSystem
from warmfs.registry.schemes import Registry
from warmfs.registry.settings.checking import table_for

T = TypeVar("T")
Progress = Callable[[int], None]  # is told of each piece's size, for bytes that pass through this process


class Location(NamedTuple):
    """Where a URI leads."""

    address: str  # the full URI, secrets included
    shown: str  # the URI as messages may show it
    scheme: str  # never an alias
    path: str  # as the plugin is given it
    plugin_class: type[FileSystem]


class DiskUsage(NamedTuple):
    files: int  # those cached in part too
    size: int


class ClientInternals:
    """A client, and the operations on it that are not public. Any thread may call it.

    With `overrides`, it and its `client` apply those options, and share the caches and threads of the client given.
    """

    def __init__(self, client: Client, overrides: Overrides | None = None) -> None:
        self.client = client if overrides is None else client._view(overrides)
        self._runtime, self._locate = self.client._runtime, self.client._locate
        self._followed: Config | None = None

    # Configuration

    @property
    def registry(self) -> Registry:
        return self._runtime.config.registry

    def overrides_for(self, scheme: str) -> Mapping[str, Any]:
        return self._locate.options_for(scheme, {})

    def with_options(self, scheme: str, options: Mapping[str, Any]) -> "ClientInternals":
        """With further options for a scheme. Headers add up, so that one file's ACL does not drop the encryption."""
        if not options:
            return self
        shared = self.overrides_for(scheme)
        merged = {**shared, **options}
        if all(isinstance(each.get("upload_headers"), Mapping) for each in (shared, options)):
            merged["upload_headers"] = FrozenMapping({**shared["upload_headers"], **options["upload_headers"]})
        return ClientInternals(self.client, ChainMap({scheme: merged}, cast(Any, self._locate.overrides)))

    def option_names(self, scheme: str, *, for_a_scope: bool = False) -> Collection[str]:
        table = table_for(self.registry, scheme)
        unfit = [
            name
            for name, (owner, _) in table.items()
            if owner == "client" or (owner == "core" and name in FOR_ONE_FILE)
        ]
        return table.keys() - unfit if for_a_scope else table.keys()

    def plugin_options(self, uri: str) -> Options:
        return self._locate(uri).remote.handle.options

    def follow(self, leader: Client, options: Mapping[str, Any]) -> None:
        """Takes on the present plugins and settings of `leader`, with `options` on top. Cheap if nothing changed."""
        if (config := leader._runtime.config) is not self._followed:
            settings = config.settings.updated(config.registry, None, options)
            self._runtime.change(lambda old: old._replace(registry=config.registry, settings=settings))
            self._followed = config

    # URIs and plugins

    def locate(self, uri: str) -> Location:
        """Makes no request. Raises what any call would for a wrong URI or option."""
        resolved = self._locate(uri)
        remote = resolved.remote
        return Location(resolved.address, remote.uri, remote.handle.scheme, remote.path, remote.handle.kind)

    def plugin(self, uri: str) -> FileSystem:
        """The instance that serves a URI."""
        return self._locate(uri).remote.handle.plugin

    def lies_in(self, inner: str, outer: str) -> bool:
        return paths.lies_in(self._locate(inner), self._locate(outer))

    # Stores that have buckets

    def has_buckets(self, uri: str) -> bool:
        return issubclass(self._locate(uri).remote.handle.kind, BucketStore)

    def bucket_and_key(self, uri: str) -> tuple[str, str]:
        location = self._on_bucket(uri, "stat", lambda store, path: store.locate(path))
        return location.bucket, location.key

    def head(self, uri: str) -> tuple[Head, Attributes]:
        """All that the store says now of a file, or of the version that the options name."""
        version_id = self._locate(uri).options.version_id
        return self._on_bucket(uri, "stat", lambda store, path: _with_attributes(store, store.head(path, version_id)))

    def head_of_recent_stat(self, uri: str, info: FileInfo) -> tuple[Head, Attributes] | None:
        """The same, if `info` has just come from such an answer. It makes no request."""
        remote = self._locate(uri).remote
        store = remote.handle.plugin
        head = store.head_of_recent_stat(remote.path, info) if isinstance(store, BucketStore) else None
        return _with_attributes(cast(BucketStore, store), head) if head else None

    def put_marker(self, uri: str) -> FileInfo | None:
        return self._on_bucket(uri, "write", lambda store, path: store.put_marker(path))

    def remove_marker(self, uri: str) -> None:
        self._on_bucket(uri, "remove", lambda store, path: store.delete(path))

    def _on_bucket(self, uri: str, op: str, action: Callable[[BucketStore, str], T]) -> T:
        remote = self._locate(uri).remote
        if not issubclass(remote.handle.kind, BucketStore):
            raise UnsupportedError(f"{remote.uri}: its store has no buckets", filename=remote.uri)
        return remote.call(op, lambda plugin: action(cast(BucketStore, plugin), remote.path))

    # Listing, under the rules of `tree`

    def scan(self, uri: str, max_depth: int | None = None) -> Iterator[tree.Entry]:
        return tree.scan(tree.Folder(self._locate, uri), tree.ToDepth(max_depth) if max_depth else tree.EVERYTHING)

    def walk(self, uri: str, walker: Walker) -> Iterator[Step]:
        return walker.walk(tree.Folder(self._locate, uri))

    def glob(self, pattern: str) -> dict[str, FileInfo]:
        """As `Client.glob`, unsorted, and with each match's info."""
        return globbing.glob(self._locate, pattern)

    def expect(self, uris: Iterable[str], *, continues: bool = False) -> None:
        """Tells readahead the order in which listed files are handed to the program."""
        listing.expect(self._locate, uris, continues=continues)

    # Reading and copying. A read is of the old version that the options name, if they name one.

    def stat(self, uri: str) -> FileInfo:
        return version_pin.stat(self._runtime, self._locate(uri).to_read())

    def attributes(self, uri: str) -> Attributes:
        file = self._locate(uri)
        return self.head(uri)[1] if file.options.version_id else describing.attributes(file)

    def open_for_fsspec(
        self,
        uri: str,
        mode: str,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        compression: str | None = None,
    ) -> tuple[Any, Any]:
        """As `Client.open`. It gives the file, and the FsspecReader or FsspecWriter that it is or lies on."""
        file = self._locate(uri)
        parsed = parse_mode(mode, encoding, errors, newline, compression, file.remote.uri)
        if parsed.action != "r":
            writer = open_writer(self._runtime, file, parsed, FsspecWriter)
            return writer, getattr(writer, "buffer", writer)
        reader = self.client._open_reader(file.to_read(), self.overrides_for(file.scheme), FsspecReader)
        return decoded(reader, parsed), reader

    def read_slice(self, uri: str, start: int, end: int | None) -> bytes:
        """As `data[start:end]`."""
        return reading.of_slice(start, end).run(self._runtime, self._locate(uri).to_read())

    def read_slices(self, uri: str, slices: list[tuple[int, int | None]]) -> list[bytes]:
        """All of one version, as `Client.read_ranges` reads them."""
        return reading.of_slices(slices).run(self._runtime, self._locate(uri).to_read())

    def copy(self, source: str, target: str, progress: Progress) -> None:
        copying.copy(self._runtime, self._locate(source), self._locate(target), progress)

    def move(self, source: str, target: str, progress: Progress) -> None:
        copying.rename(self._runtime, self._locate(source), self._locate(target), progress)

    def plan_sync(self, source: str, target: str, delete: bool) -> Sync:
        return Sync(self._locate, source, target, delete, CancelToken())

    def rmtree(self, uri: str, progress: Progress) -> None:
        """Here, `progress` counts entries."""
        removing.rmtree(self._locate, self._locate(uri), progress)

    def download(self, source: str, local_path: str, progress: Progress) -> None:
        """As `copy`, but the overrides, which are meant for the store, do not apply to the local file."""
        target = self._runtime.locate(os.path.abspath(local_path))
        copying.copy(self._runtime, self._locate(source).to_read(), target, progress)

    # For other programs

    def served_by(self, endpoint: Endpoint) -> dict[str, str]:
        """The URI of each bucket, as messages may show it."""
        return {name: bucket.top.remote.uri for name, bucket in endpoint._buckets.items()}

    def mount(self, uri: str, folder: str, ready: Callable[[], None]) -> None:
        """Returns once the folder is unmounted. An exception, such as that of Ctrl-C, unmounts it."""
        from warmfs import _mount

        _mount.mount(self._locate, uri, folder, ready)

    # The caches

    @property
    def prefetch_width(self) -> int:
        """How many files `Client.prefetch` loads at once."""
        return self._runtime.engine.scheduler.width

    def forget_stats(self, path: str) -> None:
        """Drops the stat results for a `Location.path` and all below it, in every scheme. Blocks stay."""
        self._runtime.engine.forget_stats(lambda key: is_below(key[1], path))

    @property
    def has_disk_cache(self) -> bool:
        return self._runtime.engine.tier is not NO_TIER

    def disk_usage(self) -> DiskUsage:
        files, _, size = self._runtime.engine.tier.census()
        return DiskUsage(files, size)


def _with_attributes(store: BucketStore, head: Head) -> tuple[Head, Attributes]:
    return head, store.attributes_of(head)


def uri_to_serve(argument: str) -> str:
    return split_name(argument)[1]


def serves_compression(name: str) -> bool:
    """Whether `Client.open` takes it, with what is installed."""
    with contextlib.suppress(KeyError, UnsupportedError):
        return bool(compression.library(name))
    return False


def has_wildcards(text: str) -> bool:
    return globbing.WILDCARD.search(text) is not None
