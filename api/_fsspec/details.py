"""The dictionaries that describe files, with the keys that s3fs, gcsfs and adlfs give."""

import base64
import contextlib
import email.utils
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from warmfs.core.errors import FileChangedError
from warmfs.core.file_info import Attributes, FileInfo
from warmfs.fs_plugins._objectstore.objects import Head

Info = dict[str, Any]


class Details(Info):
    """Fetches the keys that only a request for this one file gives when one is first asked for."""

    __slots__ = ("fetch", "later_keys")
    fetch: Callable[["Details"], Info]
    later_keys: frozenset[str]

    def __missing__(self, key: str) -> Any:
        if key not in self.later_keys:
            raise KeyError(key)
        self.update(self.fetch(self) | self)
        self.later_keys = frozenset()
        return self[key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, default) if key in self else default

    def __contains__(self, key: object) -> bool:
        if key in self.later_keys and not super().__contains__(key):
            with contextlib.suppress(KeyError, FileNotFoundError, FileChangedError):
                self.__missing__(str(key))
        return super().__contains__(key)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Style(NamedTuple):
    """One library's own keys."""

    of_folder: Callable[[str], Info]
    of_file: Callable[[str, FileInfo, datetime | None], Info]
    of_head: Callable[[Head, Attributes], Info]
    later_keys: frozenset[str]


def _s3_head(head: Head, attributes: Attributes) -> Info:
    storage_class = head.fields.get("x-amz-storage-class", "STANDARD")
    return {"ContentType": attributes.content_type, "StorageClass": storage_class, "VersionId": head.version_id}


def _gcs_file(name: str, info: FileInfo, modified: datetime | None) -> Info:
    updated = modified and modified.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"generation": info.version, "updated": updated}


def _gcs_head(head: Head, attributes: Attributes) -> Info:
    found = {key: value for key, value in head.fields.items() if key not in ("metadata", "name", "size")}
    with contextlib.suppress(KeyError, ValueError):
        found["ctime"] = datetime.fromisoformat(found["timeCreated"])
    return found | ({"metadata": dict(attributes.metadata)} if attributes.metadata else {})


def _azure_head(head: Head, attributes: Attributes) -> Info:
    from azure.storage.blob import ContentSettings

    fields, names = head.fields, ("content-type", "content-encoding", "content-language", "content-disposition")
    settings = {name.replace("-", "_"): fields.get(name) for name in (*names, "cache-control")}
    with contextlib.suppress(KeyError, ValueError):
        settings["content_md5"] = bytearray(base64.b64decode(fields["content-md5"]))
    created, tags = fields.get("x-ms-creation-time"), fields.get("x-ms-tag-count")
    return {
        "content_settings": ContentSettings(**settings),
        "creation_time": created and email.utils.parsedate_to_datetime(created),
        "metadata": dict(attributes.metadata),
        "tag_count": tags and int(tags),
        "version_id": head.version_id,
    }


STYLES = {
    "s3": Style(
        lambda name: {"Key": name, "Size": 0, "StorageClass": "DIRECTORY"},
        lambda name, info, _: {"Key": name, "Size": info.size},
        _s3_head,
        frozenset({"ContentType", "StorageClass", "VersionId"}),
    ),
    "gs": Style(
        lambda _: {"storageClass": "DIRECTORY"},
        _gcs_file,
        _gcs_head,
        frozenset(
            """bucket cacheControl contentDisposition contentEncoding contentLanguage contentType crc32c ctime
            customTime etag id kind kmsKeyName md5Hash mediaLink metadata metageneration selfLink storageClass
            timeCreated timeStorageClassUpdated""".split()  # noqa: SIM905
        ),
    ),
    "az": Style(
        lambda _: {},
        lambda _, info, modified: {"etag": f'"{info.version}"', "last_modified": modified},
        _azure_head,
        frozenset({"content_settings", "creation_time", "metadata", "tag_count", "version_id"}),
    ),
}


def describe(name: str, info: FileInfo, style: Style | None, fetch: Callable[[Details], Info]) -> Info:
    if info.is_dir:
        return {"name": name, "size": 0, "type": "directory", **(style.of_folder(name) if style else {})}
    common = {"name": name, "size": info.size, "type": "file", "version": info.version, "mtime": info.mtime}
    if style is None:
        return common
    modified = None if info.mtime is None else datetime.fromtimestamp(info.mtime, UTC)
    details = Details(common, **style.of_file(name, info, modified))
    details.fetch, details.later_keys = fetch, style.later_keys
    if info.version is not None:
        details["ETag"] = f'"{info.version}"'
    if modified:
        details["LastModified"] = modified
    return details
