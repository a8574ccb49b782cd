"""Decompression and text on top of a reader. Each layer closes the one below, and pickles as the reader does."""

import dataclasses
import io
import os
from typing import Any

from warmfs._files.compression import library
from warmfs._files.decompressor import PIECE, Decompressor
from warmfs._files.modes import Mode
from warmfs._files.reader import BinaryReader
from warmfs.core.errors import UnsupportedError
from warmfs.core.file_info import FileInfo


def decoded(reader: BinaryReader, mode: Mode, position: int | None = None) -> Any:
    file: Any = DecompressingReader(reader, mode) if mode.compression else reader
    if mode.encoding:
        file = TextReader(file, reader, mode)
    if position is not None:
        file.seek(position)
    return file


def _rewound(reader: BinaryReader, mode: Mode, position: int) -> Any:
    reader.seek(0)
    return decoded(reader, mode, position or None)


class _Copy:
    """Pickles as a new handle on the same version, even when the reader itself is in the same pickle."""

    def __init__(self, reader: BinaryReader) -> None:
        self._reader = reader

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self._reader.__reduce_ex__(protocol)


class _Decompressed(io.RawIOBase):
    def __init__(self, reader: BinaryReader, compression: str) -> None:
        library(compression)  # so that a missing one fails the open
        self._reader, self._compression = reader, compression
        self._rewind()

    def readinto(self, buffer: Any, /) -> int:
        piece = self._take(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(PIECE), b""))

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = self._position
        while whence == os.SEEK_END and self._take(PIECE):
            pass
        target = max(offset + {os.SEEK_SET: 0, os.SEEK_CUR: position, os.SEEK_END: self._position}[whence], 0)
        if target < self._position:
            self._rewind()
        while self._take(target - self._position):
            pass
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _rewind(self) -> None:
        self._reader.seek(0)
        self._decompressor = Decompressor(self._reader.name, self._compression)
        self._piece, self._position = memoryview(b""), 0

    def _take(self, most: int) -> memoryview:
        while most and not self._piece:
            if (piece := self._decompressor.take()) is None:
                self._decompressor.feed(self._reader.read(PIECE))
            elif piece:
                self._piece = memoryview(piece)
            else:
                break
        taken, self._piece = self._piece[:most], self._piece[most:]
        self._position += len(taken)
        return taken


class DecompressingReader(io.BufferedReader):
    """The file for mode "rb" with `compression`."""

    def __init__(self, reader: BinaryReader, mode: Mode) -> None:
        self._reader, self._mode = reader, dataclasses.replace(mode, encoding=None)
        super().__init__(_Decompressed(reader, str(mode.compression)), 2**16)

    @property
    def name(self) -> str:
        return self._reader.name

    @property
    def info(self) -> FileInfo:
        """Describes the stored file."""
        return self._reader.info

    @property
    def mode(self) -> str:
        return "rb"

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._reader.close()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _rewound, (_Copy(self._reader), self._mode, self.tell())


class TextReader(io.TextIOWrapper):
    """The file for mode "r"."""

    mode = "r"

    def __init__(self, below: Any, reader: BinaryReader, mode: Mode) -> None:
        super().__init__(below, mode.encoding, mode.errors, mode.newline)
        self._reader, self._mode = reader, mode

    @property
    def info(self) -> FileInfo:
        """Describes the stored file."""
        return self._reader.info

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        try:
            position = self.tell()
        except OSError as error:
            if error.errno is not None:
                raise
            message = "a text file has no position to pickle while it is iterated over; read lines with readline()"
            raise UnsupportedError(f"{self.name}: {message}", filename=self.name) from None
        return _rewound, (_Copy(self._reader), self._mode, position)
