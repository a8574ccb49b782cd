"""Deleting many objects: in batches where the store takes them, and else one by one."""

import itertools
from collections.abc import Iterator, Sequence

from warmfs.core.errors import InvalidArgumentError, NotFoundError, UnavailableError, UnsupportedError
from warmfs.core.process import signals
from warmfs.fs_plugins._objectstore.objects import Location
from warmfs.fs_plugins._objectstore.primitives import Primitives


def delete_paths(store: Primitives, paths: Sequence[str]) -> Iterator[tuple[str, Exception]]:
    """Yields each path that stays, with the reason. A bucket is only emptied."""
    singly, by_bucket = [], dict[Location, dict[str, str]]()
    for path in paths:
        try:
            location = store.locate(path)
        except InvalidArgumentError as error:
            yield path, error
            continue
        if location.key and store.fits_batch(location.key):
            by_bucket.setdefault(location.with_key(""), {})[location.key] = path
        elif location.key:
            singly.append(path)
    for bucket, path_of in by_bucket.items():
        keys = iter(path_of)
        while batch := list(itertools.islice(keys, store.batch_size)):
            for key, failure in _delete_batch(store, bucket, batch).items():
                if isinstance(failure, UnsupportedError):
                    singly.append(path_of[key])
                elif not isinstance(failure, NotFoundError):
                    yield path_of[key], failure
    yield from _delete_singly(store, singly)


def _delete_batch(store: Primitives, bucket: Location, pending: list[str]) -> dict[str, Exception]:
    """The error of each key that was not deleted. Only those that met a passing fault are sent again."""
    failed: dict[str, Exception] = {}

    def attempt() -> None:
        failures, asked = store.delete_objects(bucket, pending), len(pending)
        pending[:] = [key for key, error in failures.items() if isinstance(error, UnavailableError)]
        failed.update((key, error) for key, error in failures.items() if not isinstance(error, UnavailableError))
        if len(pending) == asked:
            raise failures[pending[0]]

    try:
        while pending:
            store.retry(attempt)
    except NotFoundError:  # of the batch request itself, which says nothing about the keys
        failed |= dict.fromkeys(pending, UnsupportedError("the store has no bulk delete"))
    except OSError as error:
        signals.pass_on(error)
        failed |= dict.fromkeys(pending, error)
    return failed


def _delete_singly(store: Primitives, paths: list[str]) -> Iterator[tuple[str, Exception]]:
    """Folders go last and deepest first, since a hierarchical namespace removes only empty ones."""
    outage: UnavailableError | None = None
    for path in sorted(paths, key=lambda path: (path.endswith("/"), -len(path))):
        if outage:  # rather than wait out the retries for each
            yield path, outage
            continue
        try:
            store.delete(path)
        except OSError as error:
            signals.pass_on(error)
            outage = error if isinstance(error, UnavailableError) else None
            yield path, error
