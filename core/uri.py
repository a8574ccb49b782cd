"""Splitting a URI into a scheme and a path. The path is literal: nothing in it is decoded or normalised."""

import os
import re
from collections.abc import Mapping
from typing import Any, Protocol, TypeGuard

from warmfs.core.errors import InvalidArgumentError


class UniversalPath(Protocol):
    """A `UPath` of universal-pathlib."""

    @property
    def protocol(self) -> str: ...
    @property
    def storage_options(self) -> Mapping[str, Any]: ...


UriLike = str | os.PathLike[str] | UniversalPath

MAX_URI = 65_536
# Two characters at least, since one letter before a colon is a Windows drive.
SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+._-]{1,63}")
_PREFIX = re.compile(rf"[\s\ufeff]*({SCHEME.pattern})://")


def split_uri(uri: UriLike) -> tuple[str, str]:
    """The scheme in lower case, and the rest. A bare path or a PathLike is a local file, made absolute."""
    text = uri if isinstance(uri, str) else text_of(uri)
    if not text:
        raise InvalidArgumentError("the URI is empty")
    if len(text) > MAX_URI:
        raise InvalidArgumentError(f"the URI is longer than the limit of {MAX_URI} characters")
    is_local_path = type(uri) is not str and isinstance(uri, os.PathLike) and not is_remote_path(uri)
    match = None if is_local_path else _PREFIX.match(text)
    scheme, path = (match[1].lower(), text[match.end() :]) if match else ("file", text)
    if scheme == "file":
        if match and path.startswith("localhost/"):
            path = path.removeprefix("localhost")
        if "\0" in path:
            raise InvalidArgumentError(f"a local path cannot hold a NUL character: {path!r}")
        if not os.path.isabs(path):
            # Not abspath: it would resolve `..` without regard to symbolic links.
            path = os.path.join(os.getcwd(), os.path.expanduser(path))
    return scheme, path


def is_remote_path(uri: object) -> TypeGuard[UniversalPath]:
    return hasattr(uri, "storage_options") and isinstance(getattr(uri, "protocol", None), str) and hasattr(uri, "parts")


def text_of(uri: UriLike) -> str:
    # Before universal-pathlib 0.3, every UPath is a PathLike.
    if isinstance(uri, str) or (isinstance(uri, os.PathLike) and getattr(uri, "protocol", None) != "memory"):
        return os.fsdecode(uri)
    if not is_remote_path(uri):
        raise InvalidArgumentError(f"a URI must be text or a path, not {type(uri).__name__}")
    if uri.protocol == "memory" or not _PREFIX.match(text := str(uri)):  # fsspec's memory holds other files than ours
        raise InvalidArgumentError(f"warmfs cannot reach this {type(uri).__name__}; give a URI instead")
    return text


def split_warm_path(path: str) -> tuple[str, str]:
    """The scheme and path that follow "warm://", as in s3/bucket/key or s3://bucket/key."""
    scheme, _, rest = path.lstrip("/").partition("/")
    if scheme.endswith(":"):
        scheme, rest = scheme[:-1], rest.removeprefix("/")
    if not SCHEME.fullmatch(scheme):
        raise InvalidArgumentError("a warm:// URL starts with a scheme, as in warm://s3/bucket/key")
    return split_uri(f"{scheme}://{'/' + rest.lstrip('/') if scheme.lower() == 'file' else rest}")


def is_below(path: str, prefix: str) -> bool:
    """Whether `path` is `prefix` or lies in it, going by whole segments."""
    prefix = prefix.removesuffix("/")
    return not prefix or path == prefix or path.startswith(prefix + "/")
