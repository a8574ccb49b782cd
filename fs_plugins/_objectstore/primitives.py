"""What S3, GCS and Azure each provide. `BucketStore` builds a filesystem from it."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from warmfs.core.file_info import Attributes, FileInfo
from warmfs.fs_plugins._objectstore.objects import Condition, Head, Location, Page
from warmfs.fs_plugins._objectstore.store import ObjectStore
from warmfs.fs_plugins._transport.response import Response
from warmfs.registry.plugin import Reply, Writer


class Primitives(ObjectStore):
    """`put_object`, `copy_object` and `signed_url` retry their own requests. Any other is one try, which is retried."""

    page_size: ClassVar[int] = 1000
    batch_size: ClassVar[int]  # the most keys in one `delete_objects`
    has_folder_objects: ClassVar[bool] = False  # whether an object `d`, with no final slash, can be a folder

    def locate(self, path: str) -> Location:
        """InvalidArgumentError if the path cannot be sent. It makes no request."""
        raise NotImplementedError

    def head_object(self, location: Location) -> Head | None:
        """None if the store says that there is no such object. It heeds `version_id`, as `get_object` does."""
        raise NotImplementedError

    def get_object(self, location: Location, span: str, version: str | None) -> Response | None:
        """The answer to a range such as "bytes=0-9", which the caller closes, or None for a 416.

        Raises NotFoundError, or FileChangedError if the store finds that the object is not at `version`.
        """
        raise NotImplementedError

    def reply_of(self, response: Response, offset: int) -> Reply:
        """Describes what `get_object` returned for a range from `offset`."""
        raise NotImplementedError

    def version_id_of(self, response: Response) -> str | None:
        """Which version `get_object` returned, if the store says."""
        raise NotImplementedError

    def attributes_of(self, head: Head) -> Attributes:
        raise NotImplementedError

    def version_page(self, location: Location, token: str) -> Page:
        """The versions of the keys that start with this one, in order of keys, and without marks of deletion."""
        raise NotImplementedError

    def newest_first(self, versions: list[FileInfo]) -> list[FileInfo]:
        """Sorts one key's versions, which come in the order of `version_page`."""
        raise NotImplementedError

    def signed_url(self, location: Location, method: str, seconds: int) -> str:
        raise NotImplementedError

    def list_page(self, prefix: Location, token: str, limit: int, *, flat: bool) -> Page:
        """Keys that start with the prefix. Unless `flat`, those with a further slash give one common prefix."""
        raise NotImplementedError

    def put_object(self, location: Location, condition: Condition, old: Head | None) -> Writer:
        """Starts an object, which takes over the content type and metadata of `old` unless options give them."""
        raise NotImplementedError

    def copy_object(self, source: Location, head: Head, target: Location, *, marked: bool) -> str | None:
        """Copies the object that `head` describes, and returns the copy's token if it has one of its own.

        With `marked` it needs one, if the store's buckets can have aliases that `is_same_object` does not know.
        """
        raise NotImplementedError

    def delete_object(self, location: Location, version: str | None) -> None:
        """May raise NotFoundError, and FileChangedError if the store finds that the object is not at `version`."""
        raise NotImplementedError

    def delete_objects(self, bucket: Location, keys: Sequence[str]) -> Mapping[str, Exception]:
        """The error of each key that was not deleted. UnsupportedError, for one or all, asks for single deletes."""
        raise NotImplementedError

    def key_fault(self, key: str) -> str | None:
        """Why no object can have this key, if none can."""
        raise NotImplementedError

    def fits_batch(self, key: str) -> bool:
        return True

    def lists_in_order(self, bucket: str) -> bool:
        """False if the bucket lists only whole folders, and in no order."""
        return True

    def is_same_object(self, one: Location, other: Location) -> bool:
        return one == other
