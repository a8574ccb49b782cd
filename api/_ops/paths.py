"""What must be known of names before a tree is written to or pruned."""

import os
from urllib.parse import unquote, urlsplit

from warmfs._ops.copying import same_store
from warmfs._runtime import ResolvedUri
from warmfs.core.uri import is_below


def name_of(address: str) -> str:
    """The last segment of a full URI."""
    scheme, _, path = address.partition("://")
    if scheme in ("http", "https"):
        return unquote(urlsplit(address).path.rpartition("/")[2])
    return path.rstrip("/").rpartition("/")[2].rpartition(os.sep)[2]


def stays_below(path: str) -> bool:
    """Whether every store takes a relative path to lie below its folder. Some servers split at a backslash too."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/")) and ".." not in path.split("\\")


def lies_in(inner: ResolvedUri, outer: ResolvedUri) -> bool:
    if inner.remote.handle.scheme == outer.remote.handle.scheme == "file":
        return is_below(*(os.path.realpath(each.remote.path).replace(os.sep, "/") for each in (inner, outer)))
    return same_store(inner, outer) and is_below(inner.remote.path, outer.remote.path)
