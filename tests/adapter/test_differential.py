"""Random sequences of calls on s3fs and on the adapter: the same results, kinds of error, and bucket afterwards.

What the sequences avoid or `normal` evens out is listed in docs/migrating.md.
"""

import os
import random

import pytest
import s3fs

from tests.servers.s3 import Bucket
from warmfs._fsspec import S3FileSystem

# No name is both a file's and a folder's.
FOLDERS = ["", "d/", "d/e/", "a b/", "é=1/", "d+/"]
NAMES = ["f", "f.csv", "k#1", "a+b", "a%20b", "100%", "a:b@c", " x ", "e\u0301", "&<'\">", ".dot"]
SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", 8)))
KINDS = (FileNotFoundError, FileExistsError, PermissionError, OSError, ValueError, Exception)


def read_lines(fs, path, offset):
    with fs.open(path) as file:
        file.seek(offset)
        return file.readline(), file.tell(), file.read(3), file.readlines(), file.size


def write(fs, path, mode, data):
    with fs.open(path, mode) as file:
        return file.write(data), file.tell()


def downloaded(fs, path, local, **arguments):
    fs.get(path, f"{local}/", **arguments)
    return {str(each.relative_to(local)): each.read_bytes() for each in local.rglob("*") if each.is_file()}


def next_call(chance, keys):
    """A name to report, and a function of a filesystem, its bucket and an empty local folder."""

    def new():
        return chance.choice(FOLDERS) + chance.choice(NAMES)

    there = chance.choice(keys) if keys else None
    file, other = (there if there and chance.random() < 0.75 else new()), new()
    folder, fresh = chance.choice(FOLDERS[1:]).rstrip("/"), f"to{chance.randrange(10**6)}"
    either, slash, recursive = chance.choice([file, folder]), chance.choice(["", "/"]), chance.random() < 0.7
    data = b"\n".join(chance.randbytes(chance.randrange(9)) for _ in range(chance.randrange(4)))
    pattern = chance.choice(["*", "**", "d/*", "*/f*", "**/*.csv", "d*/**", "d/?", "[ad]*/*", "*/", "d/**/a*"])
    depth, start, flag = chance.choice([None, 1, 2]), chance.randrange(4), chance.random() < 0.5
    mode = chance.choice(["wb", "ab", "xb"])

    def put(fs, b, local):
        (local / "sub").mkdir()
        for name in ("index.html", "sub/a b"):
            (local / name).write_bytes(data)
        fs.put(f"{local}{'/' if flag else '/*'}", f"{b}/{fresh}/", recursive=recursive)

    calls = {
        "pipe": lambda fs, b, _: fs.pipe(f"{b}/{other}", data) and None,
        "pipe many": lambda fs, b, _: (
            fs.pipe({f"{b}/{other}": data, f"{b}/{folder}/f": b"f"} if other != f"{folder}/f" else {}) and None
        ),
        "create": lambda fs, b, _: fs.pipe_file(f"{b}/{file}", data, mode="create")["ETag"],
        "write": lambda fs, b, _: write(fs, f"{b}/{file}", mode, data + b"."),
        "touch": lambda fs, b, _: fs.touch(f"{b}/{file}", truncate=flag)["ETag"],
        "put": put,
        "cat": lambda fs, b, _: fs.cat(f"{b}/{either}"),
        "cat many": lambda fs, b, _: fs.cat([f"{b}/{file}", f"{b}/{other}"], on_error="omit"),
        "tail": lambda fs, b, _: (fs.head(f"{b}/{file}", start), fs.tail(f"{b}/{file}", start)),
        "lines": lambda fs, b, _: read_lines(fs, f"{b}/{file}", start),
        "block": lambda fs, b, _: fs.read_block(f"{b}/{file}", 0, start + 1, delimiter=b"\n"),
        "info": lambda fs, b, _: fs.info(f"{b}/{either}"),
        "looks": lambda fs, b, _: [look(f"{b}/{either}") for look in (fs.exists, fs.isfile, fs.isdir, fs.lexists)],
        "size": lambda fs, b, _: (fs.size(f"{b}/{file}"), fs.checksum(f"{b}/{file}"), fs.metadata(f"{b}/{file}")),
        "ls": lambda fs, b, _: fs.ls(f"{b}/{either}{slash * (either == folder)}", detail=flag),
        "find": lambda fs, b, _: fs.find(f"{b}/{either}", maxdepth=depth if either == folder else None, withdirs=flag),
        "walk": lambda fs, b, _: [step for step in fs.walk(f"{b}/{folder}", maxdepth=depth) if step[1] or step[2]],
        "glob": lambda fs, b, _: [path for path in fs.glob(f"{b}/{pattern}") if path.strip("/") != b],
        "du": lambda fs, b, _: fs.du(f"{b}/{folder}", total=flag),
        "get": lambda fs, b, local: downloaded(
            fs, f"{b}/{either}{slash * (recursive and either == folder)}", local, recursive=recursive
        ),
        "copy": lambda fs, b, _: file != other and fs.copy(f"{b}/{file}", f"{b}/{other}"),
        "copy into": lambda fs, b, _: fs.copy(f"{b}/{folder}{slash}", f"{b}/{fresh}/", recursive=True),
        "mv": lambda fs, b, _: fs.mv(f"{b}/{file}", f"{b}/{other}"),
        "rm": lambda fs, b, _: fs.rm(f"{b}/{either}", recursive=recursive) and None,
        "rm_file": lambda fs, b, _: fs.rm_file(f"{b}/{file}"),
        "mkdir": lambda fs, b, _: fs.makedirs(f"{b}/{folder}" if flag else b, exist_ok=recursive),
    }
    name = chance.choice([*calls, *["pipe", "pipe many"] * 2])
    return f"{name} {file!r} {other!r} {either!r} {folder!r}{slash} {pattern} {flag=} {recursive=} {depth=}", calls[
        name
    ]


def normal(value, bucket):
    if isinstance(value, dict) and "type" in value:
        return [normal(value.get(key), bucket) for key in ("name", "size", "type", "ETag")]
    if isinstance(value, dict):
        return {normal(key, bucket): normal(each, bucket) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [normal(each, bucket) for each in value if each != b""]  # s3fs's readlines can end with one
    return value.replace(bucket, "B") if isinstance(value, str) else value


def outcome(call, fs, bucket, local):
    local.mkdir()
    try:
        return normal(call(fs, bucket.name, local), bucket.name)
    except Exception as error:
        return error


def contents(bucket):
    found = bucket.server.api.list_objects_v2(Bucket=bucket.name).get("Contents", [])
    return {each["Key"]: each["ETag"] for each in found}


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] if seed else []) for seed in SEEDS])
def test_the_adapter_does_as_s3fs_does(moto_server, default_client, tmp_path, seed):
    chance, options = random.Random(seed), {"endpoint_url": moto_server.url, "skip_instance_cache": True}
    theirs, ours = s3fs.S3FileSystem(use_listings_cache=False, **options), S3FileSystem(**options)
    their_bucket, our_bucket, keys = Bucket(moto_server), Bucket(moto_server), {}
    for step in range(50):
        name, call = next_call(chance, list(keys))
        expected = outcome(call, theirs, their_bucket, tmp_path / f"theirs{step}")
        found = outcome(call, ours, our_bucket, tmp_path / f"ours{step}")
        if isinstance(expected, Exception):
            kind = next(kind for kind in KINDS if isinstance(expected, kind))
            assert isinstance(found, kind), f"step {step}, {name}: {expected!r}"
        else:
            assert found == expected, f"step {step}, {name}"
        keys = contents(their_bucket)
        assert contents(our_bucket) == keys, f"step {step}, {name}"
