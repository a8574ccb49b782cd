"""`warmfs mount`: a folder of any store as a read-only local one, through Linux's FUSE.

It speaks the kernel's protocol itself. libfuse's path interface gives all versions of a name one inode, and so one page
cache; and before libfuse 3.17, look-ups in a folder run one at a time, whatever the filesystem asks for.
"""

import os
from collections.abc import Callable

from warmfs._locator import Locator
from warmfs._mount.attaching import attached, require_free
from warmfs._mount.filesystem import Filesystem
from warmfs._mount.session import Session
from warmfs._ops.paths import WEB
from warmfs._ops.subtree import Subtree
from warmfs.core.errors import InvalidArgumentError, NotDirectoryError, NotFoundError
from warmfs.core.uri import is_below


def mount(locate: Locator, uri: str, folder: str, ready: Callable[[], None]) -> None:
    """Returns when the folder is unmounted from outside. An exception, such as that of Ctrl-C, unmounts it."""
    tree, place = Subtree(locate, uri), os.path.realpath(os.path.expanduser(folder))
    remote = tree.top.remote
    require_free(place)
    if not os.path.isdir(place):
        raise NotDirectoryError(f"{folder}: there is no such folder to mount on; make it first", filename=folder)
    source = remote.path if remote.handle.scheme == "file" else None
    for what, path in ("the source", source), ("cache_dir", locate.runtime.config.settings.client.cache_dir):
        real = os.path.realpath(os.path.expanduser(path)) if path else None
        if real and (is_below(real, place) or (path is source and is_below(place, real))):
            raise InvalidArgumentError(f"{folder}: it overlaps {what}, so the mount would wait for itself")
    if tree.top.scheme not in WEB and not _is_folder(tree):
        raise NotDirectoryError(f"{remote.uri}: it is a file; mount its folder", filename=remote.uri)
    with attached(place) as device:
        Session(device, Filesystem(tree)).run(ready)


def _is_folder(tree: Subtree) -> bool:
    try:
        return tree.file("").remote.stat().is_dir
    except (NotFoundError, NotDirectoryError):
        return tree.top.remote.stat().is_dir
