"""Following a listing's continuation tokens."""

from collections.abc import Callable, Iterator

from warmfs.core.errors import DataLossError, ResourceExhaustedError
from warmfs.fs_plugins._objectstore.objects import Entry, Page

_MOST_EMPTY_PAGES = 10_000  # in a row. Stores do send some, as they pass over deleted keys.


def all_entries(folder: str, fetch: Callable[[str], Page]) -> Iterator[Entry]:
    """The entries of every page of a listing below `folder`. `fetch` takes a page's token."""
    token, used, empty = "", set(), 0
    while True:
        entries, token = fetch(token)
        if not all(key.startswith(folder) for key, _ in entries):
            raise DataLossError("the store listed a key from outside the folder")
        yield from entries
        if not token:
            return
        if token in used:
            raise DataLossError("the store's listing goes round in a circle: it repeated a continuation token")
        used.add(token)
        empty = 0 if entries else empty + 1
        if empty > _MOST_EMPTY_PAGES:
            raise ResourceExhaustedError(
                f"the store's listing has more than the limit of {_MOST_EMPTY_PAGES:,} empty pages in a row"
            )
