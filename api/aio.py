"""warmfs for asyncio: the calls that do I/O, as coroutines over the default client."""

from warmfs._aio.client import AsyncClient
from warmfs._aio.file import AsyncFile

_default = AsyncClient()

attributes = _default.attributes
copy = _default.copy
exists = _default.exists
glob = _default.glob
invalidate = _default.invalidate
isdir = _default.isdir
isfile = _default.isfile
listdir = _default.listdir
local_path = _default.local_path
makedirs = _default.makedirs
mkdir = _default.mkdir
open = _default.open
prefetch = _default.prefetch
read = _default.read
read_many = _default.read_many
read_ranges = _default.read_ranges
remove = _default.remove
rename = _default.rename
rmdir = _default.rmdir
rmtree = _default.rmtree
scandir = _default.scandir
sign = _default.sign
stat = _default.stat
sync = _default.sync
versions = _default.versions
walk = _default.walk
write = _default.write

__all__ = [
    "AsyncClient",
    "AsyncFile",
    "attributes",
    "copy",
    "exists",
    "glob",
    "invalidate",
    "isdir",
    "isfile",
    "listdir",
    "local_path",
    "makedirs",
    "mkdir",
    "open",
    "prefetch",
    "read",
    "read_many",
    "read_ranges",
    "remove",
    "rename",
    "rmdir",
    "rmtree",
    "scandir",
    "sign",
    "stat",
    "sync",
    "versions",
    "walk",
    "write",
]
