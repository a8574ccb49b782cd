"""Finding, copying and prefetching many files."""

import contextlib
import os
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from warmfs._cli.output import progress
from warmfs._client import Client
from warmfs._locator import Locator, join
from warmfs._ops import copying, globbing
from warmfs._ops.parallel import map_in_parallel
from warmfs._ops.tree import EVERYTHING, Folder, ToDepth, scan
from warmfs._runtime import ResolvedUri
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

Entry = tuple[str, FileInfo]

_FILES_AT_ONCE = 16


def find(client: Client, text: str) -> tuple[list[Entry], bool]:
    """What an argument names, by address, and whether it was a glob. A name that exists as typed is no glob."""
    resolved = client._locate(text)
    try:
        return [(resolved.address, client.stat(text))], False
    except (NotFoundError, NotDirectoryError, InvalidArgumentError):
        if globbing.MAGIC.search(text):
            with contextlib.suppress(UnsupportedError):  # as for a URL with a query
                if matches := globbing.glob(client._locate, text):
                    return sorted(matches.items()), True
        raise


def below(locate: Locator, address: str, depth: int | None = None) -> list[Entry]:
    """What is in a folder, sorted, by relative path. Folders end in "/". Links are not followed."""
    entries = scan(Folder(locate, address), ToDepth(depth) if depth else EVERYTHING)
    return sorted({entry.path: entry.info for entry in entries}.items())


def prefetch(client: Client, texts: tuple[str, ...]) -> None:
    locate, sizes = client._locate, {}
    for address, info in (entry for text in texts for entry in find(client, text)[0]):
        if not info.is_dir:
            sizes[address] = info.size
        else:
            sizes |= {join(address, path): its.size for path, its in below(locate, address) if not its.is_dir}
    sizes = {address: size for address, size in sizes.items() if locate(address).remote.handle.kind.cacheable}
    if (total := sum(filter(None, sizes.values()))) > (room := client.get_option("disk_max_bytes")):
        raise ResourceExhaustedError(f"the files hold {total} bytes, and disk_max_bytes is {room}; raise it")
    with progress(list(sizes.values())) as advance:

        def load(address: str) -> None:
            client.prefetch(address)
            advance(sizes[address] or 0)

        map_in_parallel(load, sizes, client._runtime.engine.width)
    if client.metrics().value("disk_errors_total"):
        raise Error(f"the disk cache in {client.get_option('cache_dir')} had errors, so it may lack some of the files")


def copy(client: Client, source_text: str, target_text: str, recursive: bool) -> None:
    locate = client._locate
    source, target, info = locate(source_text), locate(target_text), client.stat(source_text)
    if info.is_dir and not recursive:
        raise IsDirectoryError(f"{source.remote.uri}: it is a folder; use cp -r")
    name = _name_of(source)
    if (target_text.endswith("/") and not info.is_dir) or _is_folder(client, target_text):
        if _is_plain(name) and "/" not in name:
            target = locate.child(target, name)
        elif not info.is_dir:
            raise InvalidArgumentError(f"{source.remote.uri}: it has no name to use in a folder; name the copy")
    if info.is_dir:
        _copy_tree(client, source, target)
        return
    with progress([info.size]) as advance:
        _copy_file(client, source, target, info, advance)


def _is_folder(client: Client, uri: str) -> bool:
    try:
        return client.isdir(uri)
    except PermissionDeniedError:  # credentials may allow writing alone
        return uri.endswith("/")


def _name_of(resolved: ResolvedUri) -> str:
    if resolved.remote.handle.scheme in ("http", "https"):
        return unquote(urlsplit(resolved.address).path.rpartition("/")[2])
    return resolved.remote.path.rstrip("/").rpartition("/")[2].rpartition(os.sep)[2]


def _is_plain(path: str) -> bool:
    """Whether every store takes a relative path to lie below its folder. Some servers split at a backslash too."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/")) and ".." not in path.split("\\")


def _lies_in(inner: ResolvedUri, outer: ResolvedUri) -> bool:
    if inner.remote.handle.scheme == outer.remote.handle.scheme == "file":
        paths = [os.path.realpath(each.remote.path).replace(os.sep, "/") for each in (inner, outer)]
        return is_below(*paths)
    same_store = inner.remote.handle.kind is outer.remote.handle.kind and inner.name.store == outer.name.store
    return same_store and is_below(inner.remote.path, outer.remote.path)


def _copy_file(
    client: Client, source: ResolvedUri, target: ResolvedUri, info: FileInfo, advance: Callable[[int], None]
) -> None:
    reported = 0

    def report(count: int) -> None:
        nonlocal reported
        reported += count
        advance(count)

    copying.copy(client._runtime, source, target, report)
    advance(max(0, (info.size or 0) - reported))  # a copy on the server reports nothing


def _copy_tree(client: Client, source: ResolvedUri, target: ResolvedUri) -> None:
    """Copies all that can be copied, then raises if anything was left out."""
    locate, left_out, wanted = client._locate, [], []
    if _lies_in(target, source):
        raise InvalidArgumentError(f"{source.remote.uri}: a folder cannot be copied into itself")
    for path, info in below(locate, source.address):
        if not _is_plain(path.removesuffix("/")):
            cause = 'its name has an empty, "." or ".." part' if not info.is_dir else ""
        elif info.is_dir and info.is_link:
            cause = "it is a link to a folder"
        elif target.remote.handle.scheme == "file" and not _lies_in(locate.child(target, path), target):
            cause = "its copy would lie outside the target"
        else:
            wanted.append((path, info))
            continue
        if cause:
            left_out.append(f"{join(source.remote.uri, path)}: {cause}")
    with contextlib.suppress(UnsupportedError):
        client.makedirs(target.address, exist_ok=True)

    def make_folder(path: str) -> None:
        with contextlib.suppress(UnsupportedError, AlreadyExistsError, NotDirectoryError):  # its files will say so
            client.makedirs(join(target.address, path.removesuffix("/")), exist_ok=True)

    map_in_parallel(make_folder, [path for path, info in wanted if info.is_dir], _FILES_AT_ONCE)
    files = {path: info for path, info in wanted if not info.is_dir}
    with progress([info.size for info in files.values()]) as advance:

        def copy_one(path: str) -> None:
            try:
                _copy_file(client, locate.child(source, path), locate.child(target, path), files[path], advance)
            except (FailedPreconditionError, InvalidArgumentError, NotFoundError) as error:  # of this file alone
                left_out.append(str(error))

        map_in_parallel(copy_one, files, _FILES_AT_ONCE)
    if left_out:
        raise Error(f"{min(left_out)} ({len(left_out)} left out, and the rest copied)")
