"""Decompression and text on top of a reader. Each layer closes the one below, and pickles as the reader does."""

import dataclasses
import io
import os
from collections.abc import Callable
from typing import Any, TypeVar

from warmfs._files.compression import library
from warmfs._files.decompressor import PIECE, Decompressor
from warmfs._files.modes import Mode
from warmfs._files.reader import BinaryReader
from warmfs.core.errors import UnsupportedError
from warmfs.core.file_info import LARGEST_FILE, FileInfo

T = TypeVar("T")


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
    """The position is apart from the decompressor's, which starts again if it is past it or was stopped mid-step."""

    def __init__(self, reader: BinaryReader, compression: str) -> None:
        library(compression)  # so that a missing one fails the open
        self._reader, self._compression = reader, compression
        self._position = self._least_size = 0
        self._rewind()

    def readinto(self, buffer: Any, /) -> int:
        piece = self._piece_from(self._position)[: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def readall(self) -> bytes:
        pieces, position = [], self._position
        while piece := self._piece_from(position):
            pieces.append(piece)
            position += len(piece)
        data, self._position = b"".join(pieces), position
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_END:
            self._piece_from(LARGEST_FILE)
        target = max(offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._least_size}[whence], 0)
        if target > self._least_size:
            self._piece_from(target - 1)
        self._position = min(target, self._least_size)
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _rewind(self) -> None:
        self._is_mid_step = True
        self._decompressor = Decompressor(self._reader.name, self._compression)
        self._piece, self._piece_start, self._fed = b"", 0, 0
        self._is_mid_step = False

    def _piece_from(self, position: int) -> memoryview:
        """Empty at the end."""
        if self._is_mid_step or position < self._piece_start:
            self._rewind()
        while position >= self._piece_start + len(self._piece) and self._advance():
            pass
        return memoryview(self._piece)[position - self._piece_start :]

    def _advance(self) -> bool:
        """False at the end."""
        self._is_mid_step = True
        while (piece := self._decompressor.take()) is None:
            self._is_mid_step = False  # the store's errors leave the decompressor whole
            self._reader.seek(self._fed)
            data = self._reader.read(PIECE)
            self._is_mid_step = True
            self._decompressor.feed(data)
            self._fed += len(data)
        if piece:
            self._piece, self._piece_start = piece, self._piece_start + len(self._piece)
            self._least_size = max(self._least_size, self._piece_start + len(piece))
        self._is_mid_step = False
        return bool(piece)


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

    def read(self, size: int | None = -1, /) -> bytes:
        return self._all_or_nothing(super().read, size)

    def readinto(self, buffer: Any, /) -> int:
        return self._all_or_nothing(super().readinto, buffer)

    def readinto1(self, buffer: Any, /) -> int:
        return self._all_or_nothing(super().readinto1, buffer)

    def _all_or_nothing(self, read: Callable[[Any], T], argument: object) -> T:
        """The base class drops what it has gathered when it fails, and a second try would then skip that."""
        position = self.tell()
        try:
            return read(argument)
        except BaseException:
            if not self.closed:
                self.seek(position)
            raise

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
