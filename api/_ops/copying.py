"""Copying and moving one file: on the server within one store, streamed between two."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from warmfs._files.writer import open_binary_writer
from warmfs._locator import Locator
from warmfs._ops import describing, reading
from warmfs._ops.removing import remove
from warmfs._ops.tree import MISSING
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.core.abilities import Ability
from warmfs.core.errors import (
    Error,
    FailedPreconditionError,
    FileChangedError,
    IsDirectoryError,
    PermissionDeniedError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.core.file_info import FileInfo, same_file
from warmfs.core.uri import UriLike
from warmfs.registry.plugin import FileSystem

_MOST_CLOCK_SKEW = 900.0  # seconds; as much as S3 allows


def copy(
    runtime: Runtime, source: ResolvedUri, target: ResolvedUri, progress: Callable[[int], None] | None = None
) -> FileInfo | None:
    """`progress` is told of the bytes that pass through this process. Returns the copy's info if they did."""
    return None if _try_on_server(runtime, "copy", source, target) else _stream(runtime, source, target, progress)


def copy_with_options(locate: Locator, src: UriLike, dst: UriLike, options: Mapping[str, Any]) -> None:
    """`version_id` is for the source, and every other option for the target."""
    runtime, for_target = locate.runtime, {name: value for name, value in options.items() if name != "version_id"}
    source = locate(src, {name: options[name] for name in options.keys() - for_target}).to_read()
    target, current = locate(dst, for_target), locate(src)
    within_store, has_attributes = same_store(current, target), Ability.ATTRIBUTES in target.remote.abilities
    is_plain = source.options.version_id is None and target.options.if_version is None and not target.options.metadata
    if is_plain and within_store and _try_on_server(runtime, "copy", source, target, even_onto_itself=has_attributes):
        return
    if within_store and has_attributes and source.options.version_id is None:
        # It passes through this process, and must keep what a copy on the server would.
        kept, given = describing.attributes(source), target.remote.handle.options
        missing = [name for name in ("content_type", "metadata") if getattr(given, name, True) is None]
        target = locate(dst, for_target | {name: getattr(kept, name) for name in missing})
    _stream(runtime, source, target, None)


def rename(
    runtime: Runtime, source: ResolvedUri, target: ResolvedUri, progress: Callable[[int], None] | None = None
) -> None:
    if _try_on_server(runtime, "rename", source, target):
        return
    if source.remote.handle.kind.remove is FileSystem.remove:
        uri = source.remote.uri
        raise UnsupportedError(f"{uri}: its store cannot remove files; use copy", filename=uri)
    before = _file_info(source)
    if source.options.immutable:  # the disk could vouch for other bytes than those about to be removed
        runtime.forget(source)
    # If both URIs name one file, only its change by the copy shows that. An ETag follows the bytes alone, so its
    # time must move on.
    may_be_one_file = _looks_the_same(source, before, target, if_hidden=True)
    if may_be_one_file and _counts_seconds(before) and abs(time.time() - (before.mtime or 0)) < _MOST_CLOCK_SKEW:
        time.sleep(1)
    copy(runtime, source, target, progress)
    uri, now = source.remote.uri, source.remote.stat()
    may_be_one_file = may_be_one_file and _looks_the_same(source, now, target, if_hidden=False)
    if not (same_file(before, now) and before.mtime == now.mtime):
        if not may_be_one_file:
            raise FileChangedError(f"{uri}: it changed while it was being moved, so it is kept", filename=uri)
    elif may_be_one_file and _counts_seconds(now):
        message = f"{uri}: it was copied but is kept, since its size and time do not tell it from {target.remote.uri}"
        raise FailedPreconditionError(message, filename=uri)
    else:
        remove(runtime, source)


def same_store(one: ResolvedUri, other: ResolvedUri) -> bool:
    return one.remote.handle.kind is other.remote.handle.kind and one.remote.key.store == other.remote.key.store


def _looks_the_same(source: ResolvedUri, info: FileInfo, target: ResolvedUri, *, if_hidden: bool) -> bool:
    """Whether the source's `info` could be the target's. `if_hidden` is the answer if that may only be written."""
    try:
        seen = target.remote.stat()
    except MISSING:
        return False
    except UnavailableError:
        raise
    except Error:
        return if_hidden
    if source.remote.handle.kind is target.remote.handle.kind and len({info.version, seen.version} - {None}) == 2:
        return False
    return info.size == seen.size and info.mtime is not None and int(info.mtime) == int(seen.mtime or 0)


def _counts_seconds(info: FileInfo) -> bool:
    """Whether its time is so coarse that a write could leave it as it is."""
    return info.mtime is not None and info.mtime % 1 == 0


def _file_info(file: ResolvedUri) -> FileInfo:
    if (info := file.remote.stat()).is_dir:
        raise IsDirectoryError(f"{file.remote.uri}: it is a folder", filename=file.remote.uri)
    return info


def _try_on_server(
    runtime: Runtime, op: str, source: ResolvedUri, target: ResolvedUri, *, even_onto_itself: bool = False
) -> bool:
    if not same_store(source, target):
        return False
    if source.remote.path == target.remote.path and not even_onto_itself:
        _file_info(source)
        return True
    # The target's options say how to write, but its credentials may not reach the source.
    same_options = source.remote.handle is target.remote.handle
    fallback = (UnsupportedError,) if same_options else (UnsupportedError, PermissionDeniedError)
    try:
        with contextlib.suppress(*fallback):
            target.remote.call_from(
                source.remote, op, lambda plugin: getattr(plugin, op)(source.remote.path, target.remote.path)
            )
            return True
        return False
    finally:
        runtime.forget(target)
        if op == "rename":
            runtime.forget(source)


def _stream(
    runtime: Runtime, source: ResolvedUri, target: ResolvedUri, progress: Callable[[int], None] | None
) -> FileInfo:
    def write_all(pieces: Iterable[bytes]) -> FileInfo | FileChangedError:
        with open_binary_writer(runtime, target) as writer:
            for piece in pieces:
                writer.write(piece)
                if progress:
                    progress(len(piece))
            try:
                writer.close()
            except FileChangedError as error:  # the target's, so reading the source again would not help
                return error
        return writer.written

    runtime.engine.forget_stat(source.remote.stat_key)  # a copy is of the file as it is now
    outcome = reading.read_in_order(runtime, source._replace(purpose="bulk"), write_all)
    if isinstance(outcome, FileChangedError):
        raise outcome
    return outcome
