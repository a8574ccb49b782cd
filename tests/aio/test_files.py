"""The files of `warmfs.aio.open`, against the plain ones."""

import gzip
import io
import pickle
import random

import pytest

import warmfs
from tests.servers.fake_store import FakeStore, pattern

BLOCK = 2**16
DATA = pattern(12 * BLOCK + 5) + bytes(3 * BLOCK)
TEXT = "".join(random.Random(0).choices(["é", "line", "\n", "\r\n", "\r", "🜂" * 40], k=20_000))


@pytest.mark.parametrize("kind", ["ranges", "no ranges", "no sizes", "local", "gzip"])
async def test_random_calls_give_what_a_local_file_does(make_client, tmp_path, kind):
    store = FakeStore(ranges=kind != "no ranges", sizes=kind != "no sizes")
    aio, rng = warmfs.aio.AsyncClient(store.client(make_client, block_size=BLOCK)), random.Random(kind)
    (tmp_path / "f").write_bytes(DATA)
    uri = {"local": tmp_path / "f", "gzip": store.put("f.gz", gzip.compress(DATA))}.get(kind, store.put("f", DATA))
    model = io.BytesIO(DATA)
    async with aio.open(uri, compression="infer") as file:
        for _ in range(200):
            size, place = rng.choice([-1, None, 0, 1, 1, 100, 100, 3 * BLOCK]), rng.randrange(len(DATA))
            name, *arguments = rng.choice(
                [
                    ("read", size),
                    ("readline", size),
                    ("readline",),
                    ("seek", place),
                    ("seek", -place, 2),
                    ("seek", 0, 1),
                ]
            )
            assert await getattr(file, name)(*arguments) == getattr(model, name)(*arguments)
            assert file.tell() == model.tell()
        await file.seek(0)
        assert [line async for line in file] == io.BytesIO(DATA).readlines()


@pytest.mark.parametrize("newline", [None, "", "\n", "\r", "\r\n"])
@pytest.mark.parametrize(("encoding", "compression"), [("utf-8-sig", None), ("utf-16", "gzip")])
async def test_text_is_read_as_the_plain_file_reads_it(aio, client, store, monkeypatch, newline, encoding, compression):
    monkeypatch.setattr("warmfs._aio.decoding._TEXT_PIECE", 999)
    uri = store.put("f", (gzip.compress if compression else bytes)(TEXT.encode(encoding)))
    options = {"encoding": encoding, "newline": newline, "compression": compression}
    async with aio.open(uri, "r", **options) as file:
        with client.open(uri, "r", **options) as plain:
            assert [await file.read(70), await file.readline(3)] == [plain.read(70), plain.readline(3)]
            place, lines = file.tell(), plain.readlines()
        assert [line async for line in file] == lines
        await file.seek(place)
        assert await file.read() == "".join(lines)


async def test_bad_text_and_bad_compressed_data_are_raised(aio, store):
    async with aio.open(store.put("f", b"cut \xc3"), "r") as file:
        with pytest.raises(UnicodeDecodeError):
            await file.read()
    async with aio.open(store.put("f", gzip.compress(DATA)[:-100]), compression="gzip") as file:
        with pytest.raises(warmfs.DataLossError, match="fake://f"):
            await file.read()


async def test_a_handle_reads_one_version(aio, store):
    file = await aio.open(store.put("f", DATA), readahead="off")
    assert await file.pread(5, 5) == DATA[5:10]
    store.put("f", DATA[::-1])
    with pytest.raises(warmfs.FileChangedError):
        await file.pread(9 * BLOCK, 5)


async def test_a_stale_stat_is_mended_before_the_first_byte(aio, store):
    await aio.stat(uri := store.put("f", DATA))
    store.put("f", new := DATA[::-1])
    async with aio.open(uri) as file:
        assert await file.read() == new


async def test_misuse_is_refused(aio, store, tmp_path):
    async with aio.open(store.put("f", DATA)) as reader, aio.open(tmp_path / "f", "wb") as writer:
        for call in reader.write(b""), writer.read(), writer.seek(0):
            with pytest.raises(io.UnsupportedOperation):
                await call
        for call in reader.read(-2), reader.seek(-1), reader.seek(0, 3), reader.pread(-1, 1):
            with pytest.raises(warmfs.InvalidArgumentError):
                await call
        with pytest.raises(warmfs.UnsupportedError, match="pickled"):
            pickle.dumps(reader)
    for call in reader.read(), reader.readline(), writer.write(b""):
        with pytest.raises(ValueError, match="closed file"):
            await call


async def test_a_written_file_appears_at_its_close(aio, tmp_path):
    path = tmp_path / "f.gz"
    async with aio.open(path, "w", compression="infer") as file:
        assert await file.write("é\n") == 2
        assert not path.exists()
    file = await aio.open(path, "ab")
    await file.write(gzip.compress(b"more"))
    await file.close()
    assert gzip.decompress(path.read_bytes()).decode() == "é\nmore"
    with pytest.raises(warmfs.AlreadyExistsError):
        await aio.open(path, "x")


@pytest.mark.parametrize("mode", ["w", "wb"])
async def test_an_exception_leaves_the_old_file(aio, tmp_path, mode):
    (path := tmp_path / "f").write_text("old")
    with pytest.raises(ZeroDivisionError):  # noqa: PT012
        async with aio.open(path, mode) as file:
            await file.write(DATA if "b" in mode else TEXT)
            raise ZeroDivisionError
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
