"""What the store holds."""

import os
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bench.bodies import Digest

LAST_CHARACTER = chr(0x10FFFF)


class Listed(NamedTuple):
    size: int
    etag: str


def version_of(status: os.stat_result) -> str:
    return f"{status.st_ino:016x}{status.st_mtime_ns:016x}"


class Bucket:
    """Files in `folder`, which can be read, and a table of objects without content, which can be written and deleted.

    The table starts with an empty object for each of `keys`. Listings show it, and the `listed` files.
    """

    def __init__(self, folder: Path, keys: Iterable[str], listed: Iterable[Path] = ()) -> None:
        self.folder = folder
        self._files = {
            path.relative_to(folder).as_posix(): Listed((status := path.stat()).st_size, version_of(status))
            for path in listed
        }
        self.objects = dict.fromkeys(keys, Digest())
        self.uploads: dict[str, dict[int, Digest]] = {}  # parts, by upload id and number
        self.lock = threading.Lock()  # held round each use of the table
        self._sorted = sorted([*self.objects, *self._files])

    def put(self, key: str, digest: Digest) -> None:
        if key not in self.objects:
            self._sorted.insert(bisect_left(self._sorted, key), key)
        self.objects[key] = digest

    def delete(self, key: str) -> None:
        if self.objects.pop(key, None) is not None:
            del self._sorted[bisect_left(self._sorted, key)]

    def entries(self, prefix: str, delimiter: str, after: str) -> Iterator[tuple[str, Digest | Listed | None]]:
        """In order: keys with their digests, and common prefixes with None."""
        keys = self._sorted
        index = bisect_left(keys, max(prefix, after + "\0"))
        while index < len(keys) and (key := keys[index]).startswith(prefix):
            if delimiter and (cut := key.find(delimiter, len(prefix))) >= 0:
                common = key[: cut + len(delimiter)]
                if common > after:
                    yield common, None
                index = bisect_left(keys, common + LAST_CHARACTER, index + 1)
            else:
                yield key, self._files.get(key) or self.objects[key]
                index += 1
