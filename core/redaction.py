"""Showing a URI without its secrets."""

import re

_MAX_SHOWN = 200


def hide_credentials(path: str) -> str:
    """A URL's remainder without its user, password, query and fragment."""
    if bare_host := re.match(r"([^:@/?#]*(?::\d+)?)[?#]", path):  # any @ that follows is in the query
        return bare_host[1] + "?***"
    # A colon that starts no port starts a password, which may hold an unescaped slash.
    path = re.sub(r"^[^:@/\[]*:(?!\d*/)[^@]*@", "", path)
    authority, slash, rest = path.partition("/")
    if re.search(r"[?#].*@", authority, re.DOTALL):  # either side of that @ may be the secret
        return "***"
    head, *query = re.split(r"[?#]", authority.rpartition("@")[2] + slash + rest, maxsplit=1)
    return head + "?***" * len(query)


def shown_uri(text: str) -> str:
    """A URI, or what a user gave in place of one, short and safe enough for a message."""
    scheme, separator, path = text.partition("://")
    safe = scheme + separator + hide_credentials(path) if separator else hide_credentials(text)
    return safe if len(safe) <= _MAX_SHOWN else safe[:_MAX_SHOWN] + "..."
