"""`warmfs mount`, through the kernel."""

import errno
import hashlib
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from tests.servers.fake_store import WAIT, pattern
from tests.servers.faulty import Fault
from tests.servers.process import need_program
from tests.servers.s3 import refusal
from warmfs._internals import ClientInternals
from warmfs._mount.filesystem import Filesystem
from warmfs._mount.protocol import ROOT
from warmfs._ops.subtree import Subtree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="mounting needs Linux")

MIB = 2**20
BY_PATH = """
import mmap, sys, h5py, pyarrow.parquet as pq, safetensors.numpy
for folder in sys.argv[1:]:
    with open(f"{folder}/large", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        sample = mapped[::99991].hex()
    with open(f"{folder}/d/t.parquet", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        sample += mapped[::9973].hex()
    table, weights = pq.read_table(f"{folder}/d/t.parquet"), safetensors.numpy.load_file(f"{folder}/d/e/w.safetensors")
    print(sample, sum(table["x"].to_pylist()), h5py.File(f"{folder}/d/a.h5")["x"][:].sum(), weights["x"].sum())
"""


@pytest.fixture
def point(tmp_path):
    (tmp_path / "point").mkdir()
    return tmp_path / "point"


@pytest.fixture
def mount(start_command, point):
    """Mounts a URI on `point`, and gives the process."""
    need_program("fusermount3")

    def start(uri, endpoint=None, **options):
        options |= {"s3.endpoint_url": endpoint} if endpoint else {}
        process = start_command("mount", uri, point, *(f"-o{name}={value}" for name, value in options.items()))
        if "is mounted" not in process.stdout.readline():
            message = process.stderr.read()
            (pytest.skip if "does not allow this mount" in message else pytest.fail)(message.strip())
        return process

    return start


@pytest.fixture
def bucket(fake_s3):
    """A fake whose listings have folders, sizes and tags."""

    def describe(key):
        data = fake_s3.objects[key]
        facts = f"<Size>{len(data)}</Size><ETag>{hashlib.sha256(data).hexdigest()}</ETag>"
        return f"<Contents><Key>{quote(key)}</Key>{facts}</Contents>"

    def serve(request, ordinary=fake_s3.serve):
        if request.call != "List":
            return ordinary(request)
        prefix, items = request.query.get("prefix", ""), {}
        for key in sorted(key for key in fake_s3.objects if key.startswith(prefix)):
            name, slash, _ = key.removeprefix(prefix).partition(request.query.get("delimiter", "\0"))
            folder = f"<CommonPrefixes><Prefix>{quote(prefix + name)}/</Prefix></CommonPrefixes>"
            items[folder if slash else describe(key)] = None
        return (
            200,
            {},
            f"<ListBucketResult><EncodingType>url</EncodingType>{''.join(items)}</ListBucketResult>".encode(),
        )

    fake_s3.serve = serve
    return fake_s3


def shell(command, folder):
    return subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout


def failure_of(action):
    with pytest.raises(OSError) as caught:  # noqa: PT011
        action()
    return caught.value.errno


def test_programs_see_what_they_see_in_a_local_folder(mount, point, moto_bucket, make_client, tmp_path):
    (local := tmp_path / "local").joinpath("d/e").mkdir(parents=True)
    numbers = np.arange(100_000)
    (local / "large").write_bytes(pattern(9 * MIB + 1))
    (local / "d/é empty").write_bytes(b"")
    pq.write_table(pa.table({"x": numbers}), local / "d/t.parquet")
    safetensors.numpy.save_file({"x": numbers}, local / "d/e/w.safetensors")
    with h5py.File(local / "d/a.h5", "w") as file:
        file["x"] = numbers
    make_client(moto_bucket.scopes).sync(local, moto_bucket.uri("top"))
    mount(moto_bucket.uri("top"), moto_bucket.server.url)
    theirs, ours = subprocess.check_output([sys.executable, "-c", BY_PATH, local, point]).splitlines()
    assert ours == theirs
    for command in (
        "ls -lR | awk '/^-/ {print $5, $9}'",
        "find . -printf '%p %y\\n' | sort",
        "cat large d/*.h5 | cksum",
        "tar --sort=name -c . | tar -xO | cksum",
    ):
        assert shell(command, point) == shell(command, local)


def test_a_long_listing_costs_one_request(mount, point, bucket):
    bucket.objects |= {f"{number:03}": b"x" * number for number in range(500)} | {"d/f": b""}
    mount("s3://b", bucket.url, stat_max_age="1h")
    bucket.seen.clear()
    assert len(shell("ls -l", point).splitlines()) == 502
    assert [request.call for request in bucket.seen] == ["List"]


def test_look_ups_in_one_folder_run_in_parallel(mount, point, bucket):
    bucket.objects |= {name: name.encode() for name in "abcdefgh"}
    mount("s3://b", bucket.url)
    together = threading.Barrier(8, timeout=WAIT)

    def wait_for_all(request):
        together.wait()

    bucket.answer = wait_for_all
    with ThreadPoolExecutor(8) as pool:
        assert "".join(pool.map(lambda name: (point / name).read_text(), "abcdefgh")) == "abcdefgh"
    assert len(bucket.calls("Get")) == 8


@pytest.mark.parametrize("how", ["read", "listed"])
def test_an_open_file_is_never_a_blend(mount, point, bucket, how):
    old, new = pattern(16 * MIB), pattern(16 * MIB, seed=1)
    bucket.objects["f"] = old
    mount("s3://b", bucket.url, stat_max_age=0, readahead="off")
    assert how == "read" or os.listdir(point) == ["f"]
    with open(point / "f", "rb", buffering=0) as file:
        assert file.read(100) == old[:100]
        bucket.objects["f"] = new
        assert (point / "f").read_bytes() == new  # which fills the kernel's cache with the new pages
        assert os.pread(file.fileno(), 100, 0) == old[:100]
        assert failure_of(lambda: os.pread(file.fileno(), 100, 12 * MIB)) in (errno.ESTALE, errno.EIO)
    del bucket.objects["f"]
    assert not (point / "f").exists()


def test_a_name_that_the_kernel_remembers_leads_to_the_new_version(mount, point, bucket):
    bucket.objects["f"] = pattern(4 * MIB)
    mount("s3://b", bucket.url, stat_max_age="1h", readahead="off")
    assert os.listdir(point) == ["f"]
    bucket.objects["f"] = new = pattern(5 * MIB, seed=1)
    assert (point / "f").read_bytes() == new


def test_the_kernel_and_the_client_together_keep_an_answer_for_stat_max_age(store, make_client):
    store.put("top/f", b"data")
    filesystem = Filesystem(Subtree(ClientInternals(store.client(make_client, stat_max_age=100))._locate, "fake://top"))
    _, valid_for = filesystem.look_up(filesystem.inodes[ROOT], "f")
    assert 0 < valid_for <= 100 - filesystem._file("f").options.stat_max_age


def test_an_outage_is_not_a_missing_file(mount, point, bucket):
    bucket.objects |= {"f": b"data", "d/g": b""}
    process = mount("s3://b", bucket.url, stat_max_age=0, retries=0)
    assert failure_of((point / "missing").stat) == errno.ENOENT
    for status, number in (500, errno.EIO), (403, errno.EACCES):
        bucket.answer = lambda request, status=status: refusal(status, "Refused")
        actions = (point / "f").read_bytes, (point / "d").stat, lambda: os.listdir(point)
        assert [failure_of(action) for action in actions] == [number] * 3
    bucket.answer = lambda request: None
    assert (point / "f").read_bytes() == b"data"
    process.terminate()
    assert "s3://b/f" in process.stderr.read()


def test_a_write_is_refused(mount, point, bucket):
    bucket.objects["f"] = b"data"
    mount("s3://b", bucket.url)
    writes = (point / "new").touch, (point / "d").mkdir, (point / "f").unlink, lambda: (point / "f").write_text("")
    assert [failure_of(write) for write in writes] == [errno.EROFS] * 4


def test_keys_that_no_path_can_name_are_left_out_with_one_warning(mount, point, bucket):
    bucket.objects |= dict.fromkeys(("d//a", "d/./b", "d/../c", "d/" + "n" * 256, "d/f", "d/f/g", "d/ok"), b"x")
    bucket.objects |= {"d/marked": b"", "d/marked/h": b"x"}
    process = mount("s3://b", bucket.url, stat_max_age=0)
    assert shell("find . -type f | sort", point).split() == ["./d/f", "./d/marked/h", "./d/ok"]
    process.terminate()
    [warning] = process.stderr.readlines()
    assert "left out" in warning


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, "from outside"])
def test_it_unmounts_and_ends(mount, point, tmp_path, stop):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/f").write_text("data")
    process = mount(tmp_path / "source")
    if stop == "from outside":
        subprocess.run(["fusermount3", "-u", point], check=True)
    else:
        descriptor = os.open(point / "f", os.O_RDONLY)  # a file that is in use does not hold it up
        process.send_signal(stop)
    assert (process.communicate(timeout=WAIT), process.returncode, os.listdir(point)) == (("", ""), 0, [])
    if stop != "from outside":
        assert failure_of(lambda: os.read(descriptor, 1)) == errno.ENOTCONN
        os.closerange(descriptor, descriptor + 1)


def test_bad_arguments_name_their_cause(start_command, point, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "f").write_text("")
    for arguments, variables, cause in [
        ((tmp_path / "source", point), {"PATH": ""}, "install the package fuse3"),
        ((tmp_path / "source", tmp_path / "nowhere"), {}, "no such folder"),
        ((tmp_path / "f", point), {}, "it is a file"),
        ((tmp_path / "missing", point), {}, "missing"),
        ((tmp_path, point), {}, "overlaps the source"),
        ((tmp_path / "source", point), {"WARMFS_CACHE_DIR": f"{point}/cache"}, "overlaps cache_dir"),
    ]:
        process = start_command("mount", *arguments, env=os.environ | variables)
        assert cause in process.communicate(timeout=WAIT)[1]
        assert process.returncode == 1


def test_it_unmounts_only_its_own_mount(mount, start_command, point, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/f").write_text("data")
    first = mount(tmp_path / "source")
    assert "a warmfs mount already" in start_command("mount", tmp_path / "source", point).communicate(timeout=WAIT)[1]
    with open(point / "f"):
        subprocess.run(["fusermount3", "-uz", point], check=True)
        mount(tmp_path / "source")
    assert first.wait(WAIT) == 0
    assert (point / "f").read_text() == "data"


def test_cp_copies_a_web_file_that_has_no_version(mount, point, faulty, tmp_path):
    faulty.put("f", b"data")
    plain = Fault(headers={"ETag": None, "Last-Modified": None})
    faulty.always(lambda request: Fault(status=400) if request.target == "/f/" else plain)
    mount(faulty.origin)
    shell(f"cp f {tmp_path}/copy", point)
    assert (tmp_path / "copy").read_bytes() == b"data"


def test_a_source_that_has_gone_is_not_an_empty_folder_even_with_nowhere_to_say_so(mount, point, tmp_path):
    (tmp_path / "source").mkdir()
    mount(tmp_path / "source").stderr.close()
    (tmp_path / "source").rmdir()
    assert failure_of(lambda: os.listdir(point)) == errno.EIO


def test_a_stale_listing_costs_no_download(mount, point, bucket):
    bucket.objects |= dict.fromkeys("abc", b"data")
    mount("s3://b", bucket.url, stat_max_age=0)
    assert len(shell("ls -l", point).splitlines()) == 4
    assert not bucket.calls("Get")
    assert failure_of(lambda: os.stat(os.fsencode(point) + b"/\xff")) == errno.ENOENT
