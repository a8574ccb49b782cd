import sys

import pytest

from warmfs import _default
from warmfs._fsspec import AzureFileSystem, GcsFileSystem, S3FileSystem, WarmFileSystem


@pytest.fixture
def default_client(make_client, monkeypatch):
    """A new default client, so that a test may configure it."""
    monkeypatch.setitem(_default._default, None, client := make_client())
    yield client
    for kind in (AzureFileSystem, GcsFileSystem, S3FileSystem, WarmFileSystem):
        kind.clear_instance_cache()


@pytest.fixture
def s3(fake_s3, default_client):
    """What `s3://` gives after `install`, on the bucket `b` of `fake_s3`."""
    return S3FileSystem(endpoint_url=fake_s3.url)


@pytest.fixture
def nothing_displaced(monkeypatch):
    """As on a machine that has none of the three libraries."""
    for package in ("adlfs", "gcsfs", "s3fs"):
        monkeypatch.setitem(sys.modules, package, None)


@pytest.fixture(params=["installed", "warm"])
def place(request, moto_bucket, default_client):
    """A filesystem on moto, and the path of its bucket, in each spelling."""
    if request.param == "warm":
        return WarmFileSystem(**moto_bucket.server.options), f"s3/{moto_bucket.name}"
    return S3FileSystem(**moto_bucket.server.options), moto_bucket.name
