"""Mounting and unmounting, which fusermount3 does for any user."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator

from warmfs.core.errors import FailedPreconditionError, UnsupportedError

_OPTIONS = "ro,nosuid,nodev,fsname=warmfs,subtype=warmfs"


@contextlib.contextmanager
def attached(folder: str) -> Iterator[int]:
    """The descriptor on which the kernel asks about the folder. It is left open, since threads may be reading it."""
    if sys.platform != "linux":
        raise UnsupportedError("mounting needs Linux; on other systems, use `warmfs serve`")
    if not (program := shutil.which("fusermount3") or shutil.which("fusermount")):
        raise UnsupportedError("mounting needs FUSE; install the package fuse3, as with `apt-get install fuse3`")
    device = None
    try:
        device = _mount(program, folder)
        yield device
    finally:
        if device is not None:  # lazily, since a program may still have a file open
            subprocess.run([program, "-u", "-q", "-z", "--", folder], check=False, capture_output=True)


def _mount(program: str, folder: str) -> int:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            result = subprocess.run(
                [program, "-o", _OPTIONS, "--", folder],
                env={**os.environ, "_FUSE_COMMFD": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        _, devices, _, _ = socket.recv_fds(ours, 1, 1)
    if not devices:
        cause = " ".join(result.stderr.split())
        raise FailedPreconditionError(f"the system does not allow this mount ({cause}); a container needs /dev/fuse")
    os.set_inheritable(devices[0], False)
    return devices[0]
