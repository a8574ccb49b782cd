"""The files that the workloads read. Each is made from a fixed seed, when it is first needed, and then kept."""

import io
import os
import random
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bench import BUCKET, KIB, MIB

# Raise the number when a dataset's content changes but its arguments do not.
ROOT = Path(tempfile.gettempdir()) / f"warmfs-bench-data-1-{os.getuid()}"
PROBE = 16 * KIB


@dataclass(frozen=True)
class Dataset:
    """A file or folder, which `write(path, *arguments)` makes."""

    write: Callable[..., None]
    arguments: tuple[int, ...] = ()

    @property
    def key(self) -> str:
        return "-".join(map(str, (self.write.__name__, *self.arguments)))

    @property
    def path(self) -> Path:
        return ROOT / BUCKET / self.key

    def ensure(self) -> None:
        path = self.path
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=ROOT) as staging:  # an interrupted run leaves no half dataset
                self.write(Path(staging, "new"), *self.arguments)
                Path(staging, "new").rename(path)
            os.sync()  # or the kernel writes it out during a measurement


@dataclass(frozen=True)
class Tree:
    """Keys in folders, which exist only in the store's table."""

    folders: int
    files_each: int

    @property
    def key(self) -> str:
        return f"tree-{self.folders}-{self.files_each}"

    def inside(self) -> list[str]:
        folders = (f"{self.key}/shard={index:04}" for index in range(self.folders))  # "=" is encoded in a listing
        return [f"{folder}/part-{index:05}.bin" for folder in folders for index in range(self.files_each)]

    def neighbours(self) -> list[str]:
        """Keys on either side of the tree, which a prefix without its slash would take in."""
        return [f"{self.key}.txt", f"{self.key}_old/part.bin"]


def noise(path: Path, size: int) -> None:
    rng = random.Random(path.name)
    with path.open("wb") as file:
        for done in range(0, size, MIB):
            file.write(rng.randbytes(min(MIB, size - done)))


def write_islands(path: Path, size: int, offsets: Iterable[int], length: int) -> None:
    """A sparse file, with noise at `offsets` so that a read from the wrong place shows."""
    rng = random.Random(path.name)
    with path.open("wb") as file:
        file.truncate(size)
        for offset in offsets:
            file.seek(offset)
            file.write(rng.randbytes(length))


def sparse_stream(path: Path, size: int) -> None:
    write_islands(path, size, range(0, size, 256 * KIB), 4 * KIB)


def probe_offsets(index: int, size: int, probes: int) -> list[int]:
    return random.Random(index).sample(range(size - PROBE), probes)


def probed_files(path: Path, count: int, size: int, probes: int) -> None:
    path.mkdir()
    for index in range(count):
        write_islands(path / str(index), size, probe_offsets(index, size, probes), PROBE)


def files(path: Path, count: int, smallest: int, largest: int) -> None:
    path.mkdir()
    rng = random.Random(count)
    for index in range(count):
        noise(path / str(index), rng.randint(smallest, largest))


def photos(path: Path, count: int) -> None:
    """Their names say nothing of their order."""
    path.mkdir()
    rng = random.Random(count)
    for _ in range(count):
        noise(path / f"{rng.randbytes(8).hex()}.jpg", rng.randint(20 * KIB, 110 * KIB))


def zarr_cube(path: Path, steps: int) -> None:
    import numpy as np
    import zarr

    rng = np.random.default_rng(steps)
    cube = zarr.create_array(path, shape=(steps, 512, 1024), chunks=(1, 256, 512), dtype="f4", compressors=None)
    for step in range(steps):
        cube[step] = rng.random(cube.shape[1:], "f4")


def zip_archive(path: Path, members: int) -> None:
    rng = random.Random(members)
    with zipfile.ZipFile(path, "w") as archive:
        for index in range(members):
            archive.writestr(zipfile.ZipInfo(f"photo{index}"), rng.randbytes(rng.randint(50_000, 150_000)))


def tar_archive(path: Path, members: int) -> None:
    rng = random.Random(members)
    with tarfile.open(path, "w") as archive:
        for index in range(members):
            member = tarfile.TarInfo(f"sample{index}")
            member.size = min(4 * MIB, int(rng.lognormvariate(11, 1.3)))
            archive.addfile(member, io.BytesIO(rng.randbytes(member.size)))


def log_text(path: Path, lines: int) -> None:
    rng = random.Random(lines)
    with path.open("w", encoding="ascii") as file:
        file.writelines(f"{index}\t{rng.randbytes(rng.randint(10, 110)).hex()}\n" for index in range(lines))


def parquet_table(path: Path, groups: int, fewest_rows: int, most_rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(groups)
    schema = pa.schema([(f"field{index}", pa.float64()) for index in range(20)])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for rows in rng.integers(fewest_rows, most_rows, groups, endpoint=True):
            writer.write_table(pa.table(list(rng.random((len(schema), rows))), schema=schema))


def hdf5_groups(path: Path, groups: int) -> None:
    import h5py
    import numpy as np

    rng = np.random.default_rng(groups)
    with h5py.File(path, "w") as file:
        for index in range(groups):
            file.create_dataset(f"shot{index}/image", data=rng.random((512, 1024)), chunks=(64, 128))
            file[f"shot{index}"].attrs["exposure"] = index


def hdf5_cube(path: Path, steps: int) -> None:
    import h5py
    import numpy as np

    rng = np.random.default_rng(steps)
    with h5py.File(path, "w") as file:
        cube = file.create_dataset("field", (steps, 768, 768), "i2", chunks=(1, 256, 256), compression=1)
        for step in range(steps):  # the spread varies, and with it the size of a compressed chunk
            cube[step] = rng.integers(0, 2 ** rng.integers(4, 15), cube.shape[1:], dtype="i2")


def hive_table(path: Path, parts: int, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(parts)
    for part in range(parts):
        (folder := path / f"part={part}").mkdir(parents=True)
        table = pa.table({f"field{index}": rng.integers(0, 2**40, rows) for index in range(20)})
        pq.write_table(table, folder / "data.parquet", row_group_size=50_000, use_dictionary=False)


TABLE_REHEARSAL = Dataset(hive_table, (1, 10))  # keeps a library's lazy set-up out of the figures
WARM_UP = Dataset(noise, (64 * KIB,))
