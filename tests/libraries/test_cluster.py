"""A Dask cluster of two worker processes, judged by what the server is asked for."""

import asyncio

import dask.dataframe as dd
import distributed
import fsspec
import pytest

import warmfs
from tests.libraries.tables import ROWS, put_parts
from tests.servers.fake_store import pattern
from warmfs import _default


@pytest.fixture(scope="module")
def cluster():
    """Its workers start with a closed port as their endpoint, so only a task can tell them of the store."""
    how = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    # Even with no dashboard the scheduler serves HTTP, by default on every interface.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**how, scheduler_kwargs=quiet) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def configured(cluster, store):
    warmfs.configure("s3", endpoint_url=store.url)


def on(cluster, worker, function, *arguments):
    return cluster.submit(function, *arguments, workers=[sorted(cluster.nthreads())[worker]], pure=False)


def test_tasks_in_a_worker_share_one_cache(cluster, store, configured):
    store.bucket.put("f", b"data")
    fs = fsspec.filesystem("warm")
    assert cluster.gather([on(cluster, 0, fs.cat_file, store.warm("f")) for _ in range(6)]) == [b"data"] * 6
    assert len(store.downloads()) == 1
    assert on(cluster, 1, fs.cat_file, store.warm("f")).result() == b"data"
    assert len(store.downloads()) == 2


def test_a_change_of_configuration_travels_with_the_next_task(cluster, store, configured):
    fs = fsspec.filesystem("warm")
    for key in ("first", "second"):
        warmfs.configure("s3", access_key_id=key, secret_access_key="secret")
        on(cluster, 0, fs.pipe_file, store.warm(key), b"data").result()
        assert f"Credential={key}/" in store.calls("Put")[-1].headers["Authorization"]


def test_workers_with_folders_of_their_own_download_a_file_once(cluster, store, configured, valkey, tmp_path):
    store.bucket.put("f", data := pattern(3 * 2**20))

    def read(client, uri):
        with client:
            return client.read(uri), client.metrics().value("fetched_bytes_total")

    def start(worker):
        options = {"shared_cache": valkey.url, "cache_dir": tmp_path / str(worker)}
        client = warmfs.Client({"s3": {"endpoint_url": store.url}}, **options)
        return on(cluster, worker, read, client, store.warm("f"))

    results, sizes = zip(*cluster.gather([start(0), start(1)]), strict=True)
    assert results == (data, data)
    assert sum(sizes) <= 1.2 * len(data)
    assert all(any((tmp_path / name).rglob("info")) for name in "01")


def test_workers_share_the_disk_tier_and_a_second_pass_downloads_nothing(cluster, store, configured, tmp_path):
    warmfs.configure(cache_dir=tmp_path, readahead="sequential")  # or it may guess at a fourth part
    put_parts(store)

    async def idle(dask_scheduler):
        while dask_scheduler.tasks:
            await asyncio.sleep(0.01)

    def one_pass(workers):
        # Tasks that the scheduler still held would be answered without being run.
        cluster.run_on_scheduler(idle)
        return sorted(cluster.compute(dd.read_parquet(store.warm("t"))["n"], workers=workers).result())

    first, second = sorted(cluster.nthreads())
    assert one_pass([first]) == ROWS
    downloads = store.downloads()
    assert len({path for path, _ in downloads}) == 3
    assert one_pass([first]) == ROWS
    on(cluster, 0, _default.default_client().close).result()  # waits for its writes to the disk
    executed = cluster.run(lambda dask_worker: dask_worker.state.executed_count)[second]
    assert one_pass([second]) == ROWS
    assert store.downloads() == downloads
    assert cluster.run(lambda dask_worker: dask_worker.state.executed_count)[second] > executed
