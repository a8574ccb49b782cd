"""The recipes of docs/training.md, and a bucket that records what they ask of it."""

import collections
import re
import sys
from pathlib import Path

import urllib3

from tests.docs.sandbox import run_in_sandbox

PAGE = Path(__file__).parents[2] / "docs/training.md"


def recipe(heading):
    """The one example under a heading."""
    sections = dict(section.split("\n", 1) for section in PAGE.read_text(encoding="utf-8").split("\n## "))
    [code] = re.findall(r"^```\w+\n(.*?)^```$", sections[heading], re.DOTALL | re.MULTILINE)
    return code


class Workbench:
    """Runs programs in `folder`. They reach `bucket` through `proxy`, a FakeS3 that only passes requests on."""

    def __init__(self, bucket, proxy, folder):
        self.bucket, self.proxy, self.folder = bucket, proxy, folder
        self.downloaded = []  # a key and a number of bytes for each body
        self.pool = urllib3.PoolManager(maxsize=64)
        proxy.answer = self.forward

    def forward(self, request):
        reply = self.pool.request(
            request.method,
            self.bucket.server.url + request.target,
            body=request.body,
            headers={name: value for name, value in request.headers.items() if name.lower() != "expect"},
            retries=False,
            timeout=60,
        )
        if request.call == "Get" and reply.status in (200, 206):
            self.downloaded.append((request.path.removeprefix("/bucket/"), len(reply.data)))
        return reply.status, {name: value for name, value in reply.headers.items() if name != "Connection"}, reply.data

    def run(self, *command):
        """The lines that a command prints. What earlier ones asked is forgotten."""
        self.proxy.seen.clear()
        self.downloaded.clear()
        result = run_in_sandbox(command, self.folder, self.proxy.url, DOCS_NO_HEDGES="1")
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    def python(self, code, start_method="fork"):
        prelude = f"import multiprocessing; multiprocessing.set_start_method({start_method!r}, force=True)\n"
        (self.folder / "train.py").write_text(prelude + code)
        return self.run(sys.executable, "train.py")

    def calls(self):
        return collections.Counter(request.call for request in self.proxy.seen)

    def bytes_by_key(self, prefix=""):
        sizes = collections.Counter()
        for key, size in self.downloaded:
            if key.startswith(prefix):
                sizes[key] += size
        return sizes

    def put(self, files):
        """Writes files, and gives their sizes."""
        for key, data in files.items():
            self.bucket.put(key, data)
        return {key: len(data) for key, data in files.items()}
