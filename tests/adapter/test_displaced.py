"""What warmfs does not do goes to s3fs, gcsfs or adlfs, and all that they offer is accounted for."""

import asyncio
import inspect
import os
import pickle
import subprocess
import sys
import uuid
import warnings

import adlfs
import aiobotocore.session
import fsspec
import pytest
import s3fs
from fsspec.asyn import AsyncFileSystem
from gcsfs.extended_gcsfs import ExtendedGcsFileSystem

import warmfs
from warmfs._fsspec import AzureFileSystem, GcsFileSystem, S3FileSystem, WarmFileSystem
from warmfs._fsspec.displaced import LIBRARIES
from warmfs._install import child_environment
from warmfs._internals import FsspecReader, FsspecWriter
from warmfs._storage_options import TUNING, gcsfs


@pytest.fixture
def fs(moto_bucket, default_client):
    """Only warmfs's own configuration says where the store is."""
    default_client.configure("s3", **moto_bucket.server.options, stat_max_age="1h")
    return S3FileSystem()


def test_a_missing_method_reaches_the_same_store_and_the_caches_forget(fs, moto_bucket):
    path = moto_bucket.put("f", b"old")
    fs.put_tags(path, {"by": "me"})
    assert (fs.get_tags(path), fs.cat(path)) == ({"by": "me"}, b"old")
    fs.call_s3("put_object", Bucket=moto_bucket.name, Key="f", Body=b"newer")
    assert fs.cat(path) == b"newer"
    assert (fs.anon, fs.s3.meta.endpoint_url) == (False, moto_bucket.server.url)


def test_coroutines_are_passed_on_for_the_callers_loop(fs, moto_bucket):
    async def program(data):
        session = await fs.set_session()
        await fs._call_s3("put_object", Bucket=moto_bucket.name, Key="f", Body=data)
        await session.close()
        return await fs._cat_file(moto_bucket.uri("f"))

    assert [asyncio.run(program(data)) for data in (b"one", b"three")] == [b"one", b"three"]


@pytest.mark.parametrize("make", [lambda fs, name: fs.mkdir(name), lambda fs, name: fs.makedirs(f"{name}/d")])
def test_buckets_are_made_and_removed(fs, make):
    make(fs, name := f"new-{uuid.uuid4().hex}")
    fs.pipe(f"{name}/f", b"data")
    with pytest.raises(FileExistsError):
        fs.mkdir(name)
    fs.rm(name, recursive=True)
    assert not fs.exists(name)


def test_a_container_is_made_by_adlfs(container, default_client):
    fs, name = AzureFileSystem(**container.options), f"new-{uuid.uuid4().hex}"
    fs.mkdir(name)
    fs.pipe(f"{name}/f", b"data")
    fs.setxattrs(f"{name}/f", by="me")
    assert (fs.getxattr(f"{name}/f", "by"), fs.info(f"{name}/f")["metadata"]) == ("me", {"by": "me"})


def test_a_removal_that_cannot_be_honoured_goes_to_adlfs_whole(container, default_client):
    fs = AzureFileSystem(**container.options)
    fs.mkdir(f"{container.name}/made")
    fs.rmdir(f"{container.name}/made")
    paths = [container.put("a"), container.put("d/x").removesuffix("/x")]
    with pytest.warns(UserWarning, match="expand_path"):
        fs.rm([path.removeprefix("az://") for path in paths], recursive=True, expand_path=False)
    assert container.names() == ["d/x"]


def test_a_bucket_is_made_by_gcsfs(gcs_emulator, default_client):
    fs, name = GcsFileSystem(project="test", token="anon", endpoint_url=gcs_emulator.url), f"b{uuid.uuid4().hex}"
    fs.mkdir(name)
    fs.pipe(f"{name}/f", b"data")
    assert (fs.cat(f"{name}/f"), f"{name}/" in fs.ls("")) == (b"data", True)


def test_an_option_that_cannot_be_honoured_gives_s3fs_with_one_warning(fs, moto_bucket):
    session = aiobotocore.session.AioSession()
    with pytest.warns(UserWarning, match="'session'") as caught:
        made = [S3FileSystem(session=session, max_bytes="1MiB", stat_max_age=0) for _ in range(2)]
    assert (len(caught), type(made[0])) == (1, s3fs.S3FileSystem)
    assert made[0].cat(moto_bucket.put("f", b"data")) == b"data"


def test_a_call_that_cannot_be_honoured_goes_to_s3fs_with_one_warning(fs, moto_bucket):
    path = moto_bucket.put("f", b"old")
    assert fs.cat(path) == b"old"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for data in (b"newer", b"newest"):
            with fs.transaction, fs.open(path, "wb", foo=1) as file:
                file.write(data)
            assert fs.cat(path) == data
        fs.copy(path, moto_bucket.uri("g"), foo=1)
        assert fs.ls(moto_bucket.name, detail=False) == [f"{moto_bucket.name}/{name}" for name in "fg"]
    assert sum("'foo'" in str(each.message) for each in caught) == 1


def test_a_condition_of_warmfs_is_never_left_to_a_class_that_would_drop_it(fs, moto_bucket):
    with pytest.raises(warmfs.InvalidArgumentError, match="'foo'"):
        fs.pipe_file(moto_bucket.put("f", b"old"), b"new", if_version="other", foo=1)
    assert moto_bucket.get("f") == b"old"


def test_configured_encryption_goes_along(fs, moto_bucket, default_client):
    default_client.configure("s3", upload_headers={"X-Amz-Server-Side-Encryption": "AES256"})
    fs.merge(moto_bucket.uri("joined"), [moto_bucket.put("f", b"data").removeprefix("s3://")])
    assert moto_bucket.head("joined")["ServerSideEncryption"] == "AES256"


def test_with_nothing_displaced_both_are_refused_by_name(fs, nothing_displaced):
    with pytest.raises(warmfs.UnsupportedError, match=r"'get_tags'; install s3fs"):
        fs.get_tags("b/f")
    with pytest.raises(AttributeError, match="get_tags"):
        WarmFileSystem().get_tags("s3/b/f")
    for filesystem, path in (fs, "new-bucket"), (WarmFileSystem(), "s3/new-bucket"):
        with pytest.raises(warmfs.UnsupportedError, match="mkdir"):
            filesystem.mkdir(path)


def test_a_method_of_a_later_release_is_passed_on(fs, monkeypatch):
    monkeypatch.setattr(s3fs.S3FileSystem, "novel", lambda self, number: (type(self), number), raising=False)
    assert fs.novel(1) == (s3fs.S3FileSystem, 1)
    assert not hasattr(fs, "other")


def test_a_spawned_worker_passes_on_too(moto_bucket, default_client):
    path = moto_bucket.put("f", b"data")
    given = S3FileSystem(**moto_bucket.server.options)
    program = """
import fsspec, pickle, sys
pickle.load(sys.stdin.buffer).put_tags(sys.argv[1], {"by": "worker"})
fs = fsspec.filesystem("s3", endpoint_url=sys.argv[2])
print(type(fs).__module__, fs.get_tags(sys.argv[1])["by"])
print(type(fsspec.filesystem("s3", config_kwargs={"signature_version": "s3"})).__module__)
"""
    command = [sys.executable, "-W", "ignore", "-c", program, path, moto_bucket.server.url]
    output = subprocess.check_output(command, input=pickle.dumps(given), env=child_environment(os.environ))
    assert output.split() == [b"warmfs._fsspec", b"worker", b"s3fs.core"]


# Accounting. A name that a new release of a library adds fails here, until it is put in one of these lists.

PAIRS = {
    "fsspec": (AsyncFileSystem, WarmFileSystem),
    "s3fs": (s3fs.S3FileSystem, S3FileSystem),
    "gcsfs": (ExtendedGcsFileSystem, GcsFileSystem),
    "adlfs": (adlfs.AzureBlobFileSystem, AzureFileSystem),
}
DONE = {
    "fsspec": "assume_literal prefix",
    "s3fs": """acl anon client_kwargs config_kwargs data endpoint_url key password requester_pays s3_additional_kwargs
        secret token use_ssl username version_id""",
    "gcsfs": """access acl content_type data default_location endpoint_url fixed_key_metadata generation
        if_generation_match kms_key_name metadata project requester_pays timeout token""",
    "adlfs": """account_host account_key account_name anon client_id client_secret connection_string content_settings
        credential metadata overwrite sas_token tenant_id timeout version_id""",
}
PASSED_ON = {
    "fsspec": "",
    "s3fs": "bucket preserve_etag session versions",
    "gcsfs": "finalize_on_close mrd rcu_rapid_write session_kwargs versions",
    "adlfs": "delimiter expand_path location_mode recursive return_glob versions",
}


def arguments_of(kind, name):
    """Those with a default, by which name a program may give them. A mirrored method has those of its coroutine."""
    found = set()
    for each in kind.__mro__:
        for method in filter(inspect.isfunction, (vars(each).get(name), vars(each).get(f"_{name}"))):
            parameters = inspect.signature(method).parameters.values()
            found |= {each.name for each in parameters if each.default is not each.empty}
    return found


@pytest.mark.parametrize("library", PAIRS)
def test_every_public_method_is_done_or_passed_on(library):
    theirs, ours = PAIRS[library]
    methods = {name for name, _ in inspect.getmembers(theirs, inspect.isroutine) if not name.startswith("_")}
    methods -= {"sync_process_limits_to_offset_and_length"}  # a helper of gcsfs's files, found as a later method is
    assert not {name for name in methods if not hasattr(ours, name)}


@pytest.mark.parametrize("library", PAIRS)
def test_every_argument_is_done_passed_on_or_only_tuning(library):
    theirs, ours = PAIRS[library]
    known = {*DONE["fsspec"].split(), *DONE[library].split(), *PASSED_ON[library].split(), *TUNING, *gcsfs.TUNING}
    whole = LIBRARIES[ours.scheme].readers.split() + LIBRARIES[ours.scheme].writers.split() if ours.scheme else []
    whole += ["makedir", "mkdir", "sign", "url"]  # their other arguments go to the library, as they are
    names = [name for name in dir(ours) if not name.startswith("_") and name not in whole]
    unknown = {
        (name, argument)
        for name in ("__init__", *names)
        for argument in arguments_of(theirs, name) - known
        if argument not in inspect.signature(getattr(ours, name)).parameters
    }
    assert not unknown


@pytest.mark.parametrize("kind", [fsspec.spec.AbstractBufferedFile, s3fs.S3File])
def test_every_public_member_of_a_file_is_there(kind):
    constants = {"DEFAULT_BLOCK_SIZE", "part_max", "part_min", "retries"}
    names = {name for name in dir(kind) if not name.startswith("_")} - constants
    assert not {name for name in names if not hasattr(FsspecReader, name)}
    assert {name for name in names if not hasattr(FsspecWriter, name)} <= {"readuntil", "setxattr"}  # errors there too
