"""Pickles made by release 0.1 still load. Never write tests/fixtures/pickles-v1 again."""

import pickle
from pathlib import Path

import pytest

import warmfs

FIXTURES = Path(__file__).parents[1] / "fixtures/pickles-v1"


def load(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def test_a_client_keeps_its_options():
    with load("client") as client:
        assert (client.get_option("max_bytes"), client.get_option("region", "s3")) == (64 * 2**20, "eu-west-1")
        assert client.get_option("upload_headers", "s3") == {"x-amz-acl": "private"}


def test_values_are_whole():
    assert load("info") == warmfs.FileInfo(size=3, version="1")
    assert load("metrics").value("requests_total", scheme="memory", op="read") == 1
    assert (type(error := load("error")), error.filename) == (warmfs.NotFoundError, "s3://b/k")
    assert load("option").value == 8
    assert load("filesystem").storage_options == {"immutable": True}


def test_a_handle_loads_and_finds_that_its_file_is_gone():
    with pytest.raises(warmfs.FileChangedError, match=r"memory://pickled\.txt"):
        load("text").read()
