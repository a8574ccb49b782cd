"""Real S3 clients, each with nothing but the printed variables."""

import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio

from tests.servers.fake_store import pattern
from tests.servers.process import need_program

PROGRAMS = {
    "boto3": """
import boto3, pathlib
s3 = boto3.client("s3")
pages = s3.get_paginator("list_objects_v2").paginate(Bucket="data", PaginationConfig={"PageSize": 2})
assert sum(len(page["Contents"]) for page in pages) == 5
s3.download_file("data", "large.bin", "copy")
assert pathlib.Path("copy").read_bytes() == pathlib.Path("local/large.bin").read_bytes()
""",
    "pyarrow": """
import os, pyarrow.fs, pyarrow.parquet as pq
filesystem = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"])  # it reads no variable itself
table = pq.read_table("data/table", filesystem=filesystem)
assert table.sort_by("x").equals(pq.read_table("local/table").sort_by("x"))
""",
    "polars": """
import polars as pl
frame = pl.scan_parquet("s3://data/table/", hive_partitioning=True)
assert frame.filter(pl.col("part") == 1).select(pl.col("x").sum()).collect().item() == sum(range(1, 30000, 3))
""",
    "pandas": """
import pandas as pd
assert sorted(pd.read_parquet("s3://data/table")["x"]) == list(range(30000))
""",
    "rasterio": """
import rasterio
window = (300, 400), (100, 200)
with rasterio.open("s3://data/map.tif") as remote, rasterio.open("local/map.tif") as local:
    assert (remote.read(window=window) == local.read(window=window)).all()
""",
}


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "local").mkdir()
    (folder / "large.bin").write_bytes(pattern(20 * 2**20))
    rows = np.arange(30000)
    pq.write_to_dataset(pa.table({"x": rows, "part": rows % 3}), folder / "table", ["part"])
    shape = {"width": 512, "height": 512, "count": 1, "dtype": "int32", "tiled": True}
    with rasterio.open(folder / "map.tif", "w", transform=rasterio.Affine.scale(2, -2), **shape) as image:
        image.write(np.arange(512 * 512, dtype="int32").reshape(1, 512, 512))
    return folder


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_client_reads_a_bucket_through_the_endpoint(program, data, make_client, moto_bucket):
    client = make_client(moto_bucket.scopes)
    client.sync(data, moto_bucket.uri("top"))
    with client.serve(f"data={moto_bucket.uri('top')}") as endpoint:
        how = {"env": os.environ | endpoint.environment, "cwd": data.parent, "capture_output": True, "text": True}
        result = subprocess.run([sys.executable, "-c", PROGRAMS[program]], **how)
    assert result.returncode == 0, result.stderr


def test_curl_reads_a_presigned_url(make_client):
    curl, client = need_program("curl"), make_client()
    client.write(uri := "memory://curl/é &+%.txt", b"0123456789")
    with client.serve("memory://curl") as endpoint:
        assert subprocess.check_output([curl, "-fsS", "--range", "2-4", endpoint.url(uri)]) == b"234"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_prints_what_a_shell_can_run(start_command, data, stop):
    process = start_command("serve", f"data={data}")
    printed = "".join(process.stdout.readline() for _ in range(11))
    script = f'{printed}"$0" -c "$1"'
    subprocess.run(["sh", "-c", script, sys.executable, PROGRAMS["boto3"]], check=True, cwd=data.parent)
    process.send_signal(stop)
    assert (process.communicate(), process.returncode) == (("", ""), 0)
