"""Turning a URL, as typed or as a redirect gives it, into what is sent and what may be shown."""

import re
from typing import NamedTuple
from urllib.parse import quote, urljoin

from warmfs.core.errors import Error, InvalidArgumentError
from warmfs.fs_plugins._transport.routes import Address, basic_authorization, parse_address

_PARTS = re.compile(r"(?:([^/?#]*)@)?([^/?#]*)([^?#]*)([^#]*)")  # userinfo, host and port, path, query
_ABSOLUTE = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*:)?//(.*)")
_SENT_AS_THEY_ARE = "!#$%&'()*+,/:;=?@[]~"  # the punctuation that RFC 3986 allows in a URL
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
# "user:123#x@host" would pass for the host "user", with some of the password as its port.
_CUT_PASSWORD = re.compile(r"[^/?#]*:[^/?#]*[?#][^/=]*@")


class Target(NamedTuple):
    address: Address
    path: str
    query: str  # with its "?"
    authorization: str | None  # from the userinfo

    @property
    def url(self) -> str:
        return f"{self.address.scheme}://{self.address.authority}{self.path}{self.query}"

    def __repr__(self) -> str:
        return f"Target({self.address}, {self.path!r})"


def parse_target(scheme: str, rest: str) -> Target:
    """Takes all that follows "scheme://". Escapes what cannot be sent, and leaves existing escapes as they are."""
    userinfo, address, path, query = _split(scheme, rest)
    if address is None:
        raise InvalidArgumentError(
            "the URL has no valid host and port; in a password, write / as %2F, ? as %3F and # as %23"
        )
    try:
        authorization = basic_authorization(userinfo) if userinfo else None
        return Target(address, _escape(_STRAY_PERCENT.sub("%25", path)) or "/", _escape(query), authorization)
    except UnicodeError:
        pass  # it holds the text, so it must not become the context of another error
    raise InvalidArgumentError("the URL is not valid Unicode")


def follow(origin: Target, location: str) -> Target:
    """Where a Location header leads. Its query, which may be signed, is kept byte for byte."""
    location = _escape(location.encode("latin-1")).partition("#")[0]
    if absolute := _ABSOLUTE.fullmatch(location):
        scheme = absolute[1][:-1] if absolute[1] else origin.address.scheme
        if _split(scheme, absolute[2])[1] is None:
            raise Error("the server redirects to something that is not an http or https URL")
        return parse_target(scheme, absolute[2])
    path, mark, query = location.partition("?")
    if not path.startswith("/"):
        path = urljoin(f"http://host{origin.path}", f"./{path}").removeprefix("http://host") if path else origin.path
    return Target(origin.address, path, mark + query, origin.authorization)


def without_secrets(scheme: str, rest: str) -> str:
    """All that follows "scheme://", less the userinfo, query and fragment."""
    _, address, _, _ = _split(scheme, rest)
    if address is None:  # there is no telling where a password or a query ends
        return "***" if re.search(r"[@?#]", rest) else rest
    _, host, path, query = _parts(rest)
    return host + path + ("?***" if query else "")


def _parts(rest: str) -> tuple[str, ...]:
    match = _PARTS.match(rest.rstrip())
    assert match, "every part is optional"
    return match.groups("")


def _split(scheme: str, rest: str) -> tuple[str, Address | None, str, str]:
    userinfo, authority, path, query = _parts(rest)
    cut = "@" in rest and _CUT_PASSWORD.match(rest)
    return userinfo, None if cut else parse_address(scheme, authority), path, query


def _escape(text: str | bytes) -> str:
    return quote(text.encode(errors="surrogateescape") if isinstance(text, str) else text, safe=_SENT_AS_THEY_ARE)
