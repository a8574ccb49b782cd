"""universal-pathlib."""

import asyncio

import pytest
from upath import UPath

import warmfs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_paths_are_written_listed_renamed_and_removed(store, url):
    folder = UPath(url("d"))
    (folder / "a.txt").write_text("first")
    (folder / "sub" / "b.bin").write_bytes(b"second")
    assert (folder / "a.txt").read_text() == "first"
    assert (folder / "sub" / "b.bin").stat().st_size == 6
    assert sorted((each.name, each.is_dir()) for each in folder.iterdir()) == [("a.txt", False), ("sub", True)]
    assert [each.read_bytes() for each in folder.rglob("*.bin")] == [b"second"]
    (folder / "a.txt").rename(folder / "c.txt")
    (folder / "sub" / "b.bin").unlink()
    assert not (folder / "a.txt").exists()
    assert store.bucket.keys() == ["d/c.txt"]


LISTINGS = {
    "iterdir": lambda path: path.iterdir(),
    "glob": lambda path: path.glob("*"),
    "rglob": lambda path: path.rglob("*"),
}


@pytest.mark.parametrize("listing", LISTINGS.values(), ids=LISTINGS)
def test_a_listing_that_fails_in_the_middle_raises(store, url, listing):
    for name in "abc":
        store.bucket.put(f"d/{name}")
    store.refuse_later_pages()
    with pytest.raises(PermissionError):
        list(listing(UPath(url("d"))))


def test_a_read_that_fails_in_the_middle_raises(store):
    store.bucket.put("f", bytes(12_000_000))
    store.refuse_reads("/f", beyond=1)
    with pytest.raises(PermissionError), UPath(store.warm("f")).open("rb") as file:
        list(iter(lambda: file.read(2**16), b""))
    assert len(store.refused) < len(store.downloads())


def test_warmfs_takes_a_path_with_its_storage_options(moto_bucket, make_client, tmp_path):
    client, uri = make_client(), moto_bucket.put("d/a.txt", b"first")
    folder = UPath(moto_bucket.uri("d"), endpoint_url=moto_bucket.server.url, key="testing", secret="other")
    assert (
        client.read(folder / "a.txt") == asyncio.run(warmfs.aio.AsyncClient(client).read(folder / "a.txt")) == b"first"
    )
    assert client.glob(folder / "*") == [uri for uri, _ in client.scandir(folder)] == [uri]
    assert [names for *_, names in client.walk(folder)] == [client.listdir(folder)] == [["a.txt"]]
    client.prefetch([folder])
    client.sync(folder, UPath(tmp_path))
    assert client.read(UPath(f"file://{tmp_path}/a.txt")) == b"first"
    with pytest.raises(warmfs.InvalidArgumentError, match="cannot reach this MemoryPath"):
        client.read(UPath("memory://a"))


def test_warmfs_takes_warm_urls(moto_bucket, make_client, tmp_path):
    client, url = make_client(moto_bucket.scopes), moto_bucket.put("k", b"data").replace("s3://", "warm://s3/")
    client.copy(UPath(url), f"warm://file{tmp_path}/k")
    assert client.read(url) == client.read(url.replace("s3/", "s3://", 1)) == (tmp_path / "k").read_bytes() == b"data"
    with pytest.raises(warmfs.InvalidArgumentError, match="starts with a scheme"):
        client.read("warm://")
