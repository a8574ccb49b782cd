"""Reading over HTTP through a client, from servers that misbehave."""

import email.utils
import gzip
import itertools
import random

import pytest

import warmfs
from tests.servers.faulty import LAST_MODIFIED, Fault

BLOCK = 2**16
DATA = random.Random(1).randbytes(20 * BLOCK + 17)
OTHER = DATA[::-1]
FAR = 15 * BLOCK
NO_MARKS = {"ETag": None, "Last-Modified": None}


@pytest.fixture
def client(make_client):
    return make_client(block_size=BLOCK, stat_max_age=0, retries=2)


def read_scattered(client, url, data):
    with client.open(url) as file:
        for offset in len(data) // 2, len(data) - 10, 0:
            file.seek(offset)
            assert file.read(100) == data[offset : offset + 100]
        assert file.seek(0, 2) == len(data)


@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, len(DATA)])
@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(None, id="proper"),
        pytest.param(Fault(ignore_range=True), id="no ranges"),
        pytest.param(Fault(ignore_range=True, chunked=True), id="chunked whole"),
        pytest.param(Fault(chunked=True), id="chunked ranges"),
        pytest.param(Fault(ignore_range=True, headers={"Content-Length": None}), id="until close"),
        pytest.param(Fault(hide_size=True), id="unknown size"),
        pytest.param(Fault(headers={"ETag": 'W/"1"'}), id="weak etag"),
        pytest.param(Fault(headers={"ETag": "unquoted"}), id="unquoted etag"),
        pytest.param(Fault(headers={"ETag": None}), id="no etag"),
        pytest.param(Fault(headers=NO_MARKS), id="no validator"),
        pytest.param(Fault(hang_up=True), id="no keep-alive"),
    ],
)
def test_files_read_as_local_ones_from_any_kind_of_server(client, faulty, fault, size):
    faulty.always(fault)
    url, data = faulty.put("f", DATA[:size]), DATA[:size]
    with client.open(url) as file:
        assert file.read(7) + file.read() == data
        assert file.read(1) == b""
        assert file.seek(0, 2) == size
        file.seek(size + BLOCK)
        assert file.read(1) == b""
    client.invalidate()
    assert client.read(url) == data
    client.invalidate()
    with pytest.raises(warmfs.OutOfRangeError):
        client.read(url, size, 1)


def test_a_small_file_costs_one_request(client, faulty):
    with client.open(faulty.put("f", b"small")) as file:
        assert file.read() == b"small"
    assert [(request.method, request.headers["accept-encoding"]) for request in faulty.requests] == [
        ("GET", "identity")
    ]


def test_a_server_without_ranges_costs_one_download(client, faulty):
    faulty.always(Fault(ignore_range=True))
    read_scattered(client, faulty.put("f", DATA), DATA)
    assert faulty.body_bytes == len(DATA)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(Fault(span=(FAR, FAR + 10)), id="shorter"),
        pytest.param(Fault(span=(5, FAR + 10)), id="earlier"),
        pytest.param(Fault(span=(FAR + 10, FAR + 20)), id="later"),
        pytest.param(Fault(span=(0, 10)), id="elsewhere"),
        pytest.param(Fault(status=416), id="416"),
        pytest.param(Fault(status=416, headers={"Content-Range": f"bytes */{len(DATA)}"}), id="416 with size"),
        pytest.param(Fault(headers={"Content-Range": None}), id="no content-range"),
        pytest.param(Fault(headers={"Content-Range": f"bytes {FAR}-{FAR}/{len(DATA)}"}), id="longer than it says"),
    ],
)
def test_a_wrong_range_is_asked_for_again(client, faulty, fault):
    with client.open(faulty.put("f", DATA), readahead="off") as file:
        file.read(1)
        faulty.script(fault)
        assert file.pread(FAR, BLOCK) == DATA[FAR : FAR + BLOCK]


def test_a_range_that_is_always_refused_is_an_error_and_not_an_early_end(client, faulty):
    with client.open(faulty.put("f", DATA), readahead="off") as file:
        file.read(1)
        faulty.always(Fault(status=416))
        with pytest.raises(warmfs.UnavailableError):
            file.pread(FAR, 10)
        faulty.always(None)
        assert file.pread(FAR, 10) == DATA[FAR : FAR + 10]


def test_a_bare_416_at_the_start_is_not_taken_for_an_empty_file(client, faulty):
    faulty.always(lambda request: Fault(status=416) if "range" in request.headers else None)
    assert client.read(faulty.put("f", DATA)) == DATA


def test_a_range_sent_with_status_200_is_not_taken_for_the_whole_file(client, faulty):
    def as_200(request):
        start, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        piece = DATA[start : last + 1]
        span = f"bytes {start}-{start + len(piece) - 1}/{len(DATA)}"
        return Fault(status=200, body=piece, headers={"ETag": '"1"', "Content-Range": span})

    faulty.always(as_200)
    read_scattered(client, faulty.url("f"), DATA)


@pytest.mark.parametrize(
    "head", [Fault(status=403), Fault(status=405), Fault(status=501), Fault(headers={"Content-Length": None})]
)
def test_stat_does_without_head(client, faulty, head):
    faulty.always(lambda request: head if request.method == "HEAD" else None)
    url = faulty.put("f", DATA)
    assert client.stat(url).size == len(DATA)
    assert faulty.body_bytes == 1
    assert client.stat(faulty.put("empty", b"")).size == 0
    assert not client.exists(faulty.url("missing"))
    assert client.read(url) == DATA


def test_unasked_gzip_is_never_decoded(client, faulty):
    packed = gzip.compress(DATA)
    faulty.always(Fault(headers={"Content-Encoding": "gzip"}))
    url = faulty.put("f", packed)
    assert client.stat(url).size == len(packed)
    read_scattered(client, url, packed)
    assert client.read(url) == packed
    with client.open(url, compression="gzip") as file:
        assert file.read() == DATA


def test_a_server_that_gzips_each_range_gives_one_gzip_stream(client, faulty):
    def gzipping(request):
        headers = {"ETag": '"1"', "Content-Encoding": "gzip"}
        if "range" not in request.headers:
            return Fault(status=200, body=gzip.compress(DATA, mtime=0), headers=headers)
        start, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        headers["Content-Range"] = f"bytes {start}-{last}/{len(DATA)}"
        return Fault(status=206, body=gzip.compress(DATA[start : last + 1]), headers=headers)

    faulty.always(gzipping)
    packed = gzip.compress(DATA, mtime=0)
    assert client.stat(faulty.url("f")).size == len(packed)
    read_scattered(client, faulty.url("f"), packed)


def test_a_change_is_caught_with_no_precondition_for_a_server_to_refuse(client, faulty):
    with client.open(faulty.put("f", DATA), readahead="off") as file:
        assert (file.read(10), file.pread(FAR, 10)) == (DATA[:10], DATA[FAR : FAR + 10])
        faulty.put("f", OTHER)
        with pytest.raises(warmfs.FileChangedError):
            file.pread(FAR // 2, 10)
    assert len(faulty.requests) >= 3
    assert [name for request in faulty.requests for name in request.headers if name.startswith("if-")] == []


@pytest.mark.parametrize(
    ("headers", "versioned"),
    [
        ({"ETag": '"abc"'}, True),
        ({"ETag": '"0123456789abcdef0123456789abcdef-3"'}, True),
        ({"ETag": 'W/"abc"'}, False),
        ({"ETag": None, "Date": "Wed, 01 Jan 2020 00:00:02 GMT"}, True),
        ({"ETag": None, "Date": "Wed, 01 Jan 2020 00:00:01 GMT"}, False),
        ({"ETag": None, "Date": None}, False),
        ({"ETag": '"5e0be100-1"', "Date": "Wed, 01 Jan 2020 00:00:02 GMT"}, True),
        ({"ETag": '"5e0be100-1"', "Date": "Wed, 01 Jan 2020 00:00:01 GMT"}, False),
    ],
)
def test_only_a_mark_that_must_change_with_the_bytes_is_a_version(client, faulty, headers, versioned):
    faulty.always(Fault(headers=headers))
    info = client.stat(faulty.put("f", b"x"))
    assert (info.version is not None) == versioned
    assert info.validator
    assert info.mtime == email.utils.parsedate_to_datetime(LAST_MODIFIED).timestamp()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {}),
        ({"ETag": 'W/"1"'}, {"ETag": 'W/"2"'}),
        ({"ETag": None}, {"ETag": None, "Last-Modified": "Thu, 02 Jan 2020 00:00:00 GMT"}),
        ({"ETag": '"1"'}, {"ETag": '"1"', "Content-Encoding": "gzip"}),
    ],
)
def test_a_file_replaced_under_a_handle_is_never_blended(client, faulty, before, after):
    faulty.always(Fault(headers=before))
    url = faulty.put("f", DATA)
    with client.open(url, readahead="off") as file:
        assert file.read(10) == DATA[:10]
        faulty.put("f", OTHER)
        faulty.always(Fault(headers=after))
        with pytest.raises(warmfs.FileChangedError):
            file.pread(FAR, 10)
    assert client.read(url) == OTHER


def test_a_file_removed_under_a_handle_has_changed(client, faulty):
    with client.open(faulty.put("f", DATA), readahead="off") as file:
        file.read(1)
        faulty.remove("f")
        with pytest.raises(warmfs.FileChangedError):
            file.pread(FAR, 10)


def test_with_no_validator_each_open_gives_one_whole_body(client, faulty):
    fillers = itertools.count()

    def new_body(request):
        faulty.put("f", bytes([next(fillers)]) * len(DATA))
        return Fault(headers=NO_MARKS)

    faulty.always(new_body)
    bodies = []
    for _ in range(2):
        with client.open(faulty.url("f")) as file:
            bodies.append(file.pread(FAR, 10) + file.read())
    assert [(len(body), len(set(body))) for body in bodies] == [(len(DATA) + 10, 1)] * 2
    assert bodies[0] != bodies[1]


@pytest.mark.parametrize(("old", "new"), [(10, 100), (10, 3), (0, 10)])
def test_a_stale_size_never_cuts_new_bytes(make_client, faulty, old, new):
    client = make_client(stat_max_age="1h")
    assert client.stat(faulty.put("f", DATA[:old])).size == old
    assert client.read(faulty.put("f", OTHER[:new])) in (DATA[:old], OTHER[:new])


def test_an_unchanged_file_costs_one_check_and_a_changed_one_is_fetched(client, faulty):
    url = faulty.put("f", DATA)
    assert client.read(url) == DATA
    requests, sent = len(faulty.requests), faulty.body_bytes
    assert client.read(url) == DATA
    assert (len(faulty.requests), faulty.body_bytes) == (requests + 1, sent)
    assert client.read(faulty.put("f", OTHER)) == OTHER


def test_one_name_and_etag_on_two_hosts_are_two_files(client, make_faulty):
    for data in b"first", b"other":
        server = make_faulty()
        server.always(Fault(headers={"ETag": '"same"'}))
        assert client.read(server.put("f", data)) == data


def test_headers_that_select_content_do_not_share_bytes(make_client, faulty):
    faulty.always(lambda request: Fault(status=200, body=request.headers["x-user"].encode(), headers={"ETag": '"1"'}))
    client = make_client()
    for user in "ann", "bob":
        with client.open(faulty.url("f"), headers={"X-User": user}) as file:
            assert file.read() == user.encode()


def test_a_missing_file_opens_once_it_is_made(make_client, faulty):
    client = make_client()
    with pytest.raises(FileNotFoundError):
        client.open(faulty.url("f"))
    assert client.read(faulty.put("f", b"new")) == b"new"


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault(status=401), warmfs.PermissionDeniedError),
        (Fault(status=403), warmfs.PermissionDeniedError),
        (Fault(status=429), warmfs.UnavailableError),
        (Fault(status=503), warmfs.UnavailableError),
        (Fault(reset=True), warmfs.UnavailableError),
    ],
)
def test_a_refusal_or_outage_is_never_a_missing_file(make_client, faulty, fault, error):
    client, url = make_client(retries=0, block_size=BLOCK), faulty.put("f", DATA)
    with client.open(url, readahead="off") as file:
        file.read(1)
        faulty.always(fault)
        for call in client.exists, client.read, lambda _: file.pread(FAR, 1):
            with pytest.raises(error):
                call(faulty.put("g", b"x"))
        assert file.pread(0, 10) == DATA[:10]


def test_a_body_cut_twice_resumes_where_it_stopped(client, faulty):
    faulty.script(Fault(cut_after=1000), Fault(cut_after=2000))
    assert client.read(faulty.put("f", DATA[:BLOCK])) == DATA[:BLOCK]
    starts = [request.headers["range"].partition("-")[0] for request in faulty.requests]
    assert starts == ["bytes=0", "bytes=1000", "bytes=3000"]


@pytest.mark.parametrize("headers", [{}, NO_MARKS], ids=["etag", "no validator"])
def test_a_file_replaced_between_tries_has_changed(client, faulty, headers):
    def replace(request):
        faulty.put("f", OTHER)
        return Fault(headers=headers)

    half = len(DATA) // 2
    faulty.script(Fault(ignore_range=True, cut_after=half, stall_after=half - 1, headers=headers), replace)
    faulty.always(Fault(headers=headers))
    with client.open(faulty.put("f", DATA)) as file:
        assert file.read(10) == DATA[:10]
        faulty.resume.set()
        with pytest.raises(warmfs.FileChangedError):
            file.read()


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_a_trickle_may_outlast_the_timeout(make_client, make_faulty, ca_bundle, tls):
    server = make_faulty(tls)
    server.always(Fault(trickle=(10, 0.05)))
    client = make_client({"https": {"ca_bundle": ca_bundle}}, timeout=1, retries=0)
    assert client.read(server.put("f", DATA[:250])) == DATA[:250]


@pytest.mark.parametrize("fault", [Fault(silent=True), Fault(stall_after=0)], ids=["no reply", "no body"])
def test_silence_times_out(make_client, faulty, fault):
    faulty.always(fault)
    with pytest.raises(warmfs.UnavailableError, match="timeout"):
        make_client(timeout=0.2).read(faulty.put("f", b"x"))


def test_a_dead_idle_connection_costs_no_retry(make_client, faulty):
    client = make_client(retries=0)
    client.read(faulty.put("f", b"x"))
    faulty.drop_connections()
    assert client.read(faulty.put("g", b"y")) == b"y"


def test_a_server_without_index_pages_has_no_listing(client, faulty):
    with pytest.raises(warmfs.UnsupportedError):
        client.listdir(faulty.url("d/"))


def test_an_unknown_option_of_open_is_answered_with_those_that_it_takes(client, faulty):
    with pytest.raises(
        warmfs.InvalidArgumentError, match=r"are headers, if_version, immutable, metadata, readahead, v"
    ):
        client.open(faulty.url("f"), foo=1)
