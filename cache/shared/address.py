"""Reading the URL of the shared tier. It is a secret, so no message quotes it."""

import os
import ssl
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from warmfs.core.errors import InvalidArgumentError, cause_of
from warmfs.core.process import forking

_USES_TLS = {"valkey": False, "redis": False, "valkeys": True, "rediss": True}
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")  # named as in Valkey's client library
_DEFAULT_PORT = 6379


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    database: int
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None


def parse_address(url: str) -> Address:
    try:
        return _parse(url.strip())
    except ValueError as error:
        raise InvalidArgumentError(f"option 'shared_cache' cannot be used: {error}") from None


def _parse(url: str) -> Address:
    scheme, separator, _ = url.partition("://")
    if not separator or (uses_tls := _USES_TLS.get(scheme.lower())) is None:
        raise ValueError("it must start with valkey:// or redis://, or for TLS with valkeys:// or rediss://")
    try:
        parts = urlsplit(url)
        host, port, database = parts.hostname, parts.port, int(parts.path.strip("/") or 0)
    except ValueError:  # its message would quote the text
        host = None
    if not host or port == 0 or database < 0 or "#" in url or "@" in parts.query or {",", " "} & set(host):
        raise ValueError(
            "expected valkey://[USER:PASSWORD@]HOST[:PORT][/DATABASE], with one host even for a cluster, "
            "and with any / ? # [ or ] of the password percent-encoded"
        )
    if parts.username and parts.password is None:
        raise ValueError("a colon must stand before the password, as in valkey://:PASSWORD@HOST")
    files = {name.strip().lower(): value for name, value in parse_qsl(parts.query.replace("+", "%2B"), True)}
    if files.keys() - set(_FILES):
        raise ValueError(f"its only parameters are {', '.join(_FILES)}")
    if files and not uses_tls:
        raise ValueError("it names certificates, and so must start with valkeys:// or rediss://")
    tls = forking.delaying_forks(lambda: _tls_context(files)) if uses_tls else None
    username, password = (unquote(text) if text else None for text in (parts.username, parts.password))
    return Address(host, port or _DEFAULT_PORT, database, username, password, tls)


def _tls_context(files: dict[str, str]) -> ssl.SSLContext:
    authorities, certificate, key = (os.path.expanduser(files.get(name, "").strip()) or None for name in _FILES)
    if key and not certificate:
        raise ValueError("ssl_keyfile needs ssl_certfile")
    name = "ssl_ca_certs"
    try:
        context = ssl.create_default_context(cafile=authorities)
        if certificate:
            name = "ssl_certfile or ssl_keyfile"
            context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
    except OSError as error:
        raise ValueError(f"its {name} cannot be loaded: {cause_of(error)}") from None
    return context
