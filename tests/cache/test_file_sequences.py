"""The pure policies of readahead across files."""

import itertools
import random

import pytest

from warmfs.cache.prefetch.files.footprints import Footprints
from warmfs.cache.prefetch.files.names import ListedOrder, numbered_places
from warmfs.cache.prefetch.files.sequences import MOST_AHEAD, FileSequences, Timing

BLOCK, ROOM = 2**18, 2**27


def play(paths, *, listed=(), exists=None, size=1000, timing=Timing.LATE):
    """How many of the opens had been guessed, and how many guesses were never opened in time."""
    sequences, order, hits, guesses = FileSequences(), ListedOrder(), 0, 0
    order.add("s3", listed, continues=False)
    for path in paths:
        hits += ("s3", path) in sequences.ahead
        if not sequences.is_worth_a_look(("s3", path)):
            continue
        places = [place] if (place := order.place("s3", path)) else numbered_places("s3", path)
        for guess in sequences.opened(("s3", path), places, timing, size, ROOM):
            guesses += 1
            if exists is not None and guess.key[1] not in exists:
                sequences.failed(guess)
        assert len(sequences.ahead) <= MOST_AHEAD
        assert len(sequences.ahead) * size <= ROOM
    return hits, guesses - hits


def photos(count):
    return sorted(f"b/photos/{random.Random(n).randbytes(8).hex()}.jpg" for n in range(count))


def in_turn(*sequences):
    return [path for paths in itertools.zip_longest(*sequences) for path in paths if path]


def jostled(paths, reach):
    chance = random.Random(0)
    return [path for _, path in sorted((at + chance.uniform(0, reach), path) for at, path in enumerate(paths))]


PHOTOS, SHARDS = photos(2000), [f"b/v2/shard-{n:05}-of-02000.tar" for n in range(2000)]
ORDERS = {
    "plain": lambda paths: paths,
    "backwards": lambda paths: paths[::-1],
    "every 8th": lambda paths: paths[3::8],
    "threads on one queue": lambda paths: jostled(paths, 8),
    "many threads on one queue": lambda paths: jostled(paths, 30),
    "threads with a part each": lambda paths: in_turn(*(paths[at : at + 125] for at in range(0, 2000, 125))),
    "a few left out": lambda paths: [path for at, path in enumerate(paths) if random.Random(at).random() < 0.9],
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("paths", [PHOTOS, SHARDS], ids=["listed", "numbered"])
def test_most_files_of_an_orderly_reader_are_guessed(paths, order):
    opened = ORDERS[order](paths)
    hits, wasted = play(opened, listed=PHOTOS)
    assert hits >= 0.85 * len(opened)
    assert wasted <= 0.15 * len(opened) + MOST_AHEAD


@pytest.mark.parametrize("count", [30, 100, 300, 2000])
@pytest.mark.parametrize("paths", [PHOTOS, SHARDS], ids=["listed", "numbered"])
@pytest.mark.parametrize("seed", range(5))
def test_a_shuffled_reader_wastes_little(paths, count, seed):
    chance = random.Random(seed)
    opened = [path for _ in range(3) for path in chance.sample(paths[:count], count)]
    assert play(opened, listed=PHOTOS[:count])[1] < 0.2 * len(opened)


def test_a_shuffled_reader_of_few_files_wastes_little_past_their_end():
    orders = [random.Random(seed).sample(SHARDS[:20], 20) for seed in range(300)]
    wasted = [play(opened, exists=set(opened))[1] for opened in orders]
    assert max(wasted) / (20 + max(wasted)) < 0.2


def test_order_is_found_again_after_a_long_shuffle():
    shuffled = random.Random(0).sample(PHOTOS, 500)
    assert play(shuffled + SHARDS[:100])[0] >= 80
    assert play(shuffled + ORDERS["threads with a part each"](SHARDS))[0] >= 1000


@pytest.mark.parametrize("run", [3, 4, 6, 20])
def test_the_bound_on_waste_holds_for_runs_that_break_off(run):
    chance = random.Random(run)
    opened = [f"b/{start + step}" for start in chance.sample(range(0, 10**7, 1000), 300) for step in range(run)]
    hits, wasted = play(opened)
    assert wasted <= 6 + len(opened) / 20 + hits


def test_pairs_of_files_are_two_sequences_and_a_reader_may_take_one():
    listed = sorted(
        path.replace(".jpg", suffix)
        for path in PHOTOS[:300]
        for suffix in (".jpg", ".json", ".txt")[: 2 + len(set(path)) % 2]
    )
    for suffixes in (".jpg",), (".jpg", ".json"):
        opened = [path for path in listed if path.endswith(suffixes)]
        assert play(opened, listed=listed) == (len(opened) - 3 * len(suffixes), 0)


@pytest.mark.parametrize("shape", [(64, 2, 2), (32, 5, 6), (4, 200)])
def test_the_chunks_of_an_array_are_guessed_and_its_edges_learned(shape):
    chunks = ["b/a.zarr/c/" + "/".join(map(str, index)) for index in itertools.product(*map(range, shape))]
    hits, wasted = play(chunks, exists=set(chunks))
    assert hits >= 0.7 * len(chunks)
    assert wasted <= 0.15 * len(chunks)


def test_the_window_stays_narrow_for_a_reader_that_never_waits_and_within_the_room_for_large_files():
    assert play(SHARDS[:200], timing=Timing.IN_TIME)[1] == 4
    assert play(SHARDS[:200], size=ROOM // 3)[1] == 3


@pytest.mark.parametrize(
    ("path", "following"),
    [
        ("b/x-0099.tar", ["b/x-0100.tar"]),
        ("b/9", ["b/10"]),
        ("b1/c/3/0", ["b1/c/4/0", "b1/c/3/1"]),
        ("b1", []),
        ("b/٣", []),
        ("b/" + "9" * 5000, []),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_number_keeps_its_width_and_a_bucket_is_never_guessed(path, following):
    assert [place.path_at(place.position + 1) for place in numbered_places("s3", path)] == following


def test_listed_paths_are_found_by_position_across_listings_of_neighbouring_folders():
    order, paths = ListedOrder(), [f"b/train/{folder:02}/{path[9:]}" for folder in range(9) for path in PHOTOS[:50]]
    for start in range(0, len(paths), 50):
        order.add("s3", paths[start : start + 50], continues=False)
    order.add("s3", ["b/unrelated/x/y.jpg"], continues=False)
    places = [order.place("s3", path) for path in paths]
    assert [place.path_at(place.position + 1) for place in places] == [*paths[1:], None]
    assert order.place("gs", paths[0]) is order.place("s3", paths[70][:-5] + "_.jpg") is None


def test_old_listings_are_forgotten():
    order = ListedOrder()
    for number in range(40):
        order.add("s3", (f"b/{number}/x/{at:06}{'x' * 1000}{at}" for at in range(1000)), continues=False)
    assert [bool(order.place("s3", f"b/{number}/x/000000{'x' * 1000}0")) for number in (0, 39)] == [False, True]


def expected(*visits, one_shot=False):
    footprints = Footprints()
    for size, *spans in visits:
        visit = footprints.begin("b/f.bin", size, BLOCK, one_shot)
        for span in spans:
            visit.add(*span)
        footprints.end(visit, ())
    return footprints.expected("b/g.bin")


def test_a_footprint_is_all_of_a_file_or_its_ends():
    size = 10 * BLOCK + 5
    assert expected((size, *[(at, at + 1) for at in range(0, size, BLOCK)])).is_whole
    assert expected((size, (0, 100)))[:4] == (BLOCK, False, BLOCK, 0)
    assert expected((size, (0, 100)), one_shot=True)[:4] == (100, False, 100, 0)
    assert expected((size, (size - 8, size), (size - 5000, size - 8)))[:4] == (5000, False, 0, 5000)


def test_a_short_file_does_not_turn_a_reader_of_heads_into_one_of_whole_files():
    assert not expected((10 * BLOCK, (0, 100)), (50, (0, 50))).is_whole


def test_the_middle_of_a_file_is_expected_only_if_two_had_it_in_common():
    size, span = 10 * BLOCK, (5 * BLOCK, 5 * BLOCK + 10)
    assert expected((size, span), (size, span)).middle == (span,)
    assert expected((size, (3 * BLOCK, 3 * BLOCK + 10)), (size, span)).middle == ()
