"""Real Valkey servers, alone and as a cluster."""

import contextlib
import subprocess
import tempfile
from dataclasses import dataclass

import pytest

from tests.servers.process import free_port, need_program, running, until


@dataclass
class Valkey:
    port: int
    process: subprocess.Popen

    @property
    def url(self):
        return f"valkey://127.0.0.1:{self.port}"

    def api(self, **settings):
        import valkey

        return valkey.Valkey("127.0.0.1", self.port, **settings)

    def call(self, *command):
        with self.api() as api:
            return api.execute_command(*command)

    def block_keys(self):
        return sorted(key for key in self.call("KEYS", "warmfs:*") if key[-1:].isdigit())


@contextlib.contextmanager
def valkey_server(*arguments, port=None, port_flag="--port"):
    port = port or free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [need_program("valkey-server"), "--bind", "127.0.0.1", "--save", "", "--dir", folder, "--port", 0]
        with running([*command, port_flag, port, *arguments], port) as process:
            try:
                yield Valkey(port, process)
            finally:
                process.kill()  # a test may have stopped it


@pytest.fixture
def make_valkey():
    pytest.importorskip("valkey")
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **how: servers.enter_context(valkey_server(*arguments, **how))


@pytest.fixture
def valkey(make_valkey):
    return make_valkey()


@pytest.fixture
def make_cluster(make_valkey):
    """Three nodes. `how` and `arguments` are for each server, and `flags` for valkey-cli."""

    def make(*arguments, flags=(), **how):
        clustered = "--cluster-enabled", "yes", "--cluster-node-timeout", 1000, *arguments
        nodes = [make_valkey(*clustered, "--cluster-port", free_port(), **how) for _ in range(3)]
        cli = [need_program("valkey-cli"), "-h", "127.0.0.1", *map(str, flags)]
        addresses = [f"127.0.0.1:{node.port}" for node in nodes]
        subprocess.run([*cli, "--cluster", "create", *addresses, "--cluster-yes"], check=True, capture_output=True)
        for node in nodes:
            ask = [*cli, "-p", str(node.port), "cluster", "info"]
            until(lambda ask=ask: b"cluster_state:ok" in subprocess.run(ask, capture_output=True).stdout)
        return nodes

    return make
