"""The commands that stay in the foreground until they are told to stop."""

import contextlib
import logging
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator

from warmfs._cli.output import show_error
from warmfs._internals import ClientInternals
from warmfs.core.errors import printable


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # a closed pipe must not keep a request from being answered
            show_error(self.format(record))


@contextlib.contextmanager
def _until_stopped() -> Iterator[None]:
    """A signal is the ordinary way to end, and warnings cannot wait for the end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with it ignored
    logging.getLogger("warmfs").addHandler(_Lines(logging.WARNING))
    with warnings.catch_warnings(), contextlib.suppress(KeyboardInterrupt):
        warnings.showwarning = lambda message, *_, **__: show_error(str(message))
        yield


def serve(internals: ClientInternals, uris: tuple[str, ...], host: str, port: int) -> None:
    with _until_stopped(), internals.client.serve(*uris, host=host, port=port) as endpoint:
        for name, uri in internals.served_by(endpoint).items():
            print(printable(f"# s3://{name} is {uri}"))
        sys.stdout.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in endpoint.environment.items())
        sys.stdout.flush()
        threading.Event().wait()


def mount(internals: ClientInternals, uri: str, folder: str) -> None:
    shown = internals.locate(uri).shown
    with _until_stopped():
        internals.mount(uri, folder, lambda: print(printable(f"{shown} is mounted on {folder}"), flush=True))
