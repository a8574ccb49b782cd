import random

import pytest

from warmfs.cache.fetch.link_estimator import Speed
from warmfs.cache.prefetch.whole_file_policy import PrefetchBudget, WholeFilePolicy

MIB = 2**20
BLOCK = MIB // 4
BUDGET = 512 * MIB
CONNECTIONS = 32
LATENCIES = [0.005, 0.03, 0.1]
RATES = [12.5e6, 125e6, 1250e6]  # 100 Mbit/s, 1 Gbit/s and 10 Gbit/s


def line(latency, rate):
    return Speed(latency, min(rate, 90e6), rate, saturated=True, probed=True)


def misses_until_download(policy, size, speed, most=10_000):
    for misses in range(1, most + 1):
        policy.missed(BLOCK)
        missing = size - misses * BLOCK
        if policy.allows(size, missing, BUDGET) and policy.plan(missing, speed, CONNECTIONS).requests > 0:
            return misses
    return None


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("latency", LATENCIES)
class TestOnEveryLine:
    @pytest.mark.parametrize("size", [2 * MIB, 200 * MIB])
    def test_three_misses_fetch_nothing(self, latency, rate, size):
        assert misses_until_download(WholeFilePolicy(PrefetchBudget()), size, line(latency, rate), most=3) is None

    def test_a_file_is_fetched_when_its_misses_near_the_time_of_a_download(self, latency, rate):
        speed = line(latency, rate)
        misses = misses_until_download(WholeFilePolicy(PrefetchBudget()), 200 * MIB, speed)
        paid = misses * (latency + BLOCK / speed.single)
        price = latency + (200 * MIB - misses * BLOCK) / rate
        assert price / 4 <= paid
        assert paid <= price or misses == 4

    def test_a_download_has_no_more_under_way_than_fills_the_line(self, latency, rate):
        policy, speed = WholeFilePolicy(PrefetchBudget()), line(latency, rate)
        misses_until_download(policy, 200 * MIB, speed)
        for _ in range(50):
            requests, size = policy.plan(100 * MIB, speed, CONNECTIONS)
            for _ in range(requests):
                policy.started(size)
            assert 0 < policy.under_way <= CONNECTIONS
            assert policy.under_way * size <= speed.pipe()
            policy.finished()


def test_longer_latency_and_wider_lines_fetch_sooner():
    table = [
        [misses_until_download(WholeFilePolicy(PrefetchBudget()), 200 * MIB, line(at, rate)) for rate in RATES]
        for at in LATENCIES
    ]
    for misses in [*table, *zip(*table, strict=True)]:
        assert misses[0] > misses[1] >= misses[2]


def test_a_file_over_half_the_budget_is_never_fetched():
    assert (
        misses_until_download(WholeFilePolicy(PrefetchBudget()), BUDGET // 2 + 1, line(0.1, 1250e6), most=1000) is None
    )


def test_an_untried_line_is_probed_and_the_download_dropped_if_it_is_slow():
    policy, assumed = WholeFilePolicy(PrefetchBudget()), Speed(0.03, 12.5e6, 400e6, saturated=False, probed=False)
    for _ in range(8):
        policy.missed(BLOCK)
    requests, size = policy.plan(200 * MIB, assumed, CONNECTIONS)
    assert requests > 1
    assert requests * size < MIB
    for _ in range(requests):
        policy.started(size)
    assert policy.plan(200 * MIB, assumed, CONNECTIONS).requests == 0
    for _ in range(requests):
        policy.finished()
    assert policy.plan(200 * MIB, line(0.03, 12.5e6), CONNECTIONS).requests == 0


def test_a_probe_that_has_shown_nothing_yet_is_waited_for_but_not_for_ever():
    policy, assumed = WholeFilePolicy(PrefetchBudget()), Speed(0.03, 12.5e6, 400e6, saturated=False, probed=False)
    for _ in range(8):
        policy.missed(BLOCK)
    requests, size = policy.plan(200 * MIB, assumed, CONNECTIONS)
    for _ in range(requests):
        policy.started(size)
    for _ in range(requests - 1):
        policy.finished()
    assert misses_until_download(policy, 200 * MIB, assumed) == 3


def test_a_fetched_file_counts_its_misses_afresh():
    policy, speed = WholeFilePolicy(PrefetchBudget()), line(0.03, 125e6)
    first = misses_until_download(policy, 100 * MIB, speed)
    policy.complete()
    assert misses_until_download(policy, 100 * MIB, speed) == first


def visit(budget, size, reads):
    """Reads `reads` different blocks of a new file. Returns the bytes fetched."""
    policy = WholeFilePolicy(budget)
    if (misses := misses_until_download(policy, size, line(0.1, 1250e6), most=reads)) is None:
        return 0
    policy.started(fetched := size - misses * BLOCK)
    policy.finished()
    for _ in range(reads - misses):
        policy.used(BLOCK)
    return fetched


@pytest.mark.parametrize("most_reads", [6, 20, 80])
def test_waste_over_many_files_is_bounded(most_reads):
    budget, chance, fetched, asked = PrefetchBudget(), random.Random(0), 0, 0
    for _ in range(300):
        reads = chance.randint(1, most_reads)
        fetched += visit(budget, chance.randint(20, 250) * MIB, reads)
        asked += reads * BLOCK
        assert fetched <= BUDGET // 2 + 16 * asked
    assert fetched > 0


def test_downloads_that_pay_off_go_on():
    budget = PrefetchBudget()
    assert all(visit(budget, 200 * MIB, 100) for _ in range(20))


def after_misses(count):
    policy = WholeFilePolicy(PrefetchBudget())
    for _ in range(count):
        policy.missed(BLOCK)
    return policy


def test_the_probe_comes_before_the_download_is_due():
    assumed = Speed(0.03, 40e6, 400e6, saturated=False, probed=False)
    assert after_misses(5).plan(200 * MIB, assumed, CONNECTIONS).requests == 4
    assert after_misses(5).plan(200 * MIB, assumed._replace(probed=True), CONNECTIONS).requests == 0


@pytest.mark.parametrize(("total", "saturated", "fits"), [(9e8, False, True), (9e8, True, False), (3e8, False, False)])
def test_a_download_that_a_free_link_soon_carries_is_asked_for_in_one_round(total, saturated, fits):
    requests, size = after_misses(20).plan(150 * MIB, Speed(0.03, 90e6, total, saturated, probed=True), 12)
    assert requests > 0
    assert (requests * size >= 150 * MIB) == fits


def test_one_round_spreads_the_file_over_all_connections_and_has_requests_to_spare():
    requests, size = after_misses(20).plan(150 * MIB, Speed(0.03, 90e6, 9e8, saturated=False, probed=True), 10)
    assert (requests, size) == (13, 15 * MIB)


@pytest.mark.parametrize(
    ("misses", "size", "probed", "requests"),
    [(2, 200 * MIB, False, 0), (3, 200 * MIB, False, 4), (3, 8 * MIB, False, 0), (3, 8 * MIB, True, 0)],
)
def test_a_footer_brings_forward_only_the_probe_of_a_large_file(misses, size, probed, requests):
    policy, speed = after_misses(misses), Speed(0.03, 90e6, 1250e6, saturated=False, probed=probed)
    policy.footer_was_read()
    assert (policy.allows(size, size, BUDGET) and policy.plan(size, speed, CONNECTIONS).requests) == requests


def test_a_footers_round_trip_counts_towards_the_download():
    speed, plain, after_footer = line(0.03, 125e6), after_misses(0), after_misses(0)
    after_footer.footer_was_read()
    assert misses_until_download(after_footer, 200 * MIB, speed) == misses_until_download(plain, 200 * MIB, speed) - 1


@pytest.mark.parametrize(("reads", "short_visit"), [(2, 5), (30, 0)])
def test_leaving_a_download_that_is_all_asked_for_is_a_short_visit_only_if_it_spared_few_reads(reads, short_visit):
    policy = WholeFilePolicy(budget := PrefetchBudget())
    assert misses_until_download(policy, 200 * MIB, line(0.03, 800e6)) == 5
    policy.started(200 * MIB)
    policy.complete()
    for _ in range(reads):
        policy.used(BLOCK)
    policy.abandoned()
    assert budget.short_visit == short_visit


def test_few_connections_take_several_rounds():
    requests, size = after_misses(20).plan(60 * MIB, Speed(0.03, 90e6, 270e6, saturated=False, probed=True), 3)
    assert 0 < requests * size < 30 * MIB
