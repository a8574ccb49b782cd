"""Declaring typed options, and checking one value against its declaration."""

import dataclasses
import enum
import inspect
import re
import reprlib
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, ClassVar, Final, dataclass_transform

from warmfs.core.errors import InvalidArgumentError
from warmfs.core.redaction import shown_uri
from warmfs.registry.options.values import ValueType, value_type

_URL_WITH_SECRET = re.compile(r"\s*\w+://[^@?]*[@?]")
MASK = "***"
SHORTEST_SECRET = 4  # masking anything shorter would garble messages and hide nothing


class Unset(enum.Enum):
    UNSET = "UNSET"

    def __repr__(self) -> str:
        return "warmfs.UNSET"


UNSET: Final = Unset.UNSET
"""Given to `configure` as an option's value, removes that setting. None is a value like any other."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptionInfo:
    """One option as `list_options` reports it. A secret's value and default are masked.

    `source` is "default", "file", "environment" or "code".
    """

    name: str
    description: str
    type: str
    default: Any
    per_file: bool
    value: Any
    source: str


@dataclasses.dataclass(frozen=True)
class Declaration:
    default: Any
    description: str
    minimum: Any
    maximum: Any
    per_file: bool
    secret: bool


@dataclasses.dataclass(frozen=True)
class Spec(Declaration):
    """A declaration joined to its name and type."""

    name: str
    type: ValueType

    def parse(self, value: object, where: str) -> Any:
        """The typed value. InvalidArgumentError names the option, `where` the value came from, and the reason."""
        try:
            parsed = self.type.parse(value)
            for each in parsed if isinstance(parsed, tuple) else (parsed,):
                if each is not None and self.minimum is not None and each < self._bound(self.minimum):
                    raise ValueError(f"the minimum is {self.minimum}")
                if each is not None and self.maximum is not None and each > self._bound(self.maximum):
                    raise ValueError(f"the maximum is {self.maximum}")
        except ValueError as error:
            shown = MASK if self.secret else _brief(value)
            raise InvalidArgumentError(f"option {self.name!r} ({where}) cannot be {shown}: {error}") from None
        return parsed

    def _bound(self, bound: object) -> Any:
        parsed = self.type.parse(bound) if isinstance(bound, str | timedelta) else bound
        return parsed[0] if isinstance(parsed, tuple) else parsed

    def shown(self, value: object) -> object:
        if self.secret:
            return MASK if value else value
        # An endpoint may be typed with a password or a signature, though no store takes it so.
        return shown_uri(value) if isinstance(value, str) and _URL_WITH_SECRET.match(value) else value

    def info(self, value: object, source: str) -> OptionInfo:
        return OptionInfo(
            name=self.name,
            description=self.description,
            type=self.type.name,
            default=self.shown(self.default),
            per_file=self.per_file,
            value=self.shown(value),
            source=source,
        )


def option(
    default: Any,
    *,
    description: str,
    minimum: Any = None,
    maximum: Any = None,
    per_file: bool = False,
    secret: bool = False,
) -> Any:
    """Declares one option in an `Options` class; its type comes from the annotation.

    `minimum` and `maximum` are inclusive. A `per_file` option may also be given to `open`. A `secret` one is masked
    in listings, reprs and errors.
    """
    return Declaration(default, description, minimum, maximum, per_file, secret)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Options:
    """The base of a plugin's options. A subclass becomes a frozen dataclass, with a field for each `option(...)`.

    Defining one raises InvalidArgumentError if an option has no annotation, an unsupported type or a wrong default.
    """

    _specs: ClassVar[Mapping[str, Spec]] = {}

    def __init_subclass__(cls) -> None:
        specs: dict[str, Spec] = {}
        for base in reversed(cls.__mro__[1:]):
            specs |= getattr(base, "_specs", {})
        try:
            annotations = inspect.get_annotations(cls, eval_str=True)
        except NameError as error:
            raise InvalidArgumentError(f"an option's type in {cls.__qualname__} is unknown: {error}") from None
        declared = [name for name, value in vars(cls).items() if isinstance(value, Declaration) or name in specs]
        for name in dict.fromkeys([*annotations, *declared]):
            specs[name] = spec = _make_spec(cls, name, annotations.get(name))
            setattr(cls, name, dataclasses.field(default=spec.default, repr=not spec.secret))
        if len(set(map(fold_name, specs))) < len(specs):
            raise InvalidArgumentError(f"two options of {cls.__qualname__} differ only in letter case")
        cls._specs = specs
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)  # a subclass compares its fields

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return "Options()"


def _make_spec(owner: type, name: str, annotation: object) -> Spec:
    declaration, where = vars(owner).get(name), f"declared in {owner.__qualname__}"
    try:
        if not isinstance(declaration, Declaration):
            raise ValueError("give it a default and a description with warmfs.option(...)")
        spec = Spec(**vars(declaration), name=name, type=value_type(annotation))
        for bound in (spec.minimum, spec.maximum):
            if bound is not None and not (spec.type.numeric and isinstance(spec._bound(bound), int | float)):
                raise ValueError("minimum and maximum must be numbers, and only numbers can have them")
    except ValueError as error:
        raise InvalidArgumentError(f"option {name!r} ({where}): {error}") from None
    return dataclasses.replace(spec, default=spec.parse(spec.default, where))


def specs_of(options: type[Options]) -> Mapping[str, Spec]:
    return options._specs


def fold_name(name: object) -> str:
    """An option's name as it is compared: "Max-Bytes" and " max bytes" are max_bytes."""
    if not isinstance(name, str):
        raise InvalidArgumentError(f"an option's name must be text, not {type(name).__name__}")
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _brief(value: object) -> str:
    """A refused value for a message. A container or an object may hold secrets, so only its type shows."""
    if isinstance(value, str):
        return reprlib.repr(shown_uri(value) if "://" in value else value)
    if isinstance(value, float | timedelta | None) or (isinstance(value, int) and abs(value) < 10**30):
        return repr(value)
    return f"this {type(value).__name__}"
