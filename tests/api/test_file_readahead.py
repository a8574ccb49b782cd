"""Readahead across files, on a simulated clock."""

import io
import random

import pytest

import warmfs
from tests.servers.fake_bucket import FakeBucket
from tests.servers.simulation import client_on

BLOCK, LATENCY = 2**18, 0.03
LISTINGS = {
    "glob": lambda client: client.glob("fake://b/d/*/*.jpg"),
    "walk": lambda client: [f"{top}/{name}" for top, _, names in client.walk("fake://b/d") for name in names],
    "listdir": lambda client: (
        f"fake://b/d/{top}/{name}" for top in "xy" for name in client.listdir(f"fake://b/d/{top}")
    ),
    "scandir": lambda client: (uri for uri, info in client.scandir("fake://b/d", recursive=True) if not info.is_dir),
}


@pytest.fixture
def photos(fake_bucket):
    names = sorted("xy"[n % 2] + "/" + "".join(random.Random(n).choices("abcdef", k=12)) for n in range(300))
    return [fake_bucket.put(f"b/d/{name}.jpg", name.encode() * 100) for name in names]


def through_a_handle(client, uri):
    with client.open(uri) as file:
        return file.read()


@pytest.mark.parametrize("read", [warmfs.Client.read, through_a_handle])
@pytest.mark.parametrize("listing", LISTINGS)
def test_a_loop_over_a_listing_waits_for_few_round_trips(fake_bucket, bucket_client, simulation, photos, listing, read):
    client = bucket_client()
    assert [read(client, uri) for uri in LISTINGS[listing](client)] == list(map(fake_bucket.data, photos))
    assert simulation.now() < 40 * LATENCY
    assert (len(fake_bucket.reads), fake_bucket.stats) == (len(photos), [])


def test_numbered_shards_are_fetched_whole_and_once(fake_bucket, bucket_client, simulation):
    client, shards = bucket_client(), fake_bucket.fill("b/shard-{:03}.tar", 40, 10 * 2**20)
    for uri in shards:
        with client.open(uri) as file:
            assert b"".join(iter(lambda: file.read(2**20), b"")) == fake_bucket.data(uri)
    simulation.settle()
    fake_bucket.reads = [each for each in fake_bucket.reads if each[0] in fake_bucket.files]
    assert fake_bucket.bytes_asked == 40 * 10 * 2**20
    assert simulation.now() < 40 * 2 * LATENCY


@pytest.mark.parametrize("part", ["head", "footer", "range"])
def test_only_the_part_that_is_read_of_each_file_is_fetched(fake_bucket, bucket_client, simulation, part):
    client, uris = bucket_client(), fake_bucket.fill("b/{:03}.bin", 100, 20 * BLOCK)
    for uri in uris:
        if part == "range":
            assert client.read(uri, 9 * BLOCK, 10) == b"." * 10
            continue
        with client.open(uri) as file:
            file.seek(*((0, 0) if part == "head" else (-100, 2)))
            assert len(file.read(100)) == 100
    assert simulation.now() < 30 * LATENCY
    fake_bucket.reads = [each for each in fake_bucket.reads if each[0] in fake_bucket.files]
    assert fake_bucket.bytes_asked <= 100 * (BLOCK if part == "head" else BLOCK // 3)


def test_the_columns_that_were_read_of_one_parquet_file_are_fetched_of_the_next(fake_bucket, bucket_client, simulation):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for number in range(30):
        rows = 50_000 + 3000 * (number * 7 % 5)
        table = pa.table({f"c{n}": pa.array(range(rows), pa.int64()) for n in range(10)})
        pq.write_table(table, buffer := io.BytesIO(), compression=None, use_dictionary=False, row_group_size=rows // 2)
        fake_bucket.put(f"b/part-{number}.parquet", buffer.getvalue())
    client, size = bucket_client(), sum(len(data) for data, _ in fake_bucket.files.values())
    for number in range(30):
        with client.open(f"fake://b/part-{number}.parquet") as file:
            table = pq.ParquetFile(file, pre_buffer=False).read(["c2", "c6"], use_threads=False)
            assert table["c6"][-1].as_py() == len(table) - 1
    assert simulation.now() < 30 * LATENCY
    fake_bucket.reads = [each for each in fake_bucket.reads if each[0] in fake_bucket.files]
    assert fake_bucket.bytes_asked < 0.35 * size


def test_a_shuffled_reader_wastes_under_a_fifth(fake_bucket, bucket_client, simulation):
    client, uris = bucket_client(), fake_bucket.fill("b/{:04}.jpg", 400)
    client.glob("fake://b/*")
    for uri in random.Random(0).sample(uris, 300):
        assert client.read(uri) == fake_bucket.data(uri)
    simulation.settle()
    assert sum(fake_bucket.counts().values()) < 1.2 * 300


@pytest.mark.parametrize("error", [FileNotFoundError, PermissionError, ConnectionError, SystemExit])
def test_a_guess_that_fails_raises_nothing_is_not_retried_and_ends_the_run(
    fake_bucket, bucket_client, simulation, error
):
    def fail(path, *_):
        if path >= "b/020":
            raise error

    client, uris = bucket_client(), fake_bucket.fill("b/{:03}", 200)
    fake_bucket.before_read = fail
    for uri in uris[:20]:
        assert client.read(uri) == fake_bucket.data(uri)
    simulation.settle()
    asked = [path for path, *_ in fake_bucket.reads]
    assert 20 < len(asked) == len(set(asked)) <= 46
    fake_bucket.before_read = lambda *_: None
    assert [client.read(uri) for uri in uris[20:]] == list(map(fake_bucket.data, uris[20:]))


def test_a_guess_is_never_served_staler_than_stat_max_age(fake_bucket, bucket_client, simulation):
    client, uris = bucket_client(), fake_bucket.fill("b/{}", 10)
    for uri in uris[:4]:
        client.read(uri)
    simulation.run_for(5)
    assert {"b/4", "b/5"} <= {path for path, *_ in fake_bucket.reads}
    fake_bucket.put("b/4", b"new")
    fake_bucket.refused.add(("owner", "b/5"))
    assert client.read(uris[4]) == b"new"
    with pytest.raises(PermissionError):
        client.read(uris[5])


def test_a_guess_under_way_does_not_hide_the_clients_own_change(fake_bucket, bucket_client, simulation):
    client, uris = bucket_client(), fake_bucket.fill("b/{}", 10)
    for uri in uris[:3]:
        client.read(uri)
    client.remove(uris[4])
    with pytest.raises(FileNotFoundError):
        client.read(uris[4])


def test_guesses_stay_within_the_budget(fake_bucket, bucket_client, simulation):
    client, uris, peak = bucket_client(max_bytes="16MiB"), fake_bucket.fill("b/{:03}", 60, 2**20), []
    simulation.after_step = lambda: peak.append(sum(map(client.metrics().value, ["cached_bytes", "inflight_bytes"])))
    for uri in uris:
        assert client.read(uri) == fake_bucket.data(uri)
    assert max(peak) <= 16 * 2**20
    assert len([path for path, *_ in fake_bucket.reads if path in fake_bucket.files]) == 60


@pytest.mark.parametrize(
    "options", [{"readahead": "sequential"}, {"readahead": "off"}, {"stat_max_age": 0}, {"block_size": 0}], ids=str
)
def test_nothing_is_guessed_where_it_is_turned_off_or_could_not_be_used(
    fake_bucket, bucket_client, simulation, options
):
    client, uris = bucket_client(**options), fake_bucket.fill("b/{:02}", 30)
    client.glob("fake://b/*")
    for uri in uris[:10]:
        client.read(uri)
    simulation.settle()
    assert len(fake_bucket.reads) == 10


def test_no_guess_goes_where_other_options_apply(fake_bucket, bucket_client, simulation):
    client, uris = bucket_client({"fake://b/5": {"timeout": 9}}), fake_bucket.fill("b/{}/f", 10)
    for uri in uris[:4]:
        client.read(uri)
    simulation.settle()
    assert {"b/4/f", "b/5/f"} & {path for path, *_ in fake_bucket.reads} == {"b/4/f"}


@pytest.mark.parametrize("abilities", [warmfs.Ability.NONE, {"its own": "meaning"}], ids=str)
def test_a_plugin_that_declares_nothing_is_asked_only_for_names_that_it_listed(simulation, abilities):
    store = FakeBucket(abilities)
    client, uris = store.client(lambda: client_on(simulation)), store.fill("b/{:02}", 40)
    for count, listing in (10, lambda: None), (24, lambda: client.listdir("fake://b")):
        listing()
        for uri in uris[count - 10 : count]:
            client.read(uri)
        simulation.settle()
        assert (store.counts()["reads"] > 10) == (count == 24)
    client.stat(uris[-1])
    assert store.stats == ["b/39"]


def test_no_name_is_invented_on_http(faulty, make_client):
    client, urls = make_client(), [faulty.put(f"order/{number}", b"data") for number in range(20)]
    for url in urls[:10]:
        client.read(url)
    assert len(faulty.requests) == 10
