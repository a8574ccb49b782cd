"""What replies have in common: XML, dates and entity tags."""

import hashlib
import re

from aiohttp import web

from warmfs.core.file_info import FileInfo, is_unmarked

_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
_NOT_PLAIN = re.compile(r"[&<>\"\x00-\x1f\x7f-\x9f\u2028\ufffe\uffff]")
_PLAIN_TAG = re.compile(r"[A-Za-z0-9._-]{1,128}")
_LATEST_TIME = 253402300799  # the end of the year 9999


def element(name: str, text: object) -> str:
    escaped = _NOT_PLAIN.sub(lambda found: f"&#{ord(found[0])};", str(text))
    return f"<{name}>{escaped}</{name}>"


def document(root: str, content: str, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    space = "" if root == "Error" else f' xmlns="{_NAMESPACE}"'
    body = f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}{space}>{content}</{root}>'.encode(errors="replace")
    return web.Response(status=status, body=body, content_type="application/xml", headers=headers)


def etag_of(info: FileInfo) -> str | None:
    """The store's own if it fits. Another ends as a multipart object's does, so that it is not taken for an MD5.

    None if nothing would show a change.
    """
    if is_unmarked(info):
        return None
    mark = info.version or info.validator or (info.mtime, info.size)
    if isinstance(mark, str) and _PLAIN_TAG.fullmatch(mark):
        return f'"{mark}"'
    return f'"{hashlib.sha256(ascii(mark).encode()).hexdigest()[:32]}-1"'


def time_of(info: FileInfo) -> int:
    return min(max(int(info.mtime or 0), 0), _LATEST_TIME)
