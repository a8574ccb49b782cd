"""Giving one spelling to what users type in a store's options. No message quotes a value, which may be secret."""

import contextlib
import re
from urllib.parse import urlsplit

from warmfs.core.errors import InvalidArgumentError

VISIBLE = re.compile(r"[!-~]*")


def trimmed(text: str | None) -> str:
    return (text or "").strip()


def clean_endpoint(text: str, what: str) -> str:
    """The URL without a default port or a final slash. `what` names it in the message."""
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        default_port = {"http": 80, "https": 443}.get(url.scheme)
        if default_port and url.hostname and VISIBLE.fullmatch(text) and not re.search(r"[@?#]", text):
            host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
            port = "" if url.port in (None, default_port) else f":{url.port}"
            return f"{url.scheme}://{host}{port}{url.path.rstrip('/')}"
    raise InvalidArgumentError(
        f"{what} must be http://HOST[:PORT] or https://HOST[:PORT], with no user, password or query"
    )
