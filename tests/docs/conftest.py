import pytest

from tests.docs.recipes import Workbench
from tests.servers.s3 import Bucket


@pytest.fixture
def empty_bucket(moto_server):
    """The bucket that the manual names."""
    bucket = Bucket(moto_server, "bucket")
    yield bucket
    for key in bucket.keys():  # noqa: SIM118
        bucket.delete(key)


@pytest.fixture
def workbench(empty_bucket, fake_s3, tmp_path):
    return Workbench(empty_bucket, fake_s3, tmp_path)
