from tests.servers.fake_store import WAIT, pattern

KIB, MIB = 2**10, 2**20
BLOCK = 64 * KIB
DATA = pattern(20 * BLOCK + 7)


def settle(client):
    """Waits for its writes."""
    assert client._runtime.engine.shared_tier.flush(WAIT)


def fill(client, uri):
    client.prefetch(uri)
    client.close()


def hits(client):
    return client.metrics().value("lookups_total", tier="shared", result="hit")


def errors(client):
    return client.metrics().value("shared_errors_total")


def fetched(client):
    return client.metrics().value("fetched_bytes_total")


class Clock:
    """Stands in for the clock of a client's shared tier."""

    def __init__(self, client):
        self.time, self.server = 0.0, client._runtime.engine.shared_tier._server
        self.server.now = lambda: self.time
