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


def misses_until_purchase(rent, size, speed, most=10_000):
    for misses in range(1, most + 1):
        rent.missed(BLOCK)
        missing = size - misses * BLOCK
        if rent.may_buy(size, missing, BUDGET) and rent.order(missing, speed, CONNECTIONS).requests > 0:
            return misses
    return None


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("latency", LATENCIES)
class TestOnEveryLine:
    @pytest.mark.parametrize("size", [2 * MIB, 200 * MIB])
    def test_three_misses_buy_nothing(self, latency, rate, size):
        assert misses_until_purchase(WholeFilePolicy(PrefetchBudget()), size, line(latency, rate), most=3) is None

    def test_a_file_is_bought_when_the_rent_nears_its_price(self, latency, rate):
        speed = line(latency, rate)
        misses = misses_until_purchase(WholeFilePolicy(PrefetchBudget()), 200 * MIB, speed)
        paid = misses * (latency + BLOCK / speed.single)
        price = latency + (200 * MIB - misses * BLOCK) / rate
        assert price / 4 <= paid
        assert paid <= price or misses == 4

    def test_a_purchase_has_no_more_under_way_than_fills_the_line(self, latency, rate):
        rent, speed = WholeFilePolicy(PrefetchBudget()), line(latency, rate)
        misses_until_purchase(rent, 200 * MIB, speed)
        for _ in range(50):
            requests, size = rent.order(100 * MIB, speed, CONNECTIONS)
            for _ in range(requests):
                rent.started(size)
            assert 0 < rent.under_way <= CONNECTIONS
            assert rent.under_way * size <= speed.pipe()
            rent.finished()


def test_longer_latency_and_wider_lines_buy_sooner():
    table = [
        [misses_until_purchase(WholeFilePolicy(PrefetchBudget()), 200 * MIB, line(at, rate)) for rate in RATES]
        for at in LATENCIES
    ]
    for misses in [*table, *zip(*table, strict=True)]:
        assert misses[0] > misses[1] >= misses[2]


def test_a_file_over_half_the_budget_is_never_bought():
    assert (
        misses_until_purchase(WholeFilePolicy(PrefetchBudget()), BUDGET // 2 + 1, line(0.1, 1250e6), most=1000) is None
    )


def test_an_untried_line_is_probed_and_the_purchase_dropped_if_it_is_slow():
    rent, hope = WholeFilePolicy(PrefetchBudget()), Speed(0.03, 12.5e6, 400e6, saturated=False, probed=False)
    for _ in range(8):
        rent.missed(BLOCK)
    requests, size = rent.order(200 * MIB, hope, CONNECTIONS)
    assert requests > 1
    assert requests * size < MIB
    for _ in range(requests):
        rent.started(size)
    assert rent.order(200 * MIB, hope, CONNECTIONS).requests == 0
    for _ in range(requests):
        rent.finished()
    assert rent.order(200 * MIB, line(0.03, 12.5e6), CONNECTIONS).requests == 0


def test_a_bought_file_starts_its_rent_afresh():
    rent, speed = WholeFilePolicy(PrefetchBudget()), line(0.03, 125e6)
    first = misses_until_purchase(rent, 100 * MIB, speed)
    rent.settle()
    assert misses_until_purchase(rent, 100 * MIB, speed) == first


def visit(purse, size, reads):
    """Reads `reads` different blocks of a new file. Returns the bytes bought."""
    rent = WholeFilePolicy(purse)
    if (misses := misses_until_purchase(rent, size, line(0.1, 1250e6), most=reads)) is None:
        return 0
    rent.started(bought := size - misses * BLOCK)
    rent.finished()
    for _ in range(reads - misses):
        rent.used(BLOCK)
    return bought


@pytest.mark.parametrize("most_reads", [6, 20, 80])
def test_waste_over_many_files_is_bounded(most_reads):
    purse, chance, bought, asked = PrefetchBudget(), random.Random(0), 0, 0
    for _ in range(300):
        reads = chance.randint(1, most_reads)
        bought += visit(purse, chance.randint(20, 250) * MIB, reads)
        asked += reads * BLOCK
        assert bought <= BUDGET // 2 + 16 * asked
    assert bought > 0


def test_purchases_that_pay_off_go_on():
    purse = PrefetchBudget()
    assert all(visit(purse, 200 * MIB, 100) for _ in range(20))
