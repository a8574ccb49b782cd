"""Properties of the parsers of URIs, sizes, durations, Content-Range and cache files."""

import contextlib
import math
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import warmfs
from warmfs.cache.disk import layout
from warmfs.core.redaction import shown_uri
from warmfs.core.source import FileKey
from warmfs.core.uri import is_below, split_uri
from warmfs.fs_plugins._transport.replies import parse_content_range
from warmfs.registry.options.values import value_type

SIZE, DURATION = value_type(warmfs.Size), value_type(warmfs.Duration)
BYTES_IN = {"": 1, "B": 1, "kB": 10**3, "KiB": 2**10, "MB": 10**6, "Mi": 2**20, "GiB": 2**30, "TB": 10**12}
MILLISECONDS_IN = {"ms": 1, "": 1000, "s": 1000, "min": 60_000, "h": 3_600_000, "days": 86_400_000}

spaces = st.sampled_from(["", " ", "\t", "\r\n", "\N{NO-BREAK SPACE}"])
cases = st.sampled_from([str, str.upper, str.lower, str.title])
positions = st.integers(0, 2**62)


def joined(*pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


anything = joined(*"ab/:@?#%[]. ~\0\né\udc80", "://", "..", "file")


@given(st.sampled_from(["s3", "git+ssh", "a.b-c"]), cases, spaces, anything)
def test_what_follows_a_scheme_is_literal(scheme, case, space, path):
    assert split_uri(f"{space}{case(scheme)}://{path}") == (scheme, path)


@given(anything)
def test_any_text_is_refused_or_splits_the_same_when_put_together_again(text):
    with contextlib.suppress(warmfs.InvalidArgumentError):
        scheme, path = split_uri(text)
        assert scheme != "file" or os.path.isabs(path)
        assert split_uri(f"{scheme}://{path}") == (scheme, path)


@given(*[st.lists(st.sampled_from(["a", "ab", "a."]), max_size=3)] * 2, st.sampled_from(["", "/"]))
def test_below_goes_by_whole_segments(path, prefix, slash):
    assert is_below("/".join(path), "/".join(prefix) + slash) == (path[: len(prefix)] == prefix)


hosts = st.sampled_from(["host", "host:8080", "[::1]", "[::1]:8080"])
paths = st.sampled_from(["", "/", "/d/f", "/d@2/f", "/12:00/f"])


@given(st.sampled_from(["", "me", "me@corp"]), joined(*"a1:@!%", most=3), joined(*"a1:@!%", most=3), hosts, paths)
def test_a_password_is_never_shown(user, before, after, host, path):
    assert shown_uri(f"https://{user}:{before}SECRET{after}@{host}{path}") == f"https://{host}{path}"


@given(st.sampled_from(["", "me"]), joined(*"a/?#+", most=3), joined(*"a1/?#+", most=3), hosts, paths)
def test_a_password_with_unescaped_delimiters_is_never_shown(user, before, after, host, path):
    assert "SECRET" not in shown_uri(f"https://{user}:x{before}SECRET{after}@{host}{path}")


@given(st.sampled_from(["", "me:pw@"]), hosts, paths, st.sampled_from("?#"), *[joined(*"a=&/:@?", most=4)] * 2)
def test_a_query_is_never_shown(login, host, path, mark, before, after):
    shown = shown_uri(f"https://{login}{host}{path}{mark}{before}@SECRET{after}")
    assert shown == f"https://{host}{path}?***" or (not path and shown == "https://***")


@given(st.integers(0, 10**15), st.sampled_from(sorted(BYTES_IN)), cases, spaces, spaces)
def test_a_size_is_exact_however_it_is_typed(number, unit, case, gap, margin):
    assert SIZE.parse(f"{margin}{number}{gap}{case(unit)}{margin}") == number * BYTES_IN[unit]


@given(st.integers(0, 10**12), st.sampled_from([unit for unit, size in BYTES_IN.items() if size > 1]))
def test_a_fractional_size_is_rounded_down_once(hundredths, unit):
    assert SIZE.parse(f"{hundredths // 100}.{hundredths % 100:02}{unit}") == hundredths * BYTES_IN[unit] // 100


@given(st.integers(0, 10**9), st.sampled_from(sorted(MILLISECONDS_IN)), cases, spaces, spaces)
def test_a_duration_is_exact_however_it_is_typed(tenths, unit, case, gap, margin):
    text = f"{margin}{tenths // 10}.{tenths % 10}{gap}{case(unit)}{margin}"
    assert DURATION.parse(text) == tenths * MILLISECONDS_IN[unit] / 10_000


@pytest.mark.parametrize(("kind", "result"), [(SIZE, int), (DURATION, float)], ids=["size", "duration"])
@given(value=joined(*"019.,-+_ em", "e99", "MiB", "inf", "nan", "²", most=5) | st.floats() | st.integers())
def test_any_value_is_refused_or_is_a_finite_amount(kind, result, value):
    with contextlib.suppress(ValueError):
        amount = kind.parse(value)
        assert type(amount) is result
        assert 0 <= amount < math.inf


@given(st.lists(positions, min_size=3, max_size=3).map(sorted), st.booleans(), cases)
def test_a_content_range_gives_its_numbers(numbers, sized, case):
    first, last, size = numbers[0], numbers[1], numbers[2] + 1
    header = case(f"bytes {first}-{last}/{size if sized else '*'}")
    assert parse_content_range(header) == (first, last + 1, size if sized else None)
    assert parse_content_range(case(f"bytes */{size}")) == (None, None, size)


@given(st.lists(st.sampled_from(["0", "5", "9", "-1", "*", "", "x", "²", "9" * 5000]), min_size=3, max_size=3))
def test_a_content_range_never_runs_backwards_or_past_the_end(fields):
    span = parse_content_range("bytes {}-{}/{}".format(*fields))
    if span is not None:
        assert 0 <= span.start <= span.stop
        assert span.size is None or span.start == span.stop or span.stop <= span.size


infos = st.builds(
    warmfs.FileInfo,
    size=st.none() | positions,
    version=st.none() | anything,
    validator=st.none() | anything,
    mtime=st.none() | st.floats(allow_nan=False, allow_infinity=False),
)


@given(anything, infos)
def test_an_info_record_reads_back_as_it_was_written(label, info):
    assert layout.decode_info(layout.encode_info(label, info)) == (label, info)


@given(st.binary(max_size=300), positions, st.data())
def test_a_cache_file_is_believed_only_whole_and_under_its_own_name(data, seed, draw):
    stored = data + layout.seal(data, seed)
    at, bit = draw.draw(st.integers(0, len(stored) - 1)), draw.draw(st.integers(0, 7))
    flipped = stored[:at] + bytes([stored[at] ^ 1 << bit]) + stored[at + 1 :]
    assert layout.unseal(stored, seed) == data
    assert layout.unseal(stored, seed + 1) is None
    for damaged in (flipped, stored[:at], stored + b"\0", bytes(len(stored))):
        assert layout.unseal(damaged, seed) is None


@given(anything, st.data())
def test_where_a_store_ends_and_its_path_begins_is_part_of_the_key(text, draw):
    cuts = draw.draw(st.sets(st.integers(0, len(text)), min_size=1))
    keys = {layout.file_key(FileKey(text[:cut], text[cut:], "", "")) for cut in cuts}
    assert len(keys) == len(cuts)
    assert all(map(layout.is_file_key, keys))
