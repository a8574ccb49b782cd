"""The HTTP transport alone: framing, failures, the pool, proxies and TLS."""

import contextlib
import fcntl
import gc
import itertools
import os
import random
import socket
import ssl
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers.faulty import Fault
from tests.servers.process import free_port
from warmfs.core import errors
from warmfs.core.metrics import Recorder
from warmfs.core.sync.slots import Slots
from warmfs.fs_plugins._transport.replies import parse_content_range, parse_http_date, status_error
from warmfs.fs_plugins._transport.routes import Address, Proxies
from warmfs.fs_plugins._transport.transport import Transport
from warmfs.registry.retry import Context

DATA = random.Random(1).randbytes(600_000)
both_schemes = pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])


def make_context(limit=8):
    return Context("http", 20, 0, Slots(limit), Slots(1), Recorder())


@pytest.fixture
def transport(ca_bundle):
    transport = Transport(make_context(), ca_bundle=ca_bundle)
    yield transport
    transport.close()


def get(transport, url, **keywords):
    with transport.request("GET", url, {}, **keywords) as response:
        return response.read(2**24)


@both_schemes
@pytest.mark.parametrize("chunked", [False, True])
def test_bodies_arrive_whole_on_one_connection(transport, make_faulty, tls, chunked):
    server = make_faulty(tls)
    server.always(Fault(chunked=chunked))
    for size in 0, 1, 16_384, len(DATA), 5:
        assert get(transport, server.put("f", DATA[:size])) == DATA[:size]
    assert server.connections == 1


@pytest.mark.parametrize("target", ["/d/../x", "//a//b", "/a%2fb%2B?s=%2b%27%&t=100%", "/k[1]?"])
def test_path_and_query_go_out_unchanged(transport, faulty, target):
    get(transport, faulty.origin + target)
    assert faulty.requests[0].target == target


@pytest.mark.parametrize(
    "raw",
    [
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 200\ncontent-length:5\n\nhello",
        b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello",
        b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Length: 5\r\nX: a\r\n b\r\n\r\nhello, and more",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nSum: 1\r\n\r\n",
    ],
)
def test_unusual_but_valid_framing_reads(transport, faulty, raw):
    faulty.always(Fault(raw=raw))
    assert [get(transport, faulty.url("f")) for _ in range(2)] == [b"hello"] * 2


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"SSH-2.0-server\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Le",
        b"HTTP/1.1 200 OK\r\nContent-Length: -5\r\n\r\nhello",
        b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Length: 4\r\n\r\nhello",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhello\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        pytest.param(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2**19 + b"\r\n\r\n", id="huge header"),
    ],
)
def test_broken_framing_is_a_connection_error(transport, faulty, raw):
    faulty.always(Fault(raw=raw))
    with pytest.raises(ConnectionError):
        get(transport, faulty.url("f"))


@both_schemes
@pytest.mark.parametrize("chunked", [False, True])
def test_a_cut_body_gives_what_came_and_then_fails(transport, make_faulty, tls, chunked):
    server = make_faulty(tls)
    server.script(Fault(cut_after=50_000, chunked=chunked))
    view, filled = memoryview(bytearray(len(DATA))), 0
    with transport.request("GET", server.put("f", DATA), {}) as response:
        while filled < 50_000:
            filled += response.readinto(view[filled:])
        for _ in range(2):
            with pytest.raises(ConnectionError):
                response.readinto(view[filled:])
    assert view[:filled] == DATA[:50_000]


@both_schemes
def test_bytes_are_handed_on_before_the_buffer_is_full_and_silence_times_out(transport, make_faulty, tls):
    server = make_faulty(tls)
    server.script(Fault(stall_after=100))
    view = memoryview(bytearray(2**18))
    with transport.request("GET", server.put("f", DATA), {}, timeout=0.5) as response:
        assert view[: response.readinto(view)] == DATA[:100]
        with pytest.raises(TimeoutError, match="sent nothing"):
            response.readinto(view)


@both_schemes
def test_a_large_body_is_sent(transport, make_faulty, tls):
    server = make_faulty(tls)
    with transport.request("PUT", server.url("f"), {}, memoryview(DATA * 20)) as response:
        assert response.status == 200
    assert get(transport, server.url("f")) == DATA * 20


def test_a_server_that_takes_no_bytes_times_out(transport, faulty):
    faulty.script(Fault(silent=True))
    with pytest.raises(TimeoutError, match="took no bytes"):
        transport.request("PUT", faulty.url("f"), {}, bytes(2**26), timeout=0.2)


def test_a_refusal_in_the_middle_of_an_upload_is_returned(transport, faulty):
    faulty.script(Fault(raw=b"HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\nno"))
    with transport.request("PUT", faulty.url("f"), {}, bytes(2**26)) as response:
        assert (response.status, response.error_text()) == (403, "no")


@pytest.mark.parametrize("chunked", [False, True])
def test_read_stops_at_its_limit(transport, faulty, chunked):
    faulty.always(Fault(chunked=chunked))
    url = faulty.put("f", DATA)
    with transport.request("GET", url, {}) as response:
        assert response.read(len(DATA)) == DATA
    with transport.request("GET", url, {}) as response, pytest.raises(errors.ResourceExhaustedError):
        response.read(len(DATA) - 1)


def test_error_text_is_bounded_and_survives_a_cut(transport, faulty):
    faulty.script(Fault(status=500, body=b"x" * 2**20), Fault(status=500, body=b"\xffabcdef", cut_after=3))
    for expected in "x" * 2**14, "\ufffdab":
        with transport.request("GET", faulty.url("f"), {}) as response:
            assert response.error_text() == expected


def test_an_unread_body_never_reaches_the_next_request(transport, faulty):
    for size, connections in (10, 1), (len(DATA), 2):
        transport.request("GET", faulty.put("unread", DATA[:size]), {}).close()
        assert get(transport, faulty.put("next", b"next")) == b"next"
        assert faulty.connections == connections


@both_schemes
@pytest.mark.parametrize("method", ["GET", "PUT", "POST"])
def test_a_dead_idle_connection_is_replaced_unseen(transport, make_faulty, tls, method):
    server = make_faulty(tls)
    server.script(Fault(hang_up=True))
    get(transport, server.put("f", b"x"))
    assert server.wait_for_open(0)
    with transport.request(method, server.url("f"), {}) as response:
        assert response.status == 200
    assert len(server.requests) == 2


def test_a_post_that_may_have_arrived_is_not_sent_again(transport, faulty):
    faulty.script(None, Fault(reset=True))
    get(transport, faulty.put("f", b"x"))
    with pytest.raises(ConnectionError):
        transport.request("POST", faulty.url("f"), {})
    assert len(faulty.requests) == 2


def test_one_limit_holds_for_all_hosts_and_transports_of_a_client(make_faulty):
    context = make_context(limit=2)
    servers, transports = [make_faulty() for _ in range(4)], [Transport(context) for _ in range(4)]
    for server, transport in zip(servers, transports, strict=True):
        get(transport, server.put("f", b"x"))
    assert servers[0].wait_for_open(0)
    assert servers[1].wait_for_open(0)
    get(transports[0], servers[3].url("f"))
    assert servers[3].connections == 1
    for transport in transports:
        transport.close()
    assert all(server.wait_for_open(0) for server in servers)


def test_a_response_closed_after_its_transport_leaves_no_socket(transport, faulty):
    with transport.request("GET", faulty.put("f", b"x"), {}):
        transport.close()
    assert faulty.wait_for_open(0)


def test_a_closed_connection_sends_nothing_to_its_old_descriptor(transport, make_faulty, tmp_path):
    get(transport, make_faulty(True).put("f", b"x"))
    connection = transport._pool._idle.pop()
    with (tmp_path / "other").open("wb") as other:
        descriptor = connection._socket.fileno()
        connection.close()
        reused = fcntl.fcntl(other, fcntl.F_DUPFD, descriptor)
        with pytest.raises(ConnectionError, match="closed by this process"):
            connection.send(b"GET / HTTP/1.1\r\n\r\n", None)
        os.close(reused)
    assert (tmp_path / "other").read_bytes() == b""


def traced_get(transport, url, trace):
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return get(transport, url)
    finally:
        sys.settrace(before)


@both_schemes
@pytest.mark.slow
def test_another_thread_can_send_wherever_the_collector_stops_one(transport, make_faulty, tls):
    url, results, lines = make_faulty(tls).put("f", b"x"), [], set()

    class Garbage:
        def __del__(self):
            other = threading.Thread(target=lambda: results.append(get(transport, url)), daemon=True)
            other.start()
            other.join(10)

    def freeze(frame, event, argument):
        if not frame.f_code.co_filename.endswith(("transport.py", "connections.py", "pool.py")):
            return None
        if (line := (frame.f_code, frame.f_lineno)) not in lines:
            lines.add(line)
            garbage = Garbage()
            garbage.cycle = garbage
            del garbage
            gc.collect(1)
            assert len(results) == len(lines)
        return freeze

    mine = traced_get(transport, url, freeze)
    assert len(results) > 50
    assert {mine, *results} == {b"x"}


def test_a_finaliser_can_send_wherever_it_interrupts_the_pool(transport, faulty):
    url, results = faulty.put("f", b"x"), []

    def interrupt(frame, event, argument):
        if not frame.f_code.co_filename.endswith("pool.py"):
            return None
        results.append(get(transport, url))
        return interrupt

    mine = traced_get(transport, url, interrupt)
    assert len(results) > 20
    assert {mine, *results} == {b"x"}
    transport.close()
    assert faulty.wait_for_open(0)


def test_threads_never_share_a_connection_and_leave_no_more_than_the_limit(faulty):
    transport, barrier = Transport(make_context(limit=2)), threading.Barrier(8)

    def read(number):
        url = faulty.put(f"f{number}", data := bytes([number]) * 1000)
        for _ in range(20):
            with transport.request("GET", url, {}) as response:
                barrier.wait(10)
                assert response.read(1000) == data

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(8)))
    assert faulty.wait_for_open(2)
    transport.close()


@both_schemes
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_sockets_alone(transport, make_faulty, tls):
    server = make_faulty(tls)
    url = server.put("f", DATA)
    with transport.request("GET", url, {}) as under_way:
        get(transport, url)
        if (child := os.fork()) == 0:
            try:
                with pytest.raises(ConnectionError):
                    under_way.read(len(DATA))
                os._exit(get(transport, url) != DATA)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert get(transport, url) == under_way.read(len(DATA)) == DATA
    assert server.connections == 3


def test_dropped_connections_close_without_a_warning(faulty):
    gc.collect()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        transport = Transport(make_context())
        cycle = [transport, transport.request("GET", faulty.put("f", DATA), {})]
        cycle.append(cycle)
        get(transport, faulty.url("f"))
        del transport, cycle
        gc.collect()
        gc.collect()
    assert faulty.wait_for_open(0)
    assert not seen


@pytest.mark.parametrize("header", [{"A": "hunter2\r\nB: c"}, {"A": "hunter2\0"}, {"A: hunter2": ""}, {"": "hunter2"}])
def test_a_header_that_would_break_out_is_refused_without_being_shown(transport, faulty, header):
    with pytest.raises(errors.InvalidArgumentError) as caught:
        transport.request("GET", faulty.url("f"), header)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not faulty.requests


@pytest.mark.parametrize("url", ["{}/a b", "{}/a\r\nB: c", "{}/é", "ftp://127.0.0.1/", "http://u:p@127.0.0.1/", "/f"])
def test_a_url_that_cannot_be_sent_as_it_is_is_refused(transport, faulty, url):
    with pytest.raises(errors.InvalidArgumentError):
        transport.request("GET", url.format(faulty.origin), {})


def test_a_refused_connection_is_unavailable(transport):
    with pytest.raises(errors.UnavailableError, match=r"cannot connect to 127\.0\.0\.1:\d+: .*refused"):
        get(transport, f"http://127.0.0.1:{free_port()}/")


def test_a_silent_tls_handshake_is_unavailable(transport):
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(errors.UnavailableError, match="timed out"):
        get(transport, f"https://127.0.0.1:{mute.getsockname()[1]}/", timeout=0.1)


@pytest.fixture
def serve_records(private_ca):
    """Starts a server that answers one request with each piece in its own TLS records, passed through `alter`."""
    threads = []

    def answer(listener, context, pieces, alter):
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        session = context.wrap_bio(incoming, outgoing, server_side=True)
        with listener, listener.accept()[0] as peer, contextlib.suppress(OSError):
            while data := peer.recv(2**16):
                incoming.write(data)
                with contextlib.suppress(ssl.SSLWantReadError):
                    session.read()
                    break
                peer.sendall(outgoing.read())
            for piece in pieces:
                session.write(piece)
            with contextlib.suppress(ssl.SSLWantReadError):
                session.unwrap()  # sends close_notify
            peer.sendall(alter(outgoing.read()))

    def serve(pieces, alter=bytes, name="127.0.0.1"):
        context, listener = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), socket.create_server(("127.0.0.1", 0))
        private_ca.issue_cert(name).configure_cert(context)
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
        threads.append(threading.Thread(target=answer, args=(listener, context, pieces, alter), daemon=True))
        threads[-1].start()
        return url

    yield serve
    for thread in threads:
        thread.join()


@pytest.mark.parametrize("seed", range(6))
def test_tls_records_of_any_size_fill_buffers_of_any_size(transport, serve_records, seed):
    chance, data, received = random.Random(seed), DATA * 4, bytearray()
    cuts = [0, *sorted(chance.sample(range(1, len(data)), 10 ** (seed // 2 + 1))), len(data)]
    head = b"HTTP/1.1 200 OK\r\n" + (b"Content-Length: %d\r\n" % len(data) if seed % 2 else b"") + b"\r\n"
    url = serve_records([head, *(data[start:end] for start, end in itertools.pairwise(cuts))])
    view = memoryview(bytearray(2**18))
    with transport.request("GET", url, {}) as response:
        while count := response.readinto(view[: chance.randint(1, 2 ** chance.randint(14, 18))]):
            received += view[:count]
    assert received == data


@pytest.mark.parametrize("rest", [b"", bytes(50_000)], ids=["cut", "damaged"])
def test_a_bad_tls_record_fails_after_the_bytes_before_it(transport, serve_records, rest):
    pieces = [b"HTTP/1.1 200 OK\r\nContent-Length: 600000\r\n\r\n", DATA[:590_000], DATA[590_000:]]
    url, view = serve_records(pieces, lambda wire: wire[:-5000] + rest), memoryview(bytearray(len(DATA)))
    filled = 0
    with transport.request("GET", url, {}) as response:
        while filled < 590_000:
            filled += response.readinto(view[filled:])
        with pytest.raises(ConnectionError):
            response.readinto(view[filled:])
    assert view[:filled] == DATA[:590_000]


def test_a_certificate_for_another_host_is_refused(transport, serve_records):
    with pytest.raises(errors.FailedPreconditionError, match="mismatch"):
        get(transport, serve_records([], name="other.test"))


def test_a_connection_is_not_shared_with_a_transport_that_would_not_trust_it(make_faulty, ca_bundle):
    context, url = make_context(), make_faulty(tls=True).put("f", b"x")
    assert get(Transport(context, ca_bundle=ca_bundle), url) == b"x"
    with pytest.raises(errors.FailedPreconditionError, match="ca_bundle"):
        get(Transport(context), url)


@both_schemes
@pytest.mark.parametrize("tls_proxy", [False, True], ids=["http proxy", "https proxy"])
def test_a_proxy_gets_its_credentials_and_the_host_does_not(
    make_faulty, make_proxy, ca_bundle, monkeypatch, tls, tls_proxy
):
    server, proxy = make_faulty(tls), make_proxy(tls_proxy)
    proxy.authorization = "Basic dTpwQHg="
    monkeypatch.setenv("HTTPS_PROXY" if tls else "HTTP_PROXY", proxy.origin.replace("//", "//u:p%40x@"))
    transport = Transport(make_context(), ca_bundle=ca_bundle)
    transport.request("PUT", server.url("f"), {}, DATA).close()
    assert get(transport, server.url("f")) == DATA
    assert [request.method for request in proxy.requests] == (["CONNECT"] if tls else ["PUT", "GET"])
    assert not any("proxy-authorization" in request.headers for request in server.requests)


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", "a.test", True),
        ("x.test, A.TEST", "a.test", True),
        (".a.test", "b.a.test", True),
        ("*.a.test", "b.a.test", True),
        ("a.test", "ba.test", False),
        ("a.test:8080", "a.test", True),
        ("a.test:81", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[::1]", "::1", True),
        ("", "a.test", False),
    ],
)
def test_no_proxy_matches_domains_ports_and_networks(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("http_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (Proxies().choose(Address("http", host, 8080)) is None) == direct


@pytest.mark.parametrize("setting", ["socks5://u:hunter2@127.0.0.1:1", "http://u:hunter2@127.0.0.1:port"])
def test_an_unusable_proxy_setting_is_named_but_not_shown(monkeypatch, setting):
    monkeypatch.setenv("HTTP_PROXY", setting)
    with pytest.raises(errors.Error, match="HTTP_PROXY") as caught:
        Proxies().choose(Address("http", "a.test", 80))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bytes 0-9/100", (0, 10, 100)),
        ("Bytes 5-9/*", (5, 10, None)),
        ("bytes */100", (None, None, 100)),
        ("bytes 90-999/100", (90, 100, 100)),
        ("bytes 100-99/100", (100, 100, 100)),
        ("bytes 9-5/100", None),
        ("items 0-9/100", None),
        (None, None),
    ],
)
def test_content_range(text, expected):
    assert parse_content_range(text) == expected


def test_all_three_date_formats_are_read_as_utc():
    dates = ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994", "0", None]
    assert [parse_http_date(date) for date in dates] == [784111777] * 3 + [None] * 2


def test_only_404_and_410_mean_not_found_and_only_passing_faults_are_retried():
    def statuses(kind):
        return {status for status in range(300, 600) if isinstance(status_error(status), kind)}

    assert statuses(FileNotFoundError) == {404, 410}
    assert statuses(errors.UnavailableError) == {408, 429, *range(500, 600)} - {501}
