"""What a web server is told about who is asking, besides the user's headers: `.netrc` logins and its own cookies."""

import base64
import contextlib
import email.message
import http.cookiejar
import io
import logging
import netrc
import os
import types
import urllib.request
from pathlib import Path
from typing import Any

from warmfs.core.errors import cause_of
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.fs_plugins._transport.memo import Memo
from warmfs.fs_plugins._transport.routes import Address
from warmfs.fs_plugins.http.urls import Target

log = logging.getLogger("warmfs")

_MAX_NETRC = 2**20
_MOST_COOKIES = 50  # of one host; with the next limit, the least that RFC 6265 asks of a client
_MAX_COOKIE = 4096
_MOST_HOSTS = 64


def netrc_logins() -> dict[str, str]:
    """The Authorization header for each host that the file names.

    The `default` entry is left out, since it would go to any host. A file that cannot be used is only logged,
    since most URLs need no login.
    """
    path = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_NETRC + 1)
        if len(text) > _MAX_NETRC:
            raise OSError("it is longer than the limit of 1 MiB")
        parsed: Any = netrc.netrc(os.devnull)
        parsed._parse(path, io.StringIO(text), False)  # the constructor opens the file itself, and chokes on a BOM
    except FileNotFoundError:
        return {}
    except (OSError, UnicodeError, netrc.NetrcParseError) as error:
        # The parser's and the decoder's messages quote the file, which holds passwords.
        cause = cause_of(error) if isinstance(error, OSError) else "it is not a netrc file in UTF-8"
        log.warning("no login is taken from %s: %s", path, cause)
        return {}
    return {
        host.lower(): "Basic " + base64.b64encode(f"{login or account}:{password}".encode()).decode()
        for host, (login, account, password) in parsed.hosts.items()
        if host != "default"
    }


class Cookies:
    """A cookie goes back only to the host and port that set it, whatever domain it names. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = Mutex()  # around the jars' own locks, which have no way out of a stall
        self._jars = Memo[tuple[str, int], http.cookiejar.CookieJar](_MOST_HOSTS)

    def header_for(self, target: Target) -> str | None:
        if (jar := self._jars.get(_site(target.address))) is None:
            return None
        request = urllib.request.Request(target.url)
        with contextlib.suppress(StalledError):
            self._lock.run(jar.add_cookie_header, request)
        return request.get_header("Cookie")

    def keep(self, target: Target, lines: list[str]) -> None:
        """Takes the values of a reply's Set-Cookie headers."""
        headers = email.message.Message()
        for line in lines[:_MOST_COOKIES]:
            if len(line) <= _MAX_COOKIE and line.isascii() and line.isprintable():
                headers["Set-Cookie"] = line
        with contextlib.suppress(StalledError):
            self._lock.run(self._add, target, types.SimpleNamespace(info=lambda: headers))

    def _add(self, target: Target, response: Any) -> None:
        site = _site(target.address)
        jar = self._jars.get(site)
        if jar is None or len(jar) > _MOST_COOKIES:
            jar = self._jars.put(site, http.cookiejar.CookieJar())
        jar.extract_cookies(response, urllib.request.Request(target.url))


def _site(address: Address) -> tuple[str, int]:
    return address.host, 0 if address.port in (80, 443) else address.port
