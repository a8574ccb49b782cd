"""What must be known of names before a tree is written to or pruned."""

import os
from urllib.parse import unquote, urlsplit

from warmfs._ops.copying import same_store
from warmfs._runtime import ResolvedUri
from warmfs.core.uri import is_below

WEB = ("http", "https")
_MOST_LINKS = 64  # more than any system follows


def name_of(address: str) -> str:
    """The last segment of a full URI."""
    scheme, _, path = address.partition("://")
    if scheme in WEB:
        return unquote(urlsplit(address).path.rpartition("/")[2])
    return path.rstrip("/").rpartition("/")[2].rpartition(os.sep)[2]


def as_file_name(scheme: str, listed: str) -> str:
    """A listed path, as another store would name it. On the web, some characters are listed as escapes."""
    return unquote(listed, errors="surrogateescape") if scheme in WEB else listed


def stays_below(path: str) -> bool:
    """Whether every store takes a relative path to lie below its folder. Some servers split at a backslash too."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/")) and ".." not in path.split("\\")


def lies_in(inner: ResolvedUri, outer: ResolvedUri) -> bool:
    if inner.remote.handle.scheme == outer.remote.handle.scheme == "file":
        return is_below(*(os.path.realpath(each.remote.path).replace(os.sep, "/") for each in (inner, outer)))
    return same_store(inner, outer) and is_below(inner.remote.path, outer.remote.path)


def links_behind(path: str) -> list[str]:
    """The links that lead from a local path to its file, and that file. All their folders are real ones."""
    found, reached, rest = list[str](), os.sep, os.path.join(os.getcwd(), path).split(os.sep)
    while rest and len(found) < _MOST_LINKS:
        step = os.path.normpath(os.path.join(reached, rest.pop(0)))
        if os.path.islink(step):
            found.append(step)
            destination = os.readlink(step)
            reached, rest = os.sep if os.path.isabs(destination) else reached, destination.split(os.sep) + rest
        else:
            reached = step
    return [*found, reached]
