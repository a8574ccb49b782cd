"""The `warmfs` command, run as a user runs it."""

import json
import re
import signal
import subprocess
import sys

import pytest

WARMFS = [sys.executable, "-m", "warmfs"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def call(*arguments):
    return subprocess.run([*WARMFS, *map(str, arguments)], capture_output=True, text=True)


def output(*arguments):
    result = call(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def failure(*arguments):
    result = call(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    return result.stderr


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/a").write_text("one")
    (tmp_path / "tree/sub/b\x1b").write_text("two")
    return tmp_path / "tree"


def test_listings_escape_names_and_take_globs(tree):
    assert output("ls", "-R", tree) == "a\nsub/\nsub/b\\x1b\n"
    assert re.fullmatch(r"3  \S+Z  a\n-  \S+Z  sub/\n", output("ls", "-l", tree))
    [row] = json.loads(output("--json", "ls", tree / "a*"))
    assert (row["uri"], row["size"], row["is_dir"]) == (f"file://{tree}/a", 3, False)
    assert json.loads(output("stat", "--json", tree / "a")) == row


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Missing command"),
        (["https://me:hunter2@127.0.0.1:1/f"], "No such command"),
        (["ls", "a", "hunter2"], "Too many"),
        (["-o", "hunter2", "ls", "."], "NAME=VALUE"),
        (["ls", ".", "-o", "secret_access_key=hunter2"], "-o s3.secret_access_key="),
        (["prefetch", "."], "cache_dir"),
        (["run", "--", "/no/such/program"], "cannot run"),
    ],
)
def test_a_failure_is_one_line_without_secrets(arguments, cause):
    message = failure(*arguments)
    assert cause in message
    assert "hunter2" not in message


def test_options_come_before_or_after_the_command_and_secrets_are_masked():
    rows = json.loads(output("-o", "S3.Region=x", "options", "s3", "-o", "secret_access_key=hunter2", "--json"))
    assert (rows["region"]["value"], rows["secret_access_key"]["value"]) == ("x", "***")


def test_a_copy_goes_into_a_folder_and_follows_no_link_out_of_it(tree, tmp_path):
    output("cp", "-r", tree, tmp_path / "new")
    assert files_in(tmp_path / "new") == files_in(tree)
    (tmp_path / "outside").mkdir()
    (tmp_path / "new/tree").mkdir()
    (tmp_path / "new/tree/sub").symlink_to(tmp_path / "outside")
    assert "outside the target" in failure("cp", "-r", tree, tmp_path / "new")
    assert (files_in(tmp_path / "outside"), (tmp_path / "new/tree/a").read_text()) == ({}, "one")


def test_odd_keys_are_left_out_and_reported(moto_bucket, tmp_path):
    for key in ("t/d/ok", "t/../x", "t/d/../../y", "t//f", "t/d//f"):
        moto_bucket.put(key, b"data")
    endpoint = f"endpoint_url={moto_bucket.server.url}"
    assert "4 left out" in failure("cp", "-r", "-o", endpoint, moto_bucket.uri("t"), tmp_path / "out")
    assert files_in(tmp_path) == {"out/d/ok": "data"}


def test_prefetch_fills_the_disk_cache_and_clear_empties_it(moto_bucket, tree, tmp_path):
    options = ["-o", f"s3.endpoint_url={moto_bucket.server.url}", "-o", f"cache_dir={tmp_path / 'cache'}"]
    output(*options, "cp", "-r", tree / "sub/..", moto_bucket.uri("t"))
    output(*options, "prefetch", moto_bucket.uri("t/*"))
    assert json.loads(output(*options, "cache", "info", "--json"))["files"] == 2
    output(*options, "cache", "clear")
    assert json.loads(output(*options, "cache", "info", "--json"))["files"] == 0


@pytest.mark.parametrize("status", [130, 141])
def test_ctrl_c_and_a_closed_pipe_end_quietly(tmp_path, status):
    (tmp_path / "f").write_bytes(bytes(2**22))
    with subprocess.Popen([*WARMFS, "cat", tmp_path / "f"], **PIPES) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT) if status == 130 else process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)


def test_run_passes_on_options_and_the_status(monkeypatch):
    monkeypatch.setenv("WARMFS_HTTP__RETRIES", "1")
    code = "import warmfs; raise SystemExit(warmfs.get_option('retries', 'http'))"
    assert call("run", "-o", "retries=7", "--", sys.executable, "-c", code).returncode == 7


@pytest.mark.parametrize("flags", [[], ["--stats"]])
def test_run_passes_on_signals(flags):
    code = "import signal; print(flush=True); signal.pause()"
    with subprocess.Popen([*WARMFS, "run", *flags, "--", sys.executable, "-c", code], **PIPES) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_stats_add_up_the_command_and_its_workers(faulty, method):
    urls = [faulty.put(name, bytes(111)) for name in "abc"]
    code = f"""import multiprocessing, warmfs
warmfs.read({urls[0]!r})
with multiprocessing.get_context({method!r}).Pool(2) as pool: pool.map(warmfs.read, {urls[1:]})"""
    result = call("run", "--stats", "--", sys.executable, "-c", code)
    assert (result.returncode, result.stdout) == (0, "")
    assert re.search(r"\b333\b", result.stderr), result.stderr


def test_cp_takes_globs_and_standard_streams(tree, tmp_path):
    (tree / "a2").write_text("three")
    output("cp", tree / "a*", f"{tmp_path}/new/")
    assert files_in(tmp_path / "new") == {"a": "one", "a2": "three"}
    assert output("cp", tree / "a*", "-") == "onethree"
    subprocess.run([*WARMFS, "cp", "-", tmp_path / "piped"], input=b"\xff\r\n", check=True)
    assert (tmp_path / "piped").read_bytes() == b"\xff\r\n"
    (tree / "sub/a").write_text("namesake")
    assert "would all get this name" in failure("cp", tree / "**/a", tmp_path / "new")
    assert "end its name with /" in failure("cp", tree / "a*", tmp_path / "piped")
    assert files_in(tmp_path / "new") == {"a": "one", "a2": "three"}


def test_mv_and_rm(tree, tmp_path):
    before, moved = files_in(tree), tmp_path / "moved"
    assert "into itself" in failure("mv", tree, tree / "sub")
    output("mv", tree, moved)
    assert (files_in(moved), tree.exists()) == (before, False)
    assert "use rm -r" in failure("rm", moved / "*")
    assert "No such file" in failure("rm", moved / "a", moved / "absent")
    (tmp_path / "link").symlink_to(moved)
    output("rm", "-r", tmp_path / "link")
    assert files_in(moved) == before
    output("rm", "-r", moved / "**")
    assert list(tmp_path.rglob("*")) in ([], [moved])


def test_sync_and_du(tree, tmp_path):
    (copy := tmp_path / "copy").mkdir()
    (copy / "extra").write_text("x")
    planned = output("sync", "--delete", "--dry-run", tree, copy).replace(f"file://{copy}/", "")
    assert (planned.split(), files_in(copy)) == (
        ["mkdir", "sub/", "copy", "a", "copy", "sub/b\\x1b", "delete", "extra"],
        {"extra": "x"},
    )
    output("sync", "--delete", tree, copy)
    assert (files_in(copy), output("sync", "--dry-run", tree, copy)) == (files_in(tree), "")
    assert json.loads(output("du", "--json", copy)) == [{"uri": f"file://{copy}", "files": 2, "bytes": 6}]
    assert output("du", copy / "**").split()[:5] == ["6", "6", "B", "2", "files"]


def test_sign_and_clearing_one_uri(moto_bucket, tmp_path):
    options = ["-o", f"s3.endpoint_url={moto_bucket.server.url}", "-o", f"cache_dir={tmp_path}"]
    uris = [moto_bucket.put(key, b"data") for key in ("a", "d/b")]
    assert "X-Amz-Expires=120&" in output(*options, "sign", "--expires", "2min", uris[0])
    output(*options, "prefetch", *uris)
    output(*options, "cache", "clear", moto_bucket.uri("d"))
    assert json.loads(output(*options, "cache", "info", "--json"))["files"] == 1


@pytest.mark.parametrize("command", [["cp", "-r"], ["sync"]], ids=" ".join)
def test_sigterm_leaves_no_unfinished_file(fake_s3, tmp_path, gate, command):
    def hold_the_rest(request):
        if request.call == "Get" and int(request.headers["Range"][6:].split("-")[0]) >= 2**21:
            gate()

    fake_s3.objects, fake_s3.answer = {f"d/{number}": bytes(2**23) for number in range(2)}, hold_the_rest
    arguments = ["-o", f"s3.endpoint_url={fake_s3.url}", "-o", "readahead=off", *command, "s3://b/d", tmp_path / "d"]
    with subprocess.Popen([*WARMFS, *arguments], **PIPES) as process:
        gate.wait_for(2)
        assert any(tmp_path.glob("d/.warmfs-*"))
        process.terminate()
        process.communicate()
    assert (process.returncode, files_in(tmp_path)) == (128 + signal.SIGTERM, {})


@pytest.mark.parametrize("command", [["mv"], ["cp", "-r"]], ids=" ".join)
def test_no_source_is_overwritten_by_another(tmp_path, command):
    (tmp_path / "a/a/a").mkdir(parents=True)
    for name in "a/a/f", "a/a/a/f":
        (tmp_path / name).write_text(name)
    assert "both a source" in failure(*command, tmp_path / "a/a", tmp_path)
    assert files_in(tmp_path) == {"a/a/f": "a/a/f", "a/a/a/f": "a/a/a/f"}


def test_rm_stays_inside_its_tree_and_checks_every_argument_first(tree, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/link").symlink_to(tree)
    before = files_in(tree)
    assert "refusing" in failure("rm", "-r", tree / "a", f"{tree}/sub/.")
    assert output("du", tmp_path / "other/**").split()[0] == "0"
    output("rm", "-r", tmp_path / "other/**/*")
    assert (files_in(tree), list((tmp_path / "other").iterdir())) == (before, [])


def test_mv_to_another_store_reads_links_before_their_files_go(moto_bucket, tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/a").write_text("data")
    for number in range(30):
        (tmp_path / f"m/z{number}").symlink_to(f"z{number - 1}" if number else "a")
    output("-o", f"s3.endpoint_url={moto_bucket.server.url}", "mv", tmp_path / "m", moto_bucket.uri("m"))
    assert (len(moto_bucket.keys()), list(tmp_path.iterdir())) == (31, [])


def test_the_exit_removes_a_local_copy_that_is_cut_off(tree, tmp_path):
    program = """
import sys, threading, warmfs
from warmfs.fs_plugins.local.writer import StagedFile
writing = threading.Event()
StagedFile.write = lambda *_: (writing.set(), threading.Event().wait())
threading.Thread(target=warmfs.copy, args=sys.argv[1:], daemon=True).start()
writing.wait()
"""
    subprocess.run([sys.executable, "-c", program, tree / "a", tmp_path / "copy"], check=True)
    assert list(tmp_path.iterdir()) == [tree]


def make(root, entries):
    """A text that starts with "-> " makes a link."""
    for name, text in entries.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(text[3:]) if text.startswith("-> ") else (root / name).write_text(text)
    return files_in(root)


@pytest.mark.parametrize(
    ("command", "entries", "cause"),
    [
        ("mv src dst", {"src/x/f": "X", "src/y/f": "Y", "dst/src/y/g": "G", "dst/src/x": "-> y"}, "two files"),
        ("sync --delete src dst", {"dst/x/real": "ONLY", "src/x": "-> ../dst/x/real"}, "into the target"),
        ("sync --delete src dst", {"dst/x/real": "ONLY", "src/x": "-> nowhere"}, "leads nowhere"),
        ("sync src dst", {"out/f": "F", "dst/f": "-> ../out/f", "src/f": "-> ../dst/f"}, "into the target"),
        ("cp -r src/* dst/", {"src/sub/f": "new", "out/f": "old", "dst/sub": "-> ../out"}, "outside the target"),
        ("cp src/* dst/", {"src/g": "new", "out/g": "old", "dst/g": "-> ../out/g"}, "outside the target"),
        ("sync src dst/new/..", {"src/f": "new", "out/f": "old", "dst/f": "-> ../out/f"}, "new"),
        ("mv l/. new", {"out/f": "F", "l": "-> out"}, "name the folder"),
    ],
)
def test_links_and_dots_that_would_lose_a_file_are_refused(tmp_path, monkeypatch, command, entries, cause):
    before = make(tmp_path, entries)
    monkeypatch.chdir(tmp_path)
    assert cause in failure(*command.split())
    assert files_in(tmp_path) == before


def test_rm_takes_a_folder_that_is_named_through_another(tmp_path):
    make(tmp_path, {"a/f": "1", "b/f": "2"})
    output("rm", "-r", tmp_path / "a", tmp_path / "a/../b")
    assert list(tmp_path.iterdir()) == []
