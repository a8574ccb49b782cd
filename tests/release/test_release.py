"""The two promises to users, against the released commit itself. .ci/run installs it, as `released-python`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import warmfs
from tests.servers.fake_store import pattern
from tests.servers.process import need_program

CONFIGURATION = """
max_bytes = "64MiB"
[s3]
retries = 3
[echo]
repeat = 2
token = "secret"
metadata = 4
["{bucket}/raw/"]
immutable = true
["{web}"]
headers = {{ Authorization = "Bearer TOKEN" }}
"""
# Takes a command on each line. For a bare URL, it prints the digest of the file.
READER = """
import hashlib, sys, warnings, warmfs
warnings.simplefilter("error")
client = warmfs.Client(cache_dir=sys.argv[1], disk_max_bytes=sys.argv[2], max_bytes="4MiB", stat_max_age=0)
for line in sys.stdin:
    if line == "clear\\n":
        client.invalidate()
    elif line.startswith("prefetch "):
        client.prefetch(line.split()[1])
    else:
        print(hashlib.sha1(client.read(line.strip())).hexdigest())
client.close()
sys.exit(int(client.metrics().value("disk_errors_total")))
"""
SIZES = (1, 70_000, 2**18, 3 * 2**20 + 5)


@pytest.fixture
def released():
    return need_program("released-python")


def start_reader(python, folder, lines, cap="1GiB"):
    command, pipes = [python, "-c", READER, folder, cap], dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    reader = subprocess.Popen(command, cwd=folder.parent, text=True, **pipes)
    reader.stdin.writelines(f"{line}\n" for line in lines)
    reader.stdin.flush()
    return reader


def digests_from(reader):
    output, complaints = reader.communicate()
    assert (reader.returncode, complaints) == (0, "")
    return output.split()


def digest(faulty, url):
    return faulty.objects[url.rpartition("/")[2]][1].strip('"')


def test_a_program_a_plugin_and_a_configuration_file_behave_the_same(released, moto_bucket, faulty, tmp_path):
    faulty.put("f", pattern(200_000))

    def transcript(python, name):
        (folder := tmp_path / name).mkdir()
        bucket = moto_bucket.uri(name)
        (folder / "config.toml").write_text(CONFIGURATION.format(bucket=bucket, web=faulty.origin))
        variables = {"WARMFS_CONFIG": "config.toml", "AWS_ENDPOINT_URL": moto_bucket.server.url}
        command = [python, Path(__file__).with_name("program.py"), bucket, faulty.origin]
        return subprocess.check_output(command, cwd=folder, env=os.environ | variables, text=True).splitlines()

    assert len(old := transcript(released, "old")) > 80
    assert transcript(sys.executable, "new") == old


def test_a_folder_that_the_release_filled_is_read_with_no_body_fetched(
    released, faulty, moto_bucket, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_bucket.server.url)
    urls = [faulty.put(str(size), pattern(size)) for size in SIZES]
    moto_bucket.put("f", pattern(SIZES[-1]))
    digests_from(
        start_reader(released, tmp_path / "cache", [f"prefetch {url}" for url in (*urls, moto_bucket.uri("f"))])
    )
    with warmfs.Client(cache_dir=tmp_path / "cache") as client:
        assert [client.read(url) for url in urls] == [pattern(size) for size in SIZES]
        assert client.read(moto_bucket.uri("f")) == pattern(SIZES[-1])
        assert client.metrics().value("fetched_bytes_total") == 0


@pytest.mark.parametrize("cap", ["1GiB", "6MiB"])
@pytest.mark.slow
def test_both_use_one_folder_at_once(released, faulty, tmp_path, cap):
    pythons = [released, sys.executable] * 2
    for version in range(2):  # the second finds the blocks of the first
        urls = [faulty.put(f"{size}-{copy}", pattern(size, version + 2 * copy)) for size in SIZES for copy in range(3)]
        orders = [urls[3 * number :] + urls * 5 for number in range(len(pythons))]
        readers = [
            start_reader(python, tmp_path / "cache", [*order[:20], "clear", *order[20:]], cap)
            for python, order in zip(pythons, orders, strict=True)
        ]
        for reader, order in zip(readers, orders, strict=True):
            assert digests_from(reader) == [digest(faulty, url) for url in order]
    assert {path.name for path in (tmp_path / "cache").iterdir()} == {"warmfs-v1", "warmfs-v2"}
