import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmfs.cache.spans import blocks_in_run, blocks_of, longest_run, merged_spans, run_length

BLOCK = 2**18


def spans(ranges, file_size=100 * BLOCK, longest=100):
    return [blocks_of(*span, BLOCK) for span in merged_spans(ranges, file_size, BLOCK, longest)]


@pytest.mark.parametrize(
    ("offset", "end", "blocks"), [(0, 1, [0]), (0, 10, [0]), (9, 11, [0, 1]), (10, 20, [1]), (5, 5, []), (7, 3, [])]
)
def test_a_range_has_the_blocks_that_it_touches(offset, end, blocks):
    assert list(blocks_of(offset, end, 10)) == blocks


def test_near_ranges_are_joined_and_far_ones_are_not():
    assert spans([(50 * BLOCK, 1), (2 * BLOCK, 1), (0, 1)]) == [range(3), range(50, 51)]


def test_a_range_inside_another_does_not_shorten_it():
    assert spans([(0, 5 * BLOCK), (BLOCK, 1)]) == [range(5)]


def test_spans_end_with_the_file():
    assert spans([(BLOCK, None), (9 * BLOCK, 1), (0, 0)], file_size=2 * BLOCK + 1) == [range(1, 3)]


@given(st.lists(st.tuples(st.integers(0, 110 * BLOCK), st.integers(0, 5 * BLOCK)), max_size=12), st.integers(1, 9))
def test_spans_hold_each_wanted_block_once_and_little_else(ranges, longest):
    found = spans(ranges, longest=longest)
    blocks = [index for span in found for index in span]
    wanted = {index for at, size in ranges for index in blocks_of(at, min(at + size, 100 * BLOCK), BLOCK)}
    assert blocks == sorted(set(blocks))
    assert wanted <= set(blocks)
    assert all({index - 1, index + 1} <= wanted for index in set(blocks) - wanted)
    assert all(0 < len(span) <= longest for span in found)


@given(st.integers(0, 10**6), st.integers(1, 2**30), st.integers(1, 64))
def test_a_request_is_never_empty_or_overlong(amount, block_size, connections):
    assert 1 <= run_length(amount, block_size, connections) <= longest_run(block_size)
    assert 1 <= blocks_in_run(amount * 100, block_size) <= 3 * longest_run(block_size)


def test_a_large_read_is_spread_over_connections_and_a_small_one_is_not():
    assert run_length(256, BLOCK, 32) == 8
    assert run_length(4, BLOCK, 32) >= 4
