"""What `-o NAME=VALUE` means, for this process and for a child."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from warmfs._internals import ClientInternals
from warmfs.core.errors import InvalidArgumentError
from warmfs.registry.options import fold_name
from warmfs.registry.schemes import Registry, parse_scheme
from warmfs.registry.settings.checking import CORE, table_for, unknown_option
from warmfs.registry.settings.scopes import CLIENT
from warmfs.registry.settings.sources import Setting, variable_for

_WHERE = "given with -o"


class Assignment(NamedTuple):
    scheme: str  # empty if none was given
    name: str
    value: str


def parse_assignment(text: str) -> Assignment:
    key, equals, value = text.partition("=")
    if not equals or not key.strip() or ":" in key:  # the text is not quoted, since it may be a secret
        raise InvalidArgumentError("-o takes NAME=VALUE or SCHEME.NAME=VALUE, as in -o s3.region=eu-west-1")
    scheme, dot, name = key.strip().rpartition(".")
    return Assignment(parse_scheme(scheme) if dot else "", fold_name(name), value.strip())


def configure(internals: ClientInternals, given: Iterable[Assignment], schemes: Iterable[str]) -> list[Assignment]:
    """Applies the options, and returns them with their scopes. A bare plugin option goes to those of `schemes`."""
    registry, schemes = internals.registry, list(dict.fromkeys(schemes))
    applied = []
    for each in sorted(given, key=lambda each: bool(each.scheme)):  # so that a named scheme wins
        for scheme in _scopes(registry, each, schemes):
            table_for(registry, scheme)[each.name].spec.parse(each.value, _WHERE)
            internals.client.configure(scheme or None, **{each.name: each.value})
            applied.append(each._replace(scheme=registry.canonical(scheme)))
    return applied


def _scopes(registry: Registry, given: Assignment, schemes: list[str]) -> list[str]:
    name = given.name
    if name in CORE and not given.scheme:
        return [""]
    tables = {scheme: table_for(registry, scheme) for scheme in ([given.scheme] if given.scheme else schemes)}
    if accepting := [scheme for scheme, table in tables.items() if name in table]:
        if tables[accepting[0]][name].owner == "client":
            raise InvalidArgumentError(f"option {name!r} belongs to the whole client; write -o {name}=...")
        return accepting
    known = {each: spec for table in (CORE, *tables.values()) for each, spec in table.items()}
    message = str(unknown_option(registry, known, Setting("code", CLIENT, name, None, _WHERE)))
    cause, _, python_hint = message.partition('; give it a scope, as in configure("')
    if python_hint:
        scheme = python_hint.partition('"')[0]
        message = f"{cause}; name the scheme, as in -o {scheme}.{name}=..."
    raise InvalidArgumentError(message)


def exported(registry: Registry, environment: Mapping[str, str], options: Iterable[Assignment]) -> dict[str, str]:
    """The environment with the options as variables, in place of any variable that would conflict with them."""
    result, added = dict(environment), {}
    for scheme, name, value in options:
        spellings = [each for each in ("", *registry.schemes()) if not scheme or registry.canonical(each) == scheme]
        replaced = {variable_for(each, name) for each in (scheme, *spellings)}
        result = {variable: text for variable, text in result.items() if variable.strip().upper() not in replaced}
        if name == "cache_dir" and value:
            value = os.path.abspath(os.path.expanduser(value))  # the command may change folder
        added[variable_for(scheme, name)] = value
    return result | added
