"""What work on many files costs in requests, on S3."""

import multiprocessing

import pytest

from tests.servers.fake_store import pattern
from tests.servers.simulation import client_on, threads_with_clock
from warmfs._cli import files
from warmfs._fsspec import S3FileSystem
from warmfs._internals import ClientInternals
from warmfs.cache.fetch.link_estimator import LinkEstimator


def fill(bucket, names):
    for name in names:
        bucket.put(name, name.encode())
    return [bucket.uri(name) for name in names]


def requests(client):
    return client.metrics().value("requests_total")


@pytest.fixture(autouse=True)
def no_hedges(monkeypatch):
    """On a busy machine a late reply would be asked for again, and add to the count."""
    monkeypatch.setattr(LinkEstimator, "hedge_delay", lambda link, awaited_bytes: None)


@pytest.fixture
def fs(moto_bucket, default_client):
    default_client.configure("s3", **moto_bucket.scopes["s3"], stat_max_age="1h")
    return S3FileSystem()


def test_the_sizes_of_listed_files_cost_nothing(moto_bucket, default_client, fs):
    fill(moto_bucket, [f"d/{number:03}" for number in range(200)])
    assert [fs.size(path) for path in fs.ls(moto_bucket.uri("d"))] == [5] * 200
    assert requests(default_client) == 1


def test_getting_a_folder_costs_a_request_for_each_file(moto_bucket, default_client, fs, tmp_path):
    fill(moto_bucket, names := [f"d/{number % 3}/{number:03}" for number in range(120)])
    fs.get(moto_bucket.uri("d"), str(tmp_path / "d"), recursive=True)
    assert [(tmp_path / name).read_text() for name in names] == names
    assert default_client.metrics().value("requests_total", scheme="s3") <= 125


def test_a_glob_over_many_small_folders_costs_a_few_listings(moto_bucket, default_client, fs):
    uris = fill(moto_bucket, [f"hive/a={a}/b={b}/part.parquet" for a in range(10) for b in range(15)])
    assert ["s3://" + path for path in fs.glob(moto_bucket.uri("hive/*/*/*.parquet"))] == sorted(uris)
    assert requests(default_client) <= 3


def test_adjacent_ranges_are_read_together(moto_bucket, default_client, fs):
    moto_bucket.put("f", data := pattern(64 * 4096))
    starts = list(range(0, len(data), 4096))
    pieces = fs.cat_ranges([moto_bucket.uri("f")] * 64, starts, [start + 4096 for start in starts])
    assert (len(pieces), b"".join(pieces), requests(default_client)) == (64, data, 1)


def test_a_bad_range_fails_alone(moto_bucket, fs):
    good, bad = fs.cat_ranges([moto_bucket.put("f", b"abc")] * 2, [1, 0.5], [2, 2])
    assert good == b"b"
    assert isinstance(bad, Exception)


def test_folders_whose_names_start_with_dots_are_globbed(minio_bucket, make_client):
    uris = fill(minio_bucket, [f"d/{name}/x" for name in ("..a", "..b", "..c")])
    assert make_client(minio_bucket.scopes).glob(minio_bucket.uri("d/*/x")) == uris


def epoch(client, uris, results):
    before = requests(client)
    results.put(([client.read(uri) for uri in uris], requests(client) - before))


def test_workers_that_are_forked_for_each_epoch_check_nothing_again(moto_bucket, make_client, tmp_path):
    uris = fill(moto_bucket, names := [f"d/{letter}" for letter in "abcdefghij"])
    client = make_client(moto_bucket.scopes, cache_dir=str(tmp_path), stat_max_age="1d")
    context = multiprocessing.get_context("fork")
    for expected in len(uris), 0, 0:
        worker = context.Process(target=epoch, args=(client, uris, results := context.SimpleQueue()))
        worker.start()
        assert results.get() == ([name.encode() for name in names], expected)
        worker.join()


def test_a_second_prefetch_command_costs_the_listing_and_one_check(moto_bucket, tmp_path):
    fill(moto_bucket, [f"d/{number}" for number in range(40)])
    for now, most in (0, 42), (60, 3):  # one of them finds out that it is a folder
        with client_on(threads_with_clock(lambda now=now: now), moto_bucket.scopes, cache_dir=str(tmp_path)) as client:
            files.prefetch(ClientInternals(client), (moto_bucket.uri("d/"),))
            assert most - 1 <= requests(client) <= most
