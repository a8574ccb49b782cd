"""The ends of ZIP members, in archives written by zipfile and against the reads that it makes of them."""

import io
import random
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.servers.fake_store import pattern
from warmfs.cache.prefetch.zip_members import ZipMembers

KIB, MIB = 2**10, 2**20
FAR = 2**40  # as the end that earlier seeks suggest


def archive(sizes, comment=b"", method=zipfile.ZIP_STORED):
    """Its bytes, and the start and end of each member."""
    with zipfile.ZipFile(output := io.BytesIO(), "w", method) as file:
        spans, file.comment = [], comment
        for number, size in enumerate(sizes):
            start = output.tell()
            file.writestr(zipfile.ZipInfo(f"{number}{'x' * (number % 9)}"), pattern(size, number), method)
            spans.append((start, output.tell()))
    return output.getvalue(), spans


def members_of(data, loaded_from=0):
    return ZipMembers(
        len(data), lambda at, size: data[at : at + size] if at >= loaded_from else None, MIB, lambda: True
    )


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("comment", [b"", b"a comment" * 50])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_each_member_is_found(monkeypatch, zip64, comment, method):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 5000 if zip64 else 2**31)
    data, spans = archive(random.Random(0).choices(range(4000), k=200), comment, method)
    assert (b"PK\x06\x06" in data) == zip64
    members = members_of(data)
    for start, end in spans[1:]:
        assert end <= members.expected_end(start, FAR) <= end + 200
        assert members.expected_end(start + 1, FAR) is None


def test_a_directory_that_is_not_in_memory_is_not_used():
    data, spans = archive([100] * 100)
    assert members_of(data, spans[-1][1]).expected_end(spans[5][0], FAR)
    assert members_of(data, spans[-1][1] + 1).expected_end(spans[5][0], FAR) is None


def test_a_short_member_is_no_sign_that_members_are_read_through():
    data, spans = archive([100, 400 * KIB, 2 * KIB, 400 * KIB])
    members = members_of(data)
    assert [bool(members.expected_end(start, start + 40 * KIB)) for start, _ in spans[1:]] == [True, False, False]


def test_a_large_member_is_left_to_the_other_policies():
    data, spans = archive([100, 2 * MIB])
    assert members_of(data).expected_end(spans[1][0], FAR) is None


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(0, 255)), max_size=9), st.integers(0, 30), st.integers(1, 4))
def test_a_damaged_directory_gives_nothing_or_a_place_in_the_file(changes, cut, number):
    data, spans = archive([50] * 5)
    damaged, start = bytearray(data), spans[number][0]
    for from_the_end, byte in changes:
        damaged[-from_the_end] = byte
    end = members_of(bytes(damaged[: len(data) - cut])).expected_end(start, FAR)
    assert end is None or start < end <= len(data) - cut


@pytest.fixture
def read_members(store, simulation, simulated_client):
    """Returns the seconds that each member took. The archive is too large to be fetched whole."""
    data, _ = archive([60 * KIB, 200 * KIB, 400 * KIB] * 20)
    store.put("f.zip", data)

    def read(numbers, size=-1, client=None, **options):
        client, seconds = client or simulated_client(max_bytes="16MiB", **options), []
        client.read("fake://f.zip", len(data) - 300 * KIB)  # as from a store that can send a tail
        with client.open("fake://f.zip") as raw, zipfile.ZipFile(raw) as file:
            store.reads.clear()
            for number in numbers:
                began, entry = simulation.now(), file.infolist()[number]
                assert file.open(entry).read(size) == pattern(entry.file_size, number)[: None if size < 0 else size]
                seconds.append(simulation.now() - began)
        return seconds

    return read


def test_members_of_different_sizes_take_one_round_trip_each(store, read_members):
    assert max(read_members([30, 10, 44])) < 1.5 * store.latency
    assert store.bytes_asked < 1.3 * (60 + 200 + 400) * KIB


def test_a_reader_of_heads_is_sent_only_its_first_member(store, read_members):
    read_members([30, 10, 44, 23, 50], size=100)
    assert store.bytes_asked < (60 + 4 * 20 + 10) * KIB


def test_long_heads_are_not_taken_for_whole_members(store, read_members):
    read_members([11, 44, 23, 50, 32], size=32 * KIB)
    assert store.bytes_asked < (400 + 4 * 100) * KIB


def test_a_later_handle_is_not_sent_a_first_member_again(store, simulated_client, read_members):
    client = simulated_client(max_bytes="16MiB")
    for number in 11, 44:
        read_members([number], size=100, client=client)
    assert store.bytes_asked < 40 * KIB


def test_a_members_end_never_cuts_short_what_the_reader_usually_takes(store, simulation, simulated_client):
    data, _ = archive([40 * KIB, 20 * KIB] * 400)
    client = simulated_client(max_bytes="16MiB")
    client.read(store.put("pairs.zip", data), len(data) - 300 * KIB)
    with client.open("fake://pairs.zip") as raw, zipfile.ZipFile(raw) as file:
        for number in 100, 600, 300, 700, 20, 450, 200, 520:
            began = simulation.now()
            assert [len(file.read(entry)) for entry in file.infolist()[number : number + 2]] == [40 * KIB, 20 * KIB]
            assert number in (100, 600) or simulation.now() - began < 1.5 * store.latency


@pytest.fixture(scope="module")
def large_archive():
    return archive([100 * KIB] * 1200)[0]


@pytest.fixture
def visit(fake_bucket, simulation, large_archive):
    """Reads members of a new copy of the large archive. Returns the MiB that had been asked for after each."""

    def read(client, numbers, pause=simulation.settle):
        fake_bucket.reads.clear()
        uri, asked = fake_bucket.put(f"b/{'x' * len(fake_bucket.files)}.zip", large_archive), []
        with client.open(uri) as raw, zipfile.ZipFile(raw) as file:
            for number in numbers:
                assert file.read(file.infolist()[number]) == pattern(100 * KIB, number)
                pause()
                asked.append(fake_bucket.bytes_asked / MIB)
        simulation.settle()
        return asked

    return read


def test_in_a_large_archive_the_third_member_tests_the_link_and_the_fourth_brings_the_rest(
    bucket_client, visit, large_archive
):
    _, second, third, fourth = visit(bucket_client(max_bytes="512MiB"), [500, 90, 1033, 710])
    assert second < 1 < third < 5
    assert 0 <= fourth - len(large_archive) / MIB < 1


def test_large_blocks_are_not_spent_on_an_early_test_of_the_link(bucket_client, visit):
    assert visit(bucket_client(max_bytes="512MiB", block_size="4MiB"), [500, 90, 1033])[-1] < 5


@pytest.mark.parametrize("members", [3, 4, 5, 6])
@pytest.mark.parametrize("connections", [12, 64])
def test_short_visits_soon_stop_starting_downloads(bucket_client, visit, members, connections):
    client, chance = bucket_client(max_bytes="4GiB", max_connections=connections), random.Random(0)
    asked = [visit(client, chance.sample(range(1200), members), lambda: None)[-1] for _ in range(6)]
    assert max(asked[3:]) < 2


def test_long_visits_go_on_starting_downloads_early(bucket_client, visit):
    client, chance = bucket_client(max_bytes="4GiB"), random.Random(0)
    for _ in range(4):
        assert visit(client, chance.sample(range(1200), 30), lambda: None)[4] > 100


def test_nothing_is_guessed_with_readahead_off(store, read_members):
    read_members([30], size=100, readahead="off")
    assert store.bytes_asked == 16 * KIB
