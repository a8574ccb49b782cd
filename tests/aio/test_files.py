"""The files of `warmfs.aio.open`, against the plain ones."""

import asyncio
import bz2
import codecs
import gzip
import io
import lzma
import pickle
import random
import tracemalloc

import pytest

import warmfs
from tests.servers.fake_store import FakeStore, pattern
from warmfs._loop import loops, strings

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
    monkeypatch.setattr("warmfs._aio.text._PIECE", 999)
    uri = store.put("f", (gzip.compress if compression else bytes)(TEXT.encode(encoding)))
    options = {"encoding": encoding, "newline": newline, "compression": compression}
    async with aio.open(uri, "r", **options) as file:
        with client.open(uri, "r", **options) as plain:
            assert [await file.read(70), await file.readline(3)] == [plain.read(70), plain.readline(3)]
            place, lines = plain.tell(), plain.readlines()
            assert file.tell() == place
        assert [line async for line in file] == lines
        await file.seek(place)
        assert await file.read() == "".join(lines)


@pytest.mark.parametrize("newline", [None, ""])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-7"])
async def test_a_text_position_means_the_same_in_a_plain_file(aio, client, store, monkeypatch, newline, encoding):
    monkeypatch.setattr("warmfs._aio.text._PIECE", 500)
    uri, rng, places = store.put("f", TEXT[:9000].encode(encoding)), random.Random(0), [0]
    async with aio.open(uri, "r", encoding=encoding, newline=newline) as file:
        with client.open(uri, "r", encoding=encoding, newline=newline) as plain:
            assert await file.seek(0, 2) == plain.seek(0, 2)
            for _ in range(100):
                assert await file.seek(place := rng.choice(places)) == plain.seek(place)
                for name, size in rng.choices([("read", 1), ("read", 700), ("readline", -1), ("readline", 5)], k=4):
                    assert await getattr(file, name)(size) == getattr(plain, name)(size)
                    if size == 700:  # CPython's own `tell` may fail sooner after a seek
                        places += [file.tell(), plain.tell()]


@pytest.mark.parametrize(("compression", "module"), [("gzip", gzip), ("bz2", bz2), ("xz", lzma)])
@pytest.mark.parametrize("shape", ["two streams", "padded", "trailing text", "cut", "empty", "not compressed"])
async def test_compressed_data_ends_as_in_the_plain_file(aio, client, store, compression, module, shape):
    one = module.compress(DATA[-5 * BLOCK :])
    tails = {"two streams": one, "padded": bytes(512), "trailing text": b"not a stream at all", "cut": one[:-9]}
    uri = store.put(
        "f", {"empty": b"", "not compressed": b"plain text, and enough of it"}.get(shape, one) + tails.get(shape, b"")
    )
    async with aio.open(uri, compression=compression) as file:
        try:
            with client.open(uri, compression=compression) as plain:
                expected = plain.read()
        except warmfs.DataLossError:
            with pytest.raises(warmfs.DataLossError, match="fake://f"):
                await file.read()
        else:
            assert await file.read() == expected


async def test_bad_text_and_bad_compressed_data_are_raised(aio, store):
    async with aio.open(store.put("f", b"cut \xc3"), "r") as file:
        with pytest.raises(UnicodeDecodeError):
            await file.read()
    async with aio.open(store.put("f", gzip.compress(DATA)[:-100]), compression="gzip") as file:
        with pytest.raises(warmfs.DataLossError, match="fake://f"):
            await file.read()


@pytest.mark.parametrize("first", ["123456789\n", "あいう\n"], ids=ascii)
async def test_text_that_cannot_be_decoded_is_never_skipped(aio, store, first):
    good = (first * 1000 + "123456789\n" * 1000).encode()
    async with aio.open(store.put("f", good + b"\xff\n" + b"123456789\n" * 48_000), "r") as file:
        lines = []
        for _ in range(2):
            with pytest.raises(UnicodeDecodeError):  # noqa: PT012
                async for line in file:
                    lines.append(line)
            assert 0 < file.tell() == 10 * len(lines) <= 20_000
        await file.seek(20_002)
        assert len(await file.read()) == 480_000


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


async def test_a_long_text_read_that_is_cancelled_leaves_the_position(aio, store, gate):
    store.before_read = lambda path, offset, size: offset >= 8 * BLOCK and gate()
    async with aio.open(store.put("f", TEXT.encode() * 2), "r", newline="", readahead="off") as file:
        assert await file.read(5) == TEXT[:5]
        reading = asyncio.create_task(file.read())
        await asyncio.to_thread(gate.wait_for)
        reading.cancel()
        await asyncio.wait([reading])
        gate.open()
        assert file.tell() == len(TEXT[:5].encode())
        assert await file.read() == TEXT[5:] + TEXT


@pytest.mark.parametrize("late", ["x", "\x7f\x80", "\xff", "\xff\u0100", "\uffff\udc80", "é😀"], ids=ascii)
async def test_a_long_text_is_the_same_str_whatever_character_comes_late(aio, store, late):
    expected = "0123456789" * 150_000 + late + "end"
    async with aio.open(
        store.put("f", expected.encode(errors="surrogateescape")), "r", errors="surrogateescape"
    ) as file:
        text = await file.read()
    assert (text == expected, hash(text), text.isascii()) == (True, hash(expected), expected.isascii())


@pytest.mark.parametrize("newline", [None, "", "\n", "\r", "\r\n"], ids=ascii)
@pytest.mark.parametrize("end", ["\n", "\r", "\r\n", "\r\r\n"], ids=ascii)
async def test_long_lines_end_where_a_plain_file_ends_them(aio, store, newline, end):
    data = "".join("é" * length + end for length in (2**17 - 2, 2**17 - 1, 2**17, 2**18 - 1, 3, 2**17)).encode()
    plain = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=newline)
    async with aio.open(store.put("f", data), "r", newline=newline) as file:
        for size in (-1, -1, 2**17, -1, 2**18, -1, -1, -1, -1):
            assert (await file.readline(size) == plain.readline(size)) is True


async def test_a_long_line_of_bytes_is_whole(aio, store):
    async with aio.open(store.put("f", (line := b"x" * 3_000_000 + b"\n") + b"next")) as file:
        assert (await file.readline() == line, await file.readline()) == (True, b"next")


async def test_a_join_that_is_cancelled_leaves_no_unwritten_text_in_its_traceback(monkeypatch):
    pieces = ["a" * 2**17] * 16

    async def take_turns():
        if len(pieces) < 16:
            raise asyncio.CancelledError

    monkeypatch.setattr(loops, "take_turns", take_turns)
    with pytest.raises(asyncio.CancelledError) as caught:
        await strings.join(pieces)
    assert caught.traceback[1].locals["holder"] == []


async def test_a_long_text_is_copied_a_piece_at_a_time(monkeypatch):
    pieces, left = ["a" * 2**17] * 16 + ["😀"], set()

    async def take_turns():
        left.add(len(pieces))

    monkeypatch.setattr(loops, "take_turns", take_turns)
    assert await strings.join(pieces) == "a" * 2**21 + "😀"
    assert left == set(range(18))


async def test_a_long_text_is_in_memory_at_most_twice(aio, store):
    async with aio.open(store.put("f", b"0123456789" * 3_000_000), "r") as file:
        tracemalloc.start()
        try:
            text = await file.read()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert len(text) == 30_000_000
    assert peak < 2.2 * len(text)


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("iso2022_kr", ("한국어 text\n" * 20_000).encode("iso2022_kr")),
        ("iso2022_jp", ("\x1b[31m日本語 text\x1b[0m\n" * 10_000).encode("iso2022_jp")),
        ("iso2022_jp", "日本語".encode("iso2022_jp") + b"\x1b" + b"x" * 200_000),
    ],
    ids=["shifted", "terminal colours", "stray escape"],
)
async def test_text_that_switches_character_sets_reads_as_from_a_plain_file(aio, store, encoding, data):
    lines = io.TextIOWrapper(io.BytesIO(data), encoding).readlines()
    async with aio.open(store.put("f", data), "r", encoding=encoding) as file:
        assert [line async for line in file] == lines
        await file.seek(0)
        assert await file.read() == "".join(lines)


async def test_text_that_switches_character_sets_is_not_all_kept(aio, store):
    data = ("한국어한국어한국어 a\n" * 200_000).encode("iso2022_kr")
    async with aio.open(store.put("f", data), "r", encoding="iso2022_kr") as file:
        while await file.read(1000):
            assert len(file._window.data) < len(data) / 3


async def test_any_error_of_a_handler_leaves_the_position(aio, store):
    failures = [ValueError("not this time")]

    def handler(error):
        if failures:
            raise failures.pop()
        return "?", error.end

    codecs.register_error("fails-once", handler)
    async with aio.open(store.put("f", b"a" * 20_000 + b"\xff" + b"b" * 20_000), "r", errors="fails-once") as file:
        with pytest.raises(ValueError, match="not this time"):
            await file.read(30_000)
        assert await file.read() == "a" * 20_000 + "?" + "b" * 20_000


async def test_tell_never_goes_back_after_a_handler_has_changed_its_mind(aio, store):
    allowed = ["?"]
    codecs.register_error("while-allowed", lambda error: (allowed[-1], error.end))
    async with aio.open(store.put("f", b"\xff" + b"a" * 9000 + b"\xff"), "r", errors="while-allowed") as file:
        assert await file.read(10) == "?" + "a" * 9
        allowed.clear()
        with pytest.raises(IndexError):
            await file.read(9000)
        allowed.append("?")
        assert file.tell() == 10


async def test_tell_names_a_handler_that_gave_different_text(aio, store):
    answers = ["?" * 300_000]
    codecs.register_error("long-once", lambda error: (answers.pop() if answers else "?", error.end))
    async with aio.open(store.put("f", b"\xff" + b"a" * 10**6), "r", errors="long-once") as file:
        await file.read(2**17)
        await file.read(5)
        file._undo()  # as when a read is cancelled
        with pytest.raises(warmfs.InvalidArgumentError, match="different text for the same bytes"):
            file.tell()
