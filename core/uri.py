"""Splitting a URI into a scheme and a path. The path is literal: nothing in it is decoded or normalised."""

import os
import re

from warmfs.core.errors import InvalidArgumentError

UriLike = str | os.PathLike[str]

MAX_URI = 65_536
# Two characters at least, since one letter before a colon is a Windows drive.
SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+._-]{1,63}")
_PREFIX = re.compile(rf"[\s\ufeff]*({SCHEME.pattern})://")


def split_uri(uri: UriLike) -> tuple[str, str]:
    """The scheme in lower case, and the rest. A bare path or a PathLike is a local file, made absolute."""
    if not isinstance(uri, str | os.PathLike):
        raise InvalidArgumentError(f"a URI must be text or a path, not {type(uri).__name__}")
    text = os.fsdecode(uri)
    if not text:
        raise InvalidArgumentError("the URI is empty")
    if len(text) > MAX_URI:
        raise InvalidArgumentError(f"the URI is longer than the limit of {MAX_URI} characters")
    match = _PREFIX.match(text) if isinstance(uri, str) else None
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


def is_below(path: str, prefix: str) -> bool:
    """Whether `path` is `prefix` or lies in it, going by whole segments."""
    prefix = prefix.removesuffix("/")
    return not prefix or path == prefix or path.startswith(prefix + "/")
