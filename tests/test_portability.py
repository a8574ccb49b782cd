"""warmfs leans on nothing that only Unix has. This stands in for Windows; it is no test on Windows."""

import subprocess
import sys
from pathlib import Path

import pytest

# Unix's modules are gone for everyone. Only warmfs sees the other `sys`, `os`, `signal` and `mmap`, since the
# standard library would go on to load Windows's own modules.
WITHOUT_UNIX = """
import builtins, mmap, os, signal, sys, types

for name in "fcntl grp pty pwd readline resource syslog termios tty".split():
    sys.modules[name] = None

def changed(module, without, **values):
    class View(types.ModuleType):
        def __getattr__(self, name):
            if name in without.split():
                raise AttributeError(f"Windows has no {module.__name__}.{name}")
            return values[name] if name in values else getattr(module, name)
    return View(module.__name__)

VIEWS = {
    "sys": changed(sys, "", platform="win32"),
    "os": changed(
        os,
        "O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK chown fchmod fchown fdatasync fork fstatvfs getegid geteuid "
        "getgid getpgrp getuid killpg lockf posix_fadvise posix_fallocate pread preadv pwrite pwritev readv "
        "register_at_fork sched_getaffinity sendfile statvfs sysconf tcgetpgrp uname writev",
        name="nt",
    ),
    "signal": changed(signal, "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 SIGXFSZ pthread_sigmask"),
    "mmap": changed(mmap, "MADV_DONTNEED MADV_HUGEPAGE MAP_ANONYMOUS MAP_PRIVATE PROT_READ PROT_WRITE"),
}

def import_with_views(name, globals=None, locals=None, fromlist=(), level=0, real=builtins.__import__):
    if name in VIEWS and (globals or {}).get("__name__", "").partition(".")[0] == "warmfs":
        return VIEWS[name]
    return real(name, globals, locals, fromlist, level)

builtins.__import__ = import_with_views
import warmfs
"""

IMPORT_ALL = """
import importlib, pkgutil

for module in pkgutil.walk_packages(warmfs.__path__, "warmfs."):
    if module.name != "warmfs.__main__":
        print(importlib.import_module(module.name).__name__)
"""

LOCAL_FILE = """
warmfs.write("file", b"old")
with warmfs.open("file", "wb") as file:
    file.write(b"new")
with warmfs.open("file", "ab") as file:
    file.write(b" and more")
with warmfs.open("file") as file:
    print(file.pread(4, 3).decode(), file.read().decode(), *warmfs.listdir("."))
"""

DISK_TIER = """
import functools, http.server, pathlib, threading

data = os.urandom(700_000)
pathlib.Path("file").write_bytes(data)
os.utime("file", (1e9, 1e9))  # old enough for its time to be a version
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for _ in range(2):
    with warmfs.Client(cache_dir="cache") as client:
        assert client.read(f"http://127.0.0.1:{server.server_port}/file") == data
        counts = client.metrics()
        print(counts.value("lookups_total", tier="disk", result="hit") > 0, counts.value("disk_errors_total") > 0)
"""


@pytest.fixture
def run_without_unix(tmp_path):
    def run(program):
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_UNIX + program], cwd=tmp_path, capture_output=True, text=True, timeout=100
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_every_module_imports_without_unix(run_without_unix):
    """It also fails for a package that pyproject.toml does not list, which would be missing from the wheel."""
    root = Path(__file__).parents[1]
    folders = ("api", "cache", "core", "fs_plugins", "registry")
    sources = [path.relative_to(root).with_suffix("") for top in folders for path in (root / top).rglob("*.py")]
    modules = {".".join(("warmfs", *path.parts)).replace(".api.", ".").removesuffix(".__init__") for path in sources}
    assert set(run_without_unix(IMPORT_ALL)) == modules - {"warmfs", "warmfs.__main__"}


def test_local_files_are_written_and_read_without_unix(run_without_unix):
    assert run_without_unix(LOCAL_FILE) == ["and new and more file"]


def test_a_download_is_read_back_from_disk_without_unix(run_without_unix):
    assert run_without_unix(DISK_TIER) == ["False False", "True False"]
