"""What the conformance tests share: the store under test, and ways to call its plugin directly."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pytest

from warmfs._client import Client
from warmfs._internals import ClientInternals
from warmfs.core.abilities import Ability
from warmfs.core.errors import OutOfRangeError, UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.registry.plugin import FileSystem, Reply, _chunks_of

T = TypeVar("T")

KIB, MIB = 2**10, 2**20
# Names that careless quoting, decoding or globbing confuses, and that Windows shares allow too.
ODD_NAMES = ("k", "k#1", "k[1]", "k1", "a b", "a+b", "a%20b", "100%", "a&b='c'@d", ".dot", "\u65e5\u672c")


class Subject:
    """The store under test. Names are relative to its root."""

    def __init__(self, client: Client, root: str, put: Callable[[str, bytes], object]) -> None:
        self.client = client
        self.root = root if root.endswith("/") else root + "/"
        self._put = put
        self._internals = ClientInternals(client)

    def uri(self, name: str) -> str:
        return self.root + name

    def path(self, name: str) -> str:
        return self._internals.locate(self.uri(name)).path

    @property
    def plugin(self) -> FileSystem:
        return self._internals.plugin(self.root)

    def put(self, name: str, data: bytes = b"data") -> str:
        """Writes from outside the client, and gives the URI."""
        self._put(name, data)
        return self.uri(name)

    def stat(self, name: str) -> FileInfo:
        return self.plugin.retry(lambda: self.plugin.stat(self.path(name)))

    def read(self, name: str, offset: int, size: int) -> bytes:
        """The plugin's own answer: the client would hide a short read by asking for the rest."""
        try:
            return self.plugin.retry(lambda: self.plugin.read(self.path(name), offset, size))
        except OutOfRangeError:
            return b""

    def stream(self, name: str, offset: int, size: int, version: str | None = None) -> tuple[FileInfo, int, bytes]:
        """One reply's info, offset and bytes."""

        def request() -> tuple[FileInfo, int, bytes]:
            with self.plugin.stream(self.path(name), offset, size, version=version) as reply:
                return reply.info, reply.offset, body_of(reply)

        return self.plugin.retry(request)

    def stored(self, name: str) -> bytes | None:
        """What the store holds now, whatever is cached. None if there is no such file."""
        self.client.invalidate(self.uri(name))
        try:
            return self.client.read(self.uri(name))
        except FileNotFoundError:
            return None

    def assert_holds_only(self, *names: str) -> None:
        """Checks that nothing is left over, if the plugin can list."""
        with contextlib.suppress(UnsupportedError):
            found = self.client.listdir(self.root)
            assert found == sorted(names), f"the folder holds {found}, not {sorted(names)}"

    def need(self, ability: Ability) -> None:
        if not isinstance(declared := self.plugin.abilities, Ability) or ability not in declared:
            pytest.skip(f"it does not declare {ability}")

    def need_listing(self) -> None:
        with if_offered(), contextlib.suppress(FileNotFoundError):
            self.client.listdir(self.root)

    def need_writing(self) -> None:
        with if_offered():
            self.plugin.create(self.path("probe"), exclusive=False).abort()


@contextlib.contextmanager
def if_offered() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        pytest.skip(str(error.strerror).rpartition(": ")[2])


def body_of(reply: Reply) -> bytes:
    return b"".join(_chunks_of(reply))


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def assert_same(found: bytes | None, expected: bytes) -> None:
    """As `assert found == expected`, without pytest's slow comparison of megabytes."""
    if found != expected:
        what = "no file" if found is None else f"{len(found)} bytes"
        raise AssertionError(f"got {what}, which differs from the {len(expected)} bytes expected")


def at_once(count: int, call: Callable[[int], T]) -> list[T]:
    """`call(0)`, `call(1)` and so on, on threads that start together."""
    barrier = threading.Barrier(count)

    def run(index: int) -> T:
        barrier.wait()
        return call(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))
