"""Set-up for the whole suite: an environment that reaches no cloud, and clients that get closed."""

import collections
import os
import re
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


def pytest_terminal_summary(terminalreporter):
    """Says once what would enable the tests that were skipped. `-rs` lists every reason."""
    missing, others = collections.Counter(), 0
    for report in terminalreporter.stats.get("skipped", ()):
        if program := re.search(r"the program (\S+) is not installed", reason := str(report.longrepr)):
            missing[f"the program {program[1]}"] += 1
        elif "dependency group `training`" in reason:
            missing["the dependency group `training`"] += 1
        else:
            others += 1
    for what, count in missing.most_common():
        terminalreporter.write_line(f"{count:4} more tests would run with {what}, which .ci/run installs")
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
