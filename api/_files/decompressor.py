"""Decompression with no I/O, for plain and async files alike."""

from typing import Any

from warmfs._files.compression import bad_data_errors, decompressor
from warmfs.core.errors import DataLossError
from warmfs.core.process import signals

PIECE = 2**18
_MAGIC = {"gzip": b"", "zstd": b"", "bz2": b"BZh", "xz": b"\xfd7zXZ\0"}  # a tail that lacks it is passed over


class Decompressor:
    """Takes one stream after another. The standard library's files take a damaged later one for trailing junk."""

    def __init__(self, name: str, compression: str) -> None:
        self._name, self._compression = name, compression
        self._input, self._at_end = b"", False
        self._stream: Any = None
        self._streams_done = 0
        self._bad_data: tuple[type[Exception], ...] = ()

    def feed(self, data: bytes) -> None:
        """Call it after `take` has given None. No bytes mean the end."""
        self._input, self._at_end = data, not data

    def take(self) -> bytes | None:
        """The next piece: empty at the end, and None if it needs input."""
        is_gzip = self._compression == "gzip"
        while True:
            if is_new := self._stream is None:
                if self._streams_done and self._compression in ("gzip", "xz"):  # both allow padding
                    self._input = self._input.lstrip(b"\0")
                if not self._input and (is_gzip or self._streams_done):
                    return b"" if self._at_end else None
                self._begin_stream()
            stream = self._stream
            try:
                piece: bytes = stream.decompress(self._input, PIECE)
            except self._bad_data as error:
                if signals.raised_by_handler(error):
                    raise
                if self._input.startswith(_MAGIC[self._compression]) or not (is_new and self._streams_done):
                    raise self._damaged(error) from error
                self._input, self._at_end, self._stream = b"", True, None
                return b""
            self._input = stream.unused_data if stream.eof else stream.unconsumed_tail if is_gzip else b""
            if stream.eof:
                self._stream, self._streams_done = None, self._streams_done + 1
            if piece:
                return piece
            if self._stream and not self._input:
                if self._at_end:
                    raise self._damaged("it ends inside a stream")
                return None

    def _begin_stream(self) -> None:
        self._bad_data, self._stream = bad_data_errors(self._compression), decompressor(self._compression)

    def _damaged(self, cause: object) -> DataLossError:
        message = f"{self._name}: it is damaged, cut short or not {self._compression} data: {cause}"
        return DataLossError(message, filename=self._name)
