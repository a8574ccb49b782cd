"""The libraries that pass fsspec by, and the way in for each. Their own S3 clients are held to the gateway."""

import fsspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

from tests.libraries.tables import FRAME, ROWS, put_parts


@pytest.fixture(autouse=True)
def table(store, installed):
    store.bucket.put("t.parquet", FRAME.to_parquet())
    # Given a region, this sends nothing. A pyarrow that ignored the endpoint would go on to ask AWS.
    native, _ = pyarrow.fs.FileSystem.from_uri(store.bucket.uri("t.parquet?region=us-east-1"))
    assert store.url.removeprefix("http://") in repr(native.__reduce__())


@pytest.mark.parametrize("read", [pd.read_parquet, pq.read_table], ids=["pandas", "pyarrow"])
def test_parquet_at_an_s3_url_passes_warmfs_by(store, read):
    assert len(read(store.bucket.uri("t.parquet"))) == len(ROWS)
    assert store.passed_warmfs_by() == store.seen


def test_polars_at_an_s3_url_passes_warmfs_by(store):
    options = {
        "aws_endpoint_url": store.url,
        "aws_allow_http": "true",
        "aws_region": "us-east-1",
        "aws_access_key_id": "testing",
        "aws_secret_access_key": "testing-secret",
    }
    frame = pl.read_parquet(store.bucket.uri("t.parquet"), storage_options=options, credential_provider=None)
    assert frame["n"].to_list() == ROWS
    assert store.passed_warmfs_by() == store.seen


@pytest.mark.parametrize("read", [pq.read_table, ds.dataset, pl.read_parquet], ids=["parquet", "dataset", "polars"])
def test_pyarrow_and_polars_refuse_a_warm_url(store, read):
    with pytest.raises((pa.ArrowInvalid, OSError, pl.exceptions.PolarsError), match=r"warm|unknown url scheme"):
        read(store.warm("t.parquet"))
    assert not store.seen


def bare(store, key):
    return {"source": store.path(key), "filesystem": fsspec.filesystem("s3")}


WAYS_IN = {
    "pandas, warm URL": lambda store: pd.read_parquet(store.warm("t.parquet")),
    "pandas, storage_options": lambda store: pd.read_parquet(store.bucket.uri("t.parquet"), storage_options={}),
    "pyarrow, fsspec+warm": lambda store: pq.read_table(f"fsspec+{store.warm('t.parquet')}"),
    "pyarrow, filesystem": lambda store: pq.read_table(**bare(store, "t.parquet")),
    "pyarrow.dataset, fsspec+warm": lambda store: ds.dataset(f"fsspec+{store.warm('t')}").to_table(),
    "pyarrow.dataset, filesystem": lambda store: ds.dataset(**bare(store, "t")).to_table(),
    "polars, dataset": lambda store: pl.scan_pyarrow_dataset(ds.dataset(**bare(store, "t"))).collect(),
    "polars, file": lambda store: pl.read_parquet(fsspec.filesystem("s3").open(store.path("t.parquet"))),
}


@pytest.mark.parametrize("read", WAYS_IN.values(), ids=WAYS_IN)
def test_the_way_in_goes_through_warmfs(store, read):
    put_parts(store)
    assert sorted(read(store)["n"].to_numpy()) == ROWS
    assert not store.passed_warmfs_by()
