"""fsspec's own tests, on each kind of store and both spellings of a path."""

import posixpath
import uuid

import fsspec
import pytest
from fsspec.tests import abstract

from warmfs._fsspec import S3FileSystem

ON_MOTO = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("warm-s3", "installed-s3")]


@pytest.fixture(params=["warm-memory", "warm-file", *ON_MOTO])
def store(request, tmp_path_factory):
    """A filesystem, and an empty folder in it."""
    if request.param == "warm-memory":
        return fsspec.filesystem("warm"), f"memory/{uuid.uuid4().hex}"
    if request.param == "warm-file":
        return fsspec.filesystem("warm"), "file/" + tmp_path_factory.mktemp("store").as_posix().lstrip("/")
    bucket = request.getfixturevalue("moto_bucket")
    if request.param == "warm-s3":
        return fsspec.filesystem("warm", **bucket.server.options), f"s3/{bucket.name}"
    return S3FileSystem(**bucket.server.options), bucket.name


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, store):
        return store[0]

    @pytest.fixture
    def fs_path(self, store):
        return store[1]

    @pytest.fixture
    def fs_join(self):
        return posixpath.join

    @pytest.fixture
    def supports_empty_directories(self, fs_path):
        return fs_path.startswith("file/")


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass
