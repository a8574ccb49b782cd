import random

import pytest

from warmfs.cache.prefetch.streams import Streams

BLOCK = 2**18
FAR = 1000 * BLOCK


@pytest.fixture
def streams():
    return Streams(BLOCK)


def scan(streams, start, blocks):
    return [streams.observe(start, at, at + BLOCK) for at in range(start, start + blocks * BLOCK, BLOCK)]


def jump(streams, offset, size=100):
    return streams.observe(offset, offset, offset + size)


@pytest.mark.parametrize("start", [0, FAR])
def test_a_sequential_run_is_one_stream_whose_window_grows(streams, start):
    advice = scan(streams, start, 10)
    windows = [each.window for each in advice]
    assert windows == sorted(set(windows))
    assert windows[-1] >= 20 * BLOCK
    assert len({each.stream for each in advice}) == 1


def test_a_look_at_the_header_is_no_scan(streams):
    assert jump(streams, 0).window == 0


@pytest.mark.parametrize(("eager", "guessed"), [(True, True), (False, False)])
def test_the_first_block_proves_a_scan_only_when_eager(streams, eager, guessed):
    assert (streams.observe(0, 0, BLOCK, eager=eager).window > 0) is guessed


def test_one_large_read_in_the_middle_is_no_pattern(streams):
    assert jump(streams, FAR, 100 * BLOCK).window == 0


@pytest.mark.parametrize("step", [BLOCK, 2 * BLOCK, FAR])
@pytest.mark.parametrize("start", [0, FAR])
def test_three_small_reads_open_no_window(streams, start, step):
    assert [jump(streams, start + number * step).window for number in range(3)] == [0, 0, 0]


def test_scattered_reads_open_no_window(streams):
    places = random.Random(0).sample(range(1, 10_000), 200)
    assert not any(jump(streams, place * 10 * BLOCK).window for place in places)


def test_reading_backwards_opens_no_window(streams):
    assert not any(jump(streams, FAR - number * BLOCK, BLOCK).window for number in range(20))


def test_short_skips_continue_a_stream(streams):
    advice = [jump(streams, FAR + number * 3 * BLOCK) for number in range(8)]
    assert len({each.stream for each in advice}) == 1
    assert advice[-1].window > 3 * BLOCK
    assert not any(each.abandoned for each in advice)


def test_seeking_away_abandons_the_stream_once(streams):
    stream = scan(streams, 0, 4)[-1].stream
    assert jump(streams, FAR).abandoned == [stream]
    assert stream not in jump(streams, 2 * FAR).abandoned


@pytest.mark.parametrize("count", [2, 3, 8])
def test_streams_that_take_turns_each_keep_a_window(streams, count):
    for turn in range(10):
        advice = []
        for number in range(1, count + 1):
            advice.append(jump(streams, number * FAR + turn * BLOCK, BLOCK))
            advice[-1].stream.guessed_to = advice[-1].window // BLOCK
    assert len({each.stream for each in advice}) == count
    assert all(each.window >= 8 * BLOCK and not each.abandoned for each in advice)


def test_few_streams_are_remembered_and_none_is_forgotten_unannounced(streams):
    advice = [jump(streams, number * FAR) for number in range(100)]
    assert len(list(streams)) <= 8
    assert {each.stream for each in advice} - set(streams) <= {old for each in advice for old in each.abandoned}


def test_members_of_a_usual_length_are_not_overshot(streams):
    for number in range(1, 4):
        scan(streams, number * FAR, 6)
    assert not any(each.window for each in scan(streams, 9 * FAR, 6))
    assert streams.usual_length() == 6 * BLOCK


def test_two_members_that_chance_puts_close_together_count_without_the_gap(streams):
    for offset in FAR, FAR + BLOCK + BLOCK // 2, 2 * FAR:
        jump(streams, offset, 1000)
    assert streams.expected_end(3 * FAR, 3 * FAR + 30) == 3 * FAR + 2500
