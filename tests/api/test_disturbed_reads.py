"""Reads end, and stay cheap, when the file, the cache or the options change under an open handle."""

import errno

import pytest

import warmfs
from tests.servers.fake_store import FakeStore, pattern

BLOCK = 1024
DATA = pattern(8 * BLOCK + 100)


@pytest.mark.parametrize("left", [0, 2 * BLOCK, 2 * BLOCK + 10])
def test_a_store_that_ends_short_of_the_learned_size_is_an_error(make_client, left):
    store = FakeStore(sizes=False)
    client = store.client(make_client, block_size=BLOCK, readahead="off", retries=0)
    with client.open(store.put("f", DATA)) as file:
        assert file.size == len(DATA)
        client.invalidate()
        store.files["f"] = (DATA[:left], store.files["f"][1])
        with pytest.raises(warmfs.UnavailableError, match="inside the file"):
            file.pread(2 * BLOCK, BLOCK)


@pytest.mark.parametrize(
    "new", [b"", DATA[: 2 * BLOCK], DATA[: 2 * BLOCK + 10], DATA[::-1]], ids=["empty", "cut", "cut in a block", "other"]
)
def test_a_file_with_no_size_or_version_is_still_checked_once_its_size_is_learned(make_client, new):
    store = FakeStore(sizes=False, versions=False)
    client = store.client(make_client, block_size=BLOCK, retries=0)
    with client.open(store.put("f", DATA)) as file:
        assert file.size == len(DATA)
        client.invalidate()
        assert file.pread(5 * BLOCK, len(DATA)) == DATA[5 * BLOCK :]
        store.put("f", new)
        with pytest.raises(warmfs.FileChangedError):
            file.pread(2 * BLOCK, BLOCK)


@pytest.mark.parametrize(
    ("max_bytes", "disturb"),
    [
        ("1MiB", lambda client: client.invalidate()),
        ("1MiB", lambda client: client.configure(max_bytes=0)),
        (0, lambda client: client.configure(max_bytes="1MiB")),
    ],
    ids=["invalidated", "cache turned off", "cache turned on"],
)
def test_small_reads_from_a_store_without_ranges_do_not_each_download_the_file(make_client, max_bytes, disturb):
    store = FakeStore(ranges=False)
    client = store.client(make_client, block_size=BLOCK, max_bytes=max_bytes)
    with client.open(store.put("f", DATA)) as file:
        first = file.read(100)
        disturb(client)
        assert first + b"".join(iter(lambda: file.read(100), b"")) == DATA
    assert len(store.reads) <= 2


def test_room_is_given_back_when_no_buffer_can_be_had(store, make_client, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    client = store.client(make_client, block_size=BLOCK, readahead="off")
    monkeypatch.setattr("mmap.mmap", refuse)
    with pytest.raises(MemoryError):
        client.read(store.put("f", DATA), 0, 1)
    assert client.metrics().value("inflight_bytes") == 0


def test_a_file_of_unknown_size_does_not_end_before_a_block_that_was_read(make_client):
    store = FakeStore(sizes=False, versions=False)
    client = store.client(make_client, block_size=BLOCK)
    with client.open(store.put("f", DATA)) as file:
        assert file.read(4 * BLOCK) == DATA[: 4 * BLOCK]
        client.invalidate()
        store.put("f", DATA[:BLOCK])
        with pytest.raises(warmfs.FileChangedError):
            file.pread(2 * BLOCK, BLOCK)


@pytest.mark.parametrize("method", ["readinto", "readinto1"])
def test_a_failed_readinto_lets_go_of_the_buffer(store, make_client, method):
    client, buffer = store.client(make_client, block_size=BLOCK, readahead="off"), bytearray(4 * BLOCK)
    with client.open(store.put("f", DATA)) as file:
        file.seek(4 * BLOCK)
        del store.files["f"]
        with pytest.raises(OSError, match="fake://f") as failure:
            getattr(file, method)(buffer)
        buffer.append(1)
    assert failure.tb  # which held the buffer's view meanwhile
    assert buffer == bytes(4 * BLOCK) + b"\1"
