"""Programs that know nothing of warmfs, started by `warmfs run`."""

import io
import os
import subprocess
import sys
import textwrap

import h5py
import numpy as np
import pytest
import rasterio

from tests.libraries.tables import ROWS, put_parts


@pytest.fixture
def run(tmp_path):
    def run(program, *arguments, **variables):
        (tmp_path / "program.py").write_text(textwrap.dedent(program))
        command = [sys.executable, "-m", "warmfs", "run", "--", sys.executable, "program.py", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "warmfs cannot honour" not in result.stderr
        return result.stdout.splitlines()

    return run


@pytest.fixture
def s3(store):
    yield store
    assert store.seen
    assert not store.passed_warmfs_by()


@pytest.mark.slow
def test_dask_dataframes_on_a_cluster(run, s3):
    put_parts(s3)
    program = """
        import sys, dask.dataframe as dd, distributed, fsspec

        if __name__ == "__main__":
            how = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
            quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            with distributed.LocalCluster(**how, scheduler_kwargs=quiet) as cluster, cluster.get_client() as client:
                frame = dd.read_parquet(sys.argv[1] + "t")
                frame[["n"]].to_parquet(sys.argv[1] + "out", overwrite=True)
                frame[["n"]].to_csv(sys.argv[1] + "csv/*.csv", index=False)
                copies = dd.read_parquet(sys.argv[1] + "out"), dd.read_csv(sys.argv[1] + "csv/*.csv")
                print(len(frame), *map(len, copies))
                print(client.submit(lambda: fsspec.get_filesystem_class("s3").__module__).result())
    """
    assert run(program, s3.bucket.uri()) == [" ".join([str(len(ROWS))] * 3), "warmfs._fsspec"]


def test_kerchunk(run, s3):
    with h5py.File(data := io.BytesIO(), "w") as file:
        file.create_dataset("depth", data=np.arange(1000), chunks=(100,), compression="gzip")
    program = """
        import sys, fsspec, zarr
        from kerchunk.hdf import SingleHdf5ToZarr

        with fsspec.open(sys.argv[1], default_fill_cache=False, default_cache_type="first") as file:
            references = SingleHdf5ToZarr(file, sys.argv[1], inline_threshold=0).translate()
        options = {"fo": references, "remote_protocol": "s3", "remote_options": {"asynchronous": True}}
        print(zarr.open_group("reference://", mode="r", zarr_format=2, storage_options=options)["depth"][:].sum())
    """
    assert run(program, s3.bucket.put("scan.h5", data.getvalue())) == ["499500"]


def test_rasterio(run, s3, tmp_path):
    shape = {"width": 64, "height": 64, "count": 1, "dtype": "uint8", "transform": rasterio.Affine.scale(2)}
    with rasterio.open(tmp_path / "map.tif", "w", driver="GTiff", **shape) as file:
        file.write(np.full((1, 64, 64), 3, "uint8"))
    program = """
        import sys, fsspec, rasterio

        fs = fsspec.filesystem("s3")
        with rasterio.open(sys.argv[1], opener=fs) as one, fs.open(sys.argv[1]) as file, rasterio.open(file) as other:
            print(one.read().sum(), other.read().sum())
    """
    path = s3.bucket.put("map.tif", (tmp_path / "map.tif").read_bytes()).removeprefix("s3://")
    assert run(program, path) == ["12288 12288"]


PANDAS = """
    import json, sys, fsspec, pandas as pd

    root, options = sys.argv[1], json.loads(sys.argv[2])
    frame = pd.DataFrame({"n": range(6), "part": [0, 1] * 3})
    frame.to_csv(root + "t.csv.gz", index=False, storage_options=options)
    frame.to_parquet(root + "t", partition_cols=["part"], storage_options=options)
    print(pd.read_csv(root + "t.csv.gz", storage_options=options).equals(frame))
    print(sorted(pd.read_parquet(root + "t", storage_options=options)["n"]) == list(range(6)))
    print(type(fsspec.url_to_fs(root, **options)[0]).__module__)
"""


def test_pandas_on_gcs(run, gcs_emulator):
    root, options = f"gs://{gcs_emulator.new_bucket()}/", '{"project": "test", "token": "anon"}'
    assert run(PANDAS, root, options, STORAGE_EMULATOR_HOST=gcs_emulator.url) == ["True", "True", "warmfs._fsspec"]


def test_pandas_on_azure(run, container):
    text = "BlobEndpoint={endpoint_url};AccountName={account_name};AccountKey={account_key}".format(**container.options)
    options = f'{{"connection_string": "{text}", "anon": false}}'
    assert run(PANDAS, f"abfs://{container.name}/", options) == ["True", "True", "warmfs._fsspec"]
