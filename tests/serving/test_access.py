"""Who is let in, and to what."""

import logging
import socket
import time
from urllib.parse import quote, urlsplit

import pytest

import warmfs
from tests.servers.s3 import refusal
from warmfs._serve import endpoint, signatures


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "served/sub").mkdir(parents=True)
    (tmp_path / "served/f").write_text("public")
    (tmp_path / "served/g").write_text("other")
    (tmp_path / "served-not").mkdir()
    (tmp_path / "served-not/secret").write_text("private")
    return tmp_path / "served"


@pytest.fixture
def served(serve, make_client, folder):
    return serve(make_client(), f"b={folder}")


def test_nobody_is_let_in_without_the_keys(served):
    access_key, secret_key = served.keys
    for target in ("/", "/b", "/b?list-type=2", "/b/f", "/b/missing", "/other"):
        assert served.send(target).status == 403
        for keys in ((access_key, "wrong"), ("wrong", secret_key)):
            assert served.send(target, headers=served.signed(target, keys=keys)).status == 403


def test_a_signature_is_for_one_request(served):
    headers = served.signed("/b/f", headers={"Range": "bytes=0-1"})
    assert served.send("/b/f", headers=headers).read() == b"pu"
    assert served.send("/b/g", headers=headers).status == 403
    assert served.send("/b/f", "HEAD", headers).status == 403
    assert served.send("/b/f?response-content-type=x", headers=headers).status == 403
    assert served.send("/b/f", headers=headers | {"Range": "bytes=0-5"}).status == 403
    assert served.send("/b/f", headers=headers | {"Host": "elsewhere"}).status == 403


def test_a_presigned_url_is_for_one_file(served, folder):
    theirs = served.api.generate_presigned_url("get_object", {"Bucket": "b", "Key": "f"}, ExpiresIn=60)
    for url in (served.endpoint.url(folder / "f"), theirs):
        assert served.send(url).read() == b"public"
        assert served.send(url.replace("/f?", "/g?")).status == 403
        assert served.send(url.replace("Expires=60", "Expires=59")).status == 403
        assert served.send(url[:-1] + "x").status == 403
    with pytest.raises(warmfs.InvalidArgumentError, match="no folder that is served"):
        served.endpoint.url(f"{folder}-not/secret")


def test_old_signatures_are_refused(served, monkeypatch):
    headers = served.signed("/b/f")
    url = served.api.generate_presigned_url("get_object", {"Bucket": "b", "Key": "f"}, ExpiresIn=3600)

    def statuses(seconds_later):
        monkeypatch.setattr(signatures, "_now", lambda: time.time() + seconds_later)
        return served.send("/b/f", headers=headers).status, served.send(url).status

    assert [statuses(each) for each in (800, 1000, 3700, -1000)] == [(200, 200), (403, 200), (403, 403), (403, 403)]


@pytest.mark.parametrize(
    "key",
    [
        "../served-not/secret",
        "%2e%2e/served-not/secret",
        "..%2Fserved-not%2Fsecret",
        "sub/../../served-not/secret",
        "..%5Cserved-not%5Csecret",
        "{parent}/served-not/secret",
        "f%00",
        "%ff",
        "to-file",
        "to-folder/secret",
    ],
)
@pytest.mark.parametrize("scheme", ["file", "sftp"])
@pytest.mark.slow
def test_no_key_leads_outside(serve, make_client, folder, key, scheme, request):
    (folder / "to-file").symlink_to("../served-not/secret")
    (folder / "to-folder").symlink_to("../served-not")
    if scheme == "sftp":
        sshd = request.getfixturevalue("sshd")
        served = serve(make_client({"sftp": {"storage_options": sshd.storage_options}}), f"b={sshd.uri(folder)}")
    else:
        served = serve(make_client(), f"b={folder}")
    key = key.format(parent=quote(str(folder.parent)))
    assert served.get("/b/f").read() == b"public"
    assert [served.get(f"/b/{key}", method).status for method in ("GET", "HEAD")] == [404, 404]
    for prefix in ("", "../", "../served-not/", "to-folder/"):
        keys = {each["Key"] for each in served.api.list_objects_v2(Bucket="b", Prefix=prefix).get("Contents", [])}
        assert keys == (set() if prefix else {"f", "g", "sub/"})


def test_a_link_to_a_file_inside_is_served(served, folder):
    (folder / "sub/link").symlink_to("../f")
    assert served.get("/b/sub/link").read() == b"public"
    assert [each["Key"] for each in served.api.list_objects_v2(Bucket="b", Prefix="sub/")["Contents"]] == ["sub/link"]


def test_a_key_is_no_part_of_a_url_but_its_path(serve, make_client, faulty):
    faulty.put("top/a?b#c%41", b"odd")
    served = serve(make_client(), f"b={faulty.origin}/top")
    assert served.get("/b/" + quote("a?b#c%41")).read() == b"odd"
    assert served.get("/b/%252e%252e/secret").status == 404
    assert all(request.target.startswith("/top/") and "?" not in request.target for request in faulty.requests)


def test_upstream_credentials_reach_no_client_and_no_log(serve, make_client, fake_s3, caplog):
    secrets = {"access_key_id": "AKIAUPSTREAM", "secret_access_key": "upstream-secret", "session_token": "up-token"}
    fake_s3.answer = lambda request: refusal(403, "SignatureDoesNotMatch", extra=f"<Echo>{request.headers}</Echo>")
    served = serve(make_client(fake_s3.scopes(**secrets)), "s3://b")
    with caplog.at_level(logging.DEBUG, "warmfs"):
        replies = [served.get(target) for target in ("/b/f", "/b?list-type=2")]
    assert [reply.status for reply in replies] == [403, 403]
    assert "SignatureDoesNotMatch" in caplog.text
    shown = f"{[(reply.getheaders(), reply.read()) for reply in replies]}{caplog.text}{served.endpoint!r}"
    assert [secret for secret in (*secrets.values(), served.keys[1]) if secret in shown] == []


def test_it_listens_on_loopback_and_warns_of_any_other_address(served):
    assert urlsplit(served.url).hostname == "127.0.0.1"

    class Elsewhere:
        def getsockname(self):
            return "0.0.0.0", 9000

    with pytest.warns(UserWarning, match="plain HTTP"):
        assert endpoint._authority_of(Elsewhere()) == "127.0.0.1:9000"


def test_bad_arguments_name_their_cause(make_client, folder):
    client = make_client()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for uris, more, cause in [
            ([], {}, "at least one"),
            ([folder / "f"], {}, "it is a file"),
            ([folder / "missing"], {}, "missing"),
            ([folder, folder], {}, "two folders"),
            ([f"a b={folder}"], {}, "only letters"),
            ([folder], {"port": 70000}, "65535"),
            ([folder], {"port": taken.getsockname()[1]}, "cannot listen"),
        ]:
            with pytest.raises(warmfs.Error, match=cause):
                client.serve(*uris, **more)
