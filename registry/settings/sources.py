"""Reading settings from the configuration file, the environment and code. Nothing here knows the options."""

import os
import re
import tomllib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import platformdirs

from warmfs.core.errors import InvalidArgumentError, cause_of, printable
from warmfs.core.redaction import shown_uri
from warmfs.registry.options import fold_name
from warmfs.registry.settings.scopes import CLIENT, Scope, parse_scope

Source = Literal["file", "environment", "code"]

MAX_FILE_BYTES = 2**20
CONFIG_VARIABLE = "WARMFS_CONFIG"
STATS_VARIABLE = "WARMFS_RUN_STATS"  # `warmfs run --stats` names a folder in it
_VARIABLE_PREFIX = "WARMFS_"


@dataclass(frozen=True)
class Setting:
    """One value for one option. `name` is folded, and `where` tells a user where to find it."""

    source: Source
    scope: Scope
    name: str
    value: Any = field(repr=False)
    where: str


def from_code(scope: Scope, options: Mapping[str, object], where: str = "") -> Iterator[Setting]:
    where = where or ("set in code" if scope == CLIENT else f"set in code for {scope!r}")
    if not isinstance(options, Mapping):
        raise InvalidArgumentError(f"the options {where} must be a mapping, not {type(options).__name__}")
    for name, value in options.items():
        # A value that is checked later must not change with the caller's own copy.
        kept = value.copy() if isinstance(value, dict | list | bytearray) else value
        yield Setting("code", scope, fold_name(name), kept, where)


def from_environment() -> Iterator[Setting]:
    for variable, value in _variables():
        if variable.strip().upper() not in (CONFIG_VARIABLE, STATS_VARIABLE):
            scheme, separator, name = variable.strip()[len(_VARIABLE_PREFIX) :].lower().partition("__")
            scope, name = (Scope(scheme), name) if separator else (CLIENT, scheme)
            yield Setting("environment", scope, fold_name(name), value, f"environment variable {printable(variable)}")


def variable_for(scheme: str, name: str) -> str:
    """The environment variable that sets an option; `scheme` is empty for the client."""
    return _VARIABLE_PREFIX + (f"{as_in_variable(scheme)}__{name}" if scheme else name).upper()


def as_in_variable(scheme: str) -> str:
    return re.sub(r"[+.-]", "_", scheme)


def from_file(client_names: Container[str]) -> Iterator[Setting]:
    """The file's settings. A table is a scope, unless it has one of `client_names`."""
    named = [value for variable, value in _variables() if variable.strip().upper() == CONFIG_VARIABLE and value]
    path = os.path.expanduser(named[0]) if named else str(platformdirs.user_config_path("warmfs") / "config.toml")
    if not named and not os.path.exists(path):
        return
    where = f"file {printable(path)}"
    try:
        document = _read_toml(path)
    except (OSError, ValueError) as error:
        # Never NotFoundError, which a caller would take for an answer about the file that it asked for.
        cause = cause_of(error) if isinstance(error, OSError) else error
        named_by = f", named by {CONFIG_VARIABLE}," if named else ""
        raise InvalidArgumentError(f"the configuration {where}{named_by} cannot be read: {cause}") from None
    for key, content in document.items():
        if not isinstance(content, dict) or fold_name(key) in client_names:
            yield Setting("file", CLIENT, fold_name(key), content, where)
            continue
        try:
            scope = parse_scope(key)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"a table in the configuration {where} is wrongly named: {error}") from None
        for name, value in content.items():
            yield Setting("file", scope, fold_name(name), value, f"{where}, table {scope!r}")


def _variables() -> list[tuple[str, str]]:
    found = [name for name in list(os.environ) if name.strip().upper().startswith(_VARIABLE_PREFIX)]
    return [(name, os.environ.get(name, "").strip()) for name in sorted(found)]


def _read_toml(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; save it in that encoding") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        # The parser may quote a table's name, and a URL may hold a password.
        cause = re.sub(r"""(['"])([^'"]*://.*)\1""", lambda quoted: repr(shown_uri(quoted[2])), str(error))
        raise ValueError(f"it is not valid TOML (text, sizes and URI prefixes need quotes): {cause}") from None
