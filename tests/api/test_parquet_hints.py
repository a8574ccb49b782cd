"""Parquet hints, on files written by pyarrow and against pyarrow's own reading of their footers."""

import asyncio
import functools
import io
import queue
import random
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.servers.fake_store import WAIT, pattern
from warmfs.aio import AsyncClient
from warmfs.cache.prefetch.parquet import thrift
from warmfs.cache.prefetch.parquet.hints import ParquetHints, _parse_chunk

BLOCK, PLENTY = 1024, 2**30
EVEN, UNEVEN, MANY = (2000,) * 12, (3000, 500, 4100, 0, 1, 2500, 900, 5000), (1000,) * 120


@functools.cache
def written(rows=EVEN, columns=6, nested=False, **options):
    rng, output, writer = random.Random(0), io.BytesIO(), None
    for count in rows:
        numbers = [
            pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(rng.randbytes(8 * count))])
            for _ in range(columns)
        ]
        table = pa.table({f"c{n}": each for n, each in enumerate(numbers)})
        if nested:
            values = [{"a": [rng.random(), None], "b": str(rng.random())} for _ in range(count)]
            table = table.add_column(
                1, "n", pa.array(values, pa.struct({"a": pa.list_(pa.float64()), "b": pa.string()}))
            )
        writer = writer or pq.ParquetWriter(output, table.schema, **options)
        writer.write_table(table)
    writer.close()
    return output.getvalue()


def chunks_of(data):
    metadata, groups = pq.read_metadata(io.BytesIO(data)), []
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        columns = [group.column(n) for n in range(group.num_columns)]
        starts = [each.dictionary_page_offset or each.data_page_offset for each in columns]
        groups.append([(at, at + each.total_compressed_size) for at, each in zip(starts, columns, strict=True) if at])
    return [group for group in groups if group]


def blocks_of(spans):
    return {index for start, end in spans for index in range(start // BLOCK, -(-end // BLOCK))}


def hints_for(data):
    return ParquetHints(len(data), BLOCK, lambda offset, size: data[offset : offset + size])


def replay(data, reads, limit=PLENTY):
    """Gives the blocks advised and those that missed, and holds each answer to the interface."""
    hints, advised, read, missed = hints_for(data), set(), set(), set()
    had = np.zeros(len(data), bool)
    for start, end in reads:
        blocks = blocks_of([(start, end)])
        if blocks <= read:
            continue
        missed |= blocks - advised - read
        read |= blocks
        had[start:end] = True
        ranges = hints.advise(start, end, limit) or []
        new = blocks_of((offset, offset + size) for offset, size in ranges)
        assert ranges == sorted(ranges)
        for offset, size in ranges:
            for edge in range(offset - offset % BLOCK, offset + size, BLOCK):
                assert not had[max(edge, offset) : min(edge + BLOCK, offset + size)].all()
            had[offset : offset + size] = True
        advised |= new
        assert not new or sum(index > max(blocks) for index in advised - read) * BLOCK <= limit
    return advised, missed


def with_footer(footer, body=bytes(20000)):
    return b"PAR1" + body + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def footer_of(data):
    return data[-8 - int.from_bytes(data[-8:-4], "little") : -8]


def number(value):
    value, output = value << 1, b""
    while value > 127:
        value, output = value >> 7, output + bytes([value & 127 | 128])
    return output + bytes([value])


def one_column_footer(*chunks):
    """From each row group's size, data page offset and dictionary page offset."""
    groups = [b"\x19\x1c\x3c\x76%b\x26%b\x26%b\0\0\0" % tuple(map(number, chunk)) for chunk in chunks]
    return b"\x49" + bytes([len(groups) << 4 | 12]) + b"".join(groups) + b"\0"


@pytest.mark.parametrize("rows", [EVEN, UNEVEN])
@pytest.mark.parametrize(
    "options",
    [{}, {"use_dictionary": False, "write_statistics": False}, {"nested": True, "write_page_index": True}],
)
def test_exactly_the_blocks_of_the_columns_in_use_are_advised(rows, options):
    data = written(rows, **options)
    reads = [group[n] for group in chunks_of(data) for n in (1, 4)]
    advised, missed = replay(data, reads)
    assert missed == blocks_of(reads[:2])
    assert advised - missed == blocks_of(reads) - missed


def test_a_column_is_advised_by_its_exact_bytes():
    data = written(MANY)
    chunks = [group[2] for group in chunks_of(data)]
    ranges = hints_for(data).advise(*chunks[0], PLENTY)
    assert len(ranges) > 4
    assert [(offset, offset + size) for offset, size in ranges[:-1]] == chunks[1 : len(ranges)]


def test_a_buffer_that_runs_past_each_chunk_is_foreseen():
    data = written()
    chunks, hints = [group[2] for group in chunks_of(data)], hints_for(data)
    ranges = hints.advise(chunks[0][0], chunks[0][1] - 100, PLENTY)
    ranges += hints.advise(chunks[0][1] - 100, chunks[0][1] + 700, PLENTY)
    advised = {at for offset, size in ranges for at in range(offset, offset + size)}
    assert all(advised >= set(range(start, end + 700)) for start, end in chunks[1:])


def test_a_coalesced_read_teaches_all_its_columns():
    reads = [(group[1][0], group[3][1]) for group in chunks_of(written())]
    assert replay(written(), reads) == (blocks_of(reads[1:]), blocks_of(reads[:1]))


def test_a_chunk_read_in_pieces_misses_only_at_its_first():
    spans = [group[2] for group in chunks_of(written())]
    reads = [(at, min(at + 300, end)) for start, end in spans for at in range(start, end, 300)]
    advised, missed = replay(written(), reads, limit=8 * 2**13)
    assert missed == blocks_of(reads[:1])
    assert advised | missed == blocks_of(spans)


def test_reads_a_little_out_of_order_are_still_foreseen():
    groups = chunks_of(written(MANY))
    reads = [groups[n ^ 1][column] for n in range(len(groups)) for column in (4, 1)]
    advised, missed = replay(written(MANY), reads)
    assert advised <= blocks_of(reads)
    assert missed <= blocks_of(reads[:4])


def test_the_window_keeps_to_the_limit_and_moves_on():
    reads = [group[n] for group in chunks_of(written(MANY)) for n in (0, 3)]
    assert replay(written(MANY), reads, limit=50 * BLOCK)[1] <= blocks_of(reads[:4])


def test_one_row_group_of_many_wastes_a_bounded_amount():
    advised, missed = replay(written(MANY), [chunks_of(written(MANY))[5][2]])
    assert 8 * len(missed) < len(advised) <= 16 * len(missed)


@pytest.mark.parametrize("stride", [2, 3, 12])
def test_every_nth_row_group_is_followed(stride):
    groups = chunks_of(written(MANY))
    reads = [group[2] for group in groups[::stride]]
    advised, missed = replay(written(MANY), reads)
    assert advised - blocks_of(reads) <= blocks_of(group[2] for group in groups[:40])
    assert not missed & blocks_of(reads[-3:])


def test_guessing_stops_for_a_reader_that_skips_at_random():
    groups = chunks_of(written(MANY))
    advised, _ = replay(written(MANY), [groups[n][2] for n in (0, 7, 19, 20, 41, 55, 58, 90, 111)])
    assert advised <= blocks_of(group[2] for group in groups[:20])


def test_the_magic_the_tail_and_a_plain_copy_are_no_use_of_a_column():
    data = written()
    assert replay(data, [(0, 4), (len(data) - 2**16, len(data))])[0] == set()
    assert replay(data, [(at, at + 700) for at in range(0, len(data) - 700, 700)])[0] == set()
    assert replay(data, [(0, 4), chunks_of(data)[0][0]])[0]


def test_the_footer_is_used_once_it_is_in_memory():
    data, groups = written(), chunks_of(written())
    held_from = len(data)
    hints = ParquetHints(len(data), BLOCK, lambda at, size: data[at : at + size] if at >= held_from else None)
    assert hints.advise(*groups[0][1], PLENTY) is None
    held_from -= 8
    assert hints.advise(*groups[1][1], PLENTY) is None
    held_from = 0
    assert hints.advise(*groups[2][1], PLENTY)


def test_another_format_costs_one_peek():
    peeks = []
    hints = ParquetHints(2**20, BLOCK, lambda *span: peeks.append(span) or pattern(8))
    assert [hints.advise(at, at + 10, PLENTY) for at in (5000, 90000)] == [None, None]
    assert peeks == [(2**20 - 8, 8)]


def test_a_dictionary_offset_of_zero_means_no_dictionary():
    data = with_footer(one_column_footer((1000, 4, 0), (1024, 4096, 0), (1024, 8500, 8192)))
    assert hints_for(data).advise(4, 1004, PLENTY) == [(4096, 1024), (8192, 1024)]


def test_a_wide_footer_is_parsed_a_part_at_each_read():
    data = written((20,) * 30, columns=200)
    hints, last = hints_for(data), chunks_of(data)[-1][7]
    explained = [hints.advise(*last, PLENTY) is not None for _ in range(30)]
    assert (explained[0], explained[-1]) == (False, True)


HOSTILE = {
    "empty": b"",
    "huge count of groups": b"\x49\xfc" + number(2**60),
    "huge count of columns": b"\x49\x1c\x19\xfc" + number(2**60),
    "huge list of booleans": b"\x19\xf1" + number(2**60),
    "huge map": b"\x1b" + number(2**60) + b"\x11",
    "huge string": b"\x18" + number(2**60),
    "deep structures": b"\x1c" * 5000,
    "deep lists": b"\x19" * 5000,
    "deep lists of structures": b"\x19\x1c" * 5000,
    "endless number": b"\x18" + b"\xff" * 5000,
    "past the end": one_column_footer((1000, 4, 0), (1000, 2**40, 0)),
    "overlapping groups": one_column_footer((1000, 4, 0), (5000, 500, 0)),
    "too large": one_column_footer((1000, 4, 0), (1000, 5000, 0)) + bytes(2**24),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_footer_turns_the_guess_off(name):
    assert hints_for(with_footer(HOSTILE[name])).advise(4, 1004, PLENTY) is None


def test_an_encrypted_footer_turns_the_guess_off():
    assert hints_for(written()[:-4] + b"PARE").advise(*chunks_of(written())[0][1], PLENTY) is None


def test_damaged_footers_never_raise_or_advise_outside_the_file():
    rng, data = random.Random(1), written((300,) * 4, columns=3, nested=True)
    footer, reads, outcomes = footer_of(data), [group[1] for group in chunks_of(data)], set()
    for _ in range(1000):
        damaged = bytearray(footer)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(damaged))
            damaged[at : at + rng.choice([1, 1, 1, 5])] = rng.randbytes(rng.choice([0, 1, 1, 1, 3]))
        file = with_footer(bytes(damaged), data[4 : -8 - len(footer)])
        advised, _ = replay(file, reads, limit=20 * BLOCK)
        assert advised <= blocks_of([(0, len(file))])
        outcomes.add(bool(advised))
    assert outcomes == {True, False}


def test_skipping_a_footer_ends_at_its_last_byte():
    footer = footer_of(written(UNEVEN, nested=True, write_page_index=True))
    assert thrift.skip(footer, 0, thrift.STRUCT) == len(footer)


def test_kinds_that_footers_do_not_use_yet_are_skipped():
    fields = [
        b"\x13\x07",
        b"\x17" + bytes(8),
        b"\x1a\x21\x01\x02",
        b"\x1b\x01\x85\x01k\x02",
        b"\x1b\0",
        b"\x1d" + bytes(16),
    ]
    data = b"".join(fields) + b"\x06" + number(300) + number(77) + b"\0"
    assert thrift.skip_fields(data, 0) == len(data)
    assert thrift.integer(data, thrift.find_field(data, 0, 300, thrift.I64))[0] == 77


READERS = {
    "read": lambda file, columns: pq.ParquetFile(file, pre_buffer=True).read(columns),
    "iter_batches": lambda file, columns: pa.Table.from_batches(pq.ParquetFile(file).iter_batches(columns=columns)),
    "pieces": lambda file, columns: pq.ParquetFile(file, buffer_size=4096, pre_buffer=False).read(columns),
    "read_table": lambda file, columns: pq.read_table(file, columns=columns),
}


@pytest.mark.parametrize("rows", [(16000,) * 8, (20000, 9000, 30000, 12000, 25000, 8000)])
@pytest.mark.parametrize("reader", READERS)
def test_pyarrow_gets_its_columns_ahead_and_little_else(store, make_client, reader, rows):
    data, columns = written(rows, columns=8, use_dictionary=False, data_page_size=8192), ["c2", "c5"]
    client = store.client(make_client, block_size="8KiB")
    with client.open(store.put("table", data)) as file:
        assert READERS[reader](file, columns).equals(pq.read_table(pa.BufferReader(data), columns=columns))
    column_bytes = sum(group[n][1] - group[n][0] for group in chunks_of(data) for n in (2, 5))
    assert store.bytes_asked <= 1.5 * column_bytes
    assert client.metrics().value("fetched_bytes_total", reason="guess") > column_bytes / 3


def test_threads_that_read_row_groups_out_of_turn_get_every_group_advised():
    sink = io.BytesIO()
    pq.write_table(
        pa.table({name: np.random.default_rng(1).random(64_000) for name in "abcd"}), sink, row_group_size=4000
    )
    data = sink.getvalue()
    metadata = pq.read_metadata(io.BytesIO(data))
    hints, advised, missed = ParquetHints(len(data), 4096, lambda at, size: data[at : at + size]), set(), []
    for column in (1, 3):
        for group in (0, 4, 6, 3, 8, 9, 11, 1, 5, 2, 7, 15, 10, 13, 12, 14):
            chunk = metadata.row_group(group).column(column)
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            missed += [(column, group)] * (start // 4096 not in advised)
            for at, size in hints.advise(start, start + chunk.total_compressed_size, 2**30):
                advised.update(range(at // 4096, -(-(at + size) // 4096)))
    assert missed == [(1, 0), (3, 0)]


def test_a_long_footer_is_parsed_off_the_event_loop(store, make_client, monkeypatch):
    def parse(*arguments):
        threads.put(threading.current_thread())
        return _parse_chunk(*arguments)

    async def read():
        async with AsyncClient(store.client(make_client, block_size="64KiB")).open(store.put("f", data)) as file:
            assert await file.pread(len(data) - 200_000, 200_000) == data[-200_000:]
            assert await file.pread(len(data) // 2, 100) == data[len(data) // 2 :][:100]
            return await asyncio.to_thread(threads.get, timeout=WAIT)

    data, threads = written((1000,), columns=400), queue.SimpleQueue()
    monkeypatch.setattr("warmfs.cache.prefetch.parquet.hints._parse_chunk", parse)
    assert asyncio.run(read()) is not threading.current_thread()
