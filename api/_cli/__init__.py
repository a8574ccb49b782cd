"""The entry point of the `warmfs` command, which turns each outcome into a message and an exit status."""

import contextlib
import io
import os
import re
import signal
import sys
import warnings

import click

from warmfs._cli.commands import cli
from warmfs._cli.output import show_error
from warmfs.core.errors import Error, cause_of
from warmfs.core.redaction import shown_uri

__all__ = ["cli", "main"]

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_ENDING_SIGNALS = ("SIGTERM", "SIGHUP")


class _Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, so that unfinished files are removed."""


def _terminate(number: int, _: object) -> None:
    raise _Terminated(128 + number)


def _usage_message(error: click.UsageError) -> str:
    """click quotes what was typed, which may hold a secret."""
    message = re.sub(r"(?s)^Got unexpected extra argument.*", "Too many arguments.", error.format_message())
    message = re.sub(r"(?s)[\w+.-]+://.*(?=['\"])", lambda uri: shown_uri(uri[0]), message)
    message = re.sub(r"(?s)=.*(?=['\"])", "=***", message)
    return f"{message} See '{error.ctx.command_path if error.ctx else 'warmfs'} --help'."


def _invoke() -> None:
    # Not click's own `main`, which prints several lines for a usage error or Ctrl-C.
    with contextlib.suppress(click.exceptions.Exit), cli.make_context("warmfs", sys.argv[1:]) as context:
        cli.invoke(context)
    sys.stdout.flush()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in signal.Signals:
        if number.name in _ENDING_SIGNALS and signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
            signal.signal(number, _terminate)
    # Warnings wait for the end, so that a failure can be one line.
    with warnings.catch_warnings(record=True) as caught:
        try:
            _invoke()
        except _Terminated as terminated:
            _exit_without_flushing(terminated.args[0])
        except KeyboardInterrupt:
            _exit_without_flushing(_INTERRUPTED)
        except BrokenPipeError:
            _exit_without_flushing(_PIPE_CLOSED)
        except Exception as error:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            if isinstance(error, click.UsageError):
                show_error(_usage_message(error))
            else:
                notes = [str(each.message).removeprefix("warmfs: ") for each in caught[-1:]]
                show_error("; ".join([str(error) if isinstance(error, Error) else cause_of(error), *notes]))
            _exit_without_flushing(1)
    for each in caught:
        show_error(str(each.message))


def _exit_without_flushing(status: int) -> None:
    """Drops unwritten output, which Python would otherwise wait for or complain of."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
