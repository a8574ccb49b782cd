"""The public surface is promised for good: `public_api.txt` lists it, and no line of that file may go or change.

After adding to the surface, run `python -m tests.test_public_api` to add the new lines.
"""

import dataclasses
import inspect
import re
from importlib.metadata import distribution
from pathlib import Path

import click
import pytest

import warmfs
import warmfs.aio
import warmfs.cache
import warmfs.testing
from warmfs._aio.file import AsyncFile
from warmfs._cli import cli
from warmfs._files.reader import Reader
from warmfs.core.metrics import METRICS
from warmfs.core.sync.slots import Slots
from warmfs.registry.retry import Context

PROMISED = Path(__file__).with_name("public_api.txt")
MODULES = (warmfs, warmfs.aio, warmfs.cache, warmfs.testing)
OPERATORS = ("__init__", "__enter__", "__exit__", "__iter__", "__sub__")


def signature(function):
    """Without annotations, whose spelling differs between Python versions."""
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def members(kind):
    for name, member in vars(kind).items():
        if (not name.startswith("_") or name in OPERATORS) and not name.startswith("test_"):
            yield name, member


def describe(name, value):
    if inspect.isroutine(value):
        yield f"{name}{signature(value)}"
        return
    yield name
    if not inspect.isclass(value) or value is warmfs.testing.PluginTests:
        return
    if issubclass(value, BaseException):
        yield f"{name}.code = {value.code}"
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-3])
    for member_name, member in members(value):
        if (value, member_name) != (warmfs.Metrics, "__init__"):  # snapshots come from `metrics()`
            yield f"{name}.{member_name}{signature(member) if inspect.isfunction(member) else ''}"


def commands(name, command):
    yield f"command {name}"
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (f"command {name} {flag}{'' if parameter.is_flag else ' VALUE'}" for flag in parameter.opts)
        else:
            yield f"command {name} takes {parameter.name} nargs={parameter.nargs} required={parameter.required}"
    for below, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {below}", subcommand)


def surface():
    for module in MODULES:
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"read handle: {name}" for name in ("pread(self, offset, size)",) if signature(Reader.pread) in name)
    yield from (f"read handle: {name}" for name in ("size", "name", "mode") if hasattr(Reader, name))
    yield from (f"async file: {name}{signature(member)}" for name, member in members(AsyncFile) if name[0] != "_")
    yield from (f"plugin context: {name}" for name in ("timeout",) if hasattr(Context, name))
    yield f"plugin context: slots.take{signature(Slots.take)}"
    entry_points = distribution("warmfs").entry_points
    with warmfs.Client() as client:
        core = client.list_options()
        for scope in (None, "sftp", *entry_points.select(group="warmfs.plugins").names):
            for name, option in client.list_options(scope).items():
                if scope is None or name not in core:
                    default = "by memory" if name == "max_bytes" else repr(option.default)
                    yield f"option {scope or 'core'}.{name}: {option.type} = {default}, per_file={option.per_file}"
    yield from (f"metric {name}: {metric.kind} {metric.labels}" for name, metric in METRICS.items())
    yield from (f"entry point {each.group}: {each.name}" for each in entry_points if each.group != "warmfs.bridge")
    yield from (f"extra {name}" for name in distribution("warmfs").metadata.get_all("Provides-Extra"))
    yield from commands("warmfs", cli)


def test_nothing_that_was_promised_is_gone_or_changed():
    assert sorted(set(PROMISED.read_text().splitlines()) - set(surface())) == []


def test_nothing_is_public_by_accident():
    assert sorted(set(surface()) - set(PROMISED.read_text().splitlines())) == []


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_public_function_class_and_method_has_a_docstring(module):
    undocumented = []
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value) or inspect.isfunction(value):
            generated = dataclasses.is_dataclass(value) and re.match(rf"{name}\(", value.__doc__)
            undocumented += [name] * bool(not value.__doc__ or generated)
        for member_name, member in members(value) if inspect.isclass(value) else ():
            if (inspect.isfunction(member) or isinstance(member, property)) and member_name not in OPERATORS:
                undocumented += [f"{name}.{member_name}"] * (not member.__doc__)
    assert undocumented == []


if __name__ == "__main__":
    kept = PROMISED.read_text().splitlines() if PROMISED.exists() else []
    PROMISED.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
