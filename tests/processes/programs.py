"""Runs a short program in a fresh interpreter, where a hang or a crash harms no other test."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

from tests.servers.fake_store import pattern

BLOCK = 2**16
DATA = pattern(32 * BLOCK)

_PRELUDE = f"""
import faulthandler, gc, os, random, signal, sys, threading, time, traceback
import warmfs

faulthandler.register(signal.SIGUSR1)
signal.alarm(60)  # so that a hung program does not outlive a test run that is killed
BLOCK, DATA = {BLOCK}, random.Random(0).randbytes({len(DATA)})

def background(action, *arguments):
    thread = threading.Thread(target=action, args=arguments, daemon=True)
    thread.start()
    return thread

def fork(action):
    if pid := os.fork():
        return pid
    signal.alarm(60)
    try:
        action()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)

def join(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)
"""

MEASURING = """
        import resource
        from tests.servers.fake_store import FakeStore

        MIB = 2**20

        def mib(name):
            return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name)) // 1024
"""


@contextlib.contextmanager
def started(program, **values):
    """The running program, with `values` as its globals. Leaving the block ends it and its children."""
    source = "\n".join([_PRELUDE, *(f"{name} = {value!r}" for name, value in values.items()), textwrap.dedent(program)])
    command = [sys.executable, "-W", "ignore:This process:DeprecationWarning", "-c", source]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def finish(process, seconds=45):
    """What the program printed. It must succeed in time, with nothing on stderr."""
    try:
        output, errors = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGUSR1)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.3)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise AssertionError(f"still running after {seconds} s:\n{process.communicate()[1][-4000:]}") from None
    assert (process.returncode, errors) == (0, ""), errors
    return output.strip()


def run(program, **values):
    with started(program, **values) as process:
        return finish(process)
