import random

import pytest

from warmfs.cache.fetch.link_estimator import SHORTEST_HEDGE_DELAY, LinkEstimator

SIZE = 2**22


def measured(rates_by_crowd=(), latency=0.03):
    link = LinkEstimator()
    for _ in range(20):
        link.replied(latency)
        for crowd, total in dict(rates_by_crowd).items():
            link.transferred(SIZE, SIZE * crowd / total, SIZE * crowd, crowd, 0)
    return link


@pytest.mark.parametrize("latency", [0.005, 0.03, 0.1])
def test_a_stall_moves_neither_the_latency_nor_the_hedge_delay(latency):
    link = measured(latency=latency)
    link.replied(10)
    assert link.speed(32, 0).latency == latency
    assert link.hedge_delay(0) == pytest.approx(max(3 * latency, SHORTEST_HEDGE_DELAY))


def test_one_connection_alone_gives_only_a_hope_of_the_total():
    speed = measured({1: 10e6}).speed(32, 0)
    assert (speed.single, speed.total) == pytest.approx((10e6, 320e6))
    assert not speed.probed
    assert not speed.saturated


@pytest.mark.parametrize("rate", [12.5e6, 125e6, 1250e6])
def test_a_line_that_gains_nothing_from_connections_is_saturated(rate):
    speed = measured({1: min(rate, 90e6), 16: rate, 64: rate}).speed(64, 0)
    assert speed.saturated
    assert speed.total == pytest.approx(rate)


def test_a_line_that_gains_from_connections_is_expected_to_gain_more():
    speed = measured({1: 90e6, 4: 360e6}).speed(8, 0)
    assert speed.probed
    assert not speed.saturated
    assert speed.total == pytest.approx(720e6)


def test_a_line_that_was_once_crowded_is_tried_again():
    link = measured({1: 10e6, 4: 10e6})
    assert link.speed(32, 1).saturated
    assert not link.speed(32, 3600).saturated


@pytest.mark.parametrize(("size", "seconds"), [(100, 1), (SIZE, 0)])
def test_a_body_too_short_to_time_is_ignored(size, seconds):
    link = LinkEstimator()
    link.transferred(size, seconds, size, 1, 0)
    assert link.speed(32, 0) == LinkEstimator().speed(32, 0)


def test_two_short_bodies_that_overlap_do_not_pass_for_a_crowd():
    link = measured({1: 13e6})
    link.transferred(100_000, 0.015, 356_000, 2, 0)
    assert not link.speed(32, 0).probed


def test_few_connections_are_opened_at_first_and_more_as_requests_pay_for_them():
    link, widths = LinkEstimator(), []
    for second in range(0, 20, 2):
        widths.append(link.width(2**14, second))
        for _ in range(100):
            link.replied(0.03)
    assert widths[0] <= 16 < 64 <= widths[-1]
    assert widths == sorted(widths)


def test_guesses_may_use_the_connections_that_readers_have_opened():
    link = LinkEstimator()
    alone = link.width(2**14, 0)
    link.demand_used(1, 0)
    assert link.width(2**14, 0) == alone
    link.demand_used(11, 0)
    link.demand_used(2, 1)
    assert link.width(2**14, 1) == alone + 10
    assert link.width(8 * 2**20, 1) < alone + 10
    assert link.width(2**14, 60) == alone  # they have been closed by then
    link.demand_used(3, 60)
    assert link.width(2**14, 60) == alone + 2


def test_a_longer_latency_takes_more_connections_but_our_own_delays_do_not():
    near, far, loaded = (measured({1: 90e6}, latency) for latency in (0.03, 0.1, 0.03))
    for _ in range(25):
        near.replied(0.03), far.replied(0.1), loaded.replied(0.1)
    assert far.width(SIZE, 0) > near.width(SIZE, 0) == loaded.width(SIZE, 0)


def test_a_slow_body_is_given_time_before_it_is_hedged():
    assert measured({1: 1e6}).hedge_delay(10**6) > 1


@pytest.mark.parametrize("late_share", [0.15, 0.5, 1])
def test_hedges_are_at_most_a_tenth_of_requests(late_share):
    link, chance, requests, hedges = LinkEstimator(), random.Random(0), 0, 0
    for _ in range(1000):
        requests += 1
        if chance.random() < late_share and link.hedge_delay(0) is not None:
            link.hedged()
            link.replied(0.03)
            requests, hedges = requests + 1, hedges + 1
        link.replied(0.03)
        assert 10 * hedges <= requests
    assert hedges > 80


def test_a_long_calm_saves_up_only_a_few_hedges():
    link = LinkEstimator()
    for _ in range(10_000):
        link.replied(0.03)
    for _ in range(10):
        assert link.hedge_delay(0) is not None
        link.hedged()
    assert link.hedge_delay(0) is None
