import os
from pathlib import Path

import pytest

from warmfs.core.errors import InvalidArgumentError, printable
from warmfs.core.redaction import hide_credentials
from warmfs.core.uri import MAX_URI, is_below, split_uri


@pytest.mark.parametrize("key", ["K", "k#1", "k?x=1", "a:b@c", "a b ", "a%20b", "d//f", "/f", "d/../x", "e\u0301"])
@pytest.mark.parametrize("start", ["s3://", "S3://", " s3://", "\ufeffs3://"])
def test_the_path_is_literal(start, key):
    assert split_uri(f"{start}Bucket/{key}") == ("s3", f"Bucket/{key}")


@pytest.mark.parametrize("uri", ["/d/f", Path("/d/f"), "file:///d/f", "FILE://localhost/d/f", "~/f"])
def test_local_paths_have_many_spellings(uri, monkeypatch):
    monkeypatch.setenv("HOME", "/d")
    assert split_uri(uri) == ("file", "/d/f")


@pytest.mark.parametrize("path", ["f", "link/../f", r"C:\d\f", "C://d/f"])
def test_anything_without_a_scheme_is_a_local_path(path):
    assert split_uri(path) == ("file", os.path.join(os.getcwd(), path))


@pytest.mark.parametrize("uri", ["", None, 3, b"/f", "a\0b", pytest.param("x" * (MAX_URI + 1), id="long")])
def test_what_cannot_be_a_uri_is_refused(uri):
    with pytest.raises(InvalidArgumentError):
        split_uri(uri)


def test_prefixes_go_by_whole_segments():
    assert [is_below(path, "b/raw/") for path in ("b/raw", "b/raw/x", "b/raw2", "b")] == [True, True, False, False]


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("h:80/a@b", "h:80/a@b"),
        ("[::1]:80/a@b", "[::1]:80/a@b"),
        ("u:secret@h/f", "h/f"),
        ("u:sec#ret@h/f", "h/f"),
        ("u:sec/ret@h/f", "h/f"),
        ("u:sec@ret@h/f", "h/f"),
        ("h/f?sig=secret", "h/f?***"),
        ("h?sig=a@secret", "h?***"),
    ],
)
def test_credentials_are_hidden(path, shown):
    assert hide_credentials(path) == shown


def test_control_characters_are_escaped():
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"
