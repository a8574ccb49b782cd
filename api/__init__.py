"""warmfs reads remote files like local ones, through one bounded cache that needs no tuning.

The functions here are the methods of a default `Client`, which is made on first use.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from warmfs import _moved  # noqa: F401
from warmfs._client import Client
from warmfs._default import on_default_client as _on_default_client
from warmfs._files.decoding import DecompressingReader, TextReader
from warmfs._files.reader import BinaryReader
from warmfs._files.writer import BinaryWriter, TextWriter
from warmfs._install import install
from warmfs._prometheus import prometheus_collector
from warmfs.core.abilities import Ability
from warmfs.core.errors import (
    AlreadyExistsError,
    DataLossError,
    Error,
    FailedPreconditionError,
    FileChangedError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.core.file_info import Attributes, FileInfo
from warmfs.core.metrics import Metrics
from warmfs.registry.options import UNSET, OptionInfo, Options, option
from warmfs.registry.options.values import Duration, Size
from warmfs.registry.plugin import FileSystem, Reply

attributes = _on_default_client(Client.attributes)
configure = _on_default_client(Client.configure)
copy = _on_default_client(Client.copy)
exists = _on_default_client(Client.exists)
get_option = _on_default_client(Client.get_option)
glob = _on_default_client(Client.glob)
invalidate = _on_default_client(Client.invalidate)
isdir = _on_default_client(Client.isdir)
isfile = _on_default_client(Client.isfile)
list_options = _on_default_client(Client.list_options)
listdir = _on_default_client(Client.listdir)
local_path = _on_default_client(Client.local_path)
makedirs = _on_default_client(Client.makedirs)
metrics = _on_default_client(Client.metrics)
mkdir = _on_default_client(Client.mkdir)
prefetch = _on_default_client(Client.prefetch)
read = _on_default_client(Client.read)
read_many = _on_default_client(Client.read_many)
read_ranges = _on_default_client(Client.read_ranges)
register = _on_default_client(Client.register)
remove = _on_default_client(Client.remove)
rename = _on_default_client(Client.rename)
rmdir = _on_default_client(Client.rmdir)
rmtree = _on_default_client(Client.rmtree)
scandir = _on_default_client(Client.scandir)
schemes = _on_default_client(Client.schemes)
serve = _on_default_client(Client.serve)
sign = _on_default_client(Client.sign)
stat = _on_default_client(Client.stat)
sync = _on_default_client(Client.sync)
unregister = _on_default_client(Client.unregister)
versions = _on_default_client(Client.versions)
walk = _on_default_client(Client.walk)
write = _on_default_client(Client.write)

if _TYPE_CHECKING:
    from warmfs import aio as aio

    open = Client().open  # a wrapper would lose the overloads
else:
    globals()["open"] = _on_default_client(Client.open)

    def __getattr__(name: str) -> object:
        """Imports `warmfs.aio` when it is first named, since asyncio is slow to load."""
        if name != "aio":
            raise AttributeError(f"module 'warmfs' has no attribute {name!r}")
        return _importlib.import_module("warmfs.aio")


__all__ = [
    "UNSET",
    "Ability",
    "AlreadyExistsError",
    "Attributes",
    "BinaryReader",
    "BinaryWriter",
    "Client",
    "DataLossError",
    "DecompressingReader",
    "Duration",
    "Error",
    "FailedPreconditionError",
    "FileChangedError",
    "FileInfo",
    "FileSystem",
    "InvalidArgumentError",
    "IsDirectoryError",
    "Metrics",
    "NotDirectoryError",
    "NotFoundError",
    "OptionInfo",
    "Options",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Reply",
    "ResourceExhaustedError",
    "Size",
    "TextReader",
    "TextWriter",
    "UnavailableError",
    "UnsupportedError",
    "attributes",
    "configure",
    "copy",
    "exists",
    "get_option",
    "glob",
    "install",
    "invalidate",
    "isdir",
    "isfile",
    "list_options",
    "listdir",
    "local_path",
    "makedirs",
    "metrics",
    "mkdir",
    "open",
    "option",
    "prefetch",
    "prometheus_collector",
    "read",
    "read_many",
    "read_ranges",
    "register",
    "remove",
    "rename",
    "rmdir",
    "rmtree",
    "scandir",
    "schemes",
    "serve",
    "sign",
    "stat",
    "sync",
    "unregister",
    "versions",
    "walk",
    "write",
]
