"""SFTP and SMB servers that refuse, fall silent or hang up at a bad moment."""

import contextlib
import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import paramiko
import pytest
from smbprotocol.session import Session
from smbprotocol.transport import Tcp

import warmfs
from tests.servers.process import until
from tests.servers.sftp import NO_AMBIENT_KEYS, _accepting, relay
from warmfs.fs_plugins.bridge import pool


@contextlib.contextmanager
def sftp_server(files=paramiko.SFTPServerInterface, handler=paramiko.SFTPServer):
    """Gives the URI of a file on it. The password is "right"."""

    class Login(paramiko.ServerInterface):
        def check_auth_password(self, user, password):
            return paramiko.AUTH_SUCCESSFUL if password == "right" else paramiko.AUTH_FAILED

        def check_channel_request(self, kind, channel):
            return paramiko.OPEN_SUCCEEDED

    def handle(connection):
        transports.callback((transport := paramiko.Transport(connection)).close)
        transport.add_server_key(key)
        transport.set_subsystem_handler("sftp", handler, files)
        transport.start_server(threading.Event(), Login())

    key = paramiko.ECDSAKey.generate()
    with contextlib.ExitStack() as transports, _accepting(handle) as port:
        yield f"sftp://me:right@127.0.0.1:{port}/f"


@pytest.fixture
def client(make_client):
    return make_client({"sftp": {"storage_options": NO_AMBIENT_KEYS}}, retries=0)


@pytest.mark.parametrize("size", [200_000, 2**20])
def test_one_refused_write_leaves_the_old_file_and_not_a_hole(client, tmp_path, size):
    class Handle(paramiko.SFTPHandle):
        def write(self, offset, data):
            return paramiko.SFTP_FAILURE if offset == 32768 else super().write(offset, data)

        def stat(self):
            return paramiko.SFTPAttributes.from_stat(os.fstat(self.writefile.fileno()))

    class Files(paramiko.SFTPServerInterface):
        def stat(self, path):
            local = tmp_path / path[1:]
            return paramiko.SFTPAttributes.from_stat(local.stat()) if local.exists() else paramiko.SFTP_NO_SUCH_FILE

        lstat = stat

        def open(self, path, flags, attributes):
            handle = Handle(flags)
            handle.writefile = (tmp_path / path[1:]).open("wb")
            return handle

        def posix_rename(self, old, new):
            (tmp_path / old[1:]).replace(tmp_path / new[1:])
            return paramiko.SFTP_OK

        def remove(self, path):
            (tmp_path / path[1:]).unlink()
            return paramiko.SFTP_OK

    (tmp_path / "f").write_bytes(b"old")
    with sftp_server(Files) as uri, pytest.raises(warmfs.Error):
        client.write(uri, b"x" * size)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"f": b"old"}


def test_a_link_that_is_renamed_onto_its_target_below_a_linked_folder_keeps_it(make_client, sshd, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "home").symlink_to("real")
    (tmp_path / "real/file").write_bytes(b"kept")
    (tmp_path / "real/link").symlink_to("file")
    client = make_client({"sftp": {"storage_options": sshd.storage_options}})
    client.rename(sshd.uri(tmp_path / "home/link"), sshd.uri(tmp_path / "home/file"))
    assert (tmp_path / "real/file").read_bytes() == b"kept"


def test_a_refused_login_leaves_no_thread(client):
    before = set(threading.enumerate())
    with sftp_server() as uri:
        with pytest.raises(PermissionError):
            client.stat(uri.replace("right", "wrong"))
        until(lambda: all(getattr(each, "server_mode", True) for each in set(threading.enumerate()) - before))


def test_an_sftp_server_that_is_silent_after_the_login_is_unavailable(client, gate):
    class Silent(paramiko.SFTPServer):
        def start_subsystem(self, *arguments):
            gate()

    client.configure(timeout=0.3)
    with sftp_server(handler=Silent) as uri, pytest.raises(warmfs.UnavailableError):
        client.stat(uri)


def test_a_dead_host_takes_no_turn_of_another(make_client, sshd, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_WAIT_FOR_SESSION", 60)
    client, held = make_client({"sftp": {"storage_options": sshd.storage_options}}, retries=0), []
    with _accepting(held.append) as port, ThreadPoolExecutor(4) as threads:
        stuck = [threads.submit(client.exists, sshd.uri(tmp_path / name, port)) for name in "abcd"]
        until(lambda: len(held) == 4)
        assert client.isdir(sshd.uri(tmp_path))
        assert not any(each.done() for each in stuck)
        for connection in held:
            connection.close()


def test_an_smb_server_that_is_silent_during_the_login_is_unavailable(make_client, samba, monkeypatch):
    muted, connect = threading.Event(), Session.connect
    monkeypatch.setattr(Session, "connect", lambda session: muted.set() or connect(session))
    with relay(samba.port, muted) as (port, _), pytest.raises(warmfs.UnavailableError):
        make_client(timeout=0.5, retries=0).exists(samba.uri(samba.root / "none", port))


@pytest.mark.parametrize("sends_before", [0, 3, 7])
def test_an_smb_connection_that_is_cut_just_before_a_send_is_made_again(make_client, samba, monkeypatch, sends_before):
    (folder := Path(tempfile.mkdtemp(dir=samba.root))).joinpath("a").write_bytes(b"first")
    client, send, sent = make_client(), Tcp.send, []

    def late(transport, header):
        if len(sent) == sends_before:
            cut()
            until(lambda: not transport.connected)
        sent.append(header)
        return send(transport, header)

    with relay(samba.port) as (port, cut):
        assert not client.exists(samba.uri(folder / "other", port))
        monkeypatch.setattr(Tcp, "send", late)
        assert client.read(samba.uri(folder / "a", port)) == b"first"
        client.write(samba.uri(folder / "b", port), b"data")
    assert (len(sent) > sends_before, sorted(os.listdir(folder))) == (True, ["a", "b"])
