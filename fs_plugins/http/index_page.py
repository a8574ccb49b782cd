"""The files and folders that a web server's index page links to."""

import contextlib
import html.parser
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from warmfs.core.errors import Error, PermissionDeniedError, UnsupportedError
from warmfs.core.file_info import FOLDER, FileInfo
from warmfs.fs_plugins._transport.replies import status_error
from warmfs.fs_plugins._transport.response import Response
from warmfs.fs_plugins.http.urls import Target, follow

_MAX_PAGE = 32 * 2**20
_GENERATED = re.compile(rb"<title>\s*(Index of|Directory listing for) ", re.I)
_FILE = FileInfo(size=None)


class IndexPage(NamedTuple):
    entries: dict[str, FileInfo]
    is_generated: bool  # by the server, so that it names all that the folder holds


class _IndexForbiddenError(UnsupportedError, PermissionDeniedError):
    """A 403 for a folder is also how nginx and Apache say that they make no index pages."""


def read_index(response: Response, asked: Target, found_at: Target) -> IndexPage:
    if response.status == 403:
        raise _IndexForbiddenError("the server gives no index page for this folder (HTTP 403)")
    if response.status != 200:
        raise status_error(response.status, headers=response.headers)
    if "html" not in response.headers.get("content-type", "").lower():
        raise UnsupportedError("the server answers for this folder with something other than an HTML page")
    folder = found_at._replace(path=found_at.path.rpartition("/")[0] + "/", query="")
    if folder.path not in (asked.path, found_at.path):  # d/index.html will do, and so will another folder
        raise Error("the server redirects the folder to a page that is not its index, such as a login form")
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise UnsupportedError("the server sends its index page compressed, though it was asked not to")
    page = response.read(_MAX_PAGE)
    return IndexPage(_entries_in(page, folder, asked), _GENERATED.search(page) is not None)


class _Links(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link.strip())


def _entries_in(page: bytes, *folders: Target) -> dict[str, FileInfo]:
    """`folders` are where the page was found, and any other address of it.

    A link counts if it leads below the folder and has no query, as those that sort the page have.
    """
    links, entries = _Links(), {}
    links.feed(page.decode(errors="surrogateescape"))
    for link in links.found:
        scheme, colon, _ = link.partition("/")[0].partition(":")
        if colon and scheme.lower() not in ("http", "https"):
            continue
        with contextlib.suppress(Error):
            target = follow(folders[0], link.encode(errors="surrogateescape").decode("latin-1"))
            for folder in folders:
                name, is_folder = _name_below(folder, target)
                if name and (is_folder or name not in entries):
                    entries[name] = FOLDER if is_folder else _FILE
    return entries


def _name_below(folder: Target, target: Target) -> tuple[str, bool]:
    above, segments = folder.path.rstrip("/").split("/"), target.path.split("/")
    below = segments[len(above) :]
    if target.address != folder.address or target.query or not below:
        return "", False
    # A server may resolve such a name, however it is escaped, to a file outside the folder.
    leaves = any(each in (".", "..") or "/" in each or ".." in each.split("\\") for each in map(unquote, below))
    if leaves or [*map(unquote, above)] != [*map(unquote, segments[: len(above)])]:
        return "", False
    return _readable(below[0]), len(below) > 1


def _readable(segment: str) -> str:
    """Only what would mean something else in a URL stays escaped, so that patterns match the names that people see."""
    try:
        name = unquote(segment, errors="strict")
    except UnicodeError:
        return segment
    return re.sub(r"[%?#\x00-\x1f\x7f]|\s\Z", lambda found: quote(found[0]), name)
