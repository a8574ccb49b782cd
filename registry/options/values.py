"""The types that an option may have, and how a value or its text becomes one of them."""

import json
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Annotated, Any, Literal

Size = Annotated[int, "size"]
"""An option type: a number of bytes, or text such as "64MiB" or "1.5GB"."""

Duration = Annotated[float, "duration"]
"""An option type: seconds, a timedelta, or text such as "500ms" or "5 min"."""

Credential = Annotated[Any, "credential"]
"""An option type of the built-in plugins: an SDK's object, or a mapping that describes one."""

MAX_TEXT = 65_536
_MAX_NUMBER_TEXT = 64
_MAX_NUMBER = 10**100

_BYTES_IN: dict[str, int | Fraction] = {"": 1, "b": 1, "byte": 1, "bytes": 1}
for _power, _letter in enumerate("kmgtp", 1):
    _BYTES_IN |= {f"{_letter}b": 1000**_power, f"{_letter}ib": 1024**_power, f"{_letter}i": 1024**_power}
_SECONDS_IN: dict[str, int | Fraction] = {
    unit: seconds
    for units, seconds in {
        ("ms", "msec", "millisecond", "milliseconds"): Fraction(1, 1000),
        ("", "s", "sec", "secs", "second", "seconds"): Fraction(1),
        ("m", "min", "mins", "minute", "minutes"): Fraction(60),
        ("h", "hr", "hour", "hours"): Fraction(3600),
        ("d", "day", "days"): Fraction(86400),
    }.items()
    for unit in units
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,2})?)\s*([a-z]*)")
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class FrozenMapping(Mapping[str, Any]):
    """A mapping option's value: read-only and hashable, so that resolved options can key a plugin instance."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items))  # the values need not be hashable

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True)
class ValueType:
    """`convert` raises ValueError with a reason that never quotes the value, which may be secret."""

    name: str
    convert: Callable[[Any], Any]
    numeric: bool = False  # so that a minimum and a maximum make sense

    def parse(self, value: object) -> Any:
        if isinstance(value, str | bytes) and len(value) > MAX_TEXT:
            raise ValueError(f"it is longer than the limit of {MAX_TEXT} characters")
        return self.convert(value)


def _quantity(value: object, units: Mapping[str, int | Fraction], expected: str) -> Fraction:
    quantity = _exact(value, units, expected)
    if abs(quantity) >= _MAX_NUMBER:
        raise ValueError(f"expected {expected} below {_MAX_NUMBER:g}")
    return quantity


def _exact(value: object, units: Mapping[str, int | Fraction], expected: str) -> Fraction:
    if isinstance(value, str):
        if "," in value:
            raise ValueError("a comma is ambiguous; write a decimal point, and no thousands separator")
        text = value.strip().lower()
        match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_NUMBER_TEXT else None
        if match and match[2] in units:
            return Fraction(match[1]) * units[match[2]]
        if match and match[2] + "ib" in units:
            letter = match[2].upper()
            raise ValueError(f"the unit {letter} is ambiguous; write {letter}iB (powers of 1024) or {letter}B (1000)")
    elif isinstance(value, float):
        if math.isfinite(value):
            return Fraction(value)
    elif isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return Fraction(int(value))
    raise ValueError(f"expected {expected}")


def _int(value: object) -> int:
    number = _quantity(value, {"": 1}, "a whole number")
    if number.denominator != 1:
        raise ValueError("expected a whole number")
    return int(number)


def _float(value: object) -> float:
    return float(_quantity(value, {"": 1}, "a number"))


def _size(value: object) -> int:
    size = _quantity(value, _BYTES_IN, 'a number of bytes or a size such as "64MiB"')
    has_unit = isinstance(value, str) and re.search(r"[kmgtp]i?b?\s*$", value, re.IGNORECASE)
    if size < 0 or (size.denominator != 1 and not has_unit):
        raise ValueError("expected a whole number of bytes, 0 or more")
    return int(size)


def _duration(value: object) -> float:
    value = value.total_seconds() if isinstance(value, timedelta) else value
    seconds = _quantity(value, _SECONDS_IN, 'seconds or a duration such as "500ms"')
    if seconds < 0:
        raise ValueError("a duration cannot be negative")
    return float(seconds)


def _bool(value: object) -> bool:
    if isinstance(value, str | int) and (text := str(value).strip().lower()) in _TRUTH:
        return _TRUTH[text]
    raise ValueError("expected true or false")


def _str(value: object) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str):
        raise ValueError("expected text")
    return value


def _bytes(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if not isinstance(value, bytes | bytearray):
        raise ValueError("expected bytes or text")
    return bytes(value)


def _credential(value: object) -> object:
    if isinstance(value, Mapping):
        return FrozenMapping(value)
    if isinstance(value, str | bytes | numbers.Number) or not isinstance(value, Hashable):
        raise ValueError("expected a credential object of the store's SDK")
    return value


def _json(text: str, expected: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError(f"expected {expected}, and this text is not valid JSON") from None


def _choice(choices: tuple[object, ...]) -> ValueType:
    def convert(value: object) -> object:
        for choice in choices:
            if type(choice) is type(value) and choice == value:
                return choice
        for choice in choices:
            if isinstance(value, str) and value.strip().lower() == str(choice).lower():
                return choice
        raise ValueError(f"expected one of {', '.join(map(repr, choices))}")

    return ValueType(" | ".join(map(repr, choices)), convert)


def _optional(inner: ValueType) -> ValueType:
    # Text has no other way to say None, except where "none" could be the value itself.
    words = ("",) if inner.name in ("str", "bytes") or "'none'" in inner.name else ("", "none", "null")

    def convert(value: object) -> object:
        absent = value is None or (isinstance(value, str) and value.strip().lower() in words)
        return None if absent else inner.parse(value)

    return ValueType(f"{inner.name} | None", convert, inner.numeric)


def _tuple(item: ValueType) -> ValueType:
    def convert(value: object) -> tuple[object, ...]:
        if isinstance(value, str):
            if value.lstrip().startswith("["):
                value = _json(value, "a list")
            elif item.name in ("Size", "Duration", "float") and re.search(r"(?<![\d.])\d+,\d+ ?[a-zA-Z]", value):
                raise ValueError("a comma between digits is ambiguous; write a decimal point, or a space after it")
            elif item.name not in ("str", "bytes") and re.search(r"\d,0\d", value):
                raise ValueError("a comma between digits is ambiguous; write no thousands separator")
            else:
                value = [part.strip() for part in value.split(",") if part.strip()]
        if not isinstance(value, list | tuple):
            raise ValueError("expected a list, or text with commas between the items")
        return tuple(map(item.parse, value))

    return ValueType(f"tuple[{item.name}, ...]", convert, item.numeric)


def _mapping(item: ValueType) -> ValueType:
    def convert(value: object) -> FrozenMapping:
        value = _json(value, "a mapping") if isinstance(value, str) else value
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise ValueError("expected a mapping with text keys, or a JSON object")
        return FrozenMapping({key: item.parse(each) for key, each in value.items()})

    return ValueType(f"Mapping[str, {item.name}]", convert)


_ANYTHING = ValueType("Any", lambda value: value)
_PLAIN: dict[object, ValueType] = {
    int: ValueType("int", _int, numeric=True),
    float: ValueType("float", _float, numeric=True),
    bool: ValueType("bool", _bool),
    str: ValueType("str", _str),
    bytes: ValueType("bytes", _bytes),
    Size: ValueType("Size", _size, numeric=True),
    Duration: ValueType("Duration", _duration, numeric=True),
    Credential: ValueType("Credential", _credential),
}


def value_type(annotation: object) -> ValueType:
    """The type that an annotation stands for. ValueError if options cannot have it."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if isinstance(annotation, Hashable) and annotation in _PLAIN:
        return _PLAIN[annotation]
    if origin is Literal:
        return _choice(arguments)
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and types.NoneType in arguments:
        return _optional(value_type(next(each for each in arguments if each is not types.NoneType)))
    if origin is tuple and arguments[1:] == (...,):
        return _tuple(value_type(arguments[0]))
    if origin in (Mapping, dict):
        typed = arguments and arguments[1] not in (Any, object)
        return _mapping(value_type(arguments[1]) if typed else _ANYTHING)
    raise ValueError(
        "its type must be int, float, str, bytes, bool, a Literal, Size, Duration, a tuple of one of these, "
        "or a mapping; each may be `| None`"
    )
