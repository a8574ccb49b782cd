"""A file as a real local one: kept by the lower tier if that can, and else temporary."""

import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from warmfs._files import version_pin
from warmfs._ops.paths import name_of
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.cache import file_reader
from warmfs.cache.file_reader import FileReader
from warmfs.cache.opening import require_file
from warmfs.cache.task import CancelToken
from warmfs.cache.tier import Consume, Held
from warmfs.core.errors import Error, FileChangedError, ResourceExhaustedError, cause_of, kind_of
from warmfs.core.process import signals

_SUFFIXES = re.compile(r"(?:\.[\w+-]{1,24}){0,3}\Z", re.ASCII)


@contextlib.contextmanager
def local_path(runtime: Runtime, file: ResolvedUri) -> Iterator[Path]:
    held = hold(runtime, file, CancelToken())
    try:
        yield Path(held.path)
    finally:
        held.release()


def hold(runtime: Runtime, file: ResolvedUri, token: CancelToken) -> Held:
    file = file._replace(purpose="bulk")
    match = _SUFFIXES.search(name_of(file.address)[-100:])
    suffix, tries_left = match[0] if match else "", version_pin.MOST_FRESH_STARTS
    while True:
        info = require_file(version_pin.stat(runtime, file), file.remote.key)
        if file.remote.handle.scheme == "file":
            return Held(file.remote.path, lambda: None)
        if not file.remote.handle.kind.cacheable or info.version is None or info.size is None:
            break
        download = functools.partial(file_reader.download, runtime.engine, file.remote, info, token)
        try:
            if held := runtime.engine.tier.hold_whole(
                file.remote.key, info, suffix, download, file.options.timeout, token
            ):
                return held
            break
        except FileChangedError:
            runtime.forget(file)
            if not (tries_left := tries_left - 1):
                raise
    try:
        return _temporary(runtime, file, info.size or 0, suffix, token)
    except Error:
        raise
    except OSError as error:
        if signals.raised_by_handler(error):
            raise
        message = f"{file.remote.uri}: no local copy could be made in {tempfile.gettempdir()}: {cause_of(error)}"
        raise kind_of(error)(message, filename=file.remote.uri) from error


def _temporary(runtime: Runtime, file: ResolvedUri, size: int, suffix: str, token: CancelToken) -> Held:
    if size > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise ResourceExhaustedError(
            f"{file.remote.uri}: a local copy needs {size:,} bytes, and {tempfile.gettempdir()} has {free:,} free; "
            "set cache_dir or TMPDIR to a larger disk",
            filename=file.remote.uri,
        )
    descriptor, path = tempfile.mkstemp(suffix, "warmfs-")
    owner = os.getpid()

    def remove() -> None:
        if os.getpid() == owner:  # a forked child may leave the block while its parent is still inside
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def write_all(reader: FileReader) -> None:
        output.seek(0)
        output.truncate()
        consume: Consume = output.write
        reader.pass_all(consume, token)

    try:
        with open(descriptor, "wb") as output:
            version_pin.read_once(runtime, file, 0, None, write_all)
        if os.name == "posix":  # elsewhere, a read-only file cannot be removed
            os.chmod(path, 0o400)
    except BaseException:
        remove()
        raise
    return Held(path, remove)
