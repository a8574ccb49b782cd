"""Decompression and text on top of a reader. Each layer closes the one below, and pickles as the reader does."""

import dataclasses
import io
from collections.abc import Callable
from typing import Any

from warmfs._files.compression import bad_data_errors, library
from warmfs._files.modes import Mode
from warmfs._files.reader import BinaryReader
from warmfs.core.errors import DataLossError, Error, UnsupportedError
from warmfs.core.file_info import FileInfo


def decoded(reader: BinaryReader, mode: Mode, position: int | None = None) -> Any:
    file: Any = DecompressingReader(reader, mode) if mode.compression else reader
    if mode.encoding:
        file = TextReader(file, reader, mode)
    if position is not None:
        file.seek(position)
    return file


def damaged(name: str, compression: str, cause: object) -> DataLossError:
    return DataLossError(f"{name}: it is damaged, cut short or not {compression} data: {cause}", filename=name)


def _rewound(reader: BinaryReader, mode: Mode, position: int) -> Any:
    reader.seek(0)
    return decoded(reader, mode, position or None)


class _Copy:
    """Pickles as a new handle on the same version, even when the reader itself is in the same pickle."""

    def __init__(self, reader: BinaryReader) -> None:
        self._reader = reader

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self._reader.__reduce_ex__(protocol)


class _Decompressor(io.RawIOBase):
    """The standard library's, whose four kinds of error for bad data name no file."""

    def __init__(self, reader: BinaryReader, compression: str) -> None:
        self._file, self._name, self._compression = library(compression).open(reader, "rb"), reader.name, compression
        self._bad_data = bad_data_errors(compression)

    def _checked(self, call: Callable[..., Any], *arguments: object) -> Any:
        try:
            return call(*arguments)
        except Error:
            raise
        except self._bad_data as error:
            raise damaged(self._name, self._compression, error) from error

    def readinto(self, buffer: Any, /) -> Any:
        return self._checked(self._file.readinto, buffer)

    def readall(self) -> Any:
        return self._checked(self._file.read)

    def seek(self, offset: int, whence: int = 0, /) -> Any:
        return self._checked(self._file.seek, offset, whence)

    def tell(self) -> Any:
        return self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        super().close()
        if hasattr(self, "_file"):  # it is not, if its library is missing
            self._file.close()


class DecompressingReader(io.BufferedReader):
    """The file for mode "rb" with `compression`."""

    def __init__(self, reader: BinaryReader, mode: Mode) -> None:
        self._reader, self._mode = reader, dataclasses.replace(mode, encoding=None)
        super().__init__(_Decompressor(reader, str(mode.compression)), 2**16)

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
