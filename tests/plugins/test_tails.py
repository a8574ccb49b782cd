"""A file that is read from its end is opened there, and any server that cannot do that still works."""

import pytest

from tests.servers.fake_store import pattern
from tests.servers.faulty import Fault

BLOCK = 2**18


@pytest.mark.parametrize("size", [1, BLOCK, BLOCK + 9, 2 * BLOCK, 5 * BLOCK + 100])
def test_a_footer_costs_one_request(s3_bucket, make_client, size):
    s3_bucket.put("t.parquet", data := pattern(size))
    client = make_client(s3_bucket.scopes)
    with client.open(s3_bucket.uri("t.parquet")) as file:
        assert file.pread(max(size - 2**16, 0), 2**16) == data[-(2**16) :]
        assert client.metrics().value("requests_total") == 1
        assert file.read() == data


def test_empty_and_missing_files_open_as_any_others(s3_bucket, make_client):
    s3_bucket.put("empty.zip", b"")
    client = make_client(s3_bucket.scopes)
    assert client.open(s3_bucket.uri("empty.zip")).read() == b""
    with pytest.raises(FileNotFoundError):
        client.open(s3_bucket.uri("missing.zip"))


@pytest.mark.parametrize(
    "fault", [Fault(status=400), Fault(status=416), Fault(reset=True), Fault(ignore_range=True), Fault(span=(0, 99))]
)
def test_a_server_that_mistakes_a_suffix_range_is_still_read_by_ranges(faulty, make_client, fault):
    url = faulty.put("t.zip", data := pattern(9 * BLOCK))
    faulty.script(fault)
    with make_client(retries=0).open(url) as file:
        assert file.pread(7 * BLOCK, 9) == data[7 * BLOCK :][:9]
    assert faulty.requests[-1].headers["range"] == f"bytes={7 * BLOCK}-{7 * BLOCK + 2**14 - 1}"
