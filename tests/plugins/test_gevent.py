"""The transport under gevent's monkey patch, whose sockets never block in the kernel."""

import subprocess
import sys

import pytest

from tests.servers.fake_store import pattern
from tests.servers.faulty import Fault

PATCH = "from gevent import monkey; monkey.patch_all()"
STARTS = {
    "before the import": f"{PATCH}; import warmfs",
    "after the import": f"import warmfs; {PATCH}",
    "after the plugin loads": f"import warmfs; warmfs.list_options('https'); {PATCH}",
}
READ = """
import sys
good, faulty, ca_bundle, size = sys.argv[1:]
client = warmfs.Client({"https": {"ca_bundle": ca_bundle}}, timeout=2)
assert len(client.read(good)) == int(size)
try:
    client.read(faulty)
except warmfs.UnavailableError as error:
    print(error)
"""
DATA = pattern(2**21)


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
@pytest.mark.slow
def test_a_store_that_goes_silent_is_unavailable(make_faulty, ca_bundle, tls, start):
    good, faulty = make_faulty(tls), make_faulty(tls)
    faulty.script(Fault(stall_after=1000))
    faulty.always(Fault(silent=True))
    arguments = [good.put("f", DATA), faulty.put("f", DATA), ca_bundle, str(len(DATA))]
    command = [sys.executable, "-c", start + READ, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, "sent nothing" in done.stdout) == (0, True), done.stderr
