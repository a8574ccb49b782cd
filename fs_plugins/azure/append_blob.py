"""Mode "a" on an append blob, which cannot be replaced by blocks and need not be."""

import functools
import tempfile

from warmfs.core.errors import Error, FileChangedError, UnavailableError, UnsupportedError
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._objectstore.objects import Head, Location
from warmfs.fs_plugins._objectstore.primitives import Primitives
from warmfs.fs_plugins.azure.requests import FOR_BLOCKS, Refusal, Requests, finish, version_of
from warmfs.registry.appending import CHANGED

_BLOCK = 4 * 2**20  # the most that one request appends
_CONFLICTS = ("ConditionNotMet", "AppendPositionConditionNotMet", "BlobNotFound")


class BlobAppend:
    """A `Writer` that sends nothing before the commit. A block is added only to the version that the last left."""

    def __init__(self, plugin: Primitives, requests: Requests, path: str, blob: Location, old: Head) -> None:
        self._headers = requests.upload_headers  # they hold the metadata too
        if plugin.options.content_type or not all(name.startswith(FOR_BLOCKS) for name in self._headers):
            raise UnsupportedError(
                "appending to an append blob cannot set a content type, metadata or other properties"
            )
        self._plugin, self._requests, self._path, self._blob, self._info = plugin, requests, path, blob, old.info
        self._added = tempfile.SpooledTemporaryFile(_BLOCK)  # noqa: SIM115 (it lives until the commit or abort)
        self._in_doubt = False

    def write(self, data: bytes, /) -> None:
        self._added.write(data)

    def commit(self) -> FileInfo:
        with self._added as added:
            appended = added.seek(0)
            while block := added.read(_BLOCK):
                self._in_doubt = False
                try:
                    self._info = self._plugin.retry(functools.partial(self._append, block))
                except OSError as error:
                    if not appended:
                        raise
                    cause = str(error).removesuffix("; nothing was written")
                    raise Error(f"only the first {appended:,} bytes were appended: {cause}") from error
                appended += len(block)
        return self._info

    def abort(self) -> None:
        self._added.close()

    def _append(self, block: bytes) -> FileInfo:
        start = self._info.size or 0
        headers = {**self._headers, "if-match": f'"{self._info.version}"', "x-ms-blob-condition-appendpos": str(start)}
        try:
            answer = self._requests.send("PUT", self._blob, {"comp": "appendblock"}, headers, block)
        except (UnavailableError, ConnectionError, TimeoutError):
            self._in_doubt = True
            raise
        if not isinstance(answer, Refusal):
            return FileInfo(size=start + len(block), version=version_of(finish(answer).get("etag")))
        if answer.code not in _CONFLICTS:
            self._in_doubt |= type(answer.error) is UnavailableError  # the others were not carried out
            raise answer.error
        head = self._plugin.head_object(self._blob) if self._in_doubt else None
        if head and self._plugin.read(self._path, start, len(block)) == block:  # the try whose reply was lost landed
            return FileInfo(size=start + len(block), version=head.info.version)
        raise FileChangedError(CHANGED)
