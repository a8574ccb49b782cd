"""Finding, measuring and prefetching many files."""

import contextlib
import itertools
import os
from collections.abc import Iterable

from warmfs._cli.output import counter, progress
from warmfs._internals import ClientInternals, has_wildcards
from warmfs._locator import join
from warmfs._ops.parallel import map_in_parallel
from warmfs._ops.paths import WEB
from warmfs.core.errors import (
    Error,
    InvalidArgumentError,
    NotDirectoryError,
    NotFoundError,
    ResourceExhaustedError,
    UnsupportedError,
)
from warmfs.core.file_info import FOLDER, FileInfo
from warmfs.core.uri import is_below

Described = tuple[str, FileInfo]


def find(
    internals: ClientInternals, text: str, *, or_link: bool = False, or_index: bool = False
) -> tuple[list[Described], bool]:
    """What an argument names, by address, and whether it was a glob. A name that exists as typed is no glob.

    With `or_link`, a local link that leads nowhere exists too. With `or_index`, a web page of links is a folder.
    """
    address, _, scheme, path, _ = internals.locate(text)
    if or_link and scheme == "file" and os.path.islink(path):
        return [(address, FileInfo(size=None, is_link=True))], False
    if or_index and scheme in WEB and not has_wildcards(text):
        with contextlib.suppress(NotFoundError, NotDirectoryError, UnsupportedError):
            if any(internals.scan(address, 1)):
                return [(address, FOLDER)], False
    try:
        return [(address, internals.client.stat(text))], False
    except (NotFoundError, NotDirectoryError, InvalidArgumentError):
        if has_wildcards(text):
            with contextlib.suppress(UnsupportedError):  # as for a URL with a query
                if matches := internals.glob(text):
                    strays = _behind_links(path, matches) if scheme == "file" and "**" in text else ()
                    if found := sorted(each for each in matches.items() if each[0] not in strays):
                        return found, True
        raise


def _behind_links(pattern: str, matches: Iterable[str]) -> set[str]:
    """The local matches that `**` reached through a link to a folder, and that so lie outside its tree."""
    base = os.sep.join(itertools.takewhile(lambda part: not has_wildcards(part), pattern.split(os.sep))) or os.sep

    def is_behind_link(path: str) -> bool:
        parent = os.path.dirname(path)
        return len(parent) > len(base) and (os.path.islink(parent) or is_behind_link(parent))

    return {address for address in matches if is_behind_link(address.partition("://")[2].rstrip(os.sep))}


def list_folder(internals: ClientInternals, address: str, depth: int | None = None) -> list[Described]:
    """What is in a folder, sorted, by relative path. Folders end in "/". Links are not followed."""
    return sorted({entry.path: entry.info for entry in internals.scan(address, depth)}.items())


def outermost(found: Iterable[Described]) -> list[Described]:
    """Those that lie in no folder among them, sorted. With `**`, what is in a matching folder matches too."""
    kept: list[Described] = []
    for address, info in sorted(found, key=lambda each: each[0].split("/")):
        if not (kept and kept[-1][1].is_dir and is_below(address, kept[-1][0])):
            kept.append((address, info))
    return kept


def usage(internals: ClientInternals, text: str) -> tuple[int, int]:
    """How many files an argument names or holds, and their bytes. Links to folders are not followed."""
    (found, globbed), count, size = find(internals, text), 0, 0
    with counter("files") as advance:
        for address, top in outermost(found):
            enters = top.is_dir and not (top.is_link and globbed)
            below = (each.info for each in internals.scan(address)) if enters else [top]
            for info in (each for each in below if not each.is_dir):
                count, size = count + 1, size + (info.size or 0)
                advance(1)
    return count, size


def prefetch(internals: ClientInternals, texts: tuple[str, ...]) -> None:
    client, sizes = internals.client, {}
    for address, info in (entry for text in texts for entry in find(internals, text)[0]):
        if not info.is_dir:
            sizes[address] = info.size
        else:
            entries = list_folder(internals, address)
            sizes |= {join(address, path): each.size for path, each in entries if not each.is_dir}
    sizes = {address: size for address, size in sizes.items() if internals.locate(address).plugin_class.cacheable}
    total, limit = sum(filter(None, sizes.values())), client.get_option("disk_max_bytes")
    if total > limit and not client.get_option("shared_cache"):
        raise ResourceExhaustedError(f"the files hold {total} bytes, and disk_max_bytes is {limit}; raise it")
    with progress(list(sizes.values())) as advance:

        def load(address: str) -> None:
            client.prefetch(address)
            advance(sizes[address] or 0)

        map_in_parallel(load, sizes, internals.prefetch_width)
    if client.metrics().value("disk_errors_total"):
        raise Error(f"the disk cache in {client.get_option('cache_dir')} had errors, so it may lack some of the files")
    if client.metrics().value("shared_errors_total"):
        raise Error("the shared cache had errors, so it may lack some of the files")
