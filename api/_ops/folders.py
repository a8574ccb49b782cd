"""Making and removing whole trees."""

import itertools
import os
from collections.abc import Iterable, Iterator

from warmfs._locator import Locator, join
from warmfs._runtime import ResolvedUri
from warmfs.core.errors import (
    AlreadyExistsError,
    InvalidArgumentError,
    NotDirectoryError,
    NotFoundError,
    UnavailableError,
    UnsupportedError,
)

_BATCH = 1000  # the most that S3 deletes in one request


def mkdir(resolved: ResolvedUri) -> None:
    resolved.remote.call("mkdir", lambda store: store.mkdir(resolved.remote.path))


def makedirs(locate: Locator, resolved: ResolvedUri, exist_ok: bool) -> None:
    missing = [resolved]
    seen: set[str] = set()
    while missing:
        try:
            mkdir(missing[-1])
        except NotFoundError:
            parent = missing[-1].address.rstrip("/").rpartition("/")[0]
            if parent.endswith((":/", "://")) or not parent or parent in seen:
                raise
            if _is_folder(above := locate(parent)):
                seen.add(parent)  # someone else may have just made it, so try once more
            else:
                missing.append(above)
                exist_ok = exist_ok or resolved.address.rstrip("/").endswith("/.")  # making `new` makes `new/.`
            continue
        except AlreadyExistsError:
            if not ((exist_ok or len(missing) > 1) and _is_folder(missing[-1])):
                raise
        missing.pop()


def _is_folder(resolved: ResolvedUri) -> bool:
    try:
        return resolved.remote.stat().is_dir
    except NotFoundError:
        return False


def rmtree(locate: Locator, resolved: ResolvedUri) -> None:
    target = resolved.remote
    errors: list[OSError] = []
    if not target.path.strip("/"):
        raise InvalidArgumentError(
            f"{target.uri}: refusing to remove all of a store; name a folder", filename=target.uri
        )
    batch = None
    try:
        for batch in _batches(_doomed(locate, resolved, errors)):
            errors += target.remove_many(batch)[:1]
            if errors and isinstance(errors[-1], UnavailableError):
                break  # each further batch would wait out the time-out again
    finally:
        if batch:  # it looks through the whole cache
            locate.runtime.invalidate(resolved)
    if errors:
        raise errors[0]


def _batches(groups: Iterable[Iterable[str]]) -> Iterator[list[str]]:
    for paths in map(iter, groups):
        while batch := list(itertools.islice(paths, _BATCH)):
            yield batch


def _doomed(locate: Locator, resolved: ResolvedUri, errors: list[OSError]) -> Iterator[Iterable[str]]:
    """Groups of paths, each removed before the next is looked at. Folders end in "/", and follow their contents."""
    root, folders = join(resolved.remote.path, ""), []
    entries = resolved.remote.scantree()
    try:
        first = list(itertools.islice(entries, 1))
    except UnsupportedError:
        yield from _doomed_by_folder(locate, _real_folder(locate, resolved), errors)
        return

    def files() -> Iterator[str]:
        for path, info in itertools.chain(first, entries):
            if info.is_dir or not path or path.endswith("/"):
                folders.append(join(root + path, ""))
            else:
                yield root + path

    yield files()
    folders.sort(key=lambda path: -path.count("/"))
    yield from (list(level) for _, level in itertools.groupby(folders, lambda path: path.count("/")))


def _real_folder(locate: Locator, resolved: ResolvedUri) -> ResolvedUri:
    """The folder, by a path that stays valid while it is emptied. Only for stores whose keys are not literal."""
    uri, segments = resolved.remote.uri, resolved.remote.path.rstrip("/").split("/")
    if segments[-1] in (".", ".."):  # as rm does: it could be the root, or lie behind a link
        message = f'{uri}: refusing to remove a path that ends in "{segments[-1]}"; give the folder\'s name'
        raise InvalidArgumentError(message, filename=uri) from None
    if locate(resolved.address.rstrip("/")).remote.stat().is_link:
        raise NotDirectoryError(f"{uri}: it is a link; use remove", filename=uri) from None
    return (
        locate(os.path.realpath(resolved.remote.path)) if resolved.scheme == "file" and ".." in segments else resolved
    )


def _doomed_by_folder(locate: Locator, top: ResolvedUri, errors: list[OSError]) -> Iterator[Iterable[str]]:
    todo = [(top, False)]
    while todo:
        resolved, emptied = todo.pop()
        path = join(resolved.remote.path, "")
        if emptied:
            yield [path]
            continue
        try:
            entries = list(resolved.remote.scandir())
        except OSError as error:
            if resolved is top or isinstance(error, UnavailableError):
                raise
            errors += [] if isinstance(error, NotFoundError) else [error]
            continue
        yield [path + name for name, info in entries if not info.is_dir or info.is_link]
        todo.append((resolved, True))
        todo += [(locate.child(resolved, name), False) for name, info in entries if info.is_dir and not info.is_link]
