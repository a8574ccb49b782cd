"""What the commands print. Every name passes through `printable`, or through JSON's escapes."""

import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any

from warmfs.core.errors import printable
from warmfs.core.file_info import FileInfo


def show_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=_as_json))


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return dict(value) if isinstance(value, Mapping) else str(value)


def show_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for *leading, last in cells:
        print(*map(str.ljust, leading, widths), last, sep="  ")


def show_error(message: str) -> None:
    print(f"warmfs: {printable(message.removeprefix('warmfs: '))}", file=sys.stderr)


def info_row(uri: str, info: FileInfo) -> dict[str, Any]:
    size = None if info.is_dir else info.size
    return {"uri": uri, "is_dir": info.is_dir, "size": size, "mtime": info.mtime, "version": info.version}


def shown_time(mtime: float | None) -> str | None:
    try:
        return None if mtime is None else f"{datetime.fromtimestamp(mtime, UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (OverflowError, ValueError, OSError):  # no calendar reaches it
        return str(mtime)


def progress(sizes: Sequence[int | None]) -> AbstractContextManager[Callable[[int], None]]:
    """A bar over the bytes of files of these sizes."""
    return _bar(None if None in sizes else sum(filter(None, sizes)), "B")


def counter(unit: str) -> AbstractContextManager[Callable[[int], None]]:
    """A count of things whose number is not known beforehand."""
    return _bar(None, f" {unit}")


@contextmanager
def _bar(total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """It shows on a terminal only. Any thread may report to it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(total=total, unit=unit, unit_scale=True, leave=False) as bar:

        def advance(count: int) -> None:
            with lock:
                bar.update(count)

        yield advance
