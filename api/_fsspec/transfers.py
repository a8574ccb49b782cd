"""The fsspec adapter's calls that write, download, copy and move files, many of them at once."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import isfilelike, stringify_path

from warmfs._fsspec.displaced import passes_on
from warmfs._fsspec.errors import NotOfferedError
from warmfs._fsspec.opening import OpeningFileSystem, folder_in_the_way, guess_content_type
from warmfs._fsspec.paths import is_one_path, is_web
from warmfs._ops.parallel import map_in_parallel
from warmfs._storage_options.translation import CannotHonourError, cannot_honour
from warmfs.core.errors import FailedPreconditionError, InvalidArgumentError, NotDirectoryError
from warmfs.core.file_info import FileInfo

Pairs = list[tuple[str, str]]  # sources and targets

_COPY_BUFFER = 2**21
_TRANSFERS_AT_ONCE = 16


class _Planner:
    """Stands in for a filesystem in fsspec's `get`, `put` and `copy`, which work out which file goes where."""

    def __init__(self, filesystem: AbstractFileSystem) -> None:
        self._filesystem = filesystem
        self.pairs: Pairs = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._filesystem, name)

    def cp_file(self, source: Any, target: Any, **_: Any) -> None:
        self.pairs.append((stringify_path(source), stringify_path(target)))

    get_file = put_file = cp_file


class TransferFileSystem(OpeningFileSystem):
    # Writing

    def pipe_file(self, path: str, value: Any = None, mode: str = "overwrite", **kwargs: Any) -> Any:
        value = kwargs.pop("data", value)  # its name in s3fs and gcsfs
        return self._write(path, value.encode() if isinstance(value, str) else value, mode, kwargs)

    def _write(self, path: str, data: Any, mode: str, arguments: dict[str, Any]) -> Any:
        try:
            call = self._resolve(path, arguments)
        except CannotHonourError as error:
            if not self._displaced.is_installed:
                raise
            self._displaced.warn_once(error)
            return self._pass_on("pipe_file", [path, data], {"mode": mode, **arguments}, changes=True)
        if stringify_path(path).endswith("/"):
            is_plain = mode != "create" and not call.exclusive and "if_version" not in call.options
            if memoryview(data).nbytes or not (is_plain and call.internals.has_buckets(call.uri)):
                raise folder_in_the_way(call)
            return self._receipt(path, call.internals.put_marker(call.uri + "/"))
        with self._open_own(path, _write_mode(mode), None, True, None, arguments) as file:
            file.write(data)
        return self._receipt(path, file.written)

    def _receipt(self, path: str, written: FileInfo | None) -> dict[str, str] | None:
        """What programs take from the reply that s3fs returns."""
        if self._scheme_of(path) != "s3" or not written:
            return None
        return {"ETag": f'"{written.version}"'} | ({"VersionId": written.version_id} if written.version_id else {})

    def pipe(self, path: Any, value: Any = None, batch_size: object = None, **kwargs: Any) -> Any:
        files = path if isinstance(path, dict) else {stringify_path(path): value}
        if not all(isinstance(stringify_path(each), str) for each in files):
            raise InvalidArgumentError("path must be a path, or a dict of paths and their bytes")
        receipts = _in_parallel(lambda each: self.pipe_file(*each, **kwargs), list(files.items()))
        return receipts if self.scheme == "s3" else None

    def touch(self, path: str, truncate: bool = True, data: object = None, **kwargs: Any) -> Any:
        if not truncate and self.exists(path):
            raise NotOfferedError(f"{self._location(path).shown}: the time of an existing file cannot be set")
        return self.pipe_file(path, b"", **kwargs)

    @passes_on(changes=True)
    def put_file(self, lpath: str, rpath: str, callback: Any = None, mode: str = "overwrite", **kwargs: Any) -> None:
        if os.path.isdir(lpath):
            self.makedirs(rpath, exist_ok=True)
            return
        call, callback = self._resolve(rpath, kwargs, **guess_content_type(lpath)), callback or DEFAULT_CALLBACK
        with open(lpath, "rb") as source:
            callback.set_size(os.fstat(source.fileno()).st_size)
            if stringify_path(rpath).endswith("/"):
                self._write(rpath, source.read(1), mode, kwargs)
                return
            mode = "xb" if call.exclusive else _write_mode(mode)
            target, _ = self._with_parents(rpath, lambda: call.internals.open_for_fsspec(call.uri, mode))
            with target:
                while data := source.read(_COPY_BUFFER):
                    callback.relative_update(target.write(data))

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = None,
        maxdepth: int | None = None,
        batch_size: object = None,
        **kwargs: Any,
    ) -> None:
        self._made_folders.clear()
        files = []
        for source, target in self._plan(AbstractFileSystem.put, lpath, rpath, recursive, maxdepth):
            if os.path.isdir(source):
                self.makedirs(target, exist_ok=True)
            else:
                files.append((source, target))
        _with_progress(self.put_file, files, callback, kwargs)

    # Downloading

    @passes_on(changes=False)
    def get_file(self, rpath: str, lpath: Any, callback: Any = None, outfile: Any = None, **kwargs: Any) -> None:
        call, callback = self._resolve(rpath, kwargs), callback or DEFAULT_CALLBACK
        if isfilelike(lpath) or outfile is not None:
            with self._open_own(rpath, "rb", None, True, None, kwargs) as file:
                callback.set_size(file.version.size)
                while data := file.read(_COPY_BUFFER):
                    (lpath if outfile is None else outfile).write(data)
                    callback.relative_update(len(data))
            return
        info = call.internals.stat(call.uri)
        os.makedirs(lpath if info.is_dir else os.path.dirname(os.path.abspath(lpath)), exist_ok=True)
        if not info.is_dir:
            callback.set_size(info.size)
            call.internals.download(call.uri, lpath, callback.relative_update)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = None,
        maxdepth: int | None = None,
        batch_size: object = None,
        **kwargs: Any,
    ) -> None:
        pairs = self._plan(AbstractFileSystem.get, rpath, lpath, recursive, maxdepth)
        parents = {os.path.dirname(target.rstrip("/")) for _, target in pairs}

        def get_one(source: str, target: str, **arguments: Any) -> None:
            if target.rstrip("/") not in parents:
                self.get_file(source, target, **arguments)
            elif self.scheme or not is_web(source):  # there, a folder's own bytes are its index page
                self._require_no_bytes(source)

        _with_progress(get_one, pairs, callback, kwargs)

    def _require_no_bytes(self, folder: str) -> None:
        if self._is_object_store(folder) and (info := self._stat_if_there(folder)) and not info.is_dir and info.size:
            uri = self._location(folder).shown
            raise NotDirectoryError(
                f"{uri}: it is both a file and a folder, which a local path cannot be", filename=uri
            )

    # Copying and moving

    @passes_on(changes=True)
    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        self._transfer(path1, path2, kwargs, moves=False)

    def mv_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        if self._resolve(path1).options or kwargs.get("version_id") or kwargs.get("generation"):
            raise InvalidArgumentError("an old version cannot be moved; copy it")
        try:
            self._transfer(path1, path2, kwargs, moves=True)
        except CannotHonourError:
            self.cp_file(path1, path2, **kwargs)
            if self._uri(path1) != self._uri(path2):
                self.rm_file(path1)

    def _transfer(self, source: str, target: str, arguments: dict[str, Any], *, moves: bool) -> None:
        old: dict[str, Any] = {name: arguments[name] for name in ("generation", "version_id") if name in arguments}
        reading = self._resolve(source, old)
        writing = self._resolve(target, {name: value for name, value in arguments.items() if name not in old})
        options = {**reading.options, **writing.options}
        if "version_id" in writing.options:
            raise InvalidArgumentError("an old version cannot be written to")
        if writing.exclusive or (moves and "if_version" in options):
            raise cannot_honour(map(repr, arguments or options))
        if reading.internals.stat(reading.uri).is_dir:  # raises before any folder is made for a missing source
            self.makedirs(target, exist_ok=True)
            return
        if stringify_path(target).endswith("/"):
            raise folder_in_the_way(writing)
        if "version_id" in options and writing.internals.has_buckets(writing.uri):
            kept = reading.internals.attributes(reading.uri)
            options = {"content_type": kept.content_type, "metadata": kept.metadata} | options
        scheme = self._scheme_of(target)
        for_both = {name: value for name, value in writing.options.items() if name != "if_version"}
        client = self._internals.with_options(scheme, for_both).client
        if moves:
            self._with_parents(target, lambda: client.rename(reading.uri, writing.uri))
        else:
            options |= {name: writing.internals.overrides_for(scheme)[name] for name in writing.options}
            self._with_parents(target, lambda: client.copy(reading.uri, writing.uri, **options))

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        batch_size: object = None,
        **kwargs: Any,
    ) -> None:
        def copy_one(pair: tuple[str, str]) -> None:
            with contextlib.suppress(*[FileNotFoundError] * (on_error == "ignore")):
                self.cp_file(*pair, **kwargs)

        self._made_folders.clear()
        for pairs in self._in_safe_order(self._plan(AbstractFileSystem.copy, path1, path2, recursive, maxdepth)):
            _in_parallel(copy_one, pairs)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        batch_size: object = None,
        **kwargs: Any,
    ) -> None:
        """Each file is renamed. The inherited copy, then remove, loses a file that is moved onto itself."""
        if self._strip_protocol(path1) == self._strip_protocol(path2):
            return
        pairs = self._plan(AbstractFileSystem.copy, path1, path2, recursive, maxdepth)
        pairs = [(source, target) for source, target in pairs if self._uri(source) != self._uri(target)]
        infos = _in_parallel(lambda pair: self._stat(pair[0]), pairs)  # now, since moving files empties folders
        kinds, source_of = [info.is_dir for info in infos], dict[str, str]()
        for (source, target), info in zip(pairs, infos, strict=True):
            if info.is_dir and info.is_link:
                raise InvalidArgumentError(f"{self._location(source).shown}: mv does not move a link to a folder")
            if not info.is_dir and source_of.setdefault(self._uri(target), source) != source:
                raise InvalidArgumentError(f"{self._location(target).shown}: two files would get this name")
        folders = [pair for pair, is_dir in zip(pairs, kinds, strict=True) if is_dir]
        rounds = self._in_safe_order([pair for pair, is_dir in zip(pairs, kinds, strict=True) if not is_dir])
        parents = {self._parent(source) for source, _ in pairs}
        for source, target in folders:
            self.makedirs(target, exist_ok=True)
            is_empty = self._strip_protocol(source) not in parents and maxdepth is None and recursive
            if is_empty and self._internals.has_buckets(uri := self._uri(target)):
                self._internals.put_marker(uri + "/")
        for files in rounds:
            _in_parallel(lambda pair: self.mv_file(*pair, **kwargs), files)
        for source in sorted({source for source, _ in folders} - {target for _, target in folders}, reverse=True):
            with contextlib.suppress(FileNotFoundError, FailedPreconditionError):  # gone, or not emptied
                if not self._is_bucket(source):
                    self.rmdir(source)

    def _in_safe_order(self, pairs: Pairs) -> list[Pairs]:
        """Rounds in which no file is replaced while another pair has yet to read it."""
        rounds, left = [], [(pair, self._uri(pair[0]), self._uri(pair[1])) for pair in pairs]
        while left:
            needed = {source for _, source, target in left if source != target}
            waiting = [each for each in left if each[2] in needed and each[1] != each[2]]
            if len(waiting) == len(left):
                uri = self._internals.locate(waiting[0][2]).shown
                raise InvalidArgumentError(
                    f"{uri}: the files would replace each other in a circle; nothing was written"
                )
            rounds.append([pair for pair, source, target in left if target not in needed or source == target])
            left = waiting
        return rounds

    def _plan(
        self, method: Callable[..., None], source: Any, target: Any, recursive: bool, maxdepth: int | None
    ) -> Pairs:
        source, target = (
            stringify_path(each) if is_one_path(each) else [*map(stringify_path, each)] for each in (source, target)
        )
        is_remote = method is not AbstractFileSystem.put
        if is_remote and isinstance(source, str) and self._is_literal(source):
            is_folder = os.path.isdir if method is AbstractFileSystem.get else self.isdir
            name = source.partition("?")[0].rpartition("/")[2]
            return [(source, f"{target.rstrip('/')}/{name}" if target.endswith("/") or is_folder(target) else target)]
        method(planner := _Planner(self), source, target, recursive=recursive, maxdepth=maxdepth)
        derived = planner.pairs if is_remote and not isinstance(target, list) else []
        if any(".." in old.split("/") and ".." in new.split("/") for old, new in derived):
            raise InvalidArgumentError(
                "a name with a '..' segment could land outside the target; use get_file or cp_file"
            )
        return planner.pairs


def _write_mode(mode: str) -> str:
    if mode not in ("create", "overwrite"):
        raise InvalidArgumentError(f'mode must be "create" or "overwrite", not {mode!r}')
    return "xb" if mode == "create" else "wb"


def _in_parallel(action: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return map_in_parallel(action, items, _TRANSFERS_AT_ONCE) if len(items) > 1 else [*map(action, items)]


def _with_progress(transfer: Callable[..., None], pairs: Pairs, callback: Any, arguments: dict[str, Any]) -> None:
    """The callback counts the files that have arrived, and its branches count their bytes."""
    callback, lock = callback or DEFAULT_CALLBACK, threading.Lock()

    def transfer_one(pair: tuple[str, str]) -> None:
        with lock:
            branch = callback.branched(*pair)
        with branch as child:
            transfer(*pair, callback=child, **arguments)
        with lock:
            callback.relative_update(1)

    callback.set_size(len(pairs))
    _in_parallel(transfer_one, pairs)
