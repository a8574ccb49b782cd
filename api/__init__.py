"""warmfs reads remote files like local ones, through one bounded cache that needs no tuning.

The functions here are the methods of a default `Client`, which is made on first use.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from warmfs import _moved  # noqa: F401
from warmfs._client import Client
from warmfs._default import on_default_client as _on_default_client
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
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Metrics
from warmfs.registry.options import UNSET, OptionInfo, Options, option
from warmfs.registry.options.values import Duration, Size
from warmfs.registry.plugin import FileSystem, Reply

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
makedirs = _on_default_client(Client.makedirs)
metrics = _on_default_client(Client.metrics)
mkdir = _on_default_client(Client.mkdir)
open = _on_default_client(Client.open)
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
stat = _on_default_client(Client.stat)
unregister = _on_default_client(Client.unregister)
walk = _on_default_client(Client.walk)
write = _on_default_client(Client.write)

if _TYPE_CHECKING:
    from warmfs import aio as aio
else:

    def __getattr__(name: str) -> object:
        """Imports `warmfs.aio` when it is first named, since asyncio is slow to load."""
        if name != "aio":
            raise AttributeError(f"module 'warmfs' has no attribute {name!r}")
        return _importlib.import_module("warmfs.aio")


__all__ = [
    "UNSET",
    "Ability",
    "AlreadyExistsError",
    "Client",
    "DataLossError",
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
    "UnavailableError",
    "UnsupportedError",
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
    "stat",
    "unregister",
    "walk",
    "write",
]
