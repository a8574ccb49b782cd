"""Where a URL's requests go: its host and port, and the proxy that the environment names for them."""

import base64
import contextlib
import ipaddress
import re
import urllib.request
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from warmfs.core.errors import InvalidArgumentError, UnsupportedError
from warmfs.core.process import forking

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST_AND_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([^\x00-\x20\x7f/\\?#@:\[\]%]+))(?::([0-9]{0,5}))?")


class Address(NamedTuple):
    scheme: str
    host: str  # in ASCII and lower case; an IPv6 address has no brackets
    port: int

    @property
    def authority(self) -> str:
        """As the Host header gives it."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"


class Proxy(NamedTuple):
    address: Address
    authorization: str | None

    def __repr__(self) -> str:
        return f"Proxy({self.address})"


class Trust(NamedTuple):
    """Whose certificates are accepted: those that `ca_bundle` vouches for or, without one, the usual authorities."""

    ca_bundle: str | None = None
    extra_bundle: str | None = None  # beside the usual authorities
    verifies: bool = True


class Route(NamedTuple):
    """Requests with equal routes may share a connection."""

    address: Address
    proxy: Proxy | None
    trust: Trust

    @property
    def peer(self) -> str:
        """The other end, for messages."""
        return self.address.authority + (f" (through the proxy {self.proxy.address.authority})" if self.proxy else "")


def parse_address(scheme: str, authority: str) -> Address | None:
    """None unless the scheme is http or https, and `authority` is a host with or without a port."""
    scheme, match = scheme.lower(), _HOST_AND_PORT.fullmatch(authority)
    if scheme not in _DEFAULT_PORTS or not match:
        return None
    host = match[1] or match[2]
    try:
        encoded = host.encode("idna") if host.isascii() else forking.delaying_forks(lambda: _punycode(host))
    except UnicodeError:
        return None
    port = int(match[3] or _DEFAULT_PORTS[scheme])
    return Address(scheme, encoded.decode().lower(), port) if 0 < port < 2**16 else None


def _punycode(host: str) -> bytes:
    """The standard library's codec follows IDNA 2003, by which "straße" is the other host "strasse"."""
    import idna  # its tables are large, and few hosts need them

    return idna.encode(host, uts46=True)


def basic_authorization(userinfo: str) -> str:
    """The header value for a URL's "user:password"."""
    user, _, password = userinfo.encode(errors="surrogateescape").partition(b":")
    return "Basic " + base64.b64encode(unquote_to_bytes(user) + b":" + unquote_to_bytes(password)).decode()


class Proxies:
    """HTTP_PROXY, HTTPS_PROXY and NO_PROXY, as they were when this was made."""

    def __init__(self) -> None:
        # Not `getproxies`: its look at the system's settings crashes a forked child on macOS.
        self._settings = {name: text.strip() for name, text in urllib.request.getproxies_environment().items()}

    def choose(self, address: Address) -> Proxy | None:
        setting = self._settings.get(address.scheme)
        if not setting or self._is_exempt(address):
            return None
        variable = f"{address.scheme.upper()}_PROXY"
        scheme, rest = setting.split("://", 1) if "://" in setting else ("http", setting)
        if scheme.lower() not in _DEFAULT_PORTS:
            raise UnsupportedError(f"{variable} must name an http:// or https:// proxy")
        userinfo, _, authority = rest.rpartition("@")
        proxy = parse_address(scheme, authority.partition("/")[0])
        if proxy is None:
            raise InvalidArgumentError(f"{variable} has no valid host and port; write it as http://HOST:PORT")
        return Proxy(proxy, basic_authorization(userinfo) if userinfo else None)

    def _is_exempt(self, address: Address) -> bool:
        for entry in self._settings.get("no", "").lower().replace(",", " ").split():
            name = re.sub(r"[\[\]]", "", entry).lstrip("*.")
            if entry == "*" or any(f".{address.host}{port}".endswith(f".{name}") for port in ("", f":{address.port}")):
                return True
            with contextlib.suppress(ValueError):
                if ipaddress.ip_address(address.host) in ipaddress.ip_network(name, strict=False):
                    return True
        return False
