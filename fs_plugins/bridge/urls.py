"""Splitting a bridged URI into where to connect and what to ask for there."""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

from warmfs.core.errors import InvalidArgumentError

_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(:\d*)?")
_MALFORMED = (
    "the login, host or port is malformed; write user:password@host:port, "
    "with # ? / [ ] in the login as %23 %3F %2F %5B %5D"
)


def without_login(path: str) -> str:
    """The path less its user and password. Names stay whole, since # ? and @ are ordinary in them."""
    authority, slash, rest = path.partition("/")
    host = authority.rpartition("@")[2]
    if not _HOST_AND_PORT.fullmatch(host):  # a slash in the password has cut the authority short
        return path.rpartition("@")[2] if "@" in rest else host.partition(":")[0] + ":***" + slash + rest
    return host + slash + rest


def locate(kind: Any, scheme: str, path: str) -> tuple[dict[str, Any], str]:
    """The constructor arguments that the URI holds for the fsspec class `kind`, and the file's name there."""
    authority, _, rest = path.partition("/")
    if "\0" in path:
        raise InvalidArgumentError("a path cannot hold a NUL character")
    if "@" in authority and re.search(r"[#?]", authority):
        raise InvalidArgumentError(_MALFORMED)
    url = f"{scheme}://{path}"
    try:
        arguments, name = dict(kind._get_kwargs_from_urls(url)), kind._strip_protocol(url)
    except ValueError:
        arguments, name = {}, None
    if name is None:
        raise InvalidArgumentError(_MALFORMED)  # outside the handler: the original may quote the password
    if "host" in arguments or not authority:
        # fsspec parses these as web addresses, which would make `k?x=1` another name for `k`.
        parts = urlsplit(f"//host/{rest}")
        if name.rstrip("/") in (parts.path.rstrip("/"), f"{parts.path}#{parts.fragment}".rstrip("/")):
            name = "/" + rest.rstrip("/")
        arguments.pop("url_query", None)
        arguments.pop("url_fragment", None)
    for key in ("username", "user", "password"):
        if isinstance(arguments.get(key), str):
            arguments[key] = unquote(arguments[key])
    return arguments, name
