"""What a web server is told about who is asking, besides the user's headers: `.netrc` logins and its own cookies."""

import base64
import contextlib
import email.message
import encodings.utf_8_sig  # noqa: F401 (or the first use would import it, perhaps during a fork)
import http.cookiejar
import io
import logging
import netrc
import os
import re
import types
import urllib.request
import uuid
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

_Site = tuple[str | None, str, int]


def netrc_logins() -> dict[str, str]:
    """The Authorization header for each host that the file names.

    The `default` entry is left out, since it would go to any host. A file that cannot be used is only logged,
    since most URLs need no login.
    """
    path = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
    try:
        with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(_MAX_NETRC + 1)
        if len(text) > _MAX_NETRC:
            raise OSError("it is longer than the limit of 1 MiB")
        # After a blank line, the parser would take a comment for entries.
        text = re.sub(r"(?m)^[ \t]*#.*", "", text) + "\n\n"
        parsed: Any = netrc.netrc(os.devnull)
        parsed._parse(path, io.StringIO(text), False)  # the constructor opens the file itself, and chokes on a BOM
    except FileNotFoundError:
        return {}
    except (OSError, netrc.NetrcParseError) as error:
        # The parser's message quotes the file, which holds passwords.
        cause = cause_of(error) if isinstance(error, OSError) else f"it is not a netrc file near line {error.lineno}"
        log.warning("no login is taken from %s: %s", path, cause)
        return {}
    return {
        host.lower(): "Basic "
        + base64.b64encode(f"{login or account}:{password}".encode(errors="surrogateescape")).decode()
        for host, (login, account, password) in parsed.hosts.items()
        if host != "default"
    }


class Cookies:
    """A cookie goes back only to the host and port that set it, whatever domain it names. Any thread may call it.

    `user` is the login in the URL that was asked for. Each has its own cookies, since one can stand for a login.
    """

    def __init__(self) -> None:
        self._lock = Mutex()  # around the jars' own locks, which have no way out of a stall
        self._jars = Memo[_Site, http.cookiejar.CookieJar](_MOST_HOSTS)
        self.mark = ""  # once there are cookies, it is like that of no other jar

    def header_for(self, user: str | None, target: Target, given: str | None) -> str | None:
        """`given` is the user's own Cookie header. A cookie from the server takes its namesake's place."""
        if (jar := self._jars.get(_site(user, target.address))) is None:
            return given
        request = urllib.request.Request(target.url)
        with contextlib.suppress(StalledError):
            self._lock.run(jar.add_cookie_header, request)
        kept = [each for each in request.get_header("Cookie", "").split("; ") if each]
        names = {each.partition("=")[0] for each in kept}
        own = [
            each for each in map(str.strip, (given or "").split(";")) if each and each.partition("=")[0] not in names
        ]
        return "; ".join(own + kept)

    def keep(self, user: str | None, target: Target, lines: list[str]) -> None:
        """Takes the values of a reply's Set-Cookie headers."""
        headers = email.message.Message()
        for line in lines[:_MOST_COOKIES]:
            if len(line) <= _MAX_COOKIE and line.isascii() and line.isprintable():
                headers["Set-Cookie"] = line
        with contextlib.suppress(StalledError):
            self._lock.run(self._add, _site(user, target.address), target, types.SimpleNamespace(info=lambda: headers))

    def _add(self, site: _Site, target: Target, response: Any) -> None:
        self.mark = self.mark or uuid.uuid4().hex
        jar = self._jars.get(site)
        if jar is None or len(jar) > _MOST_COOKIES:
            jar = self._jars.put(site, http.cookiejar.CookieJar())
        jar.extract_cookies(response, urllib.request.Request(target.url))


def _site(user: str | None, address: Address) -> _Site:
    return user, address.host, 0 if address.port in (80, 443) else address.port
