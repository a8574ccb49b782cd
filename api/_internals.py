"""What the fsspec adapter, the command line and the conformance suite may use of a client, beyond its public methods.

They reach the runtime, the caches and the file objects only through this module, so those can change without them.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from warmfs._client import Client
from warmfs._files import compression
from warmfs._files.writer import BinaryWriter
from warmfs._locator import Overrides
from warmfs._ops import copying, globbing, listing, paths, reading, removing, tree
from warmfs._ops.sync.running import Sync
from warmfs._ops.walking import Step, Walker
from warmfs._runtime import Config
from warmfs.cache.task import CancelToken
from warmfs.cache.tier import NO_TIER
from warmfs.core.errors import UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.core.uri import is_below
from warmfs.registry.plugin import FileSystem
from warmfs.registry.schemes import Registry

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

    # Reading and copying

    def read_slice(self, uri: str, start: int, end: int | None) -> bytes:
        """As `data[start:end]`."""
        return reading.of_slice(start, end).run(self._runtime, self._locate(uri))

    def read_slices(self, uri: str, slices: list[tuple[int, int | None]]) -> list[bytes]:
        """All of one version, as `Client.read_ranges` reads them."""
        return reading.of_slices(slices).run(self._runtime, self._locate(uri))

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
        copying.copy(self._runtime, self._locate(source), self._runtime.locate(os.path.abspath(local_path)), progress)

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


def serves_compression(name: str) -> bool:
    """Whether `Client.open` takes it, with what is installed."""
    with contextlib.suppress(KeyError, UnsupportedError):
        return bool(compression.library(name))
    return False


def has_wildcards(text: str) -> bool:
    return globbing.WILDCARD.search(text) is not None


def commit_if_dropped(file: object) -> None:
    """Makes a file that is open for writing appear even if it is never closed. Does nothing to a reader."""
    if isinstance(writer := getattr(file, "buffer", file), BinaryWriter):
        writer.commit_if_dropped = True
