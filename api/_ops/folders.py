"""Making and removing whole trees."""

import itertools
import os
from collections.abc import Iterable, Iterator

from warmfs._locator import Locator, join
from warmfs._ops.tree import Folder, Pairs
from warmfs._ops.walking import Walker
from warmfs._runtime import ResolvedUri
from warmfs.core.errors import (
    AlreadyExistsError,
    InvalidArgumentError,
    NotDirectoryError,
    NotFoundError,
    UnavailableError,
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
        for batch in _batches(_removal_order(locate, resolved, errors)):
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


def _removal_order(locate: Locator, top: ResolvedUri, errors: list[OSError]) -> Iterator[Iterable[str]]:
    """Groups of paths, each removed before the next is looked at. Folders end in "/", and follow their contents."""
    if (keys := Folder(locate, top.address).keys()) is not None:
        return _files_then_markers(join(top.remote.path, ""), keys)
    return _bottom_up(locate, _real_folder(locate, top), errors)


def _files_then_markers(root: str, keys: Pairs) -> Iterator[Iterable[str]]:
    markers = []

    def files() -> Iterator[str]:
        for key, _ in keys:
            if not key or key.endswith("/"):
                markers.append(root + key)
            else:
                yield root + key

    yield files()
    markers.sort(key=lambda path: -path.count("/"))
    yield from (list(level) for _, level in itertools.groupby(markers, lambda path: path.count("/")))


def _bottom_up(locate: Locator, top: ResolvedUri, errors: list[OSError]) -> Iterator[Iterable[str]]:
    def note(error: OSError) -> None:
        if isinstance(error, UnavailableError):  # each further folder would wait out the time-out again
            raise error
        errors.append(error)

    for step in Walker(top_down=False, lookahead=0, on_error=note).walk(Folder(locate, top.address)):
        path = join(top.remote.path, step.folder.path)
        links = [name for name, info in step.contents.folders.items() if info.is_link]
        yield [path + name for name in (*step.contents.files, *links)]
        yield [path]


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
