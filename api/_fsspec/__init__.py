"""The fsspec adapter: `warm://s3/bucket/key` and, after `install`, plain `s3://bucket/key`.

Its class is built in layers: base, describing, listing, folders, opening, transfers and coroutines.
"""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

from warmfs._fsspec.coroutines import CoroutineFileSystem


class WarmFileSystem(CoroutineFileSystem):
    """Safe for any thread and any loop. `storage_options` are warmfs's options, or those of s3fs, gcsfs or adlfs."""


class S3FileSystem(WarmFileSystem):
    protocol: ClassVar[Any] = ("s3", "s3a")
    scheme = "s3"


class GcsFileSystem(WarmFileSystem):
    protocol: ClassVar[Any] = ("gs", "gcs")
    scheme = "gs"

    @staticmethod
    def _default_options() -> Mapping[str, Any]:
        return {"anonymous_fallback": True}


class AzureFileSystem(WarmFileSystem):
    protocol: ClassVar[Any] = ("abfs", "az", "abfss")
    scheme = "az"

    @staticmethod
    def _default_options() -> Mapping[str, Any]:
        is_set = os.environ.get("AZURE_STORAGE_ANON", "").strip().lower() not in ("", "0", "f", "false")
        return {"anon": True} if is_set else {}

    def makedir(self, path: str, exist_ok: bool = False, **kwargs: Any) -> None:
        """In adlfs, this is not another name for `mkdir`."""
        self.mkdir(path, **{"create_parents": True, **kwargs}, exist_ok=exist_ok)
