"""Plugins for the registry's tests, importable so that they pickle."""

from collections.abc import Mapping

from warmfs.core.file_info import FileInfo
from warmfs.registry import options
from warmfs.registry.options import option
from warmfs.registry.plugin import FileSystem


class Echo(FileSystem):
    class Options(options.Options):
        repeat: int = option(3, description="How often the path repeats.", minimum=1)
        colour: str | None = option(None, description="Unused.", per_file=True)
        token: str | None = option(None, description="Unused.", secret=True)
        headers: Mapping[str, str] = option({}, description="Unused.", secret=True)

    def stat(self, path):
        return FileInfo(size=len(path) * self.options.repeat, version="1")

    def read(self, path, offset, size):
        return (path.encode() * self.options.repeat)[offset : offset + size]


class Shadow(Echo):
    class Options(Echo.Options):
        timeout: str = option("never", description="Has the name of a core option.")
        block_size: int = option(1, description="Has the name of a client option.")
