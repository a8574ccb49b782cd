"""A client's settings from every source, and the options that they give for one URI."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from warmfs.core.errors import InvalidArgumentError, UnsupportedError
from warmfs.registry.options import UNSET, OptionInfo, Options, fold_name
from warmfs.registry.options.core import ClientOptions, ScopedOptions
from warmfs.registry.plugin import FileSystem
from warmfs.registry.schemes import Registry
from warmfs.registry.settings import sources
from warmfs.registry.settings.checking import CORE, Owner, Table, checked, table_for, unknown_option, warn_if_mistaken
from warmfs.registry.settings.scopes import CLIENT, Scope, parse_scope
from warmfs.registry.settings.sources import Setting

Explicit = tuple[Setting, ...]
"""What was set in code. It pickles, and its repr shows no value."""

_RANK = {"file": 0, "environment": 1, "code": 2}
_MAX_MEMO = 1024  # for each scheme
_NOTHING: Mapping[str, object] = {}


@dataclass(frozen=True, slots=True)
class Resolved:
    """All that decides which plugin instance serves a URI, and how. `scheme` is canonical."""

    scheme: str
    plugin: type[FileSystem]
    options: Options
    core: ScopedOptions
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.scheme, self.plugin, self.options, self.core)))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Resolved, (self.scheme, self.plugin, self.options, self.core)  # hashes differ between processes


class Settings:
    """Immutable, so any thread may use it. Its memos take no lock: racing threads fill them with equal values.

    Settings for the client are always checked and typed. Those for a scheme are checked again on its first use,
    since its plugin may have come, or changed, after they were made.
    """

    def __init__(self, ambient: tuple[Setting, ...] = (), explicit: Explicit = ()) -> None:
        self._ambient = ambient
        self.explicit = explicit
        self._unscoped = [setting for setting in (*ambient, *explicit) if setting.scope == CLIENT]
        self.client = ClientOptions(**_values("client", _winners(CORE, self._unscoped)))
        self._views: tuple[Registry | None, dict[str, _SchemeView]] = (None, {})

    @classmethod
    def load(cls, registry: Registry) -> "Settings":
        """Reads the configuration file and the environment."""
        found = [*sources.from_file(CORE), *sources.from_environment()]
        return cls(tuple(_accepted(registry, found, defer=True)))

    def updated(
        self,
        registry: Registry,
        scope: str | None,
        options: Mapping[str, object],
        *,
        defer_unknown_scheme: bool = False,
    ) -> "Settings":
        """These settings plus `options`, in which UNSET removes one."""
        parsed = _canonical(registry, parse_scope(scope))
        given = list(sources.from_code(parsed, options))
        names = {setting.name for setting in given}
        kept, replaced = [], set()
        for setting in self.explicit:
            if setting.name in names and _canonical(registry, setting.scope) == parsed:
                replaced.add(setting.name)
            else:
                kept.append(setting)
        if not given and not defer_unknown_scheme:
            table_for(registry, parsed.scheme)
        # What was once set can be removed even if its option or its plugin is gone.
        given = [setting for setting in given if not (setting.value is UNSET and setting.name in replaced)]
        added = _accepted(registry, given, defer=defer_unknown_scheme)
        return self.with_explicit((*kept, *(setting for setting in added if setting.value is not UNSET)))

    def with_explicit(self, explicit: Explicit) -> "Settings":
        """This file and environment, under another client's settings from code."""
        return Settings(self._ambient, explicit)

    def resolve(
        self,
        registry: Registry,
        scheme: str,
        path: str,
        overrides: Mapping[str, object] = _NOTHING,
        *,
        per_file_only: bool = True,
    ) -> Resolved:
        """The plugin and options for one URI. `overrides` beat every source."""
        view = self._view(registry, scheme)
        key: object
        key = prefix = view.narrowest_prefix(path)
        if overrides:
            key = prefix, per_file_only, *overrides.items(), *map(type, overrides.values())  # since 1 == True
        try:
            resolved = view.memo.get(key)
        except TypeError:  # a dict or a list among the overrides
            return view.resolve(prefix, overrides, per_file_only)
        if resolved is None:
            if len(view.memo) >= _MAX_MEMO:
                view.memo.clear()
            resolved = view.memo[key] = view.resolve(prefix, overrides, per_file_only)
        return resolved

    def scope_finder(self, registry: Registry, scheme: str) -> Callable[[str], str]:
        """A function that gives equal results for paths that have the same settings."""
        return self._view(registry, scheme).narrowest_prefix

    def describe(self, registry: Registry, scope: str | None) -> dict[str, OptionInfo]:
        """Every option that a scope has, sorted by name, with secrets masked."""
        table, winners = self._in_scope(registry, parse_scope(scope))
        listing = {}
        for _, (owner, spec) in sorted(table.items()):
            winner = winners.get((owner, spec.name))
            listing[spec.name] = (
                spec.info(winner.value, winner.source) if winner else spec.info(spec.default, "default")
            )
        return listing

    def value(self, registry: Registry, name: str, scope: str | None) -> Any:
        """One option's value in a scope, unmasked."""
        parsed, name = parse_scope(scope), fold_name(name)
        table, winners = self._in_scope(registry, parsed)
        if name not in table:
            where = "asked of the client" if parsed == CLIENT else f"asked of {parsed!r}"
            raise unknown_option(registry, table, Setting("code", parsed, name, None, where))
        owner, spec = table[name]
        winner = winners.get((owner, spec.name))
        return winner.value if winner else spec.default

    def _in_scope(self, registry: Registry, scope: Scope) -> tuple[Table, "_Winners"]:
        if scope == CLIENT:
            return CORE, _winners(CORE, self._unscoped)
        view = self._view(registry, scope.scheme)
        return view.table, view.winners(scope.prefix)

    def _view(self, registry: Registry, scheme: str) -> "_SchemeView":
        owner, views = self._views
        if owner is not registry:
            views = {}
            self._views = registry, views
        view = views.get(scheme)
        if view is None:
            view = views[scheme] = _SchemeView(registry, scheme, (*self._ambient, *self.explicit))
        return view


_Winners = dict[tuple[Owner, str], Setting]


class _SchemeView:
    """The checked settings that bear on one scheme."""

    def __init__(self, registry: Registry, scheme: str, settings: Iterable[Setting]) -> None:
        self._registry = registry
        self._scheme, self._plugin = registry.lookup(scheme)
        self.table = table_for(registry, scheme)
        self.memo: dict[object, Resolved] = {}
        self._by_prefix: dict[str, list[Setting]] = {"": []}
        for setting in settings:
            if setting.scope == CLIENT:
                self._by_prefix[""].append(setting)
            elif _scope_of(registry, setting).scheme == self._scheme:
                self._by_prefix.setdefault(setting.scope.prefix, []).extend(checked(registry, self.table, [setting]))
        self._lengths = sorted({len(prefix) for prefix in self._by_prefix if prefix}, reverse=True)

    def narrowest_prefix(self, path: str) -> str:
        """The longest prefix with settings that holds `path`. It decides which shorter ones do."""
        return next(self._prefixes_of(path), "") if self._lengths else ""

    def winners(self, path: str) -> _Winners:
        prefixes = ["", *self._prefixes_of(path)]
        return _winners(self.table, (setting for prefix in prefixes for setting in self._by_prefix[prefix]))

    def resolve(self, prefix: str, overrides: Mapping[str, object], per_file_only: bool) -> Resolved:
        winners = self.winners(prefix)
        given = sources.from_code(Scope(self._scheme), overrides, "given to open")
        offered = {name: known for name, known in self.table.items() if known.spec.per_file or not per_file_only}
        for setting in checked(self._registry, self.table, given, for_one_file=True, offered=offered):
            owner, spec = self.table[setting.name]
            if per_file_only and not spec.per_file:
                raise InvalidArgumentError(
                    f"option {spec.name!r} cannot be given for one file; set it for a scheme or a URI prefix, "
                    f'as in configure("{self._scheme}", {spec.name}=...)'
                )
            if setting.value is not UNSET:
                winners[owner, spec.name] = setting
        options = self._plugin.Options(**_values("plugin", winners))
        return Resolved(self._scheme, self._plugin, options, ScopedOptions(**_values("core", winners)))

    def _prefixes_of(self, path: str) -> Iterator[str]:
        for length in self._lengths:
            if (length == len(path) or path[length : length + 1] == "/") and path[:length] in self._by_prefix:
                yield path[:length]


def _winners(table: Table, settings: Iterable[Setting]) -> _Winners:
    """The setting that counts for each option: the latest source, and within it the narrowest scope."""
    winners = {}
    for each in sorted(settings, key=lambda each: (_RANK[each.source], each.scope != CLIENT, len(each.scope.prefix))):
        owner, spec = (CORE if each.scope == CLIENT else table)[each.name]
        winners[owner, spec.name] = each
    return winners


def _values(owner: Owner, winners: _Winners) -> dict[str, Any]:
    return {name: setting.value for (its_owner, name), setting in winners.items() if its_owner == owner}


def _canonical(registry: Registry, scope: Scope) -> Scope:
    return Scope(registry.canonical(scope.scheme), scope.prefix)


def _scope_of(registry: Registry, setting: Setting) -> Scope:
    scope = setting.scope
    if setting.source == "environment" and "_" in scope.scheme and scope.scheme not in (known := registry.schemes()):
        scope = next((Scope(each) for each in known if sources.as_in_variable(each) == scope.scheme), scope)
    return _canonical(registry, scope)


def _accepted(registry: Registry, settings: Iterable[Setting], *, defer: bool) -> list[Setting]:
    """The settings, checked and typed. With `defer`, those whose plugin is not to be had pass as they are."""
    accepted: dict[tuple[str, Scope, str], Setting] = {}
    tables: dict[str, Table | None] = {}
    for written in settings:
        scope = _scope_of(registry, written)
        if scope.scheme not in tables:
            try:
                tables[scope.scheme] = table_for(registry, scope.scheme)
            except UnsupportedError:
                if not defer:
                    raise
                tables[scope.scheme] = None
        table, one = tables[scope.scheme], [dataclasses.replace(written, scope=scope)]
        if table is None and written.source != "code":
            warn_if_mistaken(registry, written)
        for setting in one if table is None else checked(registry, table, one):
            first = accepted.setdefault((setting.source, scope, setting.name), setting)
            if first is not setting and first.value != setting.value:
                places = " and ".join(dict.fromkeys((first.where, setting.where)))
                raise InvalidArgumentError(f"option {setting.name!r} has two values ({places}); keep one")
    return list(accepted.values())
