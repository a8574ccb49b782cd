"""warmfs with its defaults, and each peer at the settings that suit it best on some workload.

A reader finds the store through the environment (see `trial.environment`), and may keep a disk cache in TMPDIR.
"""

import io
import os
import shutil
import warnings
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from bench import BUCKET, KIB, MIB, daemons

Open = Callable[[str], Any]
ReadAsync = Callable[[str], Awaitable[Any]]
REGION = "us-east-1"
CONNECTIONS = 64
PART = 8 * MIB


@dataclass(frozen=True)
class Reader:
    connect: Callable[[], Open]
    seeks: bool = True
    downloads_all: bool = False
    opens: bool = True  # if not, it has only its operations
    operations: dict[str, Callable[..., Any]] = field(default_factory=dict)  # what it does besides opening files


def endpoint() -> str:
    return os.environ["AWS_ENDPOINT_URL"]


def cache_folder() -> str:
    return os.path.join(os.environ["TMPDIR"], "cache")


def local() -> Open:
    return lambda key: local_path(key).open("rb")


def local_async() -> ReadAsync:
    async def read(key: str) -> bytes:
        return local_path(key).read_bytes()

    return read


def local_path(key: str) -> Path:
    return Path(os.environ["BENCH_DATA"], BUCKET, key)


def local_list(key: str) -> list[str]:
    return [f"{key}/{name}" for name in sorted(os.listdir(local_path(key)))]


def warmfs() -> Open:
    import warmfs

    return lambda key: warmfs.open(f"s3://{BUCKET}/{key}", "rb")


def warmfs_with_shared_cache(*, is_dead: bool) -> Open:
    if "WARMFS_SHARED_CACHE" not in os.environ:  # else a parent process has chosen one
        os.environ["WARMFS_SHARED_CACHE"] = daemons.valkey(is_dead=is_dead)
    warnings.filterwarnings("ignore" if is_dead else "default", "warmfs: the shared cache")
    return warmfs()


def warmfs_async() -> ReadAsync:
    from warmfs import aio

    return lambda key: aio.read(f"s3://{BUCKET}/{key}")


def warmfs_upload(source: BinaryIO, key: str) -> None:
    import warmfs

    with warmfs.open(f"s3://{BUCKET}/{key}", "wb") as file:
        shutil.copyfileobj(source, file, MIB)


def warmfs_rmtree(key: str) -> None:
    import warmfs

    warmfs.rmtree(f"s3://{BUCKET}/{key}")


def warmfs_list(key: str) -> list[str]:
    import warmfs

    return [uri.removeprefix(f"s3://{BUCKET}/") for uri in warmfs.glob(f"s3://{BUCKET}/{key}/*")]


def warmfs_walk(key: str) -> list[str]:
    """Paths of the form BUCKET/KEY, as s3fs gives them."""
    import warmfs

    folders = warmfs.walk(f"s3://{BUCKET}/{key}")
    return [f"{folder.removeprefix('s3://').rstrip('/')}/{name}" for folder, _, names in folders for name in names]


def warmfs_through_fsspec() -> Open:
    import fsspec

    return lambda key: fsspec.open(f"warm://s3/{BUCKET}/{key}", "rb")


def warmfs_through_fsspec_async() -> ReadAsync:
    import fsspec

    filesystem = fsspec.filesystem("warm", asynchronous=True)
    return lambda key: filesystem._cat_file(f"warm://s3/{BUCKET}/{key}")


def s3fs_filesystem(**options: Any) -> Any:
    from s3fs import S3FileSystem

    return S3FileSystem(config_kwargs={"max_pool_connections": CONNECTIONS}, **options)


def s3fs_async() -> ReadAsync:
    filesystem = s3fs_filesystem(asynchronous=True)
    return lambda key: filesystem._cat_file(f"{BUCKET}/{key}")


def s3fs(**caching: Any) -> Open:
    filesystem = s3fs_filesystem()
    return lambda key: filesystem.open(f"{BUCKET}/{key}", **caching)


def s3fs_download() -> Open:
    download = partial(s3fs_filesystem().cat_file, chunksize=PART, max_concurrency=32)
    return lambda key: io.BytesIO(download(f"{BUCKET}/{key}"))


def s3fs_upload(source: BinaryIO, key: str) -> None:
    with s3fs_filesystem().open(f"{BUCKET}/{key}", "wb") as file:
        shutil.copyfileobj(source, file, MIB)


def s3fs_rmtree(key: str) -> None:
    s3fs_filesystem().rm(f"{BUCKET}/{key}", recursive=True)


def s3fs_walk(key: str) -> list[str]:
    return s3fs_filesystem().find(f"{BUCKET}/{key}")


def simplecache() -> Open:
    from fsspec.implementations.cached import SimpleCacheFileSystem

    filesystem = SimpleCacheFileSystem(fs=s3fs_filesystem(), cache_storage=cache_folder())
    return lambda key: filesystem.open(f"{BUCKET}/{key}")


@cache
def boto3_client() -> Any:
    import boto3
    from botocore.config import Config

    return boto3.client("s3", config=Config(max_pool_connections=CONNECTIONS))


def boto3() -> Open:
    client = boto3_client()
    return lambda key: client.get_object(Bucket=BUCKET, Key=key)["Body"]


def boto3_upload(source: BinaryIO, key: str) -> None:
    boto3_client().upload_fileobj(source, BUCKET, key)


def smart_open() -> Open:
    from smart_open import s3

    return partial(s3.open, BUCKET, mode="rb", client=boto3_client())


def pyarrow() -> Open:
    from pyarrow.fs import S3FileSystem

    trust = os.environ.get("AWS_CA_BUNDLE")
    filesystem = S3FileSystem(region=REGION, endpoint_override=endpoint(), tls_ca_file_path=trust)
    return lambda key: filesystem.open_input_file(f"{BUCKET}/{key}")


def pyarrow_buffered() -> Open:
    """pyarrow's own files send a request for each read, and cannot read lines."""
    open_unbuffered = pyarrow()
    return lambda key: io.BufferedReader(open_unbuffered(key), 4 * PART)


def opendal() -> Open:
    from opendal import Operator

    store = Operator("s3", endpoint=endpoint(), region=REGION, bucket=BUCKET, disable_ec2_metadata="true")
    return partial(store.open, mode="rb", chunk=PART, concurrent=24)


@cache
def obstore_store(prefix: str | None = None) -> Any:
    from obstore.store import S3Store

    return S3Store(BUCKET, prefix=prefix, endpoint=endpoint(), client_options={"allow_http": True})


def obstore() -> Open:
    return lambda key: io.BytesIO(obstore_store().get(key).bytes())


def obstore_list(key: str) -> list[str]:
    return [entry["path"] for entry in obstore_store().list(key).collect()]


def obstore_zarr(key: str) -> Any:
    from zarr.storage import ObjectStore

    return ObjectStore(obstore_store(key), read_only=True)


def obstore_async() -> ReadAsync:
    async def read(key: str) -> Any:
        return await (await obstore_store().get_async(key)).bytes_async()

    return read


class PartStream:
    """A file over an iterator of parts. A read stops at the end of a part, which saves a copy."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._current, self._used = parts, b"", 0

    def __enter__(self) -> "PartStream":
        return self

    def __exit__(self, *_: object) -> None:
        del self._parts

    def read(self, size: int | None = None) -> bytes:
        if size is None:
            return b"".join(iter(partial(self.read, PART), b""))
        if self._used >= len(self._current):
            self._current, self._used = next(self._parts, b""), 0
        piece = self._current[self._used : self._used + size]
        self._used += size
        return piece


def aws_crt() -> Open:
    """The AWS Common Runtime, as Mountpoint and the PyTorch connector use it."""
    from s3torchconnectorclient._mountpoint_s3_client import MountpointS3Client

    client = MountpointS3Client(REGION, force_path_style=True, endpoint=endpoint())
    return lambda key: PartStream(client.get_object(BUCKET, key))


def msc() -> Open:
    """NVIDIA's Multi-Storage Client, which downloads a file to disk in parallel."""
    import multistorageclient as msc

    provider = {
        "type": "s3",
        "options": {
            "endpoint_url": endpoint(),
            "base_path": BUCKET,
            "rust_client": {"multipart_chunksize": PART, "max_concurrency": 32, "allow_http": True},
        },
    }
    settings = {
        "cache": {"location": cache_folder(), "size": "10G"},
        "profiles": {BUCKET: {"caching_enabled": True, "storage_provider": provider}},
    }
    return partial(msc.StorageClient(msc.StorageClientConfig.from_dict(settings, BUCKET)).open, mode="rb")


def local_scan() -> Callable[[str], Any]:
    import polars

    return lambda key: polars.scan_parquet(local_path(key))


def polars_scan() -> Callable[[str], Any]:
    import polars

    return lambda key: polars.scan_parquet(f"s3://{BUCKET}/{key}/")


def polars_through_endpoint() -> Callable[[str], Any]:
    os.environ.update(daemons.warmfs_endpoint())
    return polars_scan()


READERS = {
    "local": Reader(
        local, operations={"read_async": local_async, "list": local_list, "zarr_store": local_path, "scan": local_scan}
    ),
    "warmfs": Reader(
        warmfs,
        operations={
            "upload": warmfs_upload,
            "rmtree": warmfs_rmtree,
            "walk": warmfs_walk,
            "read_async": warmfs_async,
            "list": warmfs_list,
            "zarr_store": f"warm://s3/{BUCKET}/{{}}".format,
        },
    ),
    "warm://": Reader(warmfs_through_fsspec, operations={"read_async": warmfs_through_fsspec_async}),
    "boto3": Reader(boto3, seeks=False, operations={"upload": boto3_upload}),
    "s3fs": Reader(
        s3fs,
        operations={
            "upload": s3fs_upload,
            "rmtree": s3fs_rmtree,
            "walk": s3fs_walk,
            "read_async": s3fs_async,
            "zarr_store": f"s3://{BUCKET}/{{}}".format,
        },
    ),
    "s3fs-none": Reader(partial(s3fs, cache_type="none")),
    "s3fs-block-256k": Reader(partial(s3fs, cache_type="blockcache", block_size=256 * KIB)),
    "s3fs-block-4m": Reader(partial(s3fs, cache_type="blockcache", block_size=4 * MIB)),
    "s3fs-whole": Reader(s3fs_download, downloads_all=True),
    "simplecache": Reader(simplecache, downloads_all=True),
    "smart_open": Reader(smart_open),
    "pyarrow": Reader(pyarrow),
    "pyarrow-buffered": Reader(pyarrow_buffered),
    "opendal": Reader(opendal),
    "obstore": Reader(
        obstore,
        downloads_all=True,
        operations={"read_async": obstore_async, "list": obstore_list, "zarr_store": obstore_zarr},
    ),
    "aws-crt": Reader(aws_crt, seeks=False),
    "msc": Reader(msc, downloads_all=True),
    "warmfs-shared": Reader(partial(warmfs_with_shared_cache, is_dead=False)),
    "warmfs-dead": Reader(partial(warmfs_with_shared_cache, is_dead=True)),
    "no-tier": Reader(warmfs),
    "warmfs-mount": Reader(partial(daemons.mounted, daemons.warmfs_mount)),
    "rclone": Reader(partial(daemons.mounted, daemons.rclone)),
    "s3fs-fuse": Reader(partial(daemons.mounted, daemons.s3fs_fuse)),
    "warmfs-serve": Reader(local, operations={"scan": polars_through_endpoint}, opens=False),
    "polars": Reader(local, operations={"scan": polars_scan}, opens=False),
}
