"""An old version of a file, seen as a store of its own so that the cache keeps it apart from the current one."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from warmfs.core.abilities import Ability
from warmfs.core.file_info import FileInfo
from warmfs.registry.dispatch.plugin_handle import PluginHandle
from warmfs.registry.plugin import FileSystem, Reply


class _AtVersion(FileSystem):
    def __init__(self, plugin: FileSystem, version_id: str) -> None:
        super().__init__(plugin.scheme, plugin.options, plugin.context)
        self._plugin, self._version_id = plugin, version_id

    def stat(self, path: str) -> FileInfo:
        return self._labelled(self._plugin.stat_version(path, self._version_id))

    @contextmanager
    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> Iterator[Reply]:
        with self._plugin.stream_version(path, self._version_id, offset, size) as reply:
            yield dataclasses.replace(reply, info=self._labelled(reply.info))

    def redact(self, path: str) -> str:
        return self._plugin.redact(path)

    def _labelled(self, info: FileInfo) -> FileInfo:
        return dataclasses.replace(info, version_id=self._version_id)


class OldVersionHandle(PluginHandle):
    """It only reads, and has no ability: a listing, or another file's name, says nothing about this version."""

    def __init__(self, current: PluginHandle, version_id: str) -> None:
        super().__init__(current.scheme, current.kind, current.options, current.context)
        self._current, self.version_id = current, version_id
        self.abilities, self.credentials = Ability.NONE, (current.credentials, version_id)

    @property
    def plugin(self) -> FileSystem:
        return _AtVersion(self._current.plugin, str(self.version_id))

    @property
    def id(self) -> str:
        return f"{self._current.id} at {self.version_id}"

    @property
    def server_id(self) -> str:
        return self._current.id

    @property
    def is_ready(self) -> bool:
        return self._current.is_ready
