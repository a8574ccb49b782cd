"""The HTTP reply parser against h11, on replies that are generated, cut short and damaged."""

import h11
from hypothesis import given
from hypothesis import strategies as st

from warmfs.fs_plugins._transport.parser import ProtocolError, ReplyParser

REFUSED = "refused"
space = st.sampled_from([b"", b" ", b" \t "])
words = st.lists(st.binary(min_size=1, max_size=6).map(lambda raw: bytes(33 + byte % 94 for byte in raw)), max_size=3)


@st.composite
def replies(draw):
    """A valid reply, as the method that it answers, its bytes, and where its body starts."""
    end, body = draw(st.sampled_from([b"\r\n", b"\r\n", b"\n"])), draw(st.binary(max_size=60))
    fields = [
        (draw(st.sampled_from([b"ETag", b"etag", b"X-a", b"Content-Range"])), separator.join(draw(words)))
        for separator in draw(st.lists(st.sampled_from([b" ", b", ", end + b" ", end + b"\t"]), max_size=4))
    ]
    fields += [(b"Connection", each) for each in draw(st.lists(st.sampled_from([b"Close", b"upgrade"]), max_size=1))]
    framing = draw(st.sets(st.sampled_from(["length", "chunked"])))
    if "length" in framing:
        fields += [(b"Content-LENGTH", b"%d" % len(body))] * draw(st.integers(1, 2))
    if "chunked" in framing:
        fields.append((b"Transfer-Encoding", draw(st.sampled_from([b"chunked", b"Chunked"]))))
        step, size = draw(st.integers(1, 40)), draw(st.sampled_from([b"%x", b"%04X", b"%x;a=b", b"%x "]))
        chunks = [body[at : at + step] for at in range(0, len(body), step)]
        body = b"".join(size % len(chunk) + b"\r\n" + chunk + b"\r\n" for chunk in chunks) + b"0\r\n\r\n"
    lines = [name + b":" + draw(space) + value + draw(space) for name, value in draw(st.permutations(fields))]
    status = draw(st.sampled_from([b"200 OK", b"206 Partial Content", b"200", b"204 None", b"304 Same", b"503 "]))
    interim = draw(st.sampled_from([b"", b"", b"HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\n"]))
    head = interim + end.join([b"HTTP/1.1 " + status, *lines, b"", b""])
    return draw(st.sampled_from(["GET", "GET", "GET", "HEAD"])), head + body, len(head)


def by_h11(method, data):
    connection, body = h11.Connection(h11.CLIENT), b""
    connection.send(h11.Request(method=method, target="/", headers=[("Host", "h")]))
    connection.send(h11.EndOfMessage())
    connection.receive_data(data)
    connection.receive_data(b"")
    try:
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                reply = event
            elif isinstance(event, h11.Data):
                body += event.data
    except h11.RemoteProtocolError:
        return REFUSED
    headers = {}
    for name, value in reply.headers:
        headers.setdefault(name.decode(), []).append(value.decode("latin-1"))
    return reply.status_code, comparable({name: ", ".join(values) for name, values in headers.items()}), body


def comparable(headers):
    """h11 rewrites the framing headers, and keeps other spaces around a folded line."""
    framing = ("content-length", "transfer-encoding")
    return {name: value.replace(",", " ").split() for name, value in headers.items() if name not in framing}


def by_warmfs(method, data, step):
    """Feeds `step` bytes at a time, and receives some of the body past the parser, as the transport does."""
    parser, pieces, body = ReplyParser(method), (data[at : at + step] for at in range(0, len(data), step)), b""
    try:
        while (head := parser.head()) is None:
            parser.feed(next(pieces))
        while (expected := parser.expected()) != 0:
            view = memoryview(bytearray(7))
            if expected and (count := parser.take(view)):
                body += view[:count]
                continue
            if (piece := next(pieces, None)) is None:
                return (head.status, comparable(head.headers), body) if parser.runs_to_close else REFUSED
            body += (direct := piece[: expected or 0])
            parser.advance(len(direct))
            parser.feed(piece[len(direct) :])
    except (ProtocolError, StopIteration):
        return REFUSED
    return head.status, comparable(head.headers), body


steps = st.sampled_from([1, 2, 5, 33, 9999])


@given(replies(), steps)
def test_a_valid_reply_reads_as_h11_reads_it(reply, step):
    method, data, _ = reply
    assert by_warmfs(method, data, step) == by_h11(method, data) != REFUSED


@given(replies(), steps, st.data())
def test_a_cut_reply_is_refused_exactly_when_h11_refuses_it(reply, step, more):
    method, data, _ = reply
    data = data[: more.draw(st.integers(1, len(data)))]
    assert by_warmfs(method, data, step) == by_h11(method, data)


@given(replies(), steps, st.data())
def test_a_damaged_reply_that_both_accept_has_one_status_and_body(reply, step, more):
    method, data, body_start = reply
    at = more.draw(st.integers(more.draw(st.sampled_from([0, body_start])), len(data)))
    noise = more.draw(st.sampled_from([b"", b"\r", b"\n", b" ", b"0", b"f", b":", b",", b"-", b"\xff"]))
    data = data[:at] + noise + data[at + more.draw(st.integers(0, 2)) :]
    ours, theirs = by_warmfs(method, data, step), by_h11(method, data)
    assert ours == by_warmfs(method, data, 1)
    assert REFUSED in (ours, theirs) or ours[::2] == theirs[::2]


def test_a_connection_is_kept_only_if_the_reply_allows_it():
    def keeps(text):
        parser = ReplyParser("GET")
        parser.feed(text.replace("|", "\r\n").encode())
        assert parser.head()
        parser.expected()
        return parser.keep_alive

    assert keeps("HTTP/1.1 200 OK|Content-Length: 0||")
    assert keeps("HTTP/1.0 200 OK|Content-Length: 0|Connection: Keep-Alive||")
    assert keeps("HTTP/1.1 200 OK|Transfer-Encoding: chunked||0||")
    assert not keeps("HTTP/1.0 200 OK|Content-Length: 0||")
    assert not keeps("HTTP/1.1 200 OK|Content-Length: 0|Connection: a, Close||")
    assert not keeps("HTTP/1.1 200 OK||")
    assert not keeps("HTTP/1.1 200 OK|Transfer-Encoding: chunked||0|Trailer: a||")
