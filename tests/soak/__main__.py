"""Reads over TLS through server faults, damaged caches, forks, signals and kills. Needs Linux and valkey-server."""

import argparse
import math
import os
import shutil
import signal
import sys
import tempfile

import trustme

from tests.servers.faulty import FaultyServer
from tests.simulation.scenario import simulate
from tests.soak.checker import SLACK, still_growing
from tests.soak.shared_cache import SharedCache
from tests.soak.storm import Plan, Storm, usage

SHORTEST_TREND = 30  # seconds; in a shorter run, caches and pools are still filling


def positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError("must be finite and above 0")
        return value

    return number


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=positive(float), default=5, metavar="N", help="how long the faults last (default: 5)")
    add("--reads", type=positive(int), default=0, metavar="N", help="they go on until there have been so many reads")
    add("--scale", type=positive(int), default=1, metavar="N", help="multiplies the files and handles (default: 1)")
    add("--seed", type=int, default=0, metavar="N", help="picks the files, reads and faults (default: 0)")
    add("--workers", type=positive(int), default=4, metavar="N", help="processes that read (default: 4)")
    add("--schedules", type=int, default=5000, metavar="N", help="simulated runs that go first (default: 5000)")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("The soak needs Linux: it reads memory, threads and descriptors from /proc.")
    if not shutil.which("valkey-server"):
        sys.exit("The soak needs the program valkey-server, which .ci/run installs.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # unwinds, which ends the workers
    for name in list(os.environ):
        if name.upper().startswith("WARMFS_") or name.upper().endswith("_PROXY"):
            del os.environ[name]
    os.environ["WARMFS_CONFIG"] = os.devnull

    simulate(range(first := arguments.seed * arguments.schedules, first + arguments.schedules))
    shape = arguments.minutes * 60, arguments.seed, arguments.scale, arguments.workers
    plan = Plan(*shape, reads=arguments.reads, has_endpoint=True)
    samples, authority = [], trustme.CA()

    def watch(seconds, pid):
        samples.append(usage(pid))
        print("".join(f"{figure:13.0f}" for figure in (seconds, *samples[-1].values())), flush=True)

    print(f"Seed {plan.seed}. The worker that is never killed:")
    print("".join(f"{title:>13}" for title in ("seconds", *SLACK)))
    with (
        FaultyServer(authority) as server,
        SharedCache() as shared,
        tempfile.TemporaryDirectory(prefix="warmfs-soak-") as scratch,
    ):
        authority.cert_pem.write_to_path(bundle := os.path.join(scratch, "authority.pem"))
        storm = Storm(plan, server, scratch, watch, shared=shared, ca_bundle=bundle).run()
    print("", *(f"{count:13,.0f}  {name}" for name, count in sorted(storm.counts.items())), "", sep="\n")
    failures = storm.failures
    if not failures and not storm.counts["right"]:
        failures = ["no read succeeded while the faults lasted"]
    if plan.seconds < SHORTEST_TREND:
        print(f"Growth is not judged in a run of under {SHORTEST_TREND} s.")
    elif not failures:
        failures = list(still_growing(samples))
    print(*failures[:10], f"Failed, with seed {plan.seed}." if failures else "Passed.", sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
