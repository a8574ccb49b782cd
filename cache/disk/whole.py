"""A remote file that is kept whole, as a plain file that other libraries can open."""

import contextlib
import io
import os
import shutil
import time
from collections import OrderedDict

import xxhash

from warmfs.cache.disk import layout, pins, scan
from warmfs.cache.disk.file import FIRST_CLAIM_BYTE
from warmfs.cache.disk.info import InfoFile
from warmfs.cache.disk.storage import Storage
from warmfs.cache.task import CancelToken
from warmfs.cache.tier import Download, Held
from warmfs.cache.writer import Write
from warmfs.core.errors import Error, ResourceExhaustedError
from warmfs.core.file_info import FileInfo
from warmfs.core.source import FileKey
from warmfs.core.sync.locks import StalledError

_POLL = 0.02
_PIECE = 2**20
_MOST_VERIFIED = 1024

# The time of change that each file had when this process last found it sound. A race only costs a second check.
_verified: OrderedDict[str, int] = OrderedDict()


class WholeFile:
    """One version under one suffix. Any thread may call it. It blocks, and may wait for another process."""

    def __init__(self, storage: Storage, key: FileKey, info: FileInfo, suffix: str) -> None:
        self._storage, self._folder = storage, storage.folder
        self._label, self._size, self._suffix = key.label, info.size or 0, suffix
        self._info_file = info_file = InfoFile(storage, key, info)
        self._seed = layout.block_seed(info_file.key, info, 0)
        name = layout.download_name(info_file.key, info)
        self._temporary = os.path.join(os.path.dirname(self._folder.home(info_file.key)), name)

    def hold(self, download: Download, patience: float, token: CancelToken) -> Held | None:
        try:
            return self._find() or self._download_in_turn(download, patience, token)
        except Error:
            raise
        except StalledError:
            return None
        except OSError as error:
            self._folder.report(error)
            return None

    def _download_in_turn(self, download: Download, patience: float, token: CancelToken) -> Held | None:
        if not self._storage.cap.could_hold(self._size):
            raise self._refusal(f"disk_max_bytes is {self._storage.cap.max_bytes:,}; raise it")
        progress, progress_at = None, time.monotonic()
        while (unlock := self._folder.lock_file().try_lock(FIRST_CLAIM_BYTE + self._seed)) is None:
            if (now := _changed_at(self._temporary)) != progress:
                progress, progress_at = now, time.monotonic()
            if token.cancelled or time.monotonic() - progress_at > patience:  # its process may be stopped
                return None
            time.sleep(_POLL)
        try:
            return self._find() or self._download(download)
        finally:
            unlock()

    def _find(self) -> Held | None:
        for item in scan.scan_file(self._folder, self._info_file.key) if self._folder.readable() else ():
            name = os.path.basename(item.path)
            match = layout.is_whole_file(name) if name.startswith(self._info_file.version) else None
            if match and match[2] == self._suffix and item.used != scan.DISCARDED and (file := pins.pin(item.path)):
                with contextlib.ExitStack() as undo:
                    undo.callback(self._release, file, item.path)
                    if self._is_sound(file, item.path, match[1]):
                        self._folder.recorder.add(("lookups_total", "disk", "hit"))
                        undo.pop_all()
                        return self._held(file, item.path)
                    self._folder.report(f"{os.path.relpath(item.path, self._folder.path)} was damaged")
                    scan.discard(item.path)
        return None

    def _is_sound(self, file: io.FileIO, path: str, checksum: str) -> bool:
        if _verified.get(path) == _changed_at(path):
            return True
        digest, view = xxhash.xxh3_64(seed=self._seed), memoryview(bytearray(_PIECE))
        while count := file.readinto(view):
            digest.update(view[:count])
        return digest.hexdigest() == checksum

    def _download(self, download: Download) -> Held | None:
        """Hold the lock on its download."""
        storage, info_file, temporary = self._storage, self._info_file, self._temporary
        self._folder.recorder.add(("lookups_total", "disk", "miss"))
        self._remove(temporary, scan.TEMPORARY)  # what a killed download left
        info_file.replace(Write(info_file.key, self._label, bool))  # which removes other versions
        disk, balance = shutil.disk_usage(self._folder.root), storage.ledgers[0].balance()
        if (disk.total or disk.free) and self._size > disk.free + (balance.total if balance else 0):
            raise self._refusal(f"the disk of {self._folder.path} has {disk.free:,} free")
        if (allotment := storage.cap.allot(info_file.key, layout.WHOLE, temporary, self._size)) is None:
            return None  # the room is taken by files that are in use
        with contextlib.ExitStack() as undo:
            undo.callback(self._remove, temporary, scan.TEMPORARY)
            with io.BufferedWriter(io.FileIO(allotment.descriptor, "w")) as output:
                if (file := pins.pin(temporary)) is None:
                    return None
                undo.enter_context(file)
                undo.callback(pins.unpin, file)
                made = os.fstat(output.fileno())
                digest = xxhash.xxh3_64(seed=self._seed)

                def store(piece: memoryview) -> None:
                    digest.update(piece)
                    output.write(piece)

                download(store)
            if not os.path.samestat(made, os.stat(temporary)):
                return None  # ours was deleted, and this is another process's
            os.makedirs(info_file.home, 0o700, exist_ok=True)  # it was empty, and so may have been evicted
            path = info_file.home + layout.whole_file_name(info_file.version, digest.hexdigest(), self._suffix)
            if os.name == "posix":
                os.chmod(temporary, 0o400)
            else:
                file.close()  # an open file cannot be renamed there
            os.replace(temporary, path)
            if not os.path.samestat(made, os.stat(path)):
                return None
            undo.pop_all()
        return self._held(io.FileIO(path) if file.closed else file, path)

    def _held(self, file: io.FileIO, path: str) -> Held:
        with contextlib.suppress(OSError):
            os.utime(path, ns=(now := time.time_ns(), now))
            _verified[path] = os.stat(path).st_ctime_ns
        with contextlib.suppress(KeyError):
            while len(_verified) > _MOST_VERIFIED:
                _verified.popitem(last=False)
        return Held(path, lambda: self._release(file, path))

    def _release(self, file: io.FileIO, path: str) -> None:
        file.close()
        with contextlib.suppress(OSError):
            if os.stat(path).st_mtime_ns == scan.DISCARDED:
                self._remove(path, scan.ENTRY)

    def _remove(self, path: str, kind: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            item = scan.Item(0, kind, path, os.stat(path).st_size, self._folder.format.shard_of(self._info_file.key))
            self._storage.remove(lambda folder: [item] if folder is self._folder else [])

    def _refusal(self, limit: str) -> ResourceExhaustedError:
        message = f"{self._label}: a local copy needs {self._size:,} bytes, and {limit}"
        return ResourceExhaustedError(message, filename=self._label)


def _changed_at(path: str) -> int:
    """Unlike the time of modification, no program can set it back."""
    try:
        return os.stat(path).st_ctime_ns
    except FileNotFoundError:
        return -1
