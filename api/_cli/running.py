"""Running a command in place of this process, or as a child whose metrics are summed up."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from warmfs import _tally
from warmfs.core.errors import Error, cause_of
from warmfs.core.redaction import shown_uri
from warmfs.registry.settings.sources import STATS_VARIABLE

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run(command: Sequence[str], environment: Mapping[str, str], stats: bool) -> NoReturn:
    if stats:
        with tempfile.TemporaryDirectory(prefix="warmfs-stats-", ignore_cleanup_errors=True) as folder:
            status = _supervise(command, {**environment, STATS_VARIABLE: folder})
            print(_tally.total(folder), file=sys.stderr, flush=True)
    elif sys.platform == "win32":
        status = _supervise(command, environment)
    else:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which the command would inherit
            signal.signal(number, signal.SIG_DFL)
        with _starting(command):
            os.execvpe(command[0], list(command), environment)
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


@contextlib.contextmanager
def _starting(command: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name, equals, _ = command[0].partition("=")
        raise Error(f"cannot run {shown_uri(name)}{equals and '=***'}: {cause_of(error)}") from None


def _supervise(command: Sequence[str], environment: Mapping[str, str]) -> int:
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, _: object = None) -> None:
        if not children:
            early.append(number)
        elif not (signal.Signals(number).name in ("SIGINT", "SIGQUIT") and _in_foreground()):
            children[0].send_signal(number)

    for each in signal.Signals:
        if each.name in _PASSED_ON and signal.getsignal(each) != signal.SIG_IGN:  # as under nohup
            signal.signal(each, pass_on)
    with _starting(command):
        children.append(subprocess.Popen(command, env=environment, close_fds=False))
    for number in early:
        children[0].send_signal(number)
    return children[0].wait()


def _in_foreground() -> bool:
    """Whether the terminal sends Ctrl-C to the child itself, which must not get it twice."""
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
