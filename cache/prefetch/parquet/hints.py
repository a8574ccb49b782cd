"""Hints for Parquet: learns which columns are read, and advises their chunks in the row groups that follow."""

import contextlib
import heapq
from bisect import bisect_right
from dataclasses import dataclass

from warmfs.cache.prefetch.hints import Peek
from warmfs.cache.prefetch.parquet import thrift
from warmfs.core.arithmetic import ceil_div, round_up

MAGIC = b"PAR1"  # a file with an encrypted footer ends otherwise
_TRAILER = 8  # the footer's length, then the magic
_LARGEST_FOOTER = 16 * 2**20
_LARGEST_ENTRY = 256 * 2**10  # the schema, or one row group: more takes longer to parse than a round trip
_PARSED_PER_READ = 64 * 2**10  # of the footer, so that parsing hides behind the read's own request
_MOST_BLOCKS = 2**22  # a byte is kept for each

# Blocks that may lie ahead, for each one read: at first, for every n-th row group, and after irregular skips.
_GAIN, _STRIDE_GAIN, _WARY_GAIN = 16, 4, 1
_RECENT_GROUPS = 8  # how far back a column's reads are judged
_SHUFFLED_GROUPS = 32  # how far out of turn a pool of threads may read

_UNKNOWN, _ADVISED, _READ = range(3)

_Chunk = tuple[int, int]  # start and end in the file


def _parse_chunk(data: bytes, at: int) -> tuple[_Chunk, int]:
    """Reads a ColumnChunk. The numbers are those of the fields in parquet.thrift."""
    number, kind, at = thrift.field_header(data, at, 0)
    while number != 3 or kind != thrift.STRUCT:  # meta_data
        if number == 1 and kind == thrift.BINARY and data[at]:  # file_path
            raise ValueError("the column is in another file")
        number, kind, at = thrift.field_header(data, thrift.skip(data, at, kind), number)
    values: dict[int, int] = {}
    number = 0
    while head := data[at]:
        if head < 16:
            number, kind, at = thrift.field_header(data, at, number)
        else:
            number, kind, at = number + (head >> 4), head & 15, at + 1
        if kind == thrift.I64 and number in (7, 9, 11):
            values[number], at = thrift.integer(data, at)
        elif thrift.I16 <= kind <= thrift.I64:
            while data[at] > 127:
                at += 1
            at += 1
        else:
            at = thrift.skip(data, at, kind)
        if number >= 11 and 7 in values and 9 in values:
            break
    at = thrift.skip_fields(data, thrift.skip_fields(data, at))
    size, start, dictionary = values.get(7, -1), values.get(9, -1), values.get(11, 0)
    if size < 0 or start < 0:
        raise ValueError("a column has no place")
    # Writers put 0 for a page that the chunk does not have.
    if dictionary > 0 and not 0 < start < dictionary:
        start = dictionary
    return (start, start + size) if start and size else (0, 0), at


def footer_length(size: int, peek: Peek) -> int | None:
    """0 if the file has no footer that can be used, and None if its end is not in memory."""
    if (trailer := peek(max(size - _TRAILER, 0), _TRAILER)) is None:
        return None
    length = int.from_bytes(trailer[:4], "little")
    return length if trailer[4:] == MAGIC and length <= min(_LARGEST_FOOTER, size - _TRAILER - len(MAGIC)) else 0


class _Footer:
    """The row groups that hold bytes, parsed as far as asked. Damage raises ValueError or IndexError."""

    def __init__(self, data: bytes, start: int) -> None:
        self.start = start
        self.groups: list[list[_Chunk]] = []  # each by column
        self.allowance = 0  # bytes that may still be parsed for this read
        self._ends: list[int] = []
        self._latest: tuple[int, list[tuple[int, int, int]]] = (-1, [])  # one group's chunks, in file order
        self._data = data
        head = data[:_LARGEST_ENTRY]
        self._left, kind, self._at = thrift.list_header(head, thrift.find_field(head, 0, 4, thrift.LIST))
        if kind != thrift.STRUCT or self._left > len(data):
            raise ValueError("no list of row groups")

    def has(self, group: int) -> bool:
        while group >= len(self.groups) and self._left and self.allowance > 0:
            self._parse_group()
        return group < len(self.groups)

    def used_by(self, offset: int, end: int) -> list[tuple[int, int]]:
        """The `(group, column)` of the chunks that a read starts in or covers. A buffer may run on into another."""
        while (not self._ends or self._ends[-1] < end) and self.has(len(self.groups)):
            pass
        used: list[tuple[int, int]] = []
        for group in range(bisect_right(self._ends, offset), len(self.groups)):
            if self._latest[0] != group:
                self._latest = group, sorted((stop, start, n) for n, (start, stop) in enumerate(self.groups[group]))
            chunks = self._latest[1]
            for index in range(bisect_right(chunks, (offset + 1,)), len(chunks)):
                stop, start, column = chunks[index]
                if start <= offset or stop <= end:
                    used.append((group, column))
                if stop >= end:
                    return used
        return used

    def _parse_group(self) -> None:
        data = self._data[self._at : self._at + _LARGEST_ENTRY]
        count, kind, at = thrift.list_header(data, thrift.find_field(data, 0, 1, thrift.LIST))
        if kind != thrift.STRUCT or count > len(data) or (self.groups and count != len(self.groups[0])):
            raise ValueError("no list of the columns")
        chunks = []
        for _ in range(count):
            chunk, at = _parse_chunk(data, at)
            chunks.append(chunk)
        at = thrift.skip_fields(data, at)
        self._at += at
        self.allowance -= max(at, 100)  # even an empty group takes time
        self._left -= 1
        if not self._left:
            self._data = b""
        if filled := [chunk for chunk in chunks if chunk[1]]:
            end = max(stop for _, stop in filled)
            if min(filled)[0] < (self._ends[-1] if self._ends else len(MAGIC)) or end > self.start:
                raise ValueError("a row group is out of place")
            self.groups.append(chunks)
            self._ends.append(end)


@dataclass(slots=True)
class _Column:
    """How one column is being read. Positions are row groups."""

    first: int
    latest: int
    next: int  # the first that is not yet advised
    jump: int = 0  # what led to `latest`
    step: int = 1  # between the groups to advise; 0 while the reader skips irregularly
    gain: int = _GAIN
    credit: float = 0  # blocks that it has earned the right to have ahead


class ParquetHints:
    """One handle's `Hints`. It counts in blocks, and advises of each only the part that holds columns in use."""

    def __init__(self, size: int, block_size: int, peek: Peek) -> None:
        self._size, self._block_size, self._peek = size, block_size, peek
        self._possible = len(MAGIC) + _TRAILER < size <= _MOST_BLOCKS * block_size
        self.columns_read: frozenset[int] = frozenset()
        self._footer: _Footer | None = None
        self._columns: dict[int, _Column] = {}
        self._blocks = bytearray()  # the state of each
        self._parts: dict[int, _Chunk] = {}  # what was advised or read of a block, if not all of it
        self._advised_to = self._blocks_read = 0
        self._overrun = 0  # how far past a chunk's end the reader's buffer may read
        self._shuffled = False  # a column was read backwards, so its gaps are threads out of turn, not a filter
        self._copied_to: int | None = None  # the end of a run of reads from the file's first byte

    def advise(self, offset: int, end: int, limit: int) -> list[tuple[int, int]] | None:
        if not self._possible or self._is_copy(offset, end):
            return None
        try:
            footer = self._footer or self._find_footer()
            if footer is None or not offset < end <= footer.start:
                return None
            footer.allowance = _PARSED_PER_READ
            return self._advise(footer, offset, end, limit // self._block_size)
        except (ValueError, IndexError):
            self._possible, self._footer, self._blocks = False, None, bytearray()
            return None

    def chunks_of(self, columns: frozenset[int], limit: int) -> list[_Chunk]:
        """Where these columns lie, from the first row group on, up to about `limit` bytes."""
        chunks: list[_Chunk] = []
        with contextlib.suppress(ValueError, IndexError):
            if self._possible and (footer := self._footer or self._find_footer()):
                footer.allowance, group = _LARGEST_ENTRY, 0
                while limit > 0 and footer.has(group):
                    found = [chunk for number, chunk in enumerate(footer.groups[group]) if number in columns]
                    chunks += found
                    limit, group = limit - sum(end - start for start, end in found), group + 1
        return chunks

    def _is_copy(self, offset: int, end: int) -> bool:
        """Whether the file is being read from its magic straight on, as by a program that knows no columns."""
        copied_to, self._copied_to = self._copied_to, None
        if offset < len(MAGIC):
            self._copied_to = end
        elif copied_to is not None and offset > len(MAGIC):
            # Reads go unseen up to the next block, so the next one seen holds that block's first byte.
            boundary = round_up(copied_to, self._block_size)
            if copied_to <= offset <= boundary < end:
                self._copied_to = end
        return self._copied_to is not None

    def _find_footer(self) -> _Footer | None:
        if (length := footer_length(self._size, self._peek)) is None:
            return None
        if not length:
            raise ValueError("no footer that can be used")
        start = self._size - _TRAILER - length
        if (data := self._peek(start, length)) is not None:
            self._footer = _Footer(data, start)
            self._blocks = bytearray(ceil_div(self._size, self._block_size))
        return self._footer

    def _advise(self, footer: _Footer, offset: int, end: int, limit: int) -> list[tuple[int, int]] | None:
        if not (used := footer.used_by(offset, end)):
            return None
        first, here = self._span((offset, end))
        fresh = here - first - self._blocks.count(_READ, first, here)
        for index in first, here - 1:
            self._add_part(index, (offset, end))
        self._blocks[first:here] = bytes([_READ]) * (here - first)
        self._blocks_read += fresh
        for group, column in used:
            self._learn(footer, group, column, fresh / len(used))
        self.columns_read |= {column for _, column in used}
        group, column = used[-1]
        self._learn_overrun(end - footer.groups[group][column][1])
        oldest = used[0][0] - _RECENT_GROUPS
        if self._shuffled:
            oldest -= _SHUFFLED_GROUPS
        self._columns = {n: each for n, each in self._columns.items() if each.latest + each.step > oldest}

        floor = 0 if self._shuffled else here  # below it, nothing is still to be read
        ahead = self._blocks.count(_ADVISED, floor, self._advised_to)
        wanted: list[int] = []
        self._take(wanted, (end, footer.groups[group][column][1]), here, min(limit, _GAIN * self._blocks_read) - ahead)
        room = min(limit, round(sum(each.credit for each in self._columns.values()))) - ahead
        if len(wanted) < room:
            self._take_later_groups(wanted, footer, floor, room)
        return self._ranges(wanted)

    def _learn(self, footer: _Footer, group: int, number: int, blocks: float) -> None:
        column = self._columns.get(number)
        if column and 0 < column.latest - group <= _SHUFFLED_GROUPS and not self._shuffled:
            self._shuffled = True
            for each in self._columns.values():
                each.step, each.gain, each.next = 1, _GAIN, max(min(each.first, group) - _RECENT_GROUPS, 0)
                each.credit = _GAIN * self._blocks_read / len(self._columns)
        if self._shuffled:
            column = self._columns.setdefault(number, _Column(group, group, max(group - _SHUFFLED_GROUPS, 0)))
            column.latest = max(column.latest, group)
        elif column is None:
            column = self._columns[number] = _Column(group, group, group + 1)
            if others := next((each for each in self._columns.values() if each.gain != _GAIN), None):
                column.gain = others.gain
        elif jump := group - column.latest:
            column.first = min(column.first, group)
            recent = footer.groups[max(column.first, group - _RECENT_GROUPS) : group]
            skipped = sum(not self._was_read(chunks[number]) for chunks in recent)
            step = 1 if 3 * skipped <= len(recent) + 1 else jump if jump == column.jump > 1 else 0
            if step != 1:
                column.gain = _STRIDE_GAIN if step else _WARY_GAIN
            if step != column.step or not step:
                column.credit, column.next = 0, group + step
            column.next = max(column.next, group + step) if jump > 0 else group + step
            column.latest, column.jump, column.step = group, jump, step
        if column.step:
            column.credit += blocks * column.gain

    def _learn_overrun(self, length: int) -> None:
        if self._overrun < length <= self._block_size:
            self._overrun = min(1 << (length - 1).bit_length(), self._block_size)
            for each in self._columns.values():  # what was advised of them ends too early
                each.next = min(each.next, each.latest + each.step)

    def _was_read(self, chunk: _Chunk) -> bool:
        """Judged by blocks, since a read within a block that was read before goes unseen."""
        first, stop = self._span(chunk)
        return first == stop or self._blocks.find(_READ, first + (stop - first > 2), stop - (stop - first > 2)) >= 0

    def _take_later_groups(self, wanted: list[int], footer: _Footer, here: int, room: int) -> None:
        queue = [(each.next, number) for number, each in self._columns.items() if each.step]
        heapq.heapify(queue)
        while queue and footer.has(queue[0][0]):
            group, number = queue[0]
            if not self._take(wanted, footer.groups[group][number], here, room):
                return
            column = self._columns[number]
            column.next = group + column.step
            heapq.heapreplace(queue, (column.next, number))

    def _take(self, wanted: list[int], chunk: _Chunk, here: int, room: int) -> bool:
        """Adds a chunk's blocks from `here` on, until `wanted` has `room` of them. True if none is left out."""
        if chunk[0] >= chunk[1]:
            return True
        chunk = chunk[0], min(chunk[1] + self._overrun, self._size)
        index, stop = self._span(chunk)
        for edge in index, max(stop - 2, index), stop - 1:  # it may share these with what was advised or read before
            if edge >= here - 1 and self._blocks[edge] != _UNKNOWN and self._add_part(edge, chunk):
                wanted.append(edge)
        while (index := self._blocks.find(_UNKNOWN, max(index, here), stop)) >= 0:
            if len(wanted) >= room:
                return False
            wanted.append(index)
            self._add_part(index, chunk)
            self._blocks[index] = _ADVISED
            self._advised_to = max(self._advised_to, index + 1)
        return True

    def _add_part(self, index: int, chunk: _Chunk) -> bool:
        """Notes the bytes that a block has of a chunk. False if they were noted already."""
        whole = self._bounds(index)
        old = None if self._blocks[index] == _UNKNOWN else self._parts.get(index, whole)
        new = max(chunk[0], whole[0]), min(chunk[1], whole[1])
        if old:
            new = min(old[0], new[0]), max(old[1], new[1])
        if new == whole:
            self._parts.pop(index, None)
        else:
            self._parts[index] = new
        return new != old

    def _bounds(self, index: int) -> _Chunk:
        return index * self._block_size, min((index + 1) * self._block_size, self._size)

    def _span(self, chunk: _Chunk) -> tuple[int, int]:
        return chunk[0] // self._block_size, ceil_div(chunk[1], self._block_size)

    def _ranges(self, blocks: list[int]) -> list[tuple[int, int]]:
        ranges: list[tuple[int, int]] = []
        for index in sorted(set(blocks)):
            start, end = self._parts.get(index) or self._bounds(index)
            if ranges and sum(ranges[-1]) == start:
                start = ranges.pop()[0]
            ranges.append((start, end - start))
        return ranges
