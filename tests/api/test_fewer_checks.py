"""Listings and other processes' checks in place of requests, with freshness and permission intact."""

import functools
import os
import random

import pytest

import warmfs
from tests.cache.disks import run

HOUR = 3600


@pytest.fixture
def uris(fake_bucket):
    return fake_bucket.fill("b/d/{:03}", 100)


@pytest.fixture(params=["memory", "disk"])
def next_epoch(request, fake_bucket, bucket_client, simulation, uris, tmp_path):
    """Reads every file, and gives a function that waits, and returns the same client or one that shares its disk."""
    options = {"readahead": "off", **({"cache_dir": str(tmp_path)} if request.param == "disk" else {})}
    clients = [bucket_client(**options)]
    for uri in uris:
        clients[0].read(uri)

    def wait(seconds, **more):
        assert clients[-1]._runtime.engine.tier.flush(10)
        simulation.run_for(seconds)
        if request.param == "disk":
            clients.append(bucket_client(**options))
        clients[-1].configure(**more)
        fake_bucket.counts()
        return clients[-1]

    return wait


@pytest.fixture
def on_disk(bucket_client, tmp_path):
    return functools.partial(bucket_client, cache_dir=str(tmp_path), stat_max_age="1d")


def test_a_listing_answers_stats_until_it_is_stale(fake_bucket, bucket_client, simulation, uris):
    client = bucket_client()
    client.listdir("fake://b/d")
    assert all(client.exists(uri) and client.isfile(uri) and client.stat(uri).size == 1000 for uri in uris)
    assert fake_bucket.counts() == {"pages": 1}
    fake_bucket.put("b/d/000", b"new")
    simulation.run_for(4.95)  # since the store was asked, and not since it answered
    assert client.stat(uris[0]).size == 3


def test_a_listing_does_not_bring_back_what_the_client_removed_meanwhile(fake_bucket, bucket_client, uris):
    client = bucket_client()
    entries = client.scandir("fake://b/d")
    next(entries)
    client.remove(uris[50])
    assert uris[50] in dict(entries)
    assert not client.exists(uris[50])


def test_a_reader_that_may_list_but_not_read_gets_nothing_from_the_cache(fake_bucket, on_disk, uris):
    with on_disk() as owner:
        for uri in uris:
            owner.read(uri)
    fake_bucket.user, fake_bucket.refused = "guest", {("guest", "*")}
    guest = on_disk()
    assert guest.glob("fake://b/d/*") == uris
    for uri in uris:
        assert guest.exists(uri)
        with pytest.raises(PermissionError):
            guest.read(uri)


def test_one_listing_checks_many_cached_files(fake_bucket, next_epoch, uris):
    client = next_epoch(60)
    fake_bucket.put("b/d/099", b"new")
    del fake_bucket.files["b/d/098"]
    for uri in [*random.Random(0).sample(uris[:98], 98), uris[99]]:
        assert client.read(uri) == fake_bucket.data(uri)
    with pytest.raises(FileNotFoundError):
        client.read(uris[98])
    counts = fake_bucket.counts()
    assert (counts["pages"], counts["reads"]) == (1, 1)
    assert counts["stats"] <= 12


def test_a_few_files_do_not_pay_for_a_listing(fake_bucket, next_epoch, uris):
    client = next_epoch(60)
    for uri in uris[:4]:
        client.read(uri)
    assert fake_bucket.counts() == {"stats": 4}


@pytest.mark.slow
def test_a_huge_folder_is_not_listed_again_and_again(fake_bucket, next_epoch, simulation, uris):
    fake_bucket.fill("b/d/-{}", 60_000, 1)
    client = next_epoch(60)
    for uri in uris * 6:
        client.read(uri)
        simulation.run_for(0.1)
    assert fake_bucket.counts()["pages"] <= 12


def test_after_a_listing_one_real_check_serves_the_folder(fake_bucket, next_epoch, uris):
    client = next_epoch(60)
    assert [client.read(uri) for uri in client.glob("fake://b/d/*")] == list(map(fake_bucket.data, uris))
    assert fake_bucket.counts() == {"pages": 1, "stats": 1}


def test_readers_that_start_together_share_that_check(fake_bucket, next_epoch, simulation, uris):
    client = next_epoch(60)
    simulation.together(*(functools.partial(client.read, uri) for uri in client.glob("fake://b/d/*")[:20]))
    assert fake_bucket.counts() == {"pages": 1, "stats": 1}


@pytest.mark.parametrize(("wait", "options"), [(HOUR + 10, {}), (60, {"permission_max_age": 0})])
def test_each_file_is_checked_once_its_permission_has_aged(fake_bucket, next_epoch, uris, wait, options):
    client = next_epoch(wait, **options)
    for uri in client.glob("fake://b/d/*"):
        client.read(uri)
    assert fake_bucket.counts() == {"pages": 1, "stats": len(uris)}


def test_a_right_to_a_folder_that_is_withdrawn_shows_within_stat_max_age(fake_bucket, next_epoch, uris):
    fake_bucket.refused.add(("owner", "*"))
    client = next_epoch(5.1)
    for uri in client.glob("fake://b/d/*"):
        with pytest.raises(PermissionError):
            client.read(uri)


def test_a_right_to_one_file_that_is_withdrawn_shows_within_permission_max_age(fake_bucket, next_epoch, uris):
    fake_bucket.refused.add(("owner", "b/d/050"))
    client = next_epoch(0.6 * HOUR)
    for uri in client.glob("fake://b/d/*"):  # which must not renew the permission
        client.read(uri)
    client = next_epoch(0.4 * HOUR)
    client.read(client.glob("fake://b/d/*")[0])
    with pytest.raises(PermissionError):
        client.read(uris[50])


def test_a_refusal_is_not_overruled_by_a_listing(fake_bucket, next_epoch, uris):
    fake_bucket.refused.add(("owner", "b/d/050"))
    client = next_epoch(60)
    for _ in range(2):
        with pytest.raises(PermissionError):
            client.read(uris[50])
        client.read(client.glob("fake://b/d/*")[0])


def test_processes_share_the_time_of_a_check(fake_bucket, on_disk, simulation, uris):
    for wait, counts in (0, {"reads": 1}), (23 * HOUR, {}), (2 * HOUR, {"stats": 1}), (23 * HOUR, {}):
        simulation.run_for(wait)
        with on_disk() as client:
            assert client.read(uris[0]) == fake_bucket.data(uris[0])
            assert client.stat(uris[0]).size == 1000
        assert fake_bucket.counts() == counts


def test_a_shared_check_goes_stale_when_it_would_have_in_the_process_that_made_it(
    fake_bucket, on_disk, simulation, uris
):
    with on_disk() as client:
        client.read(uris[0])
    fake_bucket.put("b/d/000", b"new")
    simulation.run_for(23 * HOUR)
    client = on_disk()
    assert client.read(uris[0]) != b"new"
    simulation.run_for(HOUR)
    assert client.read(uris[0]) == b"new"


def test_two_profiles_on_one_folder_share_bytes_and_not_checks(fake_bucket, on_disk, uris, tmp_path):
    for user, counts in ("first", {"reads": 1}), ("second", {"stats": 1}), ("first", {}), ("second", {}):
        fake_bucket.user = user
        with on_disk() as client:
            client.read(uris[0])
        assert fake_bucket.counts() == counts
    assert not any(b"first" in path.read_bytes() for path in tmp_path.rglob("info"))


def test_a_plugin_with_no_identity_shares_no_check(fake_bucket, on_disk, uris):
    fake_bucket.abilities = warmfs.Ability.STAT_BY_LISTING
    for counts in {"reads": 1}, {"stats": 1}:
        with on_disk() as client:
            client.read(uris[0])
        assert fake_bucket.counts() == counts


def test_a_check_from_the_future_is_stale(fake_bucket, on_disk, simulation, uris, monkeypatch):
    with monkeypatch.context() as patch, on_disk() as client:
        patch.setattr(simulation, "wall_time", lambda: 2e9)
        client.read(uris[0])
    fake_bucket.put("b/d/000", b"new")
    assert on_disk().read(uris[0]) == b"new"


def test_another_processs_earlier_check_does_not_hide_the_clients_own_change(fake_bucket, on_disk, uris, tmp_path):
    with on_disk() as other:
        other.read(uris[0])
    files = {path: path.read_bytes() for path in tmp_path.glob("*/*/*/*")}
    (client := on_disk()).remove(uris[0])
    for path, data in files.items():  # as its queued writes would
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    assert on_disk().exists(uris[0])
    assert not client.exists(uris[0])


def test_what_immutable_trusts_is_no_check_for_other_readers(fake_bucket, on_disk, simulation, uris):
    with on_disk() as client:
        client.read(uris[0])
    fake_bucket.put("b/d/000", b"new")
    simulation.run_for(25 * HOUR)
    with (client := on_disk()).open(uris[0], immutable=True) as file:
        assert file.read() != b"new"
    assert client.read(uris[0]) == b"new"


@pytest.mark.parametrize(("user", "status"), [("owner", 0), ("guest", 1)])
def test_a_forked_child_relies_on_its_parents_check_only_with_the_same_identity(
    fake_bucket, make_client, uris, user, status
):
    def read_as_user():
        fake_bucket.user, fake_bucket.refused = user, {("guest", "*")}
        try:
            client.read(uris[0])
        except PermissionError:
            os._exit(1)
        os._exit(2 if fake_bucket.counts() else 0)

    client = fake_bucket.client(make_client, stat_max_age="1d")
    client.read(uris[0])
    fake_bucket.counts()
    assert run(read_as_user) == status


def test_a_file_that_was_found_missing_is_not_brought_back_by_an_earlier_check(fake_bucket, on_disk, uris):
    (client := on_disk()).read(uris[0])
    del fake_bucket.files["b/d/000"]
    client.configure(stat_max_age=0)
    assert not client.exists(uris[0])
    client.configure(stat_max_age="1d")
    with pytest.raises(FileNotFoundError):
        client.read(uris[0])


def test_the_listing_does_not_wait_behind_the_checks_that_it_replaces(fake_bucket, next_epoch, simulation, uris):
    def read_every_fourth(start):
        return [client.read(uri) for uri in uris[start::4]]

    client = next_epoch(60, max_connections=1)
    simulation.together(*(functools.partial(read_every_fourth, start) for start in range(4)))
    assert fake_bucket.counts()["stats"] <= 15
