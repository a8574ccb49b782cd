"""Mounting and unmounting, which fusermount3 does for any user."""

import contextlib
import os
import re
import select
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from warmfs.core.errors import FailedPreconditionError, UnsupportedError

_OPTIONS = "ro,nosuid,nodev,fsname=warmfs,subtype=warmfs"


class _Mount(NamedTuple):
    number: bytes
    kind: bytes


def require_free(folder: str) -> None:
    """A second mount would hide the first, which could then not be unmounted. It may also be a killed one's."""
    if (mount := _top_mount(folder)) and mount.kind == b"fuse.warmfs":
        raise FailedPreconditionError(f"{folder}: it is a warmfs mount already; end that with `fusermount3 -u`")


@contextlib.contextmanager
def attached(folder: str) -> Iterator[int]:
    """The descriptor on which the kernel asks about the folder. It is left open, since threads may be reading it."""
    if sys.platform != "linux":
        raise UnsupportedError("mounting needs Linux; on other systems, use `warmfs serve`")
    if not (program := shutil.which("fusermount3") or shutil.which("fusermount")):
        raise UnsupportedError("mounting needs FUSE; install the package fuse3, as with `apt-get install fuse3`")
    device = ours = None
    try:
        device = _mount(program, folder)
        ours = _top_mount(folder)
        yield device
    finally:
        # After an unmount from outside, whatever is on the folder now is someone else's.
        if device is not None and _is_connected(device) and ours in (None, _top_mount(folder)):
            # Lazily, since a program may still have a file open.
            subprocess.run([program, "-u", "-q", "-z", "--", folder], check=False, capture_output=True)


def _is_connected(device: int) -> bool:
    (poll := select.poll()).register(device, select.POLLERR)
    return not poll.poll(0)


def _top_mount(folder: str) -> _Mount | None:
    """It asks no filesystem, since a mount may not answer."""
    place, found = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % ord(match[0]), os.fsencode(folder)), None
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            if (fields := line.split(b" "))[4] == place:
                found = _Mount(fields[0], fields[fields.index(b"-") + 1])
    return found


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
