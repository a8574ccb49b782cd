"""What the printed metrics say was saved, where the time went, and what would help."""

import random

import pytest

from warmfs.core.errors import ThrottledError

SIZE = 100_000


def summary(client):
    return {line[:17].strip(): line[17:] for line in str(client.metrics()).splitlines()}


@pytest.fixture
def uris(fake_bucket):
    return random.Random(0).sample(fake_bucket.fill("b/{}", 40, SIZE), 40)


def test_hits_are_savings_and_a_sound_job_gets_no_advice(bucket_client, uris):
    client = bucket_client(readahead="off")
    for uri in uris:
        client.read(uri)
        with client.open(uri) as file:
            assert len(file.read(10) + file.read(90) + file.read()) == SIZE
    shown = summary(client)
    assert client.metrics().value("read_bytes_total") == 80 * SIZE
    assert shown["saved"].startswith("3.8 MiB of 7.6 MiB read")
    assert (shown["by operation"], shown["guesses wasted"], "main cost" in shown) == ("40 read", "0 B", False)
    assert client.metrics().value("wait_seconds_total", cause="data") >= 40 * 0.03


def test_guesses_that_are_never_read_are_wasted(fake_bucket, bucket_client, simulation):
    client = bucket_client()
    for uri in fake_bucket.fill("b/{:03}", 100, SIZE)[:10]:
        client.read(uri)
    simulation.settle()
    metrics = client.metrics()
    unread = metrics.value("fetched_bytes_total") - 10 * SIZE
    assert (
        metrics.value("fetched_bytes_total", reason="guess") - metrics.value("guessed_bytes_read_total") == unread > 0
    )


@pytest.mark.parametrize(
    ("options", "cause", "mend"),
    [({"stat_max_age": 0}, "checks", "raise stat_max_age"), ({"max_bytes": "1MiB"}, "a cache too small", "max_bytes")],
)
def test_a_cause_that_dominates_is_named(bucket_client, uris, options, cause, mend):
    client = bucket_client(readahead="off", **options)
    for uri in uris * 4:
        client.read(uri)
    assert summary(client)["main cost"].startswith(cause)
    assert mend in summary(client)["main cost"]


def test_throttling_is_named(fake_bucket, bucket_client, uris):
    def throttle(*_):
        if len(fake_bucket.reads) % 3:
            raise ThrottledError("slow down")

    client, fake_bucket.before_read = bucket_client(readahead="off"), throttle
    for uri in uris:
        client.read(uri)
    assert summary(client)["main cost"].startswith("throttling")
