"""Matching settings to declared options, and saying what to write instead when they do not match."""

import contextlib
import dataclasses
import difflib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from warmfs.core.errors import InvalidArgumentError, UnsupportedError
from warmfs.core.redaction import shown_uri
from warmfs.registry.options import UNSET, Options, Spec, fold_name, specs_of
from warmfs.registry.options.core import FOR_ONE_FILE, ClientOptions, ScopedOptions
from warmfs.registry.schemes import Registry
from warmfs.registry.settings.scopes import CLIENT
from warmfs.registry.settings.sources import Setting, variable_for

Owner = Literal["client", "core", "plugin"]


class Known(NamedTuple):
    owner: Owner
    spec: Spec


Table = Mapping[str, Known]  # by folded name


def _table(owner: Owner, options: type[Options]) -> dict[str, Known]:
    return {fold_name(name): Known(owner, spec) for name, spec in specs_of(options).items()}


CORE: Table = _table("client", ClientOptions) | _table("core", ScopedOptions)


def table_for(registry: Registry, scheme: str) -> Table:
    """The options that a scheme has; the client's if it is empty. A plugin's option shadows a core one."""
    return {**CORE, **_table("plugin", registry.lookup(scheme)[1].Options)} if scheme else CORE


def checked(
    registry: Registry,
    table: Table,
    settings: Iterable[Setting],
    *,
    for_one_file: bool = False,
    offered: Table | None = None,
) -> Iterator[Setting]:
    """The settings with typed values, less the environment variables that set nothing.

    `offered` are the options that a message may suggest, if not all.
    """
    for setting in settings:
        from_variable = setting.source == "environment"
        if setting.name not in table:
            if not from_variable:
                raise unknown_option(registry, offered or table, setting)
            # Another release, or another program, may own the variable.
            _warn(f"the {setting.where} is ignored, since it names no option{_near_variable(registry, table, setting)}")
            continue
        owner, spec = table[setting.name]
        if owner == "core" and spec.name in FOR_ONE_FILE and not for_one_file:
            if from_variable:
                _warn(f"the {setting.where} is ignored, since that option is for one file")
                continue
            raise InvalidArgumentError(
                f"option {spec.name!r} ({setting.where}) is for one file; give it to open, write or copy"
            )
        if owner == "client" and setting.scope != CLIENT:
            raise InvalidArgumentError(
                f"option {spec.name!r} ({setting.where}) belongs to the whole client; set it without a scope, "
                f"as in configure({spec.name}=...)"
            )
        try:
            value = UNSET if setting.value is UNSET else spec.parse(setting.value, setting.where)
        except InvalidArgumentError:
            if from_variable and not setting.value:
                continue  # `NAME=` is how scripts leave a variable out
            raise
        if (
            owner == "core"
            and spec.name in ("if_version", "version_id")
            and value is None
            and isinstance(setting.value, str)
        ):
            value = setting.value  # an empty version must not pass for no condition, and S3 has one named "null"
        yield dataclasses.replace(setting, value=value)


def unknown_option(registry: Registry, table: Table, setting: Setting) -> InvalidArgumentError:
    name, where = setting.name, setting.where
    elsewhere = _plugin_options(registry) if setting.scope == CLIENT else {}
    if owners := elsewhere.get(name):
        mend = f'give it a scope, as in configure("{owners[0]}", {name}=...)'
        if setting.source == "file":
            mend = f"put it in the table [{owners[0]}]"
        return InvalidArgumentError(f"option {name!r} ({where}) belongs to the {' or '.join(owners)} plugin; {mend}")
    nearest = _nearest(name, [*table, *elsewhere])
    if nearest is None:
        hint = f"the options are {', '.join(sorted(table))}"
    elif nearest in table:
        hint = f"did you mean {table[nearest].spec.name!r}?"
    else:
        hint = f"did you mean {nearest!r}, in the scope {elsewhere[nearest][0]!r}?"
    return InvalidArgumentError(f"unknown option {shown_uri(name)!r} ({where}); {hint}")


def warn_if_mistaken(registry: Registry, setting: Setting) -> None:
    """Warns of a setting for an unknown scheme that looks more like a slip than like a plugin yet to come."""
    scheme, known = setting.scope.scheme, registry.schemes()
    if scheme in known:
        return
    ignored = f"option {shown_uri(setting.name)!r} ({setting.where}) is for the unknown scheme {scheme!r}"
    if setting.name in specs_of(ClientOptions):
        _warn(f"{ignored}; to set it for the client, give it no scope")
    elif near := difflib.get_close_matches(scheme, known, 1, 0.5):
        with contextlib.suppress(UnsupportedError):
            if setting.name in table_for(registry, near[0]):
                _warn(f"{ignored}; did you mean {near[0]!r}?")


def _plugin_options(registry: Registry) -> dict[str, list[str]]:
    """The schemes that have each option. It imports every plugin, so it is for messages only."""
    schemes: dict[str, list[str]] = {}
    for scheme in registry.schemes():
        if registry.canonical(scheme) == scheme:
            with contextlib.suppress(UnsupportedError):
                for name in specs_of(registry.lookup(scheme)[1].Options):
                    schemes.setdefault(fold_name(name), []).append(scheme)
    schemes.setdefault("storage_options", []).append("sftp")  # one example, since bridged schemes are not listed
    return schemes


def _near_variable(registry: Registry, table: Table, setting: Setting) -> str:
    scheme = setting.scope.scheme
    variables = {name: variable_for(scheme, name) for name in table}
    if not scheme:
        variables["config"] = variable_for("", "config")
        for name, owners in _plugin_options(registry).items():
            variables.setdefault(name, variable_for(owners[0], name))
            variables |= {f"{owner}_{name}": variable_for(owner, name) for owner in owners}
        for each in registry.schemes():
            variables |= {f"{each}_{name}": variable_for(each, name) for name in specs_of(ScopedOptions)}
    nearest = _nearest(setting.name, variables)
    return f"; did you mean {variables[nearest]}?" if nearest else ""


def _nearest(name: str, names: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name[:100], list(names), 1)), None)


def _warn(message: str) -> None:
    warnings.warn(f"warmfs: {message}", stacklevel=2)
