"""Which plugin serves which URI scheme."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from warmfs.core.errors import AlreadyExistsError, InvalidArgumentError, UnsupportedError, cause_of
from warmfs.core.process import forking, signals
from warmfs.core.redaction import shown_uri
from warmfs.core.uri import SCHEME
from warmfs.registry.options import Options
from warmfs.registry.plugin import API_VERSION, FileSystem

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "warmfs.plugins"
_BRIDGE_GROUP = "warmfs.bridge"
ALIASES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
_READS = ("read", "stream")


class Registry:
    """The installed plugins, and the changes made to them in code. Immutable, so any thread may use it."""

    def __init__(self, changes: Mapping[str, type[FileSystem] | None] | None = None) -> None:
        self._changes = dict(changes or {})  # None hides an installed plugin, and the bridge
        # Racing threads fill these with equal values.
        self._scanned: Mapping[str, EntryPoint] | None = None
        self._loaded: dict[str, tuple[str, type[FileSystem]]] = {}

    def with_plugin(self, scheme: str, plugin: type[FileSystem], *, replace: bool = False) -> "Registry":
        """A registry in which `plugin` serves `scheme`. AlreadyExistsError if it is taken, unless `replace`."""
        scheme = parse_scheme(scheme)
        _check(plugin)
        if not replace and self._provider(scheme) is not None:
            raise AlreadyExistsError(f"the scheme {scheme!r} is already registered; pass replace=True to replace it")
        return Registry({**self._changes, scheme: plugin})

    def without(self, scheme: str) -> "Registry":
        """A registry that lacks `scheme`. UnsupportedError if this one does too."""
        scheme = parse_scheme(scheme)
        if self._provider(scheme) is None and self._bridge(scheme) is None:
            raise self._unknown(scheme)
        return Registry({**self._changes, scheme: None})

    def schemes(self) -> list[str]:
        """Every scheme that is not bridged, sorted. Imports no plugin."""
        return sorted(each for each in {*self._installed(), *self._changes} if self._provider(each) is not None)

    def canonical(self, scheme: str) -> str:
        """The scheme that a lower-case alias stands for, as long as both name one plugin. Imports no plugin."""
        target = ALIASES.get(scheme)
        if target is None:
            return scheme
        ours, theirs = self._provider(scheme), self._provider(target)
        if ours is None or theirs is None:
            return scheme
        same = ours is theirs if isinstance(ours, type) and isinstance(theirs, type) else _path(ours) == _path(theirs)
        return target if same else scheme

    def is_registered(self, scheme: str) -> bool:
        """False for a scheme that only the bridge to fsspec could serve."""
        return self._provider(scheme) is not None

    def has_loaded(self, scheme: str) -> bool:
        """Whether `lookup` would import nothing."""
        return scheme in self._loaded

    def lookup(self, scheme: str) -> tuple[str, type[FileSystem]]:
        """The canonical scheme and its plugin. UnsupportedError if there is none, or it cannot be loaded."""
        if found := self._loaded.get(scheme):
            return found
        scheme = parse_scheme(scheme)
        provider = self._provider(scheme) or self._bridge(scheme)
        if provider is None:
            raise self._unknown(scheme)
        plugin = provider if isinstance(provider, type) else _load(scheme, provider)
        found = self._loaded[scheme] = self.canonical(scheme), plugin
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Registry, (self._changes,)

    def _installed(self) -> Mapping[str, "EntryPoint"]:
        if self._scanned is None:
            self._scanned = forking.delaying_forks(lambda: _scan(tuple(sys.path)))
        return self._scanned

    def _provider(self, scheme: str) -> "type[FileSystem] | EntryPoint | None":
        return self._changes[scheme] if scheme in self._changes else self._installed().get(scheme)

    def _bridge(self, scheme: str) -> type[FileSystem] | None:
        """The plugin that serves a scheme through fsspec, unless the scheme has been unregistered."""
        return None if scheme in self._changes else forking.delaying_forks(lambda: _bridge_finder()(scheme))

    def _unknown(self, scheme: str) -> UnsupportedError:
        return UnsupportedError(f"unknown scheme {scheme!r}; the known schemes are {', '.join(self.schemes())}")


def parse_scheme(scheme: object) -> str:
    """A scheme in lower case, without the spaces or the "://" that people add to it."""
    if not isinstance(scheme, str):
        raise InvalidArgumentError(f"a scheme must be text, not {type(scheme).__name__}")
    name = scheme.strip().removesuffix("://").removesuffix(":")
    if not SCHEME.fullmatch(name):
        raise InvalidArgumentError(
            f"{shown_uri(scheme)!r} is not a scheme: write a letter, then 1 to 63 letters, digits or any of + . _ -"
        )
    return name.lower()


@functools.lru_cache(maxsize=1)
def _scan(_search_path: tuple[str, ...]) -> Mapping[str, "EntryPoint"]:
    """The entry points by scheme. The argument makes a change of `sys.path` cause a new scan."""
    from importlib.metadata import entry_points  # slow to import

    found: dict[str, EntryPoint] = {}
    # Installing a package must not silently reroute a built-in scheme.
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: not entry.value.startswith("warmfs.")):
        if SCHEME.fullmatch(entry.name):
            found.setdefault(entry.name.lower(), entry)
    return found


@functools.cache
def _bridge_finder() -> Callable[[str], type[FileSystem] | None]:
    from importlib.metadata import entry_points

    ours = (entry for entry in entry_points(group=_BRIDGE_GROUP) if entry.value.startswith("warmfs."))
    return next((entry.load() for entry in ours), lambda _: None)


def _path(provider: "type[FileSystem] | EntryPoint") -> str:
    if isinstance(provider, type):
        return f"{provider.__module__}:{provider.__qualname__}"
    return provider.value.partition("[")[0].replace(" ", "")


def _load(scheme: str, entry: "EntryPoint") -> type[FileSystem]:
    try:
        return _check(forking.delaying_forks(entry.load))
    except Exception as error:
        if signals.raised_by_handler(error) is error:
            raise
        message = f"the plugin for {scheme!r} ({_path(entry)}) cannot be loaded: {cause_of(error)}"
        if isinstance(error, ImportError) and entry.extras and entry.dist:
            message += f'; install what it needs with: pip install "{entry.dist.name}[{",".join(entry.extras)}]"'
        raise UnsupportedError(message) from error


def _check(plugin: object) -> type[FileSystem]:
    if not isinstance(plugin, type) or not issubclass(plugin, FileSystem):
        given = plugin.__qualname__ if isinstance(plugin, type) else f"an instance of {type(plugin).__qualname__}"
        raise InvalidArgumentError(f"a plugin must be a subclass of warmfs.FileSystem, not {given}")
    name = plugin.__qualname__
    if not isinstance(plugin.api_version, int):
        raise InvalidArgumentError(f"{name}.api_version must be a whole number")
    if plugin.api_version > API_VERSION:
        raise UnsupportedError(
            f"{name} needs version {plugin.api_version} of the plugin API, and this warmfs has version {API_VERSION}; "
            "upgrade warmfs"
        )
    lacking = []
    if plugin.stat is FileSystem.stat or not callable(plugin.stat):
        lacking.append("stat")
    if not any(callable(getattr(plugin, op)) and getattr(plugin, op) is not vars(FileSystem)[op] for op in _READS):
        lacking.append("read or stream")
    if lacking:
        raise InvalidArgumentError(f"the plugin {name} must define {', and '.join(lacking)}")
    if not isinstance(plugin.Options, type) or not issubclass(plugin.Options, Options):
        raise InvalidArgumentError(f"{name}.Options must be a subclass of warmfs.Options")
    return plugin
