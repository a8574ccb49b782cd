import contextlib
import http.client
import subprocess
import sys
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from tests.servers.fake_store import WAIT


class Served:
    """An endpoint, with boto3's client `api` for it, and requests that go out exactly as they are written."""

    def __init__(self, environment):
        self.environment, self.url = environment, environment["AWS_ENDPOINT_URL"]
        self.keys = environment["AWS_ACCESS_KEY_ID"], environment["AWS_SECRET_ACCESS_KEY"]
        self.connections = []

    @property
    def api(self):
        config = Config(retries={"total_max_attempts": 1}, signature_version="s3v4")
        return boto3.Session(*self.keys, region_name="us-east-1").client("s3", endpoint_url=self.url, config=config)

    def signed(self, target, method="GET", headers=None, keys=None):
        request = AWSRequest(method, self.url + target, headers)
        S3SigV4Auth(Credentials(*keys or self.keys), "s3", "us-east-1").add_auth(request)
        return dict(request.headers)

    def send(self, target, method="GET", headers=None):
        self.connections.append(connection := http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=WAIT))
        connection.request(method, target.removeprefix(self.url), headers=headers or {})
        return connection.getresponse()

    def get(self, target, method="GET", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.send(target, method, self.signed(target, method, headers))

    def close(self):
        for connection in self.connections:
            connection.close()


@pytest.fixture
def serve():
    """`serve(client, *uris)` gives a Served, whose `endpoint` is the client's."""
    with contextlib.ExitStack() as stack:

        def start(client, *uris):
            endpoint = stack.enter_context(client.serve(*uris))
            served = stack.enter_context(contextlib.closing(Served(endpoint.environment)))
            served.endpoint = endpoint
            return served

        yield start


@pytest.fixture
def start_command():
    """Starts `warmfs` with these arguments, and ends it after the test."""
    processes = []

    def start(*arguments, **how):
        command = [sys.executable, "-m", "warmfs", *map(str, arguments)]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **how))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.terminate()
