"""Runs an example in a folder of its own, with one S3 endpoint and no way beyond loopback."""

import os
import subprocess
import sysconfig
from pathlib import Path


def run_in_sandbox(command, folder, endpoint, **variables):
    refused = folder / "refused-hosts"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "HF_"))} | {
        "AWS_ENDPOINT_URL": endpoint,
        "DOCS_REFUSED_HOSTS": str(refused),
        # Not HF_HUB_OFFLINE, with which `datasets` refuses to download from any URL.
        "HF_ENDPOINT": "http://127.0.0.1:1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "HOME": str(folder),
        # For clients written in C++ or Rust, which the Python hook cannot see.
        **dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:1"),
        "no_proxy": "127.0.0.1,localhost",
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "PYTHONPATH": str(Path(__file__).parent / "site"),
    }
    result = subprocess.run(
        command,
        cwd=folder,
        env=environment | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=100,
    )
    assert not refused.exists(), f"an example tried to reach {refused.read_text()}"
    return result
