"""Loaded by every Python process that an example starts: refuses and records any address beyond loopback."""

import os
import sys

LOCAL = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")  # the last two are looked up in order to listen


def keep_to_loopback(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in LOCAL:
        with open(os.environ["DOCS_REFUSED_HOSTS"], "a") as record:  # the example may swallow the error
            print(host, file=record)
        raise PermissionError(f"an example may not reach {host}")


sys.addaudithook(keep_to_loopback)

if os.environ.get("DOCS_NO_HEDGES"):  # a busy machine makes replies late, and their hedges would blur request counts
    from warmfs.cache.fetch import hedging

    assert hedging._MOST_HEDGES
    hedging._MOST_HEDGES = 0
