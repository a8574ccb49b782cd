"""Finding server programs, and running them on loopback for the length of a block."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time

import pytest

START_TIMEOUT = 60


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def need_program(name):
    """The program's path. Without it the test is skipped, or fails under CI=true."""
    if path := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return path
    reason = f"the program {name} is not installed"
    if os.environ.get("CI", "").strip().lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextlib.contextmanager
def running(command, port, env=None):
    """Starts a server, with `env` added to the environment, and gives its process once it listens on `port`."""
    command = [str(part) for part in command]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, env=os.environ | (env or {}), stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT
        )
        try:
            deadline = time.monotonic() + START_TIMEOUT
            while not _listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log.read().decode(errors='replace')}", pytrace=False)
                time.sleep(0.02)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition):
    """For what another process does in its own time."""
    deadline = time.monotonic() + START_TIMEOUT / 3
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
