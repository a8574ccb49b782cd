"""Where the adapter must do better than the methods that it inherits."""

import gzip
import os
import subprocess
import sys
import threading

import fsspec
import pytest

import warmfs
from tests.servers.s3 import refusal
from warmfs._fsspec import S3FileSystem

DATA = bytes(range(100))
LOOKS = {
    "walk": lambda fs: list(fs.walk("b/d")),
    "find": lambda fs: fs.find("b/d"),
    "find-to-a-depth": lambda fs: fs.find("b/d", maxdepth=2),
    "glob": lambda fs: fs.glob("b/d/*/*"),
    "deep-glob": lambda fs: fs.glob("b/d/**"),
    "literal-glob": lambda fs: fs.glob("b/d/f"),
    "du": lambda fs: fs.du("b/d"),
    "exists": lambda fs: fs.exists("b/d"),
    "isfile": lambda fs: fs.isfile("b/d"),
    "isdir": lambda fs: fs.isdir("b/d"),
    "cat-omitting": lambda fs: fs.cat(["b/d/f", "b/d/g"], on_error="omit"),
}


@pytest.mark.parametrize("look", LOOKS)
def test_a_refusal_is_raised_and_never_taken_for_absence(s3, fake_s3, look):
    fake_s3.answer = lambda request: refusal(403, "AccessDenied")
    with pytest.raises(PermissionError):
        LOOKS[look](s3)


@pytest.mark.parametrize("look", ["walk", "find-to-a-depth", "glob"])
def test_a_failed_listing_of_one_subfolder_is_raised(s3, fake_s3, look):
    fake_s3.objects |= {"d/x/f": b"1", "d/y/f": b"2"}
    folders = b"".join(b"<CommonPrefixes><Prefix>d/%b/</Prefix></CommonPrefixes>" % name for name in (b"x", b"y"))
    replies = {"d/": (200, {}, b"<ListBucketResult>%b</ListBucketResult>" % folders), "d/y/": refusal(403, "Denied")}
    fake_s3.answer = lambda request: replies.get(request.query.get("prefix"))
    with pytest.raises(PermissionError):
        LOOKS[look](s3)


def test_what_is_absent_is_no_error_to_a_search(s3):
    assert not any(look(s3) for look in LOOKS.values())


def test_info_is_stable_until_the_file_changes(moto_bucket):
    fs, path = S3FileSystem(**moto_bucket.server.options), moto_bucket.put("f", DATA)
    info = fs.info(path)
    assert info == fs.info(path, refresh=True)
    assert info["ETag"] == moto_bucket.head("f")["ETag"]
    assert info["LastModified"] == fs.modified(path) == moto_bucket.head("f")["LastModified"]
    fs.pipe_file(path, b"new")
    assert fs.info(path)["version"] != info["version"]


def test_bounds_are_those_of_a_slice(s3, fake_s3):
    fake_s3.objects["f"] = DATA
    bounds = [None, 0, 1, 99, 100, 500, -1, -100, -500]
    for start in bounds:
        for end in bounds:
            assert s3.cat_file("b/f", start, end) == DATA[start:end], (start, end)


@pytest.mark.parametrize("read", [lambda fs, paths: [*fs.cat(paths).values()], lambda fs, p: fs.cat_ranges(p, 0, 100)])
def test_several_files_are_read_at_once(s3, fake_s3, read):
    fake_s3.objects |= dict.fromkeys("fgh", DATA)
    together = threading.Barrier(3, timeout=10)
    fake_s3.answer = lambda request: together.wait() and None
    assert read(s3, ["b/f", "b/g", "b/h"]) == [DATA] * 3


def test_a_reader_has_a_size_and_no_local_path_and_reads_in_full(s3, fake_s3):
    data = fake_s3.objects["f"] = DATA * 50_000
    with s3.open("b/f", cache_type="none", block_size=5, size=len(data), cache_options={}, autocommit=True) as file:
        assert file.size == len(data)
        assert not hasattr(file, "__fspath__")
        assert file.readinto(buffer := bytearray(len(data) + 1)) == len(data)
    assert buffer[:-1] == data


@pytest.mark.parametrize("call", ["open", "cat_file", "info"])
def test_an_old_version_is_never_answered_with_the_newest(s3, fake_s3, call):
    fake_s3.objects["f"] = DATA
    with pytest.raises(warmfs.UnsupportedError, match="version_id"):
        getattr(s3, call)("b/f", version_id="1")


@pytest.mark.parametrize(("mode", "data"), [("wb", b"data"), ("w", "data")])
def test_a_dropped_writer_commits_before_the_next_call(s3, fake_s3, mode, data):
    release = threading.Event()
    fake_s3.answer = lambda request: request.method == "PUT" and not release.wait(10) and refusal(400, "Stuck")
    s3.open("b/f", mode).write(data)
    assert not fake_s3.objects
    threading.Timer(0.05, release.set).start()
    assert s3.cat_file("b/f") == b"data"


def test_exit_commits_a_writer_that_is_still_open_unless_a_wrapper_holds_bytes_back(fake_s3):
    program = """
import fsspec, gzip, io, sys, zipfile
fs = fsspec.filesystem("warm", endpoint_url=sys.argv[1])
binary, text = fs.open("s3/b/binary", "wb"), fs.open("s3/b/text", "w")
binary.write(b"data"), text.write("data")
wrappers = [
    wrap(fs.open(f"s3/b/{number}", "wb"))
    for number, wrap in enumerate((io.TextIOWrapper, lambda f: gzip.open(f, "w"), lambda f: zipfile.ZipFile(f, "w")))
]
"""
    done = subprocess.run([sys.executable, "-c", program, fake_s3.url], capture_output=True)
    assert (fake_s3.objects, done.stderr.count(b"never closed")) == ({"binary": b"data", "text": b"data"}, 3)


def test_exit_tells_a_finished_archive_or_table_from_an_open_one(fake_s3):
    program = """
import fsspec, sys, tarfile, zipfile
import pyarrow as pa, pyarrow.parquet as pq
fs = fsspec.filesystem("warm", endpoint_url=sys.argv[1])
class Archive(zipfile.ZipFile): pass
kinds = {
    "tar": lambda file: tarfile.open(fileobj=file, mode="w"),
    "tgz": lambda file: tarfile.open(fileobj=file, mode="w|gz"),
    "zip": lambda file: Archive(file, "w"),
    "parquet": lambda file: pq.ParquetWriter(file, pa.schema({"a": pa.int8()})),
}
kept = {(state, name): wrap(fs.open(f"s3/b/{state}.{name}", "wb")) for state in "oc" for name, wrap in kinds.items()}
for name in kinds:
    kept["c", name].close()
"""
    subprocess.run([sys.executable, "-c", program, fake_s3.url], capture_output=True)
    assert sorted(fake_s3.objects) == ["c.parquet", "c.tar", "c.tgz", "c.zip"]


def test_exit_commits_no_tar_file_that_an_exception_cut_short(fake_s3):
    program = """
import fsspec, sys, tarfile
with tarfile.open(fileobj=fsspec.filesystem("warm", endpoint_url=sys.argv[1]).open("s3/b/f", "wb"), mode="w") as tar:
    tar.addfile(tarfile.TarInfo("first"))
    raise KeyError
"""
    done = subprocess.run([sys.executable, "-c", program, fake_s3.url], capture_output=True)
    assert (fake_s3.objects, b"never closed" in done.stderr) == ({}, True)


def test_a_writer_that_is_dropped_inside_its_with_block_is_not_committed(s3, fake_s3):
    with pytest.warns(RuntimeWarning, match="never closed"):
        s3.open("b/f", "wb").__enter__().write(b"half")
    assert not s3.exists("b/f")


def test_a_dropped_writer_delays_no_other_host(s3, fake_s3, gate, tmp_path):
    fake_s3.answer = gate
    s3.open("b/f", "wb").write(b"data")
    assert warmfs.listdir(tmp_path) == []
    gate.open()
    assert s3.cat_file("b/f") == b"data"


def test_mv_refuses_two_files_of_one_name_and_a_link_to_a_folder(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "f").write_text(name)
    (tmp_path / "link").symlink_to("a")
    top = f"file{tmp_path}"
    for source in [f"{top}/a/f", f"{top}/b/f"], f"{top}/link":
        with pytest.raises(warmfs.InvalidArgumentError):
            fsspec.filesystem("warm").mv(source, f"{top}/out/", recursive=True)
    assert [(tmp_path / name / "f").read_text() for name in "ab"] == ["a", "b"]


@pytest.mark.parametrize("compression", [None, "gzip", "infer"])
@pytest.mark.parametrize(("mode", "data"), [("wb", b"new"), ("wt", "new")])
def test_an_exception_leaves_the_old_file(s3, fake_s3, mode, data, compression):
    def write(error):
        with s3.open("b/f.gz", mode, compression=compression) as file:
            file.write(data)
            if error:
                raise error

    fake_s3.objects["f.gz"] = b"old"
    with pytest.raises(KeyError):
        write(KeyError())
    assert s3.cat_file("b/f.gz") == b"old"
    write(None)
    assert (gzip.decompress if compression else bytes)(fake_s3.objects["f.gz"]) == b"new"


def test_a_recursive_get_writes_nothing_outside_its_target(s3, fake_s3, tmp_path):
    fake_s3.objects |= {"d/f": DATA, "d/../../escaped": DATA}
    with pytest.raises(ValueError, match=r"\.\.|outside"):
        s3.get("b/d", str(tmp_path / "one" / "two"), recursive=True)
    assert not list(tmp_path.rglob("*"))


@pytest.fixture(params=["file", "s3"])
def tree(request, tmp_path):
    """A filesystem and a folder that holds `d/f` and the empty folder `d/empty`."""
    if request.param == "file":
        os.makedirs(tmp_path / "d" / "empty")
        (tmp_path / "d" / "f").write_bytes(DATA)
        return fsspec.filesystem("warm"), "file/" + tmp_path.as_posix().lstrip("/")
    bucket = request.getfixturevalue("moto_bucket")
    bucket.put("d/f", DATA)
    bucket.put("d/empty/")
    return fsspec.filesystem("warm", **bucket.server.options), f"s3/{bucket.name}"


@pytest.mark.parametrize(("source", "target"), [("d/f", "d/f"), ("d/f", "d/"), ("d/*", "d/"), ("d", "")])
def test_a_move_onto_itself_loses_nothing(tree, source, target):
    fs, root = tree
    fs.mv(f"{root}/{source}", f"warm://{root}/{target}", recursive=True)
    assert fs.ls(f"{root}/d", detail=False) == [f"{root}/d/empty", f"{root}/d/f"]
    assert fs.cat_file(f"{root}/d/f") == DATA


def test_a_moved_folder_is_gone(tree):
    fs, root = tree
    fs.mv(f"{root}/d", f"{root}/e", recursive=True)
    assert fs.ls(root, detail=False) == [f"{root}/e"]
    assert fs.cat_file(f"{root}/e/f") == DATA


def test_a_recursive_rm_tolerates_what_has_gone(tree):
    fs, root = tree
    fs.mkdir(f"{root}/d/new", mode=0o755)
    fs.rm([f"{root}/d", f"{root}/d/f", f"{root}/gone"], recursive=True)
    assert not fs.exists(f"{root}/d")


def test_a_folder_just_made_on_an_object_store_lists_as_empty(s3, fake_s3):
    s3.mkdir("b/new")
    assert s3.ls("b/new") == []
    assert not fake_s3.objects
    with pytest.raises(FileNotFoundError):
        s3.ls("b/other")
