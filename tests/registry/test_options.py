import dataclasses
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.registry.support import Echo, Shadow
from warmfs.core.errors import InvalidArgumentError
from warmfs.registry.options import Options, option, specs_of
from warmfs.registry.options.core import memory_limit
from warmfs.registry.options.values import MAX_TEXT, Duration, Size, value_type

MODE = Literal["auto", "off"]


def declare(annotation, default, **rules):
    body = {"__annotations__": {"x": annotation}, "x": option(default, description="X.", **rules)}
    return type("Declared", (Options,), body)


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (Size, "64MiB", 64 * 2**20),
        (Size, "64 mib", 64 * 2**20),
        (Size, "1.5GB", 1_500_000_000),
        (Size, " 2\u00a0GiB ", 2**31),
        (Size, 1e6, 10**6),
        (Duration, "500ms", 0.5),
        (Duration, "5 Min", 300.0),
        (Duration, timedelta(hours=1), 3600.0),
        (bool, "TRUE", True),
        (bool, "yes", True),
        (bool, " off", False),
        (int, "1_000", 1000),
        (float, "1e-3", 0.001),
        (str, Path("a"), "a"),
        (bytes, "é", "é".encode()),
        (MODE, " OFF ", "off"),
        (Size | None, "None", None),
        (str | None, "none", "none"),
        (tuple[str, ...], "a, b", ("a", "b")),
        (tuple[Size, ...], '["1KiB", 2]', (1024, 2)),
        (Mapping[str, int], '{"a": "1"}', {"a": 1}),
    ],
)
def test_a_value_reads_as_its_clean_form(annotation, given, expected):
    value = declare(annotation, given)().x
    assert value == expected
    assert isinstance(value, Mapping) or type(value) is type(expected)
    assert value_type(annotation).parse(value) == value


@pytest.mark.parametrize(
    ("annotation", "given", "cause"),
    [
        (Size, "1,5GB", "comma"),
        (int, "1,000", "comma"),
        (tuple[int, ...], "1,000", "comma"),
        (tuple[Size, ...], "1,5GB", "comma"),
        (Size, "64M", "MiB .* or MB"),
        (Size, -1, "0 or more"),
        (Size, 1.5, "whole number"),
        (Size, None, "number of bytes"),
        (Duration, "5MiB", "duration"),
        (Duration, float("nan"), "duration"),
        (int, True, "whole number"),
        pytest.param(int, 10**5000, "whole number", id="huge"),
        (bool, 2, "true or false"),
        (str, 5, "text"),
        pytest.param(str, "x" * (MAX_TEXT + 1), "limit", id="long"),
        (MODE, "of", "'auto', 'off'"),
        (Mapping[str, str], "a=b", "JSON"),
        (list[int], [], "its type must be"),
        ([int], [], "its type must be"),
    ],
)
def test_a_wrong_value_is_refused_by_name(annotation, given, cause):
    with pytest.raises(InvalidArgumentError, match=f"option 'x'.*{cause}"):
        declare(annotation, given)


@given(
    st.sampled_from([int, float, bool, Size, Duration, MODE, tuple[Size, ...], Mapping[str, int], bytes | None]),
    st.text('0123456789.,_e+- kmgibs[]{}":') | st.floats() | st.integers() | st.none() | st.binary(),
)
def test_any_input_is_refused_or_parses_to_a_stable_value(annotation, given):
    kind = value_type(annotation)
    try:
        value = kind.parse(given)
    except ValueError:
        return
    assert kind.parse(value) == value


def test_bounds_are_inclusive_and_may_have_units():
    spec = specs_of(declare(Duration, 1, minimum="1s", maximum=timedelta(minutes=1)))["x"]
    assert [spec.parse(value, "here") for value in (1, "1min")] == [1, 60]
    for value, cause in (("999ms", "minimum"), (61, "maximum")):
        with pytest.raises(InvalidArgumentError, match=cause):
            spec.parse(value, "here")


def test_only_numbers_have_bounds():
    with pytest.raises(InvalidArgumentError, match="only numbers"):
        declare(str, "a", minimum=1)


@pytest.mark.parametrize(
    "body",
    [
        {"x": option(1, description="No type.")},
        {"__annotations__": {"x": int}, "x": 1},
        {"__annotations__": {"x": "Missing"}, "x": option(1, description="Unknown type.")},
        {"repeat": 5},
        {"__annotations__": {"Repeat": int}, "Repeat": option(1, description="Differs in case.")},
    ],
)
def test_a_faulty_declaration_is_refused(body):
    with pytest.raises(InvalidArgumentError, match="Faulty"):
        type("Faulty", (Echo.Options,), body)


def test_options_are_frozen_inherited_and_equal_by_value():
    options = Shadow.Options(repeat=2)
    assert {options} == {Shadow.Options(repeat=2)} != {Shadow.Options()}
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.repeat = 1


def test_the_memory_limit_is_the_least_of_the_enclosing_cgroups(tmp_path):
    files = {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/memory.max": "4096", "sys/fs/cgroup/a/b/memory.max": "max"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory_limit(tmp_path) == 4096
