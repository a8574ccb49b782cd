import logging
import sys
import urllib.request

import prometheus_client
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

import warmfs
from tests.servers.faulty import Fault


@pytest.fixture
def used(faulty, make_client):
    client, url = make_client(), faulty.put("f", bytes(3072))
    faulty.script(Fault(status=503))
    for _ in range(4):
        client.read(url)
    return client


def test_a_real_scrape_passes_the_strict_parser(used):
    registry = prometheus_client.CollectorRegistry()
    registry.register(warmfs.prometheus_collector(used))
    server, _ = prometheus_client.start_http_server(0, "127.0.0.1", registry)
    try:
        accept = {"Accept": "application/openmetrics-text; version=1.0.0"}
        with urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{server.server_port}", None, accept)
        ) as reply:
            families = list(text_string_to_metric_families(reply.read().decode()))
    finally:
        server.shutdown()
        server.server_close()
    scraped = {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}
    assert scraped["warmfs_requests_total", "UNAVAILABLE", "http", "read"] == 1
    assert scraped["warmfs_fetched_bytes_total", "demand", "http"] == scraped["warmfs_cached_bytes", "memory"] == 3072
    assert scraped["warmfs_first_byte_seconds_bucket", "+Inf", "http"] == 1
    assert len(scraped) == len(list(used.metrics()))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(warmfs.UnsupportedError, match=r"warmfs\[prometheus\]"):
        warmfs.prometheus_collector()


def test_a_snapshot_prints_as_a_table(used):
    lines = str(used.metrics()).splitlines()
    assert lines.pop(4).endswith(" s for bytes)")
    assert lines == [
        "memory hit rate  75.0% of 4",
        "disk hit rate    -",
        "stat hit rate    75.0% of 4",
        "saved            9.0 KiB of 12.0 KiB read, 6 requests",
        "requests         2 (1 failed, 1 retries)",
        "by operation     2 read",
        "fetched: demand  3.0 KiB",
        "fetched: guess   0 B",
        "fetched: hedge   0 B",
        "guesses wasted   0 B",
        "cached: memory   3.0 KiB",
        "cached: disk     0 B",
    ]


def test_each_request_is_logged_without_secrets(faulty, moto_bucket, make_client, caplog):
    caplog.set_level(logging.DEBUG)
    client = make_client(moto_bucket.scopes)
    client.configure("http", headers={"X-Token": "header-secret"})
    client.configure("s3", access_key_id="key-secret", secret_access_key="signing-secret", session_token="token-secret")
    faulty.script(Fault(status=503))
    client.read(faulty.put("f", b"x").replace("://", "://me:password-secret@") + "?signature=query-secret")
    client.write(moto_bucket.uri("red\x1b[31m"), b"x")
    lines = [record.getMessage() for record in caplog.records if record.name == "warmfs"]
    assert len(lines) == client.metrics().value("requests_total") == 3
    assert "/f?*** bytes 0+" in lines[0]
    assert "UNAVAILABLE" in lines[0]
    assert r"red\x1b[31m: OK" in lines[2]
    assert "-secret" not in caplog.text
