"""What a client owns: its configuration, plugin instances, caches and threads."""

import contextlib
import importlib
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from warmfs._leftovers import leftovers
from warmfs.cache.engine import Engine
from warmfs.cache.fetch.scheduler import CallerScheduler, Scheduler
from warmfs.cache.read_options import Purpose, ReadOptions
from warmfs.cache.tier import NO_TIER, Tier
from warmfs.core.abilities import Ability
from warmfs.core.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError
from warmfs.core.metrics import Metrics, Recorder
from warmfs.core.process import forking
from warmfs.core.sync import threads
from warmfs.core.sync.executor import Executor
from warmfs.core.sync.slots import Slots
from warmfs.core.uri import UriLike, is_below, split_uri, split_warm_path
from warmfs.registry.dispatch.old_version import OldVersionHandle
from warmfs.registry.dispatch.plugin_handle import PluginHandle
from warmfs.registry.dispatch.remote_file import RemoteFile
from warmfs.registry.options.core import ClientOptions, ScopedOptions
from warmfs.registry.retry import Context
from warmfs.registry.schemes import Registry
from warmfs.registry.settings import Resolved, Settings
from warmfs.registry.throttling import Throttles

_MOST_PLUGINS = 256  # per-file options could otherwise make one for each open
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
    purpose: Purpose = "read"

    @property
    def address(self) -> str:
        """The full URI, secrets included."""
        return f"{self.scheme}://{self.remote.path}"

    def to_read(self) -> "ResolvedUri":
        """The file itself, or the old version of it that the options name."""
        if self.options.if_version is not None:
            raise InvalidArgumentError(f"{self.remote.uri}: 'if_version' is for writing; to read, give 'version_id'")
        if (version_id := self.options.version_id) is None:
            return self
        remote = self.remote
        remote.require(Ability.OLD_VERSIONS, "old versions")
        if not version_id.strip():
            raise InvalidArgumentError(f"{remote.uri}: the option 'version_id' is empty", filename=remote.uri)
        return self._replace(remote=RemoteFile(OldVersionHandle(remote.handle, version_id.strip()), remote.path))

    @property
    def read_options(self) -> ReadOptions:
        options = self.options
        return ReadOptions(
            options.stat_max_age, options.immutable, options.readahead, options.permission_max_age, self.purpose
        )


class Runtime:
    """Any thread may call it. Its one lock orders changes of `config`, which readers take without it."""

    def __init__(self, config: Config, executor: Executor = threads.pool) -> None:
        options = config.settings.client
        self.config = config
        self.closed = False
        self.recorder = Recorder()
        self.connections = Slots(options.max_connections)
        self.uploads = Slots(_UPLOAD_SLOTS)
        self._throttles = Throttles()
        self.engine = Engine(Scheduler(self.connections, executor))
        self.engine.configure(options.block_size, options.max_bytes, options.stat_max_entries)
        self.engine.use_tier(self._lower_tier(options))
        self.engine.use_shared_tier(self._shared_tier(options))
        self.direct_engine = Engine(CallerScheduler(self.connections))  # for plugins that are not cacheable
        self._handles: OrderedDict[object, PluginHandle] = OrderedDict()
        self._latest_handle: tuple[Resolved, PluginHandle] | None = None
        self._live_handles: weakref.WeakValueDictionary[int, PluginHandle] = weakref.WeakValueDictionary()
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
            before, options = old.settings.client, new.settings.client
            if (options.shared_cache, options.shared_max_age) != (before.shared_cache, before.shared_max_age):
                self.engine.use_shared_tier(self._shared_tier(options))  # first, since it may refuse the URL
            self.config = new
            if (options.cache_dir, options.disk_max_bytes) != (before.cache_dir, before.disk_max_bytes):
                self.engine.use_tier(self._lower_tier(options))
            if options != before:
                self.connections.resize(options.max_connections)
                self.engine.configure(options.block_size, options.max_bytes, options.stat_max_entries)

    def _lower_tier(self, options: ClientOptions) -> Tier:
        if not (options.cache_dir and options.disk_max_bytes):
            return NO_TIER
        module = forking.delaying_forks(lambda: importlib.import_module("warmfs.cache.disk.tier"))
        folder = os.path.abspath(os.path.expanduser(options.cache_dir.strip()))
        tier: Tier = module.DiskTier(folder, options.disk_max_bytes, self.recorder)
        return tier

    def _shared_tier(self, options: ClientOptions) -> Tier:
        if not options.shared_cache:
            return NO_TIER
        try:
            module = forking.delaying_forks(lambda: importlib.import_module("warmfs.cache.shared.tier"))
        except ImportError as error:
            raise UnsupportedError(f'shared_cache needs {error.name}; run pip install "warmfs[shared]"') from None
        tier: Tier = module.SharedTier(options.shared_cache, options.shared_max_age, self.recorder)
        return tier

    def split(self, uri: UriLike) -> tuple[str, str]:
        """As `split_uri`. A warm:// URL stands for the URI inside it, unless a plugin has taken that scheme."""
        scheme, path = split_uri(uri)
        if scheme == "warm" and not self.config.registry.is_registered(scheme):
            return split_warm_path(path)
        return scheme, path

    def locate(self, uri: UriLike, overrides: Mapping[str, object] = {}, *, per_file_only: bool = True) -> ResolvedUri:
        if self.closed:
            raise FailedPreconditionError("the client is closed")
        scheme, path = self.split(uri)
        if leftovers.under_way:
            leftovers.wait(path)
        registry, settings, _ = self.config
        resolved = settings.resolve(registry, scheme, path, overrides, per_file_only=per_file_only)
        remote = RemoteFile(self._handle_for(resolved), path, settings.scope_finder(registry, scheme))
        return ResolvedUri(remote, resolved.core, scheme)

    def locate_if_ready(
        self, scheme: str, path: str, overrides: Mapping[str, object], *, per_file_only: bool
    ) -> ResolvedUri | None:
        """As `locate`, for a scheme that is loaded. None if it could block."""
        if self.closed or leftovers.under_way:
            return None
        registry, settings, _ = self.config
        resolved = settings.resolve(registry, scheme, path, overrides, per_file_only=per_file_only)
        if not (handle := self._handle_for(resolved)).is_ready:
            return None
        return ResolvedUri(RemoteFile(handle, path, settings.scope_finder(registry, scheme)), resolved.core, scheme)

    def _handle_for(self, resolved: Resolved) -> PluginHandle:
        if (latest := self._latest_handle) and latest[0] is resolved:
            return latest[1]  # hashing the options would show in the cost of a small read
        scheme, core = resolved.scheme, resolved.core
        key = scheme, resolved.plugin, resolved.options, core.timeout, core.retries
        if (handle := self._handles.get(key)) is None:
            shared = self.connections, self.uploads, self.recorder, self.engine.scheduler.executor, self._throttles
            context = Context(scheme, core.timeout, core.retries, *shared)
            handle = self._handles.setdefault(key, PluginHandle(scheme, resolved.plugin, resolved.options, context))
            self._live_handles[id(handle)] = handle
            if len(self._handles) > _MOST_PLUGINS:
                self._handles.popitem(last=False)  # not closed: a handle may still use it
        self._latest_handle = resolved, handle
        return handle

    def forget(self, file: ResolvedUri) -> None:
        """Drops what is cached about one file."""
        if file.remote.handle.kind.cacheable:
            self.engine.forget(file.remote)

    def forget_below(self, scheme: str | None = None, path: str = "") -> None:
        """Drops what memory holds about a path and all below it; with no scheme, everything."""
        self.engine.forget_in_memory(lambda key: scheme in (None, key[0]) and is_below(key[1], path))

    def invalidate(self, top: ResolvedUri | None) -> None:
        """As `forget_below`, and in the lower tier too."""
        if top and not top.remote.handle.kind.cacheable:
            return
        below = top.remote.stat_key if top else ()
        self.forget_below(*below)
        self.engine.tier.forget_matching((lambda label: is_below(label, top.remote.uri)) if top else None)
        self.forget_below(*below)  # with `immutable`, an open may have trusted the tier's record meanwhile

    def metrics(self) -> Metrics:
        engine, memory = self.engine, self.engine.memory
        return self.recorder.snapshot(
            {
                ("lookups_total", "disk", "hit"): 0,
                ("lookups_total", "disk", "miss"): 0,
                ("cached_bytes", "disk"): engine.tier.size(),
                ("lookups_total", "memory", "hit"): memory.hits,
                ("lookups_total", "memory", "miss"): memory.misses,
                ("lookups_total", "stat", "hit"): engine.lookups.hits,
                ("lookups_total", "stat", "miss"): engine.lookups.misses,
                ("evicted_bytes_total", "memory"): memory.evicted,
                ("cached_bytes", "memory"): memory.size if engine.table.cache_enabled else 0,
                ("inflight_bytes",): memory.arriving,
                ("read_bytes_total",): memory.read + self.direct_engine.memory.read,
                ("guessed_bytes_read_total",): memory.guesses_read,
                ("refetched_bytes_total",): engine.services.refetches.size,
                **{("wait_seconds_total", cause): seconds for cause, seconds in engine.services.wait_seconds.items()},
            }
        )

    def close(self) -> None:
        self.closed = True
        with contextlib.ExitStack() as closing:
            closing.callback(threads.pool.end_idle_threads)
            for reference in self._live_handles.valuerefs():
                if handle := reference():
                    closing.callback(handle.close)
            closing.callback(self.direct_engine.close)
            closing.callback(self.engine.close)
