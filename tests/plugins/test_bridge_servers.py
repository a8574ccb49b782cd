import contextlib
import itertools
import os
import random
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import warmfs
from tests.servers.process import free_port
from tests.servers.sftp import NO_AMBIENT_KEYS, relay
from warmfs.testing import PluginTests

DATA = random.Random(1).randbytes(600_000)


class Served:
    """The fixtures of a server that shows the local `folder`."""

    @pytest.fixture
    def root(self, server, folder):
        return server.uri(folder)

    @pytest.fixture
    def put(self, folder):
        times = itertools.count(int(time.time()) - 3600)

        def put(name, data):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
            os.utime(folder / name, (next(times),) * 2)

        return put

    def test_ten_threads_share_one_filesystem(self, client, root, put):
        for n in range(10):
            put(str(n), DATA[n:])
        with ThreadPoolExecutor(10) as pool:
            assert list(pool.map(lambda n: client.read(f"{root}/{n}"), range(10))) == [DATA[n:] for n in range(10)]

    def test_a_dropped_connection_is_made_again(self, client, server, folder, put):
        put("a", b"first")
        put("b", b"second")
        with relay(server.port) as (port, cut):
            assert client.read(server.uri(folder / "a", port)) == b"first"
            cut()
            assert client.read(server.uri(folder / "b", port)) == b"second"
            with client.open(server.uri(folder / "c", port), "wb") as file:
                file.write(DATA)
                cut()
        assert (folder / "c").read_bytes() == DATA
        assert sorted(os.listdir(folder)) == ["a", "b", "c"]

    def test_a_server_that_goes_silent_is_unavailable(self, client, server, folder):
        muted = threading.Event()
        client.configure(timeout=2, retries=0)
        with relay(server.port, muted) as (port, _):
            assert not client.exists(server.uri(folder / "a", port))
            muted.set()
            with pytest.raises(warmfs.UnavailableError):
                client.exists(server.uri(folder / "a", port))

    def test_a_file_of_many_requests_goes_there_and_back(self, client, root, folder):
        client.write(f"{root}/big", DATA * 20)
        assert (folder / "big").read_bytes() == client.read(f"{root}/big") == DATA * 20

    def test_a_server_that_is_down_is_unavailable(self, client, server, folder):
        client.configure(retries=1)
        with pytest.raises(warmfs.UnavailableError):
            client.exists(server.uri(folder / "a", free_port()))

    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
    def test_a_forked_child_connects_for_itself(self, client, root, put):
        for name in "abc":
            put(name, name.encode())
        assert client.read(f"{root}/a") == b"a"
        if not (child := os.fork()):
            right = False
            with contextlib.suppress(BaseException):
                right = client.read(f"{root}/b") == b"b"
                client.close()
            os._exit(not right)
        assert os.waitpid(child, 0)[1] == 0
        assert client.read(f"{root}/c") == b"c"
        assert client.metrics().value("retries_total") == 0


class TestSftp(Served, PluginTests):
    @pytest.fixture
    def server(self, sshd):
        return sshd

    @pytest.fixture
    def folder(self, tmp_path):
        return tmp_path

    @pytest.fixture
    def client(self, make_client, sshd):
        return make_client({"sftp": {"storage_options": sshd.storage_options}})

    def test_a_write_through_a_link_keeps_the_link_and_the_mode(self, client, root, folder, put):
        put("file", b"old")
        (folder / "file").chmod(0o640)
        (folder / "link").symlink_to("file")
        client.write(f"{root}/link", b"new")
        assert (folder / "link").is_symlink()
        assert ((folder / "file").read_bytes(), (folder / "file").stat().st_mode & 0o777) == (b"new", 0o640)

    def test_a_link_renamed_onto_its_target_leaves_the_file(self, client, root, folder, put):
        put("file", b"kept")
        (folder / "link").symlink_to("file")
        client.rename(f"{root}/link", f"{root}/file")
        assert (folder / "file").read_bytes() == b"kept"

    def test_rmtree_removes_links_and_not_what_they_lead_to(self, client, root, folder, put):
        put("kept/file", b"kept")
        put("tree/file", b"gone")
        (folder / "tree/link").symlink_to(folder / "kept")
        (folder / "tree/broken").symlink_to("nowhere")
        client.rmtree(f"{root}/tree")
        assert (os.listdir(folder), os.listdir(folder / "kept")) == (["kept"], ["file"])

    def test_a_new_file_is_written_however_posix_rename_is_refused(self, client, root, folder, monkeypatch):
        def refuse(*_):
            raise OSError("Extended request not supported")

        monkeypatch.setattr("paramiko.SFTPClient.posix_rename", refuse)
        client.write(f"{root}/f", b"first")
        with pytest.raises(warmfs.Error, match="posix-rename"):
            client.write(f"{root}/f", b"second")
        assert [path.read_bytes() for path in folder.iterdir()] == [b"first"]

    def test_a_missing_key_file_is_not_a_missing_file(self, client, root, folder):
        client.configure("sftp", storage_options={"key_filename": str(folder / "no-key"), **NO_AMBIENT_KEYS})
        with pytest.raises(warmfs.InvalidArgumentError, match="storage_options"):
            client.exists(f"{root}/a")


class TestSmb(Served, PluginTests):
    @pytest.fixture
    def server(self, samba):
        return samba

    @pytest.fixture
    def folder(self, samba):
        return Path(tempfile.mkdtemp(dir=samba.root))

    @pytest.fixture
    def client(self, make_client):
        return make_client()

    def test_one_login_does_not_stand_in_for_another(self, client, samba, folder, put):
        put("a", b"private")
        assert client.read(samba.uri(folder / "a")) == b"private"
        with pytest.raises(warmfs.PermissionDeniedError):
            client.read(samba.uri(folder / "a", password="mistyped"))


@pytest.fixture
def stat_as(make_client, password_sftp):
    client = make_client({"sftp": {"storage_options": NO_AMBIENT_KEYS}})
    return lambda login: client.stat(f"sftp://{login}@127.0.0.1:{password_sftp}/f")


def test_a_password_in_the_uri_is_decoded(stat_as):
    assert stat_as("u:p%23x").size == 7


@pytest.mark.parametrize(
    ("password", "kind"),
    [
        ("hunter", warmfs.PermissionDeniedError),
        ("hunter#", warmfs.InvalidArgumentError),
        ("hunter?x", warmfs.InvalidArgumentError),
        ("hunter/x", warmfs.InvalidArgumentError),
        ("[hunter", warmfs.InvalidArgumentError),
    ],
)
def test_a_refused_password_is_not_echoed(stat_as, password, kind):
    with pytest.raises(kind) as caught:
        stat_as(f"u:{password}")
    assert "hunter" not in "".join(traceback.format_exception(caught.value))
