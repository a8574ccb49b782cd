import random

import pytest

from warmfs.cache.prefetch.strides import Strides

BLOCK = 2**18
STEP = 40 * BLOCK
START = 1000 * STEP


def walk(offsets, limit=2**30):
    strides = Strides(BLOCK)
    return [strides.observe(offset, 100, limit) for offset in offsets]


def steps(count, step=STEP):
    return [START + number * step for number in range(count)]


@pytest.mark.parametrize("step", [STEP, -STEP])
def test_the_fourth_equal_jump_predicts_the_next_ones(step):
    *early, ranges = walk(steps(4, step))
    assert early == [[], [], []]
    assert ranges[:3] == [(offset, 100) for offset in steps(7, step)[4:]]


def test_a_longer_walk_looks_further_ahead_up_to_a_limit():
    lengths = [len(ranges) for ranges in walk(steps(100))]
    assert lengths[3] < lengths[10] < lengths[-1] <= 32


def test_guesses_fit_the_limit_in_whole_blocks():
    assert 0 < len(walk(steps(20), limit=5 * BLOCK)[-1]) <= 5


def test_a_walk_backwards_stops_at_the_start_of_the_file():
    assert walk([number * STEP for number in (5, 4, 3, 2)])[-1] == [(STEP, 100), (0, 100)]


def test_one_detour_does_not_end_a_walk():
    *_, detour, resumed = walk([*steps(5), 7, START + 5 * STEP])
    assert detour == []
    assert resumed[0] == (START + 6 * STEP, 100)


def test_two_detours_end_a_walk():
    assert walk([*steps(5), 7, 99 * STEP, START + 5 * STEP])[-3:] == [[], [], []]


def test_a_new_stride_is_learned():
    later = [number * 3 * STEP for number in range(5)]
    assert walk(steps(6) + later[:4])[-1][0] == (later[4], 100)


def test_uneven_jumps_widen_the_guess_to_cover_the_next_read():
    offsets = [offset + number % 2 * 5000 for number, offset in enumerate(steps(12))]
    for ranges, following in zip(walk(offsets)[3:], offsets[4:], strict=False):
        start, size = ranges[0]
        assert start <= following <= start + size - 100


def test_random_jumps_predict_nothing():
    assert not any(walk(random.Random(0).sample(range(START), 500)))
