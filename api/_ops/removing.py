"""Removing a file or a whole tree."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator

from warmfs._locator import Locator, join
from warmfs._ops.tree import Folder, Pairs
from warmfs._ops.walking import Walker
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.core.errors import InvalidArgumentError, NotDirectoryError, UnavailableError

_BATCH_SIZE = 1000  # the most that S3 deletes in one request


def remove(runtime: Runtime, file: ResolvedUri) -> None:
    try:
        file.remote.call("remove", lambda plugin: plugin.remove(file.remote.path))
    finally:
        runtime.forget(file)


def rmtree(locate: Locator, top: ResolvedUri, progress: Callable[[int], None] = lambda _: None) -> None:
    """`progress` is told how many entries each batch held."""
    remote = top.remote
    errors: list[OSError] = []
    if not remote.path.strip("/"):
        raise InvalidArgumentError(
            f"{remote.uri}: refusing to remove all of a store; name a folder", filename=remote.uri
        )
    batch = None
    try:
        for batch in batches(_removal_order(locate, top, errors)):
            errors += remote.remove_many(batch)[:1]
            progress(len(batch))
            if errors and isinstance(errors[-1], UnavailableError):
                break  # each further batch would wait out the time-out again
    finally:
        if batch:  # invalidating searches the whole cache, so skip it if nothing was removed
            locate.runtime.invalidate(top)
    if errors:
        raise errors[0]


def batches(groups: Iterable[Iterable[str]]) -> Iterator[list[str]]:
    for paths in map(iter, groups):
        while batch := list(itertools.islice(paths, _BATCH_SIZE)):
            yield batch


def _removal_order(locate: Locator, top: ResolvedUri, errors: list[OSError]) -> Iterator[Iterable[str]]:
    """Groups of paths, each removed before the next is looked at. Folders end in "/", and follow their contents."""
    if (keys := Folder(locate, top.address).keys(answers_stats=False)) is not None:
        return _files_then_markers(join(top.remote.path, ""), keys)
    return _bottom_up(locate, _real_folder(locate, top), errors)


def _files_then_markers(root: str, keys: Pairs) -> Iterator[Iterable[str]]:
    markers = list[str]()

    def files() -> Iterator[str]:
        for key, _ in keys:
            if not key or key.endswith("/"):
                markers.append(key)
            else:
                yield key

    return files_then_folders(root, files(), markers)


def files_then_folders(root: str, files: Iterable[str], folders: Iterable[str]) -> Iterator[Iterable[str]]:
    """Groups of whole paths, the deepest folders first. `folders` is not looked at until `files` is used up."""
    yield (root + path for path in files)
    for _, level in itertools.groupby(sorted(folders, key=lambda path: -path.count("/")), lambda path: path.count("/")):
        yield [root + path for path in level]


def _bottom_up(locate: Locator, top: ResolvedUri, errors: list[OSError]) -> Iterator[Iterable[str]]:
    def record_error(error: OSError) -> None:
        if isinstance(error, UnavailableError):  # each further folder would wait out the time-out again
            raise error
        errors.append(error)

    for step in Walker(top_down=False, lookahead=0, on_error=record_error).walk(Folder(locate, top.address)):
        path = join(top.remote.path, step.path)
        links = [name for name, info in step.folders.items() if info.is_link]
        yield [path + name for name in (*step.files, *links)]
        yield [path]


def _real_folder(locate: Locator, top: ResolvedUri) -> ResolvedUri:
    """The folder, by a path that stays valid while it is emptied. Only for stores whose keys are not literal."""
    uri, segments = top.remote.uri, top.remote.path.rstrip("/").split("/")
    if segments[-1] in (".", ".."):  # as rm does: it could be the root, or lie behind a link
        message = f'{uri}: refusing to remove a path that ends in "{segments[-1]}"; give the folder\'s name'
        raise InvalidArgumentError(message, filename=uri)
    if locate(top.address.rstrip("/")).remote.stat().is_link:
        raise NotDirectoryError(f"{uri}: it is a link; use remove", filename=uri)
    if top.scheme == "file" and ".." in segments:
        return locate(os.path.realpath(top.remote.path))
    return top
