"""Answers that an earlier call, a look-alike or a misplaced reply could spoil."""

import itertools
import sys

import pytest

import warmfs
from tests.servers.fake_store import pattern
from tests.servers.faulty import Fault
from tests.servers.s3 import refusal

BLOCK = 2**16
DATA = pattern(20 * BLOCK)
FAR = 15 * BLOCK


@pytest.fixture
def client(make_client, fake_s3):
    return make_client(fake_s3.scopes(), stat_max_age="1h")


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_globs_and_a_listing_give_the_same_answers_in_any_order(client, fake_s3, order):
    fake_s3.objects |= dict.fromkeys(("d/a1", "d/b1", "d/c1"), b"x")
    questions = [
        (client.glob, "s3://b/d/a*", ["s3://b/d/a1"]),
        (client.glob, "s3://b/d/b*", ["s3://b/d/b1"]),
        (client.listdir, "s3://b/d", ["a1", "b1", "c1"]),
    ]
    for index in order * 2:
        ask, uri, answer = questions[index]
        assert ask(uri) == answer


@pytest.mark.parametrize(("old", "new"), [(10, 100), (10, 3), (0, 10)])
def test_a_listed_size_never_cuts_new_bytes(client, fake_s3, old, new):
    def answer(request):
        if request.call != "List":
            return None
        etag = fake_s3.serve(request._replace(path="/b/d/f", query={}))[1]["ETag"]
        entry = f"<Contents><Key>d/f</Key><Size>{old}</Size><ETag>{etag}</ETag></Contents>"
        return 200, {}, f"<ListBucketResult>{entry}</ListBucketResult>".encode()

    fake_s3.objects["d/f"], fake_s3.answer = b"o" * old, answer
    assert client.glob("s3://b/d/*") == ["s3://b/d/f"]
    assert client.listdir("s3://b/d") == ["f"]
    fake_s3.objects["d/f"] = b"n" * new
    with client.open("s3://b/d/f") as file:
        assert file.read() == b"n" * new


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_key_beside_a_folder_of_its_name_is_a_file_cold_or_warm(client, fake_s3, order):
    fake_s3.objects |= {"p": b"file", "p/q": b"child"}
    questions = [
        lambda: client.isfile("s3://b/p") and not client.isdir("s3://b/p"),
        lambda: client.read("s3://b/p") == b"file",
        lambda: client.read("s3://b/p/q") == b"child" and client.listdir("s3://b/p/") == ["q"],
    ]
    assert [questions[index]() for index in order * 2] == [True] * 6


def test_one_key_size_and_etag_in_two_buckets_or_accounts_are_different_files(make_client, fake_s3, tmp_path):
    def answer(request):
        account = request.headers["Authorization"].partition("Credential=")[2].partition("/")[0]
        return 200, {"ETag": '"same"'}, f"{account}{request.path}".encode().ljust(BLOCK)

    fake_s3.answer = answer
    client = make_client(fake_s3.scopes(), cache_dir=tmp_path / "cache", immutable=True)
    for account, path in itertools.product(("ann", "bob"), ("one/k", "two/k", "One/k", "one/K")):
        client.configure("s3", access_key_id=account, secret_access_key="dummy")
        assert client.read(f"s3://{path}").rstrip() == f"{account}/{path}".encode()


def test_a_missing_key_that_is_hidden_by_a_403_is_not_called_missing(client, fake_s3):
    fake_s3.answer = lambda request: refusal(403, "AccessDenied")
    for call in (client.open, client.exists, client.remove):
        with pytest.raises(PermissionError):
            call("s3://b/missing")


@pytest.mark.parametrize("hide_size", [False, True])
@pytest.mark.parametrize("span", [(FAR + 10, FAR + BLOCK), (5, FAR + 10)], ids=["later", "earlier"])
def test_a_misplaced_range_is_never_taken_for_the_one_asked_for(make_client, faulty, span, hide_size):
    faulty.always(Fault(hide_size=hide_size))
    with make_client(block_size=BLOCK).open(faulty.put("f", DATA), readahead="off") as file:
        file.read(1)
        faulty.script(Fault(span=span, hide_size=hide_size))
        assert file.pread(FAR, 100) == DATA[FAR : FAR + 100]


def test_a_new_size_under_the_old_etag_is_a_change(make_client, faulty):
    faulty.always(Fault(headers={"ETag": '"same"'}))
    with make_client(block_size=BLOCK).open(faulty.put("f", DATA), readahead="off") as file:
        file.read(1)
        faulty.put("f", b"inserted" + DATA)
        with pytest.raises(warmfs.FileChangedError):
            file.pread(FAR, 10)


def test_a_cut_body_with_no_validator_is_not_finished_with_another(make_client, faulty):
    unmarked = {"ETag": None, "Last-Modified": None}

    def replace(request):
        faulty.put("f", DATA[::-1])
        return Fault(headers=unmarked, ignore_range=True)

    url = faulty.put("f", DATA)
    faulty.script(Fault(headers=unmarked, ignore_range=True, cut_after=3 * BLOCK))
    faulty.always(replace)
    with make_client(block_size=BLOCK).open(url, readahead="off") as file:
        assert file.read(10) == DATA[:10]
        with pytest.raises(warmfs.FileChangedError):
            file.read()


def test_a_long_line_is_not_read_byte_by_byte(store, make_client):
    line, events = b"x" * 50_000 + b"\n", []
    with store.client(make_client).open(store.put("f", line + b"rest")) as file:
        before = sys.getprofile()
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            got = file.readline()
        finally:
            sys.setprofile(before)
    assert got == line
    assert len(events) < 5000


def test_a_cache_folder_may_start_at_home(store, make_client, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    store.client(make_client, cache_dir="~/cache").prefetch(store.put("f", DATA))
    assert [each.name for each in tmp_path.iterdir()] == ["cache"]


def test_a_missing_token_file_is_not_a_missing_azure_blob(tmp_path):
    class Credential:
        def get_token(self, scope):
            return (tmp_path / "gone").read_text()

    with pytest.raises(warmfs.PermissionDeniedError):
        pytest.importorskip("warmfs.fs_plugins.azure.tokens").Tokens(Credential()).current(1)
