"""What a client owns: its configuration, plugin instances, caches and threads."""

import contextlib
import importlib
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from warmfs._leftovers import leftovers
from warmfs.cache.engine import Engine
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.memory.blocks import FileKey
from warmfs.cache.stat_cache import StatCache
from warmfs.core.errors import FailedPreconditionError
from warmfs.core.metrics import Metrics, Recorder
from warmfs.core.process import forking
from warmfs.core.sync.slots import Slots
from warmfs.core.uri import UriLike, is_below, split_uri
from warmfs.registry.dispatch.plugin_handle import PluginHandle
from warmfs.registry.dispatch.remote_file import RemoteFile
from warmfs.registry.options.core import ClientOptions, ScopedOptions
from warmfs.registry.retry import Context
from warmfs.registry.schemes import Registry
from warmfs.registry.settings import Resolved, Settings

if TYPE_CHECKING:
    from warmfs.cache.disk.tier import DiskTier

_MOST_STORES = 256  # per-file options could otherwise make one for each open
_UPLOAD_SLOTS = 12  # parts of 8 MiB: enough to fill 8 Gbit/s, in under 100 MiB


class Config(NamedTuple):
    registry: Registry
    settings: Settings
    revision: int = 0  # grows with each change, so that the newest of a client's pickles wins


class ResolvedUri(NamedTuple):
    """A URI, resolved."""

    remote: RemoteFile
    options: ScopedOptions
    scheme: str  # as the user spelt it, which may be an alias

    @property
    def address(self) -> str:
        """The full URI, secrets included."""
        return f"{self.scheme}://{self.remote.path}"

    @property
    def key(self) -> tuple[str, str]:
        return self.remote.handle.scheme, self.remote.path

    @property
    def name(self) -> FileKey:
        target = self.remote
        site, slash, _ = target.uri.partition("://")[2].partition("/")
        store = target.explained(lambda: target.handle.id)
        return FileKey(store, target.path, target.uri, f"{target.handle.scheme}://{site if slash else ''}")


class Runtime:
    """Any thread may call it. Its one lock orders changes of `config`, which readers take without it."""

    def __init__(self, config: Config) -> None:
        options = config.settings.client
        self.config = config
        self.closed = False
        self.recorder = Recorder()
        self.connections = Slots(options.max_connections, overdraft=True)
        self.uploads = Slots(_UPLOAD_SLOTS)
        self.workers = Scheduler(options.max_connections)
        self.engine = Engine(options.block_size, options.max_bytes, self.workers)
        self.engine.use_disk(self._disk_tier(options))
        self.direct_engine = Engine()  # for plugins that are not cacheable
        self.stats = StatCache(options.stat_max_entries, self.recorder)
        self._stores: OrderedDict[object, PluginHandle] = OrderedDict()
        self._live_stores: weakref.WeakValueDictionary[int, PluginHandle] = weakref.WeakValueDictionary()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._changing = threading.RLock()

    def change(self, update: Callable[[Config], Config]) -> None:
        """Swaps in `update(config)`, or changes nothing if that raises."""
        with self._changing:
            old = self.config
            new = update(old)
            if new.revision == old.revision and new is not old:
                new = new._replace(revision=max(time.time_ns(), old.revision + 1))
            self.config = new
            before, options = old.settings.client, new.settings.client
            if options.max_connections != before.max_connections:
                self.connections.resize(options.max_connections)
                self.workers.resize(options.max_connections)
            if options.stat_max_entries != before.stat_max_entries:
                self.stats = StatCache(options.stat_max_entries, self.recorder)
            if (options.cache_dir, options.disk_max_bytes) != (before.cache_dir, before.disk_max_bytes):
                self.engine.use_disk(self._disk_tier(options))
            if options != before:
                self.engine.configure(options.block_size, options.max_bytes)

    def _disk_tier(self, options: ClientOptions) -> "DiskTier | None":
        if not (options.cache_dir and options.disk_max_bytes):
            return None
        module = forking.importing(lambda: importlib.import_module("warmfs.cache.disk.tier"))  # loads the hash library
        folder = os.path.abspath(os.path.expanduser(options.cache_dir.strip()))
        tier: DiskTier = module.DiskTier(folder, options.disk_max_bytes, self.recorder)
        return tier

    def locate(self, uri: UriLike, overrides: Mapping[str, object] = {}, *, per_file_only: bool = True) -> ResolvedUri:
        if self.closed:
            raise FailedPreconditionError("the client is closed")
        if leftovers.under_way:
            leftovers.wait()
        scheme, path = split_uri(uri)
        registry, settings, _ = self.config
        resolved = settings.resolve(registry, scheme, path, overrides, per_file_only=per_file_only)
        return ResolvedUri(RemoteFile(self._store_for(resolved), path), resolved.core, scheme)

    def _store_for(self, resolved: Resolved) -> PluginHandle:
        scheme, core = resolved.scheme, resolved.core
        key = scheme, resolved.plugin, resolved.options, core.timeout, core.retries
        if (store := self._stores.get(key)) is None:
            context = Context(scheme, core.timeout, core.retries, self.connections, self.uploads, self.recorder)
            store = self._stores.setdefault(key, PluginHandle(scheme, resolved.plugin, resolved.options, context))
            self._live_stores[id(store)] = store
            if len(self._stores) > _MOST_STORES:
                self._stores.popitem(last=False)  # not closed: a handle may still use it
        return store

    def forget(self, location: ResolvedUri) -> None:
        """Drops what is cached about one file."""
        if location.remote.handle.kind.cacheable:
            self.engine.forget(name := location.name)
            if disk := self.engine.disk:
                disk.forget(name)
            self.stats.delete(location.key)  # last, since with `immutable` the disk's record refills it

    def forget_below(self, scheme: str | None = None, path: str = "") -> None:
        """Drops what memory holds about a path and all below it; with no scheme, everything."""
        prefix = "" if scheme is None else f"{scheme}://"
        self.stats.delete_matching(lambda key: scheme in (None, key[0]) and is_below(key[1], path))
        self.engine.forget_matching(lambda name: name.label.startswith(prefix) and is_below(name.path, path))

    def invalidate(self, location: ResolvedUri | None) -> None:
        """As `forget_below`, and on disk too."""
        if location and not location.remote.handle.kind.cacheable:
            return
        self.forget_below(*location.key if location else ())
        if (disk := self.engine.disk) and location:
            disk.forget_matching(lambda label: is_below(label, location.remote.uri))
        elif disk:
            disk.clear()
        if disk:  # with `immutable`, an open may have trusted the disk's record meanwhile
            self.forget_below(*location.key if location else ())

    def metrics(self) -> Metrics:
        memory, disk = self.engine.memory, self.engine.disk
        return self.recorder.snapshot(
            {
                ("lookups_total", "disk", "hit"): self.engine.disk_hits,
                ("lookups_total", "disk", "miss"): self.engine.disk_misses,
                ("cached_bytes", "disk"): disk.size() if disk else 0,
                ("lookups_total", "memory", "hit"): memory.hits,
                ("lookups_total", "memory", "miss"): memory.misses,
                ("evicted_bytes_total", "memory"): memory.evicted,
                ("cached_bytes", "memory"): memory.size,
                ("inflight_bytes",): memory.reserved,
            }
        )

    def close(self) -> None:
        self.closed = True
        self.workers.close()
        self.stats.clear()
        self.engine.close()
        with contextlib.ExitStack() as closing:
            for reference in self._live_stores.valuerefs():
                if store := reference():
                    closing.callback(store.close)
