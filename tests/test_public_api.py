"""The public surface is promised for good: `public_api.txt` lists it, and no line of that file may go.
A signature may change only so that every call that worked still does.

After adding to the surface, run `python -m tests.test_public_api` to add the new lines.
"""

import ast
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
from warmfs._files.reader import BinaryReader
from warmfs._serve.endpoint import Endpoint
from warmfs.core.metrics import METRICS
from warmfs.core.sync.slots import Slots
from warmfs.registry.retry import Context

PROMISED = Path(__file__).with_name("public_api.txt")
MODULES = (warmfs, warmfs.aio, warmfs.cache, warmfs.testing)
FILE_TYPES = (
    warmfs.BinaryReader,
    warmfs.BinaryWriter,
    warmfs.DecompressingReader,
    warmfs.TextReader,
    warmfs.TextWriter,
    AsyncFile,
)  # as annotations; nobody makes one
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
    if not inspect.isclass(value) or value in (warmfs.testing.PluginTests, *FILE_TYPES):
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
    yield from (
        f"read handle: {name}" for name in ("pread(self, offset, size)",) if signature(BinaryReader.pread) in name
    )
    yield from (f"read handle: {name}" for name in ("size", "name", "mode", "info") if hasattr(BinaryReader, name))
    yield from (
        f"async file: {name}{signature(member)}"
        for name, member in members(AsyncFile)
        if name[0] != "_" and callable(member)
    )
    yield from (f"async file: {name}" for name in ("info",) if hasattr(AsyncFile, name))
    yield from (f"endpoint: {name}" for name, _ in members(Endpoint) if name != "__init__")
    yield f"endpoint: url{signature(Endpoint.url)}"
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


def parameters(line):
    """Each as (kind, name, default), less `self`. None unless the line is a signature."""
    if not (match := re.fullmatch(r"[\w.: ]*\w(\(.*\))", line)):
        return None
    found = ast.parse(f"def f{re.sub(r'<[^>]*>', lambda each: repr(each[0]), match[1])}: pass").body[0].args
    ordered = [("position", each.arg) for each in found.posonlyargs] + [("either", each.arg) for each in found.args]
    defaults = [None] * (len(ordered) - len(found.defaults)) + found.defaults + found.kw_defaults
    named = zip(ordered + [("keyword", each.arg) for each in found.kwonlyargs], defaults, strict=True)
    stars = [(kind, "", "") for kind, given in (("*", found.vararg), ("**", found.kwarg)) if given]
    return [(kind, name, default and ast.unparse(default)) for (kind, name), default in named if name != "self"] + stars


def is_compatible(old_line, new_line):
    old, new = parameters(old_line), parameters(new_line)
    if old is None or new is None or old_line.partition("(")[0] != new_line.partition("(")[0]:
        return False
    ordered = [each for each in new if each[0] in ("position", "either")]
    for number, (kind, name, default) in enumerate(old):
        candidates = ordered[number : number + 1] if kind in ("position", "either") else new
        for each in candidates:
            is_same = kind == "position" or (each[1] == name and each[0] in (kind, "either"))
            if is_same and default in (None, each[2]):
                new = [other for other in new if other is not each]
                break
        else:
            return False
    return all(default is not None for _, _, default in new)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("f(a, b=1, *, c=2, d=3, **more)", True),
        ("f(a=0, b=1, c=2)", True),
        ("f(a, b=1, e=0, *, c=2)", True),
        ("f(a, e=0, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, b=5, *, c=2)", False),
        ("f(a, b, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, /, b=1, *, c=2)", False),
        ("f(z, b=1, *, c=2)", False),
        ("f(a, b=1)", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_a_signature_is_compatible_if_every_old_call_still_works(new, expected):
    assert is_compatible("f(a, b=1, *, c=2)", new) is expected


def test_nothing_that_was_promised_is_gone_or_changed():
    current = set(surface())
    changed = set(PROMISED.read_text().splitlines()) - current
    assert sorted(old for old in changed if not any(is_compatible(old, new) for new in current)) == []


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
        for member_name, member in members(value) if inspect.isclass(value) and value not in FILE_TYPES else ():
            if (inspect.isfunction(member) or isinstance(member, property)) and member_name not in OPERATORS:
                undocumented += [f"{name}.{member_name}"] * (not member.__doc__)
    assert undocumented == []


if __name__ == "__main__":
    kept = PROMISED.read_text().splitlines() if PROMISED.exists() else []
    PROMISED.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
