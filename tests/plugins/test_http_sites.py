"""Web sites as they are: cookies, `.netrc` logins, index pages, and names outside ASCII."""

import base64
import ssl
import subprocess
import sys

import certifi
import pytest
import requests

import warmfs
from tests.servers.faulty import Fault
from warmfs.fs_plugins.http.urls import parse_target

LOGIN = "Basic " + base64.b64encode("me:pä ss".encode()).decode()


def redirect(location, *cookies):
    lines = "".join(f"Set-Cookie: {cookie}\r\n" for cookie in cookies)
    head = f"HTTP/1.1 302 Found\r\nLocation: {location}\r\n{lines}Content-Length: 0\r\nConnection: close\r\n\r\n"
    return Fault(raw=head.encode())


@pytest.fixture
def netrc(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return tmp_path / "netrc"


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_login_on_another_host_that_ends_in_a_cookie(make_client, make_faulty, netrc, start, newline):
    data, logins = make_faulty(), make_faulty()
    text = f'{start}\n# machine localhost login old password old\nmachine LocalHost\n login me\n password "pä ss"\n'
    text += "default login anyone password hush\n"
    netrc.write_text(text, "utf-8", newline=newline)

    def guard(request):
        if request.target == "/back":
            return redirect("/f", "other=1; Expires=Wed, 01 Jan 2099 00:00:00 GMT", "session=s3cret; Path=/")
        if "session=s3cret" not in request.headers.get("cookie", ""):
            return redirect(f"http://localhost:{logins.port}/authorize")
        return None

    data.always(guard)
    logins.always(
        lambda it: (
            redirect(data.url("back"), "urs=1") if it.headers.get("authorization") == LOGIN else Fault(status=401)
        )
    )
    client = make_client()
    assert [client.read(data.put(name, b"data")) for name in "fg"] == [b"data"] * 2
    assert len(logins.requests) == 1
    assert not any("authorization" in it.headers or "urs" in it.headers.get("cookie", "") for it in data.requests)


def test_a_cookie_stays_with_its_port_and_joins_the_users(make_client, make_faulty):
    one, other = make_faulty(), make_faulty()
    one.script(redirect(other.url("f"), "a=1"))
    client = make_client({"http": {"headers": {"Cookie": "mine=2"}}})
    other.put("f", b"data")
    assert client.read(one.url("f")) == client.read(one.put("g", b"data"))
    assert ("cookie" in other.requests[0].headers, one.requests[-1].headers["cookie"]) == (False, "mine=2; a=1")


def test_other_credentials_beat_netrc(make_client, faulty, netrc):
    netrc.write_text("machine 127.0.0.1 login me password hush\n")
    make_client({"http": {"headers": {"authorization": "Bearer t"}}}).read(faulty.put("f", b"data"))
    assert faulty.requests[0].headers["authorization"] == "Bearer t"


@pytest.mark.parametrize("content", [b"machine h hush", "machine h login a password hush".encode("utf-16")])
def test_a_damaged_netrc_is_logged_without_its_text(make_client, faulty, netrc, caplog, content):
    netrc.write_bytes(content)
    assert make_client().read(faulty.put("f", b"data")) == b"data"
    assert ("not a netrc file" in caplog.text, "hush" in caplog.text) == (True, False)


def serve_pages(server, pages):
    def answer(request):
        if (links := pages.get(request.target)) is not None:
            body = "<title>Index of /</title>" + "".join(f'<A HREF="{link}">x</A>' for link in links)
            return Fault(status=200, body=body.encode(), headers={"Content-Type": "text/html; charset=utf-8"})
        return None

    server.always(answer)


def test_a_glob_finds_the_linked_files_below_the_folder(make_client, faulty):
    inside = [
        "a.csv",
        "./a.csv#top",
        "b%20c.csv",
        "é.csv",
        "/d/abs.csv",
        faulty.url("d/full.csv"),
        "x&amp;y.csv",
        "sub/",
    ]
    outside = ["../", "../up.csv", "/e/other.csv", "?C=N;O=D", "q.csv?raw=1", "http://localhost:1/d/far.csv"]
    outside += ["mailto:me@x.csv", "%2e%2e/up.csv", "..%2Fup.csv", "/dd/near.csv", "http://[bad/"]
    serve_pages(faulty, {"/d/": inside + outside, "/d/sub/": ["deep.csv", "../a.csv"]})
    names = ["a.csv", "abs.csv", "b c.csv", "full.csv", "x&y.csv", "é.csv", "sub/deep.csv"]
    for name in names:
        faulty.put(f"d/{name}", name.encode())
    client = make_client()
    assert sorted(client.read(uri).decode() for uri in client.glob(faulty.url("d/") + "**/*.csv")) == sorted(names)
    assert len(client.glob(faulty.url("d/") + "*")) == 7
    assert client.glob(faulty.url("d/") + "b *") == [faulty.url("d/") + "b c.csv"]


def test_a_copy_of_a_web_folder_has_the_files_own_names(make_client, faulty, tmp_path):
    names = ["a b", "a%20b", "k#1", "é"]
    serve_pages(faulty, {"/d/": [faulty.put(f"d/{name}", name.encode()) for name in names]})
    make_client().sync(faulty.url("d/"), tmp_path / "synced")
    subprocess.run([sys.executable, "-m", "warmfs", "cp", "-r", faulty.url("d"), tmp_path / "copied"], check=True)
    for folder in tmp_path.iterdir():
        assert {each.name: each.read_text() for each in folder.iterdir()} == dict(zip(names, names, strict=True))
    with pytest.raises(warmfs.UnsupportedError, match="index page"):
        make_client().sync(faulty.url("d/"), tmp_path / "synced", delete=True)


def test_a_cookie_stands_for_no_other_login_and_no_other_process(make_client, faulty, tmp_path):
    def guard(request):
        if "authorization" in request.headers or "token" in request.target:
            return Fault(headers={"Set-Cookie": "session=1"})
        return None if "cookie" in request.headers else Fault(status=401)

    faulty.always(guard)
    url, client = faulty.put("f", b"data"), make_client(cache_dir=tmp_path)
    client.read(url.replace("://", "://alice:pw@"))
    with pytest.raises(PermissionError):
        client.read(url)
    assert client.read(url + "?token=1") == client.read(url)
    client.close()
    with pytest.raises(PermissionError):
        make_client(cache_dir=tmp_path).read(url)


def test_no_login_goes_with_a_signature_or_in_the_clear(make_client, make_faulty, netrc, ca_bundle):
    secure, plain = make_faulty(tls=True), make_faulty()
    netrc.write_text("machine 127.0.0.1 login me password hush\n")
    secure.script(redirect(plain.put("f", b"data")))
    client = make_client({"https": {"ca_bundle": ca_bundle}})
    assert client.read(secure.url("f")) == client.read(plain.url("f") + "?X-Amz-Signature=1")
    assert ["authorization" in each.headers for each in secure.requests + plain.requests] == [True, False, False]


def test_only_an_index_above_shows_that_a_folder_is_missing(make_client, faulty):
    client = make_client()
    with pytest.raises(warmfs.UnsupportedError, match="no index page"):
        client.glob(faulty.url("d/") + "*")
    serve_pages(faulty, {"/": ["f"]})
    assert client.glob(faulty.url("d/") + "*") == []
    with pytest.raises(NotADirectoryError):
        client.listdir(faulty.put("f", b"data"))


@pytest.mark.parametrize(
    "fault", [Fault(status=403), Fault(status=500), Fault(status=302, headers={"Location": "/login"})]
)
def test_a_refused_index_is_no_empty_listing(make_client, faulty, fault):
    serve_pages(faulty, {"/login": ["help.csv"]})
    faulty.script(fault)
    with pytest.raises(warmfs.Error, match=r"HTTP|login"):
        make_client(retries=0).glob(faulty.url("d/") + "*")


@pytest.mark.parametrize("url", ["straße.example/", "Bücher.example/ü?ö=1", 'h.example/a|{b}^"`<c>\\?d=|{e}^"'])
def test_a_url_is_sent_as_requests_sends_it(url):
    assert parse_target("http", url).url == requests.Request("GET", f"http://{url}").prepare().url


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_the_authority_that_requests_trusts_is_trusted(make_client, make_faulty, ca_bundle, monkeypatch, variable):
    url = make_faulty(tls=True).put("f", b"data")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv(variable, "/missing.pem")
    with pytest.raises(warmfs.FailedPreconditionError, match="not trusted"):
        make_client().read(url)
    monkeypatch.setenv(variable, ca_bundle)
    assert make_client().read(url) == b"data"


def test_certifi_stands_in_only_for_a_missing_trust_store(make_client, make_faulty, ca_bundle, monkeypatch, tmp_path):
    url, paths = make_faulty(tls=True).put("f", b"data"), ssl.get_default_verify_paths()
    monkeypatch.setenv(paths.openssl_capath_env, str(tmp_path))
    monkeypatch.setenv(paths.openssl_cafile_env, certifi.where())
    monkeypatch.setattr(certifi, "where", lambda: ca_bundle)
    with pytest.raises(warmfs.FailedPreconditionError, match="not trusted"):
        make_client().read(url)
    monkeypatch.setenv(paths.openssl_cafile_env, str(tmp_path / "missing"))
    assert make_client().read(url) == b"data"
