"""Misses that fetch less than a block."""

import random

import pytest

from tests.servers.fake_store import FakeStore, pattern
from warmfs.cache.prefetch.fragment_policy import FragmentPolicy

BLOCK, FRAGMENT = 2**18, 2**14
DATA = pattern(64 * BLOCK)
PLACE = 20 * BLOCK + 40_000


@pytest.fixture
def client(store, simulated_client):
    store.put("f", DATA)
    return simulated_client(readahead="off", stat_max_age="1h")


@pytest.mark.parametrize("through_a_handle", [False, True])
def test_a_small_read_fetches_a_fragment_and_repeating_it_is_a_hit(store, client, through_a_handle):
    read = client.open("fake://f").pread if through_a_handle else lambda *span: client.read("fake://f", *span)
    store.reads.clear()
    for offset, size in [(PLACE, 100), (PLACE, 100), (PLACE + 5000, 3000)]:
        assert read(offset, size) == DATA[offset : offset + size]
    assert [size for _, _, size in store.reads] == [FRAGMENT]


def test_a_second_miss_in_a_block_fetches_the_block_in_place_of_the_fragment(store, client):
    for offset in (PLACE, PLACE + 100_000, 20 * BLOCK, PLACE):
        assert client.read("fake://f", offset, 100) == DATA[offset : offset + 100]
    assert [size for _, _, size in store.reads] == [FRAGMENT, BLOCK]
    assert client.metrics().value("cached_bytes") == BLOCK


def test_a_small_read_across_two_blocks_is_one_request(store, client):
    assert client.read("fake://f", 20 * BLOCK - 50, 100) == DATA[20 * BLOCK - 50 :][:100]
    assert [size for _, _, size in store.reads] == [FRAGMENT]


def test_a_reader_that_comes_back_to_its_blocks_soon_gets_whole_ones(store, client):
    blocks = random.Random(0).sample(range(2, 64), 40)
    with client.open("fake://f") as file:
        for offset in [index * BLOCK + step for index in blocks for step in (200_000, 10)]:
            assert file.pread(offset, 100) == DATA[offset : offset + 100]
    assert len(store.reads) <= 1.2 * len(blocks)


def test_whole_blocks_give_way_to_fragments_again():
    policy = FragmentPolicy()
    for _ in range(10):
        policy.missed_again()
    answers = [policy.allows_fragment() for _ in range(100)]
    assert answers == [False] * 64 + [True] * 36


def test_a_later_client_finds_a_fragment_on_disk(store, make_client, tmp_path):
    uri = store.put("f", DATA)
    for _ in range(2):
        with store.client(make_client, cache_dir=str(tmp_path)) as client:
            assert client.read(uri, PLACE, 100) == DATA[PLACE : PLACE + 100]
    assert [size for _, _, size in store.reads] == [FRAGMENT]
    with store.client(make_client, cache_dir=str(tmp_path)) as client:
        assert client.read(uri, PLACE, 2 * FRAGMENT) == DATA[PLACE : PLACE + 2 * FRAGMENT]


def test_a_fragment_of_an_old_version_is_never_served(store, make_client, tmp_path):
    client = store.client(make_client, cache_dir=str(tmp_path), stat_max_age=0)
    for data in DATA, DATA[::-1]:
        assert client.read(store.put("f", data), PLACE, 100) == data[PLACE : PLACE + 100]


@pytest.mark.parametrize("offset", [0, PLACE])
def test_the_end_of_a_fragment_is_not_taken_for_the_end_of_a_file_of_unknown_size(make_client, offset):
    store = FakeStore(sizes=False)
    client, uri = store.client(make_client), store.put("f", DATA)
    assert client.read(uri, offset, 100) == DATA[offset : offset + 100]
    assert client.read(uri) == DATA
