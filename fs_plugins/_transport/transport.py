"""The one HTTP transport, for every plugin that speaks HTTP. `replies` interprets what it returns."""

import os
import re
from collections.abc import Mapping

from warmfs.core.errors import InvalidArgumentError
from warmfs.fs_plugins._transport.cleaning import trimmed
from warmfs.fs_plugins._transport.connections import Connection
from warmfs.fs_plugins._transport.memo import Memo
from warmfs.fs_plugins._transport.pool import Pool
from warmfs.fs_plugins._transport.response import Response
from warmfs.fs_plugins._transport.routes import Proxies, Route, Trust, parse_address
from warmfs.fs_plugins._transport.sharing import per_client
from warmfs.registry.retry import Context

__all__ = ["Response", "Transport"]

_URL = re.compile(r"([A-Za-z]+://[^/?#]*)([!-~]*)")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NOT_IN_VALUE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_DEFAULT_HEADERS = {"user-agent": "User-Agent: warmfs", "accept-encoding": "Accept-Encoding: identity"}


class Transport:
    """Sends requests over the client's shared connections. Any thread may call it, holding a connection slot.

    Variables are read once, here. No message holds a URL's userinfo, path or query, or a header's value.
    """

    def __init__(self, context: Context, *, ca_bundle: str | None = None, verify: bool = True) -> None:
        self._context = context
        extra = trimmed(os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"))
        self._trust = Trust(os.path.expanduser(ca_bundle), None, verify) if ca_bundle else Trust(None, extra, verify)
        self._pool = per_client(context, "pool", lambda: Pool(context.connections))
        self._proxies = Proxies()
        self._routes = Memo[str, Route]()
        self._token = object()  # marks its connections without keeping it alive
        self._closed = False

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | bytearray | memoryview | None = None,
        *,
        timeout: float | None = None,
    ) -> Response:
        """One attempt, with no retry, redirect or decoding. The path and query go out byte for byte.

        Host, Content-Length, User-Agent and `Accept-Encoding: identity` are added unless given. `timeout` is for
        silence, and defaults to the context's. What is worth another try is raised as UnavailableError,
        ConnectionError or TimeoutError.
        """
        if not (match := _URL.fullmatch(url)):
            raise InvalidArgumentError("a URL must be absolute, with spaces and other special characters escaped")
        route = self._routes.get(match[1]) or self._find_route(match[1])
        payload = None if body is None else memoryview(body).cast("B")
        head = _request_head(method, route, match[2], headers, payload)
        timeout = self._context.timeout if timeout is None else timeout

        # The server may have closed an idle connection. Most requests can simply find out, and go again.
        while (idle := self._pool.take_idle(route)) and method not in ("GET", "HEAD") and not idle.is_quiet():
            idle.close()
        if idle:
            try:
                response = self._exchange(idle, method, head, payload, timeout)
            except ConnectionError:
                is_conditional = "if-match" in headers or "if-none-match" in headers
                if method in ("POST", "PATCH") or (method == "PUT" and is_conditional):
                    # It may have taken effect, and a second one would then be refused as if it had not.
                    raise
            else:
                if response.status != 408:  # some servers' farewell to an idle connection
                    return response
                idle.close()
        return self._exchange(self._pool.connect(route, timeout), method, head, payload, timeout)

    def close(self) -> None:
        """Closes idle connections now, and those in use when their responses close."""
        self._closed = True
        self._pool.close_idle(self._token)

    def _find_route(self, origin: str) -> Route:
        address = parse_address(*origin.split("://", 1))
        if address is None:
            raise InvalidArgumentError("a URL must start with http:// or https://, and a valid host and port")
        return self._routes.put(origin, Route(address, self._proxies.choose(address), self._trust))

    def _exchange(
        self, connection: Connection, method: str, head: bytes, body: memoryview | None, timeout: float
    ) -> Response:
        connection.user, connection.timeout = self._token, timeout
        try:
            try:
                connection.send(head, body)
            except ConnectionError:
                if not body:
                    raise
                # A server that refuses an upload may say why and hang up before it has all of it.
                response = Response(connection, method, self._release)
                if response.status < 300:
                    raise
                response.forbid_reuse()
                return response
            return Response(connection, method, self._release)
        except BaseException:
            connection.close()
            raise

    def _release(self, connection: Connection) -> None:
        self._pool.give_back(connection)
        if self._closed:
            self._pool.close_idle(self._token)


def check_header(name: str, value: str) -> None:
    """InvalidArgumentError unless the pair can be sent as exactly one header."""
    if not _HEADER_NAME.fullmatch(name):  # not shown: it may be a whole header, with its secret
        raise InvalidArgumentError("a header's name is empty or holds a space, colon or other forbidden character")
    if not value.isprintable() and _NOT_IN_VALUE.search(value):
        raise InvalidArgumentError(f"the value of the header {name} holds a line break or other control character")


def clean_headers(given: Mapping[str, str] | None, *, content_type: str | None = None) -> dict[str, str]:
    """Headers from the options, trimmed and checked, with names as typed. `content_type` comes last, so it wins."""
    headers = {name.strip(): value.strip() for name, value in (given or {}).items()}
    if content_type := trimmed(content_type):
        headers.pop("content-type", None)
        headers["content-type"] = content_type
    for name, value in headers.items():
        check_header(name, value)
    return headers


def _request_head(method: str, route: Route, target: str, headers: Mapping[str, str], body: memoryview | None) -> bytes:
    address, proxy = route.address, route.proxy
    fields = {"host": f"Host: {address.authority}", **_DEFAULT_HEADERS}
    if not target.startswith("/"):
        target = "/" + target
    if proxy and address.scheme == "http":  # https goes through a tunnel, where the proxy sees no request
        target = f"http://{address.authority}{target}"
        if proxy.authorization:
            fields["proxy-authorization"] = f"Proxy-Authorization: {proxy.authorization}"
    if body is not None or method in ("PUT", "POST", "PATCH"):
        fields["content-length"] = f"Content-Length: {len(body or b'')}"
    if not (all(headers) and _HEADER_NAME.fullmatch("".join(headers)) and "".join(headers.values()).isprintable()):
        for name, value in headers.items():
            check_header(name, value)
    fields.update(zip(map(str.lower, headers), map(": ".join, headers.items()), strict=True))
    return "\r\n".join([f"{method} {target} HTTP/1.1", *fields.values(), "\r\n"]).encode()
