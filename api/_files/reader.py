"""The file object for mode "rb"."""

import io
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from warmfs._files.positions import read_limit, seek_target, size_limit
from warmfs._files.typed import BinaryFile
from warmfs._files.version_pin import VersionPin
from warmfs.cache.block_cache import check_range
from warmfs.cache.file_reader import FileReader
from warmfs.cache.memory.blocks import Block
from warmfs.core.errors import UnsupportedError
from warmfs.core.file_info import LARGEST_FILE, FileInfo

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

T = TypeVar("T")

_NO_BLOCKS: Mapping[int, Block] = {}
_LINE_BATCH = 2**15
_LINE_PIECE = 2**13


class BinaryReader(BinaryFile):
    """One version of a file, read as a local file is. FileChangedError if that version is no longer to be had.

    `pread` may be called from many threads at once. The other methods share one position, so use them from one
    thread at a time. It pickles as its client, URI, version and position.
    """

    # Each reading method starts with a hit path: a block that has been read before, and holds all that is asked
    # for. It never waits, so the bytes count only if the block is still cached after they are copied. `_blocks`
    # is empty until the version is settled and after closing, which keeps both off that path. `not block.state`
    # means that the state is READ.
    __slots__ = (
        "_block_size",
        "_blocks",
        "_memory",
        "_position",
        "_remake",
        "_run_start",
        "_tick",
        "_version",
        "closed",
        "name",
    )
    mode = "rb"

    def __init__(
        self, version: VersionPin, name: str, remake: Callable[[FileInfo, int], "BinaryReader"], position: int = 0
    ) -> None:
        self.name = name
        self.closed = False  # type: ignore[misc]  # a plain attribute, since TextIOWrapper reads it for each line
        self._version = version
        self._remake = remake
        self._position = self._run_start = position
        self._blocks = _NO_BLOCKS
        self._block_size = 1

    def read(self, size: int | None = -1, /) -> bytes:
        position = self._position
        block = self._blocks.get(position // self._block_size)
        if (
            block is not None
            and type(size) is int
            and position <= (end := position + size) <= block.end
            and not block.state
        ):
            shift = block.shift
            data = block.data[position + shift : end + shift]
            if block.cached:
                block.used_at = self._tick()
                memory = self._memory
                memory.hits += 1
                memory.read += len(data)
                self._position = end
                return data
        limit = read_limit(size)
        data = (
            b""
            if limit == 0 and self._check_open()
            else self._run(lambda reader: reader.read(position, limit, self._run_start))
        )
        self._position = position + len(data)
        return data

    def pread(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes from `offset`, fewer only at the end. It leaves the position alone."""
        offset, size = check_range(offset, size)
        block = self._block_at(offset)
        if block is not None and offset + size <= block.end:
            data = block.data[offset + block.shift : offset + size + block.shift]
            if self._confirm_hit(block, size):
                return data
        return self._run(lambda reader: reader.read(offset, size, offset))

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        output, position = _writable(buffer), self._position
        block, count = self._block_at(position), len(output)
        if block is not None and position + count > block.end:
            block = None
        if block is not None:
            output[:] = block.view(position, position + count)
        if block is None or not self._confirm_hit(block, count):
            with output:  # or an error's traceback would keep the buffer from being resized
                count = self._run(lambda reader: reader.readinto(output, position, self._run_start))
        self._position = position + count
        return count

    def read1(self, size: int | None = -1, /) -> bytes:
        data = self._rest_of_block(self._position, size_limit(size))
        self._position += len(data)
        return data

    def readinto1(self, buffer: "WriteableBuffer", /) -> int:
        with _writable(buffer) as output:
            data = self.read1(len(output))
            output[: len(data)] = data
        return len(data)

    def peek(self, size: int = 0, /) -> bytes:
        """Some bytes from the position, at least one unless at the end. It leaves the position alone."""
        return self._rest_of_block(self._position, max(operator.index(size), io.DEFAULT_BUFFER_SIZE))

    def readline(self, size: int | None = -1, /) -> bytes:
        position = self._position
        block = self._blocks.get(position // self._block_size)
        if block is not None and size == -1 and not block.state:
            data, shift = block.data, block.shift
            if end := data.find(b"\n", position + shift, block.end + shift) + 1:
                line = data[position + shift : end]
                if block.cached:
                    self._position = end - shift
                    self._memory.read += len(line)
                    return line
        self._check_open()
        limit, pieces = size_limit(size), []
        stop = LARGEST_FILE if limit is None else position + limit
        while position < stop and (piece := self._rest_of_block(position, min(stop - position, _LINE_PIECE))):
            found = piece.find(b"\n") + 1
            pieces.append(piece[: found or None])
            position += len(pieces[-1])
            if found:
                break
        self._position = position
        return b"".join(pieces)

    def __iter__(self) -> Iterator[bytes]:
        self._check_open()
        return self._lines()

    def _lines(self) -> Iterator[bytes]:
        """Splits a batch of lines at a time, which is twice as fast as a call for each."""
        while line := self.readline():
            yield line
            position, batch = self._position, self._rest_of_block(self._position, _LINE_BATCH)
            for line in io.BytesIO(batch[: batch.rfind(b"\n") + 1]):
                self._position = position = position + len(line)
                yield line
                if self._position is not position:  # the loop's body moved the position, or closed the file
                    break

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence or type(offset) is not int or offset < 0 or self.closed:
            offset = self._resolve(operator.index(offset), whence)
        if offset != self._position:
            self._position = self._run_start = offset
        return offset

    @property
    def size(self) -> int:
        """The size of the version that is being read."""
        return self._run(FileReader.size)

    @property
    def info(self) -> FileInfo:
        """Describes the version that is being read. Once it has been seen, the handle reads no other."""
        self._check_open()
        return self._version.settle()

    def tell(self) -> int:
        self._check_open()
        return self._position

    def readable(self) -> bool:
        return self._check_open()

    def seekable(self) -> bool:
        return self._check_open()

    def writable(self) -> bool:
        return not self._check_open()

    def flush(self) -> None:
        self._check_open()

    def close(self) -> None:
        """Cancels what was being fetched ahead. It never waits, so the collector may call it anywhere."""
        if not self.closed:
            self.closed = True  # type: ignore[misc]
            self._blocks = _NO_BLOCKS
            self._position = -1
            self._version.close()

    def __enter__(self) -> "BinaryReader":
        self._check_open()
        return self

    def __repr__(self) -> str:
        return f"<warmfs file {self.name!r}, mode 'rb'>"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        self._check_open()
        if (reader := self._version.reader) and reader.file.sequential and reader.file.checksums:
            message = f"{self.name}: the store gives no version, so a copy of this handle could read other bytes"
            raise UnsupportedError(f"{message}; pickle the URI instead", filename=self.name)
        return self._remake, (self._version.settle(), self._position)

    def _check_open(self) -> bool:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return True

    def _resolve(self, offset: int, whence: int) -> int:
        self._check_open()
        size = self._run(FileReader.size) if whence == os.SEEK_END else 0
        return seek_target(self.name, offset, whence, self._position, size)

    def _run(self, action: Callable[[FileReader], T]) -> T:
        self._check_open()
        result = self._version.run(action)
        if self._blocks is _NO_BLOCKS and not self.closed and (reader := self._version.reader):
            self._memory, self._tick, self._block_size = reader.memory, reader.memory.tick, reader.file.block_size
            self._blocks = reader.file.blocks  # last: it opens the hit path to other threads
        return result

    def _block_at(self, position: int) -> Block | None:
        block = self._blocks.get(position // self._block_size)
        return None if block is None or block.state or not block.start <= position < block.end else block

    def _confirm_hit(self, block: Block, size: int) -> bool:
        """Call it after copying a block's bytes. False if its buffer may have been reused meanwhile."""
        if not block.cached:
            return False
        block.used_at = self._tick()
        self._memory.hits += 1
        self._memory.read += size
        return True

    def _rest_of_block(self, position: int, limit: int | None) -> bytes:
        if limit == 0 and self._check_open():
            return b""
        if block := self._block_at(position):
            end = block.end if limit is None else min(block.end, position + limit)
            data = block.data[position + block.shift : end + block.shift]
            if self._confirm_hit(block, len(data)):
                return data
        size = LARGEST_FILE if limit is None else limit
        return self._run(lambda reader: reader.read_in_block(position, size, self._run_start))


def _writable(buffer: "WriteableBuffer") -> memoryview:
    view = memoryview(buffer)
    if view.readonly:
        raise TypeError(f"readinto needs a writable buffer, not {type(buffer).__name__}")
    return view.cast("B") if view.nbytes else memoryview(bytearray())
