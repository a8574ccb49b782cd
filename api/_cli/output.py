"""What the commands print. Every name passes through `printable`, or through JSON's escapes."""

import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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


@contextmanager
def progress(sizes: Sequence[int | None]) -> Iterator[Callable[[int], None]]:
    """A bar over files of these sizes, on a terminal only. Any thread may report bytes to it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    lock, total = threading.Lock(), None if None in sizes else sum(filter(None, sizes))
    with tqdm(total=total, unit="B", unit_scale=True, leave=False) as bar:

        def advance(count: int) -> None:
            with lock:
                bar.update(count)

        yield advance
