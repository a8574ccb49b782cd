"""Set-up for the whole suite: an environment that reaches no cloud, and clients that get closed."""

import collections
import gc
import os
import re
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import warmfs

pytest.register_assert_rewrite("tests.servers")  # before they import each other
pytest_plugins = [f"tests.servers.{file.stem}" for file in sorted(Path(__file__).parent.glob("servers/[!_]*.py"))]
pytest_plugins.remove("tests.servers.process")  # it has no fixtures, and the others import it first

settings.register_profile(
    "warmfs", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("warmfs")

ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",  # closed: a test that forgets its endpoint is refused at once
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "BOTO_CONFIG": os.devnull,
    "DO_NOT_TRACK": "1",  # or gcsfs asks the metadata server where it runs
    "GCE_METADATA_HOST": "127.0.0.1:1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it would call Google by gRPC, whatever the endpoint
    "NETRC": os.devnull,
    "NO_GCE_CHECK": "true",
    "STORAGE_EMULATOR_HOST": "127.0.0.1:1",
    "WARMFS_CONFIG": os.devnull,
}

# At import, so that test modules, fixtures of every scope and child processes all see it.
for name in list(os.environ):
    if name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "WARMFS_")) or name.upper().endswith("_PROXY"):
        del os.environ[name]
os.environ.update(ENVIRONMENT)

# A shell starts background jobs with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    in_ci = os.environ.get("CI", "").strip().lower() == "true"
    parser.addoption("--slow", action="store_true", default=in_ci, help="run the long sweeps too, as CI=true does")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("slow"):
        pytest.skip("it runs with --slow")


def pytest_collection_finish():
    """Spares every later collection of garbage a walk over the libraries that the tests import."""
    gc.collect()
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    """Says once what would enable the tests that were skipped. `-rs` lists every reason."""
    missing, others = collections.Counter(), 0
    for report in terminalreporter.stats.get("skipped", ()):
        if program := re.search(r"the program (\S+) is not installed", reason := str(report.longrepr)):
            missing[f"the program {program[1]}, which .ci/run installs"] += 1
        elif "runs with --slow" in reason:
            missing["--slow"] += 1
        elif "dependency group `training`" in reason:
            missing["the dependency group `training`, which .ci/run installs"] += 1
        else:
            others += 1
    for what, count in missing.most_common():
        terminalreporter.write_line(f"{count:4} more tests would run with {what}")
    if others:
        terminalreporter.write_line(f"{others:4} do not apply here, such as writes to a web server; -rs says why")


@pytest.fixture(autouse=True, scope="session")
def _own_cache_home(tmp_path_factory):
    """`sync` keeps its journals there."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache-home"))


@pytest.fixture
def make_client():
    """Makes clients as `warmfs.Client` does, and closes them after the test."""
    clients = []

    def make(scopes=None, /, **options):
        clients.append(warmfs.Client(scopes, **options))
        return clients[-1]

    yield make
    for client in clients:
        client.close()
