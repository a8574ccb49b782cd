"""Finding, copying and prefetching many files."""

import contextlib
import os
from urllib.parse import unquote, urlsplit

from warmfs._cli.output import progress
from warmfs._client import Client
from warmfs._internals import ClientInternals, Location, Progress, has_wildcards
from warmfs._locator import join
from warmfs._ops.parallel import map_in_parallel
from warmfs.core.errors import (
    AlreadyExistsError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnsupportedError,
)
from warmfs.core.file_info import FileInfo
from warmfs.core.uri import is_below

Described = tuple[str, FileInfo]

_FILES_AT_ONCE = 16


def find(internals: ClientInternals, text: str) -> tuple[list[Described], bool]:
    """What an argument names, by address, and whether it was a glob. A name that exists as typed is no glob."""
    address = internals.locate(text).address
    try:
        return [(address, internals.client.stat(text))], False
    except (NotFoundError, NotDirectoryError, InvalidArgumentError):
        if has_wildcards(text):
            with contextlib.suppress(UnsupportedError):  # as for a URL with a query
                if matches := internals.glob(text):
                    return sorted(matches.items()), True
        raise


def list_folder(internals: ClientInternals, address: str, depth: int | None = None) -> list[Described]:
    """What is in a folder, sorted, by relative path. Folders end in "/". Links are not followed."""
    return sorted({entry.path: entry.info for entry in internals.scan(address, depth)}.items())


def prefetch(internals: ClientInternals, texts: tuple[str, ...]) -> None:
    client, sizes = internals.client, {}
    for address, info in (entry for text in texts for entry in find(internals, text)[0]):
        if not info.is_dir:
            sizes[address] = info.size
        else:
            entries = list_folder(internals, address)
            sizes |= {join(address, path): each.size for path, each in entries if not each.is_dir}
    sizes = {address: size for address, size in sizes.items() if internals.locate(address).plugin_class.cacheable}
    if (total := sum(filter(None, sizes.values()))) > (limit := client.get_option("disk_max_bytes")):
        raise ResourceExhaustedError(f"the files hold {total} bytes, and disk_max_bytes is {limit}; raise it")
    with progress(list(sizes.values())) as advance:

        def load(address: str) -> None:
            client.prefetch(address)
            advance(sizes[address] or 0)

        map_in_parallel(load, sizes, internals.prefetch_width)
    if client.metrics().value("disk_errors_total"):
        raise Error(f"the disk cache in {client.get_option('cache_dir')} had errors, so it may lack some of the files")


def copy(internals: ClientInternals, source_text: str, target_text: str, recursive: bool) -> None:
    client, locate = internals.client, internals.locate
    source, target, info = locate(source_text), locate(target_text), client.stat(source_text)
    if info.is_dir and not recursive:
        raise IsDirectoryError(f"{source.shown}: it is a folder; use cp -r")
    name = _name_of(source)
    if (target_text.endswith("/") and not info.is_dir) or _is_folder(client, target_text):
        if _stays_below(name) and "/" not in name:
            target = locate(join(target.address, name))
        elif not info.is_dir:
            raise InvalidArgumentError(f"{source.shown}: it has no name to use in a folder; name the copy")
    if info.is_dir:
        _copy_tree(internals, source, target)
        return
    with progress([info.size]) as advance:
        _copy_file(internals, source.address, target.address, info, advance)


def _is_folder(client: Client, uri: str) -> bool:
    try:
        return client.isdir(uri)
    except PermissionDeniedError:  # credentials may allow writing alone
        return uri.endswith("/")


def _name_of(location: Location) -> str:
    if location.scheme in ("http", "https"):
        return unquote(urlsplit(location.address).path.rpartition("/")[2])
    return location.path.rstrip("/").rpartition("/")[2].rpartition(os.sep)[2]


def _stays_below(path: str) -> bool:
    """Whether every store takes a relative path to lie below its folder. Some servers split at a backslash too."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/")) and ".." not in path.split("\\")


def _lies_in(internals: ClientInternals, inner: Location, outer: Location) -> bool:
    if inner.scheme == outer.scheme == "file":
        return is_below(*(os.path.realpath(each.path).replace(os.sep, "/") for each in (inner, outer)))
    return internals.same_store(inner.address, outer.address) and is_below(inner.path, outer.path)


def _copy_file(internals: ClientInternals, source: str, target: str, info: FileInfo, advance: Progress) -> None:
    reported = 0

    def report(count: int) -> None:
        nonlocal reported
        reported += count
        advance(count)

    internals.copy(source, target, report)
    advance(max(0, (info.size or 0) - reported))  # a copy on the server reports nothing


def _copy_tree(internals: ClientInternals, source: Location, target: Location) -> None:
    """Copies all that can be copied, then raises if anything was left out."""
    client, left_out, wanted = internals.client, [], []
    if _lies_in(internals, target, source):
        raise InvalidArgumentError(f"{source.shown}: a folder cannot be copied into itself")
    for path, info in list_folder(internals, source.address):
        if not _stays_below(path.removesuffix("/")):
            cause = 'its name has an empty, "." or ".." part' if not info.is_dir else ""
        elif info.is_dir and info.is_link:
            cause = "it is a link to a folder"
        elif target.scheme == "file" and not _lies_in(internals, internals.locate(join(target.address, path)), target):
            cause = "its copy would lie outside the target"
        else:
            wanted.append((path, info))
            continue
        if cause:
            left_out.append(f"{join(source.shown, path)}: {cause}")
    with contextlib.suppress(UnsupportedError):
        client.makedirs(target.address, exist_ok=True)

    def make_folder(path: str) -> None:
        # If the folder cannot be made, copying its files reports the cause.
        with contextlib.suppress(UnsupportedError, AlreadyExistsError, NotDirectoryError):
            client.makedirs(join(target.address, path.removesuffix("/")), exist_ok=True)

    map_in_parallel(make_folder, [path for path, info in wanted if info.is_dir], _FILES_AT_ONCE)
    files = {path: info for path, info in wanted if not info.is_dir}
    with progress([info.size for info in files.values()]) as advance:

        def copy_one(path: str) -> None:
            try:
                _copy_file(internals, join(source.address, path), join(target.address, path), files[path], advance)
            except (FailedPreconditionError, InvalidArgumentError, NotFoundError) as error:
                left_out.append(str(error))  # the cause is in this one file, so the others may still be copied

        map_in_parallel(copy_one, files, _FILES_AT_ONCE)
    if left_out:
        raise Error(f"{min(left_out)} ({len(left_out)} left out, and the rest copied)")
