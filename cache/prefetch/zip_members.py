"""Finds where a ZIP member ends, in a central directory that the reader has loaded. Pure: no I/O, clock or threads."""

import struct
from collections.abc import Callable

from warmfs.cache.prefetch.hints import Peek

_END, _END64, _ENTRY = b"PK\x05\x06", b"PK\x06\x06", b"PK\x01\x02"
_END_FIELDS = struct.Struct("<12xII2x")  # the directory's size and offset
_END64_FIELDS = struct.Struct("<40xQQ20x")  # the same, and then the locator that precedes the plain end record
_ENTRY_FIELDS = struct.Struct("<20xI4xHH10xI")  # compressed size, lengths of the name and the extra field, offset
_SEE_ZIP64 = 0xFFFFFFFF
_TAIL = 1024  # an archive with a longer comment is not recognised
_LARGEST_DIRECTORY = 2 * 2**20  # about 2 ms of searching
_MOST_FALSE_MATCHES = 32
_FRAMING = 30 + 128  # the local header, and room for its padding and for a data descriptor
_HEAD = 2**15  # a member no longer than this is read through by readers of heads too


class ZipMembers:
    """One handle's. Any thread may call it: a race only blurs a guess."""

    def __init__(self, file_size: int, peek: Peek, longest: int, may_try: Callable[[], bool]) -> None:
        """`may_try` says whether to fetch a member for a reader that has not shown yet how much of one it reads."""
        self._file_size, self._peek, self._longest, self._may_try = file_size, peek, longest, may_try
        self._enough = 0  # a reader that goes this far has read the last long member through
        self._last: tuple[int, int | None] = (-1, None)  # the last start that was looked up, and the answer

    def expected_end(self, start: int, usual_end: int) -> int | None:
        """The end of the member at `start`, if it has at most `longest` bytes and will probably be read through.

        `usual_end` is where the reader's earlier seeks suggest that it will stop.
        """
        if (last := self._last)[0] == start:
            return last[1]
        if end := self._end_of(start):
            is_read_through = usual_end - start >= self._enough if self._enough else self._may_try()
            if end - start > _HEAD:
                self._enough = end - start - _FRAMING
            if end - start > self._longest or not is_read_through:
                end = None
        self._last = start, end
        return end

    def _end_of(self, start: int) -> int | None:
        """It searches for the offset, since parsing every entry would take longer than the request."""
        directory, mark, found = self._directory(), struct.pack("<Q", start), -1
        for _ in range(_MOST_FALSE_MATCHES):
            if (found := directory.find(mark[:4], found + 1)) < 0:
                break
            if 0 <= (entry := directory.rfind(_ENTRY, 0, found)) <= len(directory) - _ENTRY_FIELDS.size:
                size, name_length, extra_length, offset = _ENTRY_FIELDS.unpack_from(directory, entry)
                if directory.startswith(mark, found) if offset == _SEE_ZIP64 else offset == start:
                    return int(min(start + _FRAMING + name_length + extra_length + size, self._file_size))
        return None

    def _directory(self) -> bytes:
        """Empty unless all of it is in memory."""
        length = min(_TAIL, self._file_size)
        tail = self._peek(self._file_size - length, length) or b""
        if not 0 <= (end := tail.rfind(_END)) <= len(tail) - _END_FIELDS.size:
            return b""
        if (end64 := end - _END64_FIELDS.size) >= 0 and tail.startswith(_END64, end64):
            size, offset = _END64_FIELDS.unpack_from(tail, end64)
        else:
            size, offset = _END_FIELDS.unpack_from(tail, end)
        return (size <= _LARGEST_DIRECTORY and offset + size < self._file_size and self._peek(offset, size)) or b""
