"""The URL, logins, TLS and clusters."""

import subprocess
import sys

import pytest

import warmfs
from tests.servers.fake_store import pattern
from tests.servers.process import until
from tests.shared.support import DATA, MIB, Clock, errors, fetched, fill, hits
from warmfs.cache.shared.address import Address, parse_address

PASSWORD, ENCODED = "hunter/2 @", "hunter%2F2%20@"


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("valkey://cache", ("cache", 6379, 0, None, None)),
        (" REDIS://Cache:7000/3/\r\n", ("cache", 7000, 3, None, None)),
        (f"valkey://:{ENCODED}@[::1]:1/", ("::1", 1, 0, None, PASSWORD)),
        ("redis://me:a:b+c@cache", ("cache", 6379, 0, "me", "a:b+c")),
    ],
)
def test_urls(url, address):
    assert parse_address(url) == Address(*address, None)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("hunter2@cache:6379", "must start with"),
        ("http://:hunter2@cache", "must start with"),
        ("valkey://:hunter2@", "expected"),
        ("valkey://:hunter2/x@cache", "percent-encoded"),
        ("valkey://:12#hunter2@cache", "percent-encoded"),
        ("valkey://me:12?hunter2@cache", "percent-encoded"),
        ("valkey://:hunter2@a:1,b:2", "one host"),
        ("valkey://:hunter2@cache:99999", "expected"),
        ("valkey://hunter2@cache", "a colon"),
        ("valkey://cache?password=hunter2", "only parameters"),
        ("valkey://:hunter2@cache?ssl_ca_certs=x", "valkeys://"),
        ("valkeys://:hunter2@cache?ssl_ca_certs=/nowhere", "ssl_ca_certs cannot be loaded"),
        ("valkeys://:hunter2@cache?ssl_keyfile=x", "needs ssl_certfile"),
    ],
)
def test_a_bad_url_is_refused_unquoted_and_changes_nothing(make_client, url, cause):
    client = make_client()
    with pytest.raises(warmfs.InvalidArgumentError, match=cause) as caught:
        client.configure(shared_cache=url, max_connections=3)
    assert "hunter2" not in f"{caught.value} {caught.value.__cause__}"
    assert (client.get_option("shared_cache"), client.get_option("max_connections")) == (None, 64)


def test_the_url_is_masked_and_may_come_from_the_file(make_client, valkey, store, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text(f'shared_cache = "{valkey.url}/2"')
    monkeypatch.setenv("WARMFS_CONFIG", str(tmp_path / "config.toml"))
    (client := store.client(make_client)).prefetch(store.put("f", DATA))
    assert list(valkey.call("INFO", "keyspace")) == ["db2"]
    assert "127.0.0.1" not in f"{client!r} {client.list_options()}"


def test_without_its_extra_the_error_names_it():
    code = "import sys; sys.modules['valkey'] = None; import warmfs; warmfs.configure(shared_cache='valkey://cache')"
    assert '"warmfs[shared]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_a_wrong_password_is_a_warning_that_does_not_show_it(machine, make_valkey, store):
    valkey = make_valkey("--rename-command", "AUTH", "")  # its refusal then quotes the arguments
    with pytest.warns(RuntimeWarning, match="unknown command") as caught:
        assert machine(valkey.url.replace("//", "//:hunter2@")).read(store.put("f", DATA)) == DATA
    assert "hunter2" not in str(caught[0].message)


@pytest.fixture
def certificates(private_ca, ca_bundle, tmp_path):
    """Gives a server's arguments for a certificate in this name. It asks for the client's too."""

    def make(name):
        private_ca.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path := tmp_path / "both.pem")
        arguments = "--tls-cert-file", path, "--tls-key-file", path, "--tls-ca-cert-file", ca_bundle
        flags = "--tls", "--cert", path, "--key", path, "--cacert", ca_bundle
        return arguments, flags, f"?ssl_ca_certs={ca_bundle}&ssl_certfile={path}"

    return make


@pytest.mark.parametrize("is_cluster", [False, True])
def test_a_password_and_tls(machine, make_valkey, make_cluster, certificates, store, is_cluster):
    arguments, flags, query = certificates("127.0.0.1")
    arguments, how = (*arguments, "--requirepass", PASSWORD), {"port_flag": "--tls-port"}
    if is_cluster:
        server = make_cluster(*arguments, "--tls-cluster", "yes", flags=(*flags, "-a", PASSWORD), **how)[0]
    else:
        server = make_valkey(*arguments, **how)
    url, data = f"valkeys://:{ENCODED}@127.0.0.1:{server.port}{query}", pattern(17 * MIB)
    fill(machine(url), uri := store.put("f", data))
    assert (client := machine(url)).read(uri) == data
    assert (fetched(client), errors(client)) == (1, 0)


def test_a_certificate_in_another_name_is_refused(machine, make_valkey, certificates, store):
    arguments, _, query = certificates("other.example")
    client = machine(f"rediss://127.0.0.1:{make_valkey(*arguments, port_flag='--tls-port').port}{query}")
    with pytest.warns(RuntimeWarning, match="mismatch"):
        assert client.read(store.put("f", DATA)) == DATA


def test_a_cluster_of_three_with_one_node_killed_part_way(machine, make_cluster, store):
    nodes = make_cluster("--cluster-require-full-coverage", "no")
    uris = [store.put(f"file{number}", DATA) for number in range(40)]
    fill(machine(nodes[0]), uris)
    assert all(node.block_keys() for node in nodes)
    clock = Clock(client := machine(nodes[0], readahead="off"))
    assert all(client.read(uri) == DATA for uri in uris[:5])
    assert fetched(client) == 5
    nodes[0].process.kill()  # the one that the URL names
    with pytest.warns(RuntimeWarning, match="the shared cache") as caught:
        assert all(client.read(uri) == DATA for uri in uris[5:])
    assert [each.category for each in caught].count(RuntimeWarning) == 1

    # As a replica would, another node takes over.
    [lost] = [slots for *slots, (_, port, *_) in nodes[1].call("CLUSTER", "SLOTS") if port == nodes[0].port]
    for node in nodes[1:]:
        node.call("CLUSTER", "DELSLOTSRANGE", lost[0], lost[-1])
    nodes[1].call("CLUSTER", "ADDSLOTSRANGE", lost[0], lost[-1])
    nodes[1].call("CLUSTER", "BUMPEPOCH")
    until(lambda: sum(end + 1 - start for start, end, *_ in nodes[2].call("CLUSTER", "SLOTS")) == 16384)
    clock.time += 60
    until(clock.server.is_available)
    client.invalidate()
    before, failures = hits(client), errors(client)
    assert all(client.read(uri) == DATA for uri in uris)
    assert (hits(client) > before, errors(client)) == (True, failures)
