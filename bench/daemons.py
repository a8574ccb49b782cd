"""Programs that the measured process starts, and that end with its group: mounts, the endpoint, and Valkey."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import BUCKET

MOUNT_POINT = "mount"  # in TMPDIR
WARMFS = (sys.executable, "-m", "warmfs")

started: list[subprocess.Popen[str]] = []


def start(*command: object, **variables: str) -> subprocess.Popen[str]:
    if not shutil.which(str(command[0])):
        raise FileNotFoundError(f"{command[0]} is not installed")
    started.append(
        subprocess.Popen(list(map(str, command)), env=os.environ | variables, stdout=subprocess.PIPE, text=True)
    )
    return started[-1]


def mounted(command: Callable[[Path], subprocess.Popen[str]]) -> Callable[[str], Any]:
    (point := Path(os.environ["TMPDIR"], MOUNT_POINT)).mkdir()
    process = command(point)
    while not point.is_mount():
        if process.poll() is not None:
            raise OSError("the mount did not start")
        time.sleep(0.02)
    return lambda key: (point / key).open("rb")


def unmount(scratch: str) -> None:
    if MOUNT_POINT in os.listdir(scratch):
        subprocess.run(["fusermount3", "-uqz", Path(scratch, MOUNT_POINT)], check=False)


def warmfs_mount(point: Path) -> subprocess.Popen[str]:
    return start(*WARMFS, "mount", f"s3://{BUCKET}", point)


def rclone(point: Path) -> subprocess.Popen[str]:
    store = "--s3-provider=Other --s3-env-auth --s3-list-version=2 --use-server-modtime --no-checksum"
    tuning = "--vfs-read-chunk-streams=16 --vfs-read-chunk-size=4M --vfs-cache-mode=full"
    trust = os.environ.pop("AWS_CA_BUNDLE", None)  # rclone does not start with it set
    flags = [*store.split(), *tuning.split(), *([f"--ca-cert={trust}"] if trust else [])]
    endpoint = f"--s3-endpoint={os.environ['AWS_ENDPOINT_URL']}"
    return start("rclone", "mount", f":s3:{BUCKET}", point, "--read-only", "--log-level=ERROR", endpoint, *flags)


def s3fs_fuse(point: Path) -> subprocess.Popen[str]:
    store = f"ro,url={os.environ['AWS_ENDPOINT_URL']},use_path_request_style,listobjectsv2"
    tuning = "parallel_count=32,multipart_size=8,dbglevel=crit"
    trust = os.environ.get("AWS_CA_BUNDLE", "")
    return start("s3fs", BUCKET, point, "-f", "-o", f"{store},{tuning}", CURL_CA_BUNDLE=trust)


def valkey(*, is_dead: bool) -> str:
    """The URL of a new server, or of a port where there is none."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if not is_dead:
        output = start("valkey-server", "--bind", "127.0.0.1", "--port", port, "--save", "").stdout
        if not any("Ready to accept" in line for line in output or ()):
            raise OSError("Valkey did not start")
    return f"valkey://127.0.0.1:{port}"


def warmfs_endpoint() -> dict[str, str]:
    """The variables that it prints."""
    output, variables = start(*WARMFS, "serve", f"s3://{BUCKET}").stdout, dict[str, str]()
    assert output
    for line in output:
        variables.update([line.split()[1].split("=")] if line.startswith("export") else [])
        if "AWS_ALLOW_HTTP" in variables:
            return variables
    raise OSError("the endpoint did not start")
