"""Bringing files, folders and globs into the cache."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from warmfs._files import version_pin
from warmfs._locator import Locator, join
from warmfs._ops import globbing
from warmfs._ops.parallel import map_in_parallel
from warmfs._ops.read_many import each_uri
from warmfs._ops.tree import MISSING, Folder, scan
from warmfs._runtime import ResolvedUri
from warmfs.cache.file_reader import FileReader
from warmfs.cache.pacing import Pacer
from warmfs.cache.task import CancelToken
from warmfs.core.abilities import Ability
from warmfs.core.errors import Error, InvalidArgumentError, IsDirectoryError, PermissionDeniedError, UnsupportedError
from warmfs.core.file_info import LARGEST_FILE
from warmfs.core.uri import UriLike

T = TypeVar("T")


def prefetch(locate: Locator, uris: UriLike | Iterable[UriLike], token: CancelToken) -> None:
    """Each name is tried as a file first, so that a list of files costs no request besides their own."""
    runtime, engine = locate.runtime, locate.runtime.engine
    others: list[tuple[UriLike, Error]] = []  # folders and globs, with what opening them gave

    def load(file: ResolvedUri) -> None:
        """A file that is never cached is only opened, so that its errors show."""
        if (file := file._replace(purpose="prefetch")).remote.handle.kind.cacheable:
            pacer = Pacer(engine.services, engine.batches, file.remote.key.host, file.options.timeout, token)
            with contextlib.closing(pacer):
                pacer.wait_for_room()  # the open brings the first blocks, which could be evicted during a later wait
                version_pin.read_once(runtime, file, 0, LARGEST_FILE, lambda reader: reader.load(pacer))
        else:
            version_pin.read_once(runtime, file, 0, 1, FileReader.size)

    def load_if_file(uri: UriLike) -> None:
        text, file = str(uri), locate(uri)
        may_be_glob = globbing.WILDCARD.search(text)
        try:
            if text.endswith("/") and Ability.STAT_BY_LISTING in file.remote.abilities and not may_be_glob:
                raise IsDirectoryError("it is a folder")  # as such a store would say after two requests
            load(file)
        except (IsDirectoryError, InvalidArgumentError, PermissionDeniedError, *MISSING) as error:
            # A policy that allows only `d/*` refuses the name `d`.
            if isinstance(error, PermissionDeniedError) and not may_be_glob and file.remote.stat().is_dir:
                others.append((uri, IsDirectoryError("it is a folder")))
            elif isinstance(error, IsDirectoryError) or may_be_glob:
                others.append((uri, error))
            else:
                raise

    def load_listed(file: ResolvedUri) -> None:
        with contextlib.suppress(*MISSING):  # it was removed since
            load(file)

    def listed() -> Iterator[ResolvedUri]:
        for uri, error in others:
            own = locate.including(uri)
            yield from map(own, _files_named_by(own, uri, error))

    def for_each(items: Iterable[T], action: Callable[[T], None]) -> None:
        wanted = itertools.takewhile(lambda _: not token.cancelled, items)
        if runtime.connections.held_by_caller:  # a plugin's own call, which needs no slot only on its own thread
            for item in wanted:
                action(item)
        else:
            map_in_parallel(action, wanted, engine.scheduler.width, repeatable=True)

    try:
        for_each(each_uri(uris), load_if_file)
        for_each(listed(), load_listed)
    finally:
        token.cancelled = True  # after Ctrl-C, some are still under way
    for tier in engine.tier, engine.shared_tier:
        tier.flush(runtime.config.settings.value(runtime.config.registry, "timeout", None))


def _files_named_by(locate: Locator, uri: UriLike, error: Error) -> Iterator[str]:
    if isinstance(error, IsDirectoryError):
        yield from _files_below(locate, locate(uri).address)
        return
    matches: globbing.Matches = {}
    with contextlib.suppress(UnsupportedError):  # as for a URL with a query
        matches = globbing.glob(locate, uri)
    if not matches:
        raise error
    folders = {join(address, "") for address, info in matches.items() if info.is_dir}
    for address, info in sorted(matches.items()):
        # With `**`, what is in a matching folder matches too.
        if join(address.rstrip("/").rpartition("/")[0], "") not in folders:
            yield from _files_below(locate, address) if info.is_dir else [address]


def _files_below(locate: Locator, address: str) -> Iterator[str]:
    return (join(address, entry.path) for entry in scan(Folder(locate, address)) if not entry.info.is_dir)
