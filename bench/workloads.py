"""The workloads: a pattern, its data, its network and the peers that are competitive on it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from bench import GIB, KIB, MIB, datasets, machines, many_files, operations, patterns
from bench.bucket import Bucket
from bench.datasets import Dataset, Tree
from bench.readers import Reader
from bench.session import Session


@dataclass(frozen=True)
class Workload:
    summary: str
    pattern: Callable[[Session, Any], int | None]  # given `data`; a read returns a checksum
    data: Dataset | Tree
    peers: tuple[str, ...]
    network: dict[str, Any] = field(default_factory=dict)  # overrides the run's `Conditions`
    only_read: bool = False  # calls `read` and nothing else, so it suits a reader that cannot seek
    too_big_to_download: bool = False
    disk_cache: bool = False
    ours: str = "warmfs"
    limit: float = 30  # seconds allowed for a run, at scale 1
    needs: str | None = None  # one of `Reader.operations`, if it opens no file
    reads: bool = True  # and so has a checksum to compare with a local read's
    check: Callable[[Bucket, Any], str | None] | None = None  # what is wrong with the store afterwards, if anything

    def suits(self, reader: Reader) -> bool:
        if self.needs:
            return self.needs in reader.operations
        return (
            reader.opens
            and (reader.seeks or self.only_read)
            and not (reader.downloads_all and self.too_big_to_download)
        )


def catalogue(scale: int) -> dict[str, Workload]:
    """`scale` multiplies the length of the streams and the number of small files."""
    blob = Dataset(datasets.noise, (512 * MIB,))
    stream = blob if scale == 1 else Dataset(datasets.sparse_stream, (scale * 512 * MIB,))
    table = Dataset(datasets.parquet_table, (16, 100_000, 100_000))
    photos = Dataset(datasets.zip_archive, (2000,))
    folder, cube = Dataset(datasets.photos, (scale * 300,)), Dataset(datasets.zarr_cube, (128,))
    hive = Dataset(datasets.hive_table, (32, 100_000))
    workloads = {
        "stream": Workload(
            f"{scale * 512:,} MiB from start to end, 1 MiB a read",
            patterns.stream,
            stream,
            ("opendal", "aws-crt"),
            only_read=True,
            too_big_to_download=scale > 1,
        ),
        "load": Workload(
            "512 MiB into memory with one read",
            patterns.load,
            blob,
            ("opendal", "s3fs-whole"),
            only_read=True,
        ),
        "hdf5": Workload(
            "h5py lists 60 groups and loads 3 arrays",
            patterns.hdf5_survey,
            Dataset(datasets.hdf5_groups, (60,)),
            ("msc", "s3fs-whole"),
        ),
        "parquet": Workload(
            "ParquetFile.read of 2 columns in 20, over 16 row groups",
            patterns.parquet_columns,
            table,
            ("pyarrow", "msc"),
        ),
        "read_table": Workload(
            "pq.read_table of 2 columns in 20, over 16 row groups",
            partial(patterns.parquet_columns, as_dataset=True),
            table,
            ("pyarrow",),
        ),
        "zip_members": Workload(
            "60 random members of a 190 MiB ZIP",
            partial(patterns.zip_members, count=60),
            photos,
            ("msc", "s3fs-whole"),
        ),
        "tiles": Workload(
            "1,600 opens with a 16 KiB read each, Zipf-distributed, in 16 threads",
            patterns.tiles,
            blob,
            ("pyarrow",),
            too_big_to_download=True,
        ),
        "sparse": Workload(
            "40 scattered 16 KiB reads of a 64 GiB file",
            patterns.probes,
            Dataset(datasets.probed_files, (1, 64 * GIB, 40)),
            ("pyarrow", "s3fs-none"),
            too_big_to_download=True,
        ),
        "small_files": Workload(
            f"{scale * 600:,} files of 64 KiB, in 16 threads",
            partial(patterns.whole_files, threads=16),
            Dataset(datasets.files, (scale * 600, 64 * KIB, 64 * KIB)),
            ("aws-crt", "s3fs-whole"),
            only_read=True,
        ),
        "file_loop": Workload(
            f"A plain loop over a listing of {scale * 300:,} photos",
            many_files.file_loop,
            folder,
            ("obstore",),
            needs="list",
        ),
        "numbered": Workload(
            f"{scale * 48} shards of 4 MiB, opened in turn by their numbers",
            many_files.numbered,
            Dataset(datasets.files, (scale * 48, 4 * MIB, 4 * MIB)),
            ("smart_open", "aws-crt"),
            only_read=True,
        ),
        "second_epoch": Workload(
            f"A new process reads {scale * 300:,} photos, shuffled, that are all in the disk cache",
            many_files.second_epoch,
            folder,
            ("msc",),
            only_read=True,
            disk_cache=True,
        ),
        "zarr_all": Workload(
            "A Zarr array of 256 MiB, in 512 chunks",
            partial(many_files.zarr_selection, selection=...),
            cube,
            ("obstore", "s3fs"),
            needs="zarr_store",
        ),
        "zarr_series": Workload(
            "One point through its 128 time steps, a chunk for each",
            partial(many_files.zarr_selection, selection=(slice(None), 300, 700)),
            cube,
            ("obstore", "s3fs"),
            needs="zarr_store",
        ),
        "gather": Workload(
            f"asyncio reads {scale * 2000:,} files of 8 KiB in no order, 64 at a time",
            patterns.gather,
            Dataset(datasets.files, (scale * 2000, 8 * KIB, 8 * KIB)),
            ("obstore", "s3fs"),
            needs="read_async",
        ),
        "medium_files": Workload(
            "120 files of 1 to 4 MiB read whole, in 8 threads",
            partial(patterns.whole_files, threads=8),
            Dataset(datasets.files, (120, MIB, 4 * MIB)),
            ("aws-crt", "smart_open"),
            only_read=True,
        ),
        "hot_reads": Workload(
            "200,000 random 4 KiB reads of a 32 MiB file, after one untimed pass",
            patterns.hot_reads,
            Dataset(datasets.noise, (32 * MIB,)),
            ("s3fs", "s3fs-block-4m"),
        ),
        "stalls": Workload(
            "60 ZIP members, while 5% of GETs hang for 1 s",
            partial(patterns.zip_members, count=60),
            photos,
            ("msc", "s3fs-whole"),
            network={"stall_share": 0.05},
        ),
        "slow_link": Workload(
            "30 ZIP members at 100 Mbit/s and 50 ms",
            partial(patterns.zip_members, count=30),
            photos,
            ("smart_open",),
            network={"link_rate": 12.5e6, "latency": 0.05},
        ),
        "epochs": Workload(
            "4 processes each make 3 passes over 8 shards of 16 MiB",
            patterns.epochs,
            Dataset(datasets.files, (8, 16 * MIB, 16 * MIB)),
            ("msc", "aws-crt"),
            only_read=True,
            disk_cache=True,
        ),
        "warm_disk": Workload(
            "A new process reads 512 MiB that are all in the disk cache",
            patterns.warm_disk,
            blob,
            ("local", "msc"),
            only_read=True,
            disk_cache=True,
        ),
        "parquet_uneven": Workload(
            "2 Parquet columns in 20, over 24 row groups of uneven size",
            patterns.parquet_columns,
            Dataset(datasets.parquet_table, (24, 5_000, 130_000)),
            ("s3fs-none", "smart_open", "pyarrow"),
        ),
        "hdf5_point": Workload(
            "One point through 100 time steps of a compressed HDF5 array",
            patterns.hdf5_point,
            Dataset(datasets.hdf5_cube, (100,)),
            ("s3fs", "smart_open", "pyarrow-buffered"),
        ),
        "tar_walk": Workload(
            "Each of the 1,000 members of a tar file in turn",
            patterns.tar_walk,
            Dataset(datasets.tar_archive, (1000,)),
            ("s3fs", "smart_open", "pyarrow-buffered"),
        ),
        "lines": Workload(
            "500,000 lines of text, one at a time",
            patterns.lines,
            Dataset(datasets.log_text, (500_000,)),
            ("s3fs", "smart_open", "pyarrow-buffered"),
        ),
        "zip_over_budget": Workload(
            "60 random members of a 760 MiB ZIP, which is larger than the cache",
            partial(patterns.zip_members, count=60),
            Dataset(datasets.zip_archive, (8000,)),
            ("msc", "smart_open"),
        ),
        "many_large": Workload(
            "6 scattered 16 KiB reads in each of 80 files of 200 MiB, in 8 threads",
            patterns.probes,
            Dataset(datasets.probed_files, (80, 200 * MIB, 6)),
            ("pyarrow", "s3fs-none"),
            too_big_to_download=True,
        ),
        "upload": Workload(
            "An upload of 512 MiB, 1 MiB a write",
            operations.upload,
            blob,
            ("boto3", "s3fs"),
            needs="upload",
            reads=False,
            check=operations.check_upload,
        ),
        "rmtree": Workload(
            "Removing 10,000 keys in 100 folders",
            operations.rmtree,
            Tree(100, 100),
            ("s3fs",),
            needs="rmtree",
            reads=False,
            check=operations.check_rmtree,
        ),
        "walk": Workload(
            "Listing 100,000 keys in 1,000 folders",
            operations.walk,
            Tree(1000, 100),
            ("s3fs",),
            needs="walk",
            reads=False,
            limit=120,  # s3fs alone comes close to the usual limit
        ),
        "polars_cold": Workload(
            "polars sums 4 columns in 20 over a hive folder of 32 files, through the endpoint or direct",
            many_files.polars_scan,
            hive,
            ("polars",),
            ours="warmfs-serve",
            needs="scan",
        ),
        "polars_warm": Workload(
            "The same scan, a second time",
            partial(many_files.polars_scan, is_repeated=True),
            hive,
            ("polars",),
            ours="warmfs-serve",
            needs="scan",
        ),
    }
    for name in ("stream", "hdf5", "parquet", "zip_members", "small_files"):
        workloads[f"mount_{name}"] = replace(
            workloads[name], summary=f"`{name}` on a mount", ours="warmfs-mount", peers=("rclone", "s3fs-fuse")
        )
    shared = partial(Workload, peers=("no-tier",), ours="warmfs-shared")
    workloads["shared_together"] = shared(
        "8 processes with no folder in common read the same 256 MiB at once",
        machines.together,
        Dataset(datasets.noise, (256 * MIB,)),
    )
    workloads["shared_stream"] = shared(
        "512 MiB that another process has prefetched, from a store at 1 Gbit/s",
        partial(machines.after_another, patterns.stream),
        blob,
        network={"link_rate": 125e6},
    )
    workloads["shared_scattered"] = shared(
        "100 scattered 16 KiB reads of 512 MiB that another process has prefetched",
        partial(machines.after_another, machines.scattered),
        blob,
    )
    for name in ("stream", "small_files", "sparse"):
        workloads[f"dead_{name}"] = replace(
            workloads[name], summary=f"`{name}` with the shared cache dead", ours="warmfs-dead", peers=("no-tier",)
        )
    return workloads
