"""What `./scripts/test --store URI` runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_store.py"


def check(bucket, uri, **changes):
    options = {f"WARMFS_S3__{name.upper()}": value for name, value in (bucket.server.options | changes).items()}
    command = [sys.executable, SCRIPT, "--store", uri, "-p", "no:cacheprovider"]
    return subprocess.run(command, env=os.environ | options, capture_output=True, text=True)


@pytest.mark.slow
def test_minio_passes_and_is_left_as_it_was(minio_bucket):
    minio_bucket.put("scratch/mine", b"kept")
    result = check(minio_bucket, minio_bucket.uri("scratch/"))
    assert (result.returncode, " passed" in result.stdout) == (0, True), result.stdout + result.stderr
    assert (minio_bucket.keys(), minio_bucket.uploads()) == (["scratch/mine"], [])


def test_a_refusal_is_one_line(minio_bucket):
    result = check(minio_bucket, minio_bucket.uri("scratch"), secret_access_key="wrong")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "SignatureDoesNotMatch" in result.stderr
