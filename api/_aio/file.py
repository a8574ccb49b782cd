"""What `warmfs.aio.open` gives."""

import io
from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, AnyStr, Generic, NoReturn, Self, overload

from warmfs.core.errors import UnsupportedError
from warmfs.core.file_info import FileInfo

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class AsyncFile(Generic[AnyStr]):
    """An open file, for one task at a time. Each kind refuses what its mode does not allow."""

    def __init__(self, name: str, mode: str) -> None:
        self.name, self.mode = name, mode
        self.closed = False

    @property
    def info(self) -> FileInfo:
        """Describes the version that is being read."""
        self._refuse("info")

    async def read(self, size: int | None = -1, /) -> AnyStr:
        self._refuse("read")

    async def pread(self, offset: int, size: int) -> bytes:
        """As `read`, from `offset`. It leaves the position alone, and many tasks may call it at once."""
        self._refuse("pread")

    async def readline(self, size: int | None = -1, /) -> AnyStr:
        self._refuse("readline")

    async def seek(self, offset: int, whence: int = 0, /) -> int:
        self._refuse("seek")

    @overload
    async def write(self: "AsyncFile[bytes]", data: "ReadableBuffer", /) -> int: ...
    @overload
    async def write(self: "AsyncFile[str]", data: str, /) -> int: ...
    async def write(self, data: Any, /) -> int:
        self._refuse("write")

    def tell(self) -> int:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyStr:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        self._check_open()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<warmfs.aio file {self.name!r}, mode {self.mode!r}>"

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise UnsupportedError(f"{self.name}: a file of warmfs.aio cannot be pickled", filename=self.name)

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")

    def _refuse(self, operation: str) -> NoReturn:
        self._check_open()
        raise io.UnsupportedOperation(f"{self.name}: this file, opened in mode {self.mode!r}, has no {operation}")


class Opening(Generic[AnyStr]):
    """Gives the file to `await` or to `async with`. Nothing happens before either."""

    def __init__(self, open_file: Callable[[], Coroutine[Any, Any, AsyncFile[AnyStr]]]) -> None:
        self._open: Callable[[], Coroutine[Any, Any, AsyncFile[AnyStr]]] = open_file

    def __await__(self) -> Generator[Any, None, AsyncFile[AnyStr]]:
        return self._open().__await__()

    async def __aenter__(self) -> AsyncFile[AnyStr]:
        self._file: AsyncFile[AnyStr] = await self._open()
        return self._file

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        await self._file.__aexit__(kind, *exception)
