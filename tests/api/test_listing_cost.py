"""Large trees are listed in parallel, and a glob takes the cheaper way."""

import random
import threading

import pytest

import warmfs
from tests.servers.fake_bucket import FakeBucket
from tests.servers.fake_store import WAIT


@pytest.fixture
def client(fake_bucket, make_client):
    return fake_bucket.client(make_client)


def fill(store, *counts):
    paths = ["b/t"]
    for count in counts:
        paths = [f"{path}/{number:03}" for path in paths for number in range(count)]
    return [store.put(path, b"") for path in paths]


def files(client):
    return [uri for uri, info in client.scandir("fake://b/t", recursive=True) if not info.is_dir]


@pytest.mark.parametrize("counts", [(120, 200), (2, 60, 200), (8, 3000)], ids=str)
def test_a_large_tree_is_listed_in_parallel_with_few_more_requests(fake_bucket, client, counts):
    def meet(prefix):
        if threading.current_thread() is not threading.main_thread() and not met.is_set():
            waiting.append(prefix)
            met.set() if len(waiting) >= 4 else None
            assert met.wait(WAIT)

    met, waiting, uris = threading.Event(), [], fill(fake_bucket, *counts)
    fake_bucket.before_page = meet
    assert files(client) == sorted(uris)
    assert met.is_set()
    assert len(fake_bucket.pages) <= 1.7 * len(uris) / 1000


@pytest.mark.parametrize("seed", range(40))
def test_a_listing_in_parts_gives_what_a_plain_one_does(make_client, monkeypatch, seed):
    for name, value in {"_SAMPLE": 8, "_FEWEST_KEYS_PER_CHILD": 2, "_KEYS_PER_PART": 12, "_MOST_HELD": 14}.items():
        monkeypatch.setattr(f"warmfs._ops.split_listing.{name}", value)
    chance, split, plain = random.Random(seed), FakeBucket(), FakeBucket(warmfs.Ability.NONE)
    names = ["a", "ab", "a-b", "a.b", "b", "é", "🜂", "", "abc"][: chance.randint(2, 9)]
    for _ in range(chance.choice([30, 600])):
        split.put(
            "b/t/" + "/".join(chance.choices(names, k=chance.choice([1, 3, 3, 4]))) + chance.choice(["", "1", "2"]), b""
        )
    plain.files = split.files
    listings = [list(store.client(make_client).scandir("fake://b/t", recursive=True)) for store in (split, plain)]
    assert listings[0] == listings[1]
    for pattern in "*/*/*", "*/a*/*1", "a*/**/b", "*/a/*", "*/*/":
        matches = [store.client(make_client).glob(f"fake://b/t/{pattern}") for store in (split, plain)]
        assert matches[0] == matches[1]


def test_a_part_that_fails_fails_the_listing(fake_bucket, client):
    fill(fake_bucket, 100, 100)
    fake_bucket.before_page = lambda prefix: prefix == "b/t/07" and 1 / 0
    with pytest.raises(warmfs.Error, match="division"):
        files(client)


@pytest.mark.parametrize("counts", [(10, 15, 3), (1, 150, 3), (2, 75, 3), (10, 15, 40)], ids=str)
def test_a_glob_over_many_small_folders_takes_a_few_listings(fake_bucket, client, counts):
    uris = fill(fake_bucket, *counts)
    assert client.glob("fake://b/t/*/*/*") == uris
    assert len(fake_bucket.pages) <= 5 + len(uris) // 1000


@pytest.mark.parametrize(("pattern", "most"), [("*/000/*", 8), ("*/*", 8), ("001/*/001", 4)])
def test_a_narrow_glob_in_a_huge_tree_stays_cheap(fake_bucket, client, pattern, most):
    fill(fake_bucket, 5, 3, 1000) if pattern.startswith("*") else fill(fake_bucket, 50, 100, 3)
    assert len(client.glob(f"fake://b/t/{pattern}")) == {"*/000/*": 5000, "*/*": 15, "001/*/001": 100}[pattern]
    assert sum(fake_bucket.counts().values()) <= most
