"""Compares warmfs with its peers on a simulated S3 store on loopback. Needs Linux."""

import argparse
import json
import math
import os
import platform
import signal
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from bench import datasets, report
from bench.network import Conditions
from bench.readers import READERS
from bench.trial import Outcome, run_trial
from bench.workloads import Workload, catalogue

PACKAGES = {
    "warmfs",
    "s3fs",
    "boto3",
    "smart-open",
    "pyarrow",
    "obstore",
    "opendal",
    "s3torchconnectorclient",
    "multi-storage-client",
    "polars",
    "zarr",
}
BYTES_PER_MBIT = 125_000


def names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
        if chosen == ["all"]:
            return list(known)
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return chosen

    return names


def at_least(least: float, kind: type = float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be finite and at least {least}")
        return value

    return number


def output_path(text: str) -> Path:
    if not Path(text).parent.is_dir() or Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return Path(text)


def saved_run(text: str) -> dict[str, report.Result]:
    try:
        return json.loads(Path(text).read_bytes())["workloads"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a run saved by --json: {error}") from error


def parse_arguments() -> argparse.Namespace:
    workloads = catalogue(1)
    epilog = f"Workloads: {', '.join(workloads)}. Readers: {', '.join(READERS)}. Data is kept in {datasets.ROOT}."
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("--workloads", type=names_from(workloads), default="all", help="names, with commas (default: all)")
    add("--readers", type=names_from(READERS), help="names, or all (default: warmfs and each workload's best peers)")
    add("--repeat", type=at_least(1, int), default=3, help="runs of each pair; the median is shown (default: 3)")
    add("--latency", type=at_least(0), default=30, metavar="MS", help="time to the first byte (default: 30)")
    add("--link", type=at_least(1), default=10_000, metavar="MBIT", help="shared rate in Mbit/s (default: 10000)")
    add("--tls", action=argparse.BooleanOptionalAction, default=True, help="serve over TLS, as real stores do")
    add("--scale", type=at_least(1, int), default=1, help="multiplies the streams' length and the small files' number")
    add(
        "--limit",
        type=at_least(1),
        metavar="SECONDS",
        help="time allowed for a run (default: 30 times the scale; 120 for walk)",
    )
    add("--json", type=output_path, metavar="FILE", help="save the results")
    add("--load", type=saved_run, nargs="+", action="extend", metavar="FILE", help="merge saved runs; measure nothing")
    add("--table", type=output_path, metavar="FILE", help="write a Markdown table")
    add("--chart", type=output_path, metavar="FILE", help="write an SVG chart")
    return parser.parse_args()


def median_run(runs: list[Outcome]) -> Outcome:
    """The figures of the run with the median time (the slower one, of two), but the highest peak memory of any."""
    if "error" in runs[-1]:
        return {"error": runs[-1]["error"]}
    middle = sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]
    return {**middle, "memory": max(run["memory"] for run in runs), "all_seconds": [run["seconds"] for run in runs]}


def local_checksum(workload: Workload, conditions: Conditions) -> int:
    reference = run_trial(workload, "local", conditions, seed=0, limit=600)  # also fills the page cache
    if "error" in reference:
        raise SystemExit(f"The local read of {workload.data.key} failed: {reference['error']}")
    return reference["checksum"]


def compare(workload: Workload, arguments: argparse.Namespace) -> report.Result:
    conditions = Conditions(arguments.latency / 1000, link_rate=arguments.link * BYTES_PER_MBIT, tls=arguments.tls)
    conditions = replace(conditions, **workload.network)
    limit = arguments.limit or workload.limit * arguments.scale
    expected = local_checksum(workload, conditions) if workload.reads else None
    readers = arguments.readers or (workload.ours, *workload.peers)
    runs: dict[str, list[Outcome]] = {name: [] for name in readers if workload.suits(READERS[name])}
    for turn in range(arguments.repeat):  # readers alternate, so that a busy moment does not fall on one alone
        for reader, earlier in runs.items():
            if earlier and "error" in earlier[-1]:
                continue
            outcome = run_trial(workload, reader, conditions, seed=turn, limit=limit)
            if "error" not in outcome and outcome.pop("checksum") != expected:
                outcome = {"error": "its bytes differ from a local read"}
            earlier.append(outcome)
    outcomes = {reader: median_run(each) for reader, each in runs.items()}
    return {"summary": workload.summary, "conditions": asdict(conditions), "ours": workload.ours, "readers": outcomes}


def describe_machine() -> dict[str, Any]:
    installed = {package.name.replace("_", "-"): package.version for package in metadata.distributions()}
    versions = {name: installed.get(name) for name in sorted(PACKAGES)}
    cores = len(os.sched_getaffinity(0))
    return {"cores": cores, "processor": platform.machine(), "python": platform.python_version(), "versions": versions}


def main() -> int:
    arguments = parse_arguments()
    if arguments.load is None:
        if sys.platform != "linux":
            raise SystemExit("The benchmark needs Linux: it reads peak memory from /proc.")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # unwinds, which ends the measured process
        results, workloads = {}, catalogue(arguments.scale)
        saved = {"machine": describe_machine(), "scale": arguments.scale, "workloads": results}
        for name in arguments.workloads:
            results[name] = compare(workloads[name], arguments)
            print(report.as_text(name, results[name]), flush=True)
            if arguments.json:  # after each workload, so that an interrupted run keeps what it has
                arguments.json.write_text(json.dumps(saved, indent=1) + "\n")
    else:
        results = report.merge(arguments.load)
        print("\n".join(report.as_text(name, result) for name, result in results.items()))
    if arguments.table:
        arguments.table.write_text(report.as_markdown(results))
    if arguments.chart:
        report.draw_chart(results, arguments.chart)
    return int(any("error" in result["readers"].get(result["ours"], {}) for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
