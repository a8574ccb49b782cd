"""One run of one workload by one reader, with a new process, a new store and an empty cache folder."""

import multiprocessing
import os
import signal
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench import BUCKET, daemons, datasets
from bench.bucket import Bucket
from bench.datasets import WARM_UP
from bench.network import Conditions
from bench.operations import REHEARSAL
from bench.readers import REGION
from bench.session import Session
from bench.store import Store
from bench.workloads import Workload

INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LANG")
START_COUNTING = "start counting"

Outcome = dict[str, Any]  # seconds, cpu, checksum, memory, requests and bytes_sent; or else error


def run_trial(workload: Workload, reader: str, conditions: Conditions, *, seed: int, limit: float) -> Outcome:
    bucket = stock(workload.data)
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(prefix="warmfs-bench-") as scratch:
        ca_file = Path(scratch, "authority.pem")
        with Store(bucket, conditions, seed, ca_file) as store:
            variables = environment(store.url, scratch)
            if conditions.tls:
                variables["AWS_CA_BUNDLE"] = variables["SSL_CERT_FILE"] = str(ca_file)
            if workload.disk_cache:
                variables["WARMFS_CACHE_DIR"] = os.path.join(scratch, "cache")
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=measure, args=(workload, reader, variables, theirs))
            process.start()
            theirs.close()
            try:
                outcome = supervise(ours, store, limit)
            finally:
                with suppress(ProcessLookupError):  # it has not made its group yet, or has gone
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.join()
                ours.close()
                daemons.unmount(scratch)
    if "error" not in outcome and workload.check and (fault := workload.check(bucket, workload.data)):
        return {"error": fault}
    return outcome


def stock(data: datasets.Dataset | datasets.Tree) -> Bucket:
    WARM_UP.ensure()
    if isinstance(data, datasets.Tree):
        return Bucket(datasets.ROOT / BUCKET, [*data.inside(), *data.neighbours(), *REHEARSAL.inside()])
    listed = [WARM_UP.path]
    for each in {data, datasets.TABLE_REHEARSAL}:
        each.ensure()
        listed += [each.path, *each.path.rglob("*")]
    return Bucket(datasets.ROOT / BUCKET, [], filter(Path.is_file, listed))


def environment(url: str, scratch: str) -> dict[str, str]:
    """Leaves out the user's credentials, proxies and settings, and points every address at the store."""
    return {
        **{name: os.environ[name] for name in INHERITED if name in os.environ},
        **dict.fromkeys(("HOME", "TMPDIR"), scratch),
        **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"), url),
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy"),
        **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), REGION),
        "AWS_EC2_METADATA_DISABLED": "true",
        "BENCH_DATA": str(datasets.ROOT),
    }


def supervise(pipe: Connection, store: Store, limit: float) -> Outcome:
    deadline = time.monotonic() + limit
    while pipe.poll(max(0, deadline - time.monotonic())):
        try:
            message = pipe.recv()
        except EOFError:
            return {"error": "the process died"}
        if message != START_COUNTING:
            return {**message, "requests": store.network.requests, "bytes_sent": store.network.bytes_sent}
        store.network.start_counting()
        pipe.send(None)
    return {"error": f"not done in {limit:g} s"}


def measure(workload: Workload, reader: str, variables: dict[str, str], pipe: Connection) -> None:
    """The main function of the measured process."""
    os.setpgid(0, 0)  # so that its workers can be ended with it
    os.environ.clear()
    os.environ.update(variables)

    def start_counting() -> None:
        pipe.send(START_COUNTING)
        pipe.recv()

    try:
        session = Session(reader, start_counting)
        session.warm_up(WARM_UP.key)
        checksum = workload.pattern(session, workload.data)
    except Exception as error:
        pipe.send({"error": " ".join(f"{type(error).__name__}: {error}".split())[:200]})
    else:
        pipe.send(
            {"seconds": session.seconds, "cpu": session.cpu_seconds, "checksum": checksum, "memory": session.memory}
        )
