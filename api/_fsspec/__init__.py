"""The fsspec adapter: `warm://s3/bucket/key` and, after `install`, plain `s3://bucket/key`.

Its class is built in layers: base, describing, listing, folders, opening, transfers and coroutines.
"""

import copy
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from warmfs._client import Client
from warmfs._fsspec.coroutines import CoroutineFileSystem
from warmfs._internals import ClientInternals

_EXTRA = "s3_additional_kwargs"


class WarmFileSystem(CoroutineFileSystem):
    """Safe for any thread and any loop. `storage_options` are warmfs's options, or those of s3fs, gcsfs or adlfs."""


class S3FileSystem(WarmFileSystem):
    protocol: ClassVar[Any] = ("s3", "s3a")
    scheme = "s3"

    def _use(self, client: Client, storage_options: Mapping[str, Any]) -> None:
        super()._use(client, storage_options)
        self._given, self._applied = storage_options, copy.deepcopy(dict(storage_options.get(_EXTRA) or {}))
        if _EXTRA not in vars(self):
            self.s3_additional_kwargs = copy.deepcopy(self._applied)

    @property
    def _internals(self) -> ClientInternals:
        if self.s3_additional_kwargs != self._applied:  # programs set encryption there, and s3fs reads it at each call
            self._use(self._view.base, {**self._given, _EXTRA: copy.deepcopy(self.s3_additional_kwargs)})
        return self._view.internals()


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
