"""The running server, as its owner sees it."""

import importlib
import ipaddress
import os
import secrets
import socket
import warnings
from collections.abc import Sequence
from typing import Self

from warmfs._locator import Locator
from warmfs._serve.signatures import REGION, Keys, presigned_query
from warmfs.core.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError, cause_of
from warmfs.core.process import forking
from warmfs.core.uri import UriLike


class Endpoint:
    """A read-only S3 server on a thread of this process. It runs until `close`, or the end of its `with` block."""

    def __init__(self, locate: Locator, uris: Sequence[UriLike], host: str, port: int) -> None:
        try:
            server = forking.delaying_forks(lambda: importlib.import_module("warmfs._serve.server"))
        except ImportError as error:
            raise UnsupportedError(f'serving needs {error.name}; run pip install "warmfs[serve]"') from None
        from warmfs._serve.buckets import buckets_for  # the server has loaded it; `import warmfs` must not

        self._locate, self._buckets = locate, buckets_for(locate, uris)
        self._keys = Keys(f"WARMFS{secrets.token_hex(7).upper()}", secrets.token_hex(20))
        self._socket, self._pid = _listen(host, port), os.getpid()
        try:
            self._authority = _authority_of(self._socket)
            self._server = server.Server(self._socket, self._buckets, self._keys)
        except BaseException:
            self._socket.close()
            raise

    @property
    def endpoint_url(self) -> str:
        return f"http://{self._authority}"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point a program at it. They hold its keys."""
        return {
            "AWS_ACCESS_KEY_ID": self._keys.access_key,
            "AWS_SECRET_ACCESS_KEY": self._keys.secret_key,
            "AWS_ENDPOINT_URL": self.endpoint_url,
            "AWS_ENDPOINT_URL_S3": self.endpoint_url,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",  # for polars, and others that are built on object_store
            "AWS_S3_ENDPOINT": self._authority,  # these three are GDAL's
            "AWS_HTTPS": "NO",
            "AWS_VIRTUAL_HOSTING": "FALSE",
        }

    def url(self, uri: UriLike) -> str:
        """A URL that reads one file with no keys, for 7 days or until the endpoint closes. It is a secret.

        `uri` is the file's own. InvalidArgumentError if it lies in none of the served folders.
        """
        file = self._locate(uri)
        for bucket in self._buckets.values():
            if key := bucket.key_of(file):
                return self.endpoint_url + presigned_query(self._keys, self._authority, f"/{bucket.name}/{key}")
        raise InvalidArgumentError(f"{file.remote.uri}: it is in no folder that is served", filename=file.remote.uri)

    def close(self) -> None:
        """Cuts the replies that are under way. In a forked child it does nothing."""
        if self._pid == os.getpid():
            self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<warmfs endpoint {self.endpoint_url}>"


def _listen(host: str, port: int) -> socket.socket:
    if not isinstance(port, int) or not 0 <= port < 2**16:
        raise InvalidArgumentError(f"port must be a number from 0 to 65535, not {port!r}")
    if not isinstance(host, str) or not (name := host.strip().strip("[]")):
        raise InvalidArgumentError('host must be an address, such as "127.0.0.1"')
    try:
        family, _, _, _, address = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except (OSError, UnicodeError) as error:
        raise FailedPreconditionError(f"cannot listen on {name} port {port}: {cause_of(error)}") from None


def _authority_of(listener: socket.socket) -> str:
    name, port, *_ = listener.getsockname()
    address = ipaddress.ip_address(name)
    if not address.is_loopback:
        message = f"serving on {name} in plain HTTP: whoever sees that traffic can read the files and repeat requests"
        warnings.warn(message, stacklevel=4)
    if address.is_unspecified:
        name = "::1" if address.version == 6 else "127.0.0.1"
    return f"[{name}]:{port}" if address.version == 6 else f"{name}:{port}"
