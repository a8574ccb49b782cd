"""Opening a socket along a route. urllib3 does the tunnels, and the TLS if the proxy is https.

OpenSSL takes global locks, without the GIL, while it makes a context, loads certificates or shakes hands. A child that
was forked meanwhile would wait for them for ever, so those steps run in `forking.delaying_forks`.
"""

import encodings.idna  # noqa: F401 (or the first look-up would import it, perhaps during a fork)
import http.client
import logging
import os
import re
import socket
import ssl
import time
from typing import cast

import certifi
import urllib3.exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.util import Url, wait_for_read, wait_for_write

from warmfs.core.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
    cause_of,
    kind_of,
)
from warmfs.core.process import forking, signals
from warmfs.fs_plugins._transport.routes import Route, Trust

log = logging.getLogger("warmfs")


def make_tls_context(trust: Trust) -> ssl.SSLContext:
    return forking.delaying_forks(lambda: _load_tls_context(trust))


def _load_tls_context(trust: Trust) -> ssl.SSLContext:
    ca_bundle = trust.ca_bundle
    try:
        # urllib3's own function recurses for ever if gevent has patched `ssl` since urllib3 was imported.
        context = ssl.create_default_context(cafile=ca_bundle)
    except (OSError, ValueError) as error:
        # Left as it is, a missing bundle would pass for a missing remote file.
        message = f"option 'ca_bundle': cannot load PEM certificates from {ca_bundle!r}: {cause_of(error)}"
        raise InvalidArgumentError(message) from None
    if not ca_bundle:
        _add_authorities(context, trust.extra_bundle)
    if not trust.verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.hostname_checks_common_name = False
    context.options |= ssl.OP_NO_TICKET
    context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)  # or a cut would pass for the end of a body
    context.set_alpn_protocols(["http/1.1"])
    return context


def _add_authorities(context: ssl.SSLContext, bundle: str | None) -> None:
    """Those that the cloud SDKs trust: certifi's where the system has none, and REQUESTS_CA_BUNDLE's."""
    folder = ssl.get_default_verify_paths().capath  # OpenSSL reads it only when it needs a certificate
    if not context.cert_store_stats()["x509"] and not (folder and os.access(folder, os.R_OK) and os.listdir(folder)):
        context.load_verify_locations(certifi.where())
    if bundle:
        try:
            context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
        except OSError as error:  # it may be meant for another program, and the usual authorities may do
            log.warning("REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE names %r, which is not used: %s", bundle, cause_of(error))


def dial(route: Route, tls: ssl.SSLContext | None, timeout: float) -> socket.socket:
    """A connected socket. `tls` is needed if the host or the proxy is https."""
    connection = _unconnected(route, tls, timeout)
    unfinished = _Unfinished(connection)
    forking.watch(unfinished)
    try:
        if isinstance(connection, HTTPSConnection):
            forking.delaying_forks(connection.connect)
        elif route.proxy:
            connection.connect()
        else:
            _connect(connection, route.address.host, timeout)
        sock = cast(socket.socket, connection.sock)
        if tls and type(sock) is socket.socket:
            sock = _shake_hands(connection, tls, route.address.host, timeout)
        elif tls:
            sock.suppress_ragged_eofs = False  # type: ignore[attr-defined]  # urllib3's TLS, to an https proxy
        connection.sock = None
        return sock
    except (OSError, UnicodeError, http.client.HTTPException, urllib3.exceptions.HTTPError) as error:
        signals.pass_on(error)
        raise _explain(error, route) from None
    finally:
        connection.close()


class _Unfinished:
    """Closes a forked child's copy of a socket that no pool knows of yet."""

    def __init__(self, connection: HTTPConnection) -> None:
        self._connection = connection

    def after_fork(self) -> None:
        if self._connection.sock:
            self._connection.sock.close()


def _connect(connection: HTTPConnection, host: str, timeout: float) -> None:
    """Shares `timeout` among the host's addresses. urllib3 would give all of it to each, and a store may have eight."""
    deadline = time.monotonic() + timeout
    addresses = socket.getaddrinfo(host.strip("[]"), connection.port, type=socket.SOCK_STREAM)
    for tried, (family, kind, protocol, _, address) in enumerate(addresses):
        left = len(addresses) - tried
        try:
            connection.sock = sock = socket.socket(family, kind, protocol)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.settimeout(max(deadline - time.monotonic(), timeout / len(addresses)) / left)
            sock.connect(address)
        except OSError as error:
            signals.pass_on(error)
            connection.close()
            if left == 1:
                raise
        else:
            sock.settimeout(timeout)
            return


def _shake_hands(connection: HTTPConnection, tls: ssl.SSLContext, host: str, timeout: float) -> ssl.SSLSocket:
    """Step by step, so that forks wait for OpenSSL's work but not for the network."""
    plain, name = cast(socket.socket, connection.sock), host.rstrip(".")  # certificates omit a host's final dot
    plain.setblocking(False)
    connection.sock = sock = forking.delaying_forks(
        lambda: tls.wrap_socket(plain, server_hostname=name, do_handshake_on_connect=False, suppress_ragged_eofs=False)
    )
    while True:
        try:
            forking.delaying_forks(sock.do_handshake)
            return sock
        except ssl.SSLWantReadError:
            ready = wait_for_read(sock, timeout)
        except ssl.SSLWantWriteError:
            ready = wait_for_write(sock, timeout)
        if not ready:
            raise TimeoutError("timed out")


def _unconnected(route: Route, tls: ssl.SSLContext | None, timeout: float) -> HTTPConnection:
    address, proxy = route.address, route.proxy
    if proxy is None:
        return HTTPConnection(address.host, address.port, timeout=timeout)
    scheme, host, port = proxy.address
    if scheme == "http":
        connection = HTTPConnection(host, port, timeout=timeout)
    elif address.scheme == "http":
        connection = HTTPSConnection(host, port, timeout=timeout, ssl_context=tls)
    else:
        url, config = Url(scheme, host=host, port=port), ProxyConfig(tls, False, None, None)
        connection = HTTPSConnection(host, port, timeout=timeout, ssl_context=tls, proxy=url, proxy_config=config)
    if address.scheme == "https":
        headers = {"Proxy-Authorization": proxy.authorization} if proxy.authorization else {}
        connection.set_tunnel(address.host, address.port, headers, scheme)
    return connection


def _explain(error: BaseException, route: Route) -> Error:
    if isinstance(error, urllib3.exceptions.HTTPError):
        error = error.__cause__ or error
    if isinstance(error, ssl.SSLCertVerificationError):
        return FailedPreconditionError(
            f"the certificate of {route.peer} is not trusted: {error.verify_message.rstrip('.')}; "
            "for a private CA, set the option 'ca_bundle' to its PEM file"
        )
    if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return FailedPreconditionError(f"{route.peer} does not answer in TLS; it may need http:// for https://")
    if refusal := re.match(r"Tunnel connection failed: (40[137])", str(error)):
        return PermissionDeniedError(
            f"the tunnel to {route.peer} was refused with HTTP {refusal[1]}; check HTTPS_PROXY and its credentials"
        )
    kind = ResourceExhaustedError if kind_of(error) is ResourceExhaustedError else UnavailableError
    return kind(f"cannot connect to {route.peer}: {cause_of(error)}")
