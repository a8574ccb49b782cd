"""The values that an object store's primitives take and give."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from warmfs.core.errors import AlreadyExistsError, Error, FailedPreconditionError, FileChangedError
from warmfs.core.file_info import FileInfo
from warmfs.registry.appending import CHANGED, NOT_AT_VERSION

Entry = tuple[str, FileInfo]


class Location(NamedTuple):
    """A literal key in a bucket. With no key it is the bucket, and with no bucket the list of buckets."""

    bucket: str
    key: str = ""
    account: str = ""  # only Azure's paths can name one
    version_id: str = ""  # of an old version, for reading

    @property
    def is_folder_name(self) -> bool:
        return not self.key or self.key.endswith("/")

    def with_key(self, key: str) -> "Location":
        return Location(self.bucket, key, self.account)


class Head(NamedTuple):
    """One object, as the store describes it."""

    info: FileInfo
    token: str | None  # the random mark of the write that made it
    fields: Mapping[str, Any]  # the service's own headers or JSON
    version_id: str | None = None


class Page(NamedTuple):
    entries: list[Entry]  # whole keys; a common prefix keeps its final slash
    token: str  # asks for the next page; empty on the last


class Condition(NamedTuple):
    """What a commit requires: that there is no object, that it has this version, or by default nothing."""

    absent: bool = False
    version: str | None = None
    from_if_version: bool = False  # then the store must enforce it: a look just before the commit will not do

    def failure(self, refusal: Error) -> Error:
        """The error for a store's answer that a precondition failed."""
        if self.absent:
            return AlreadyExistsError("it already exists")
        if self.version:
            return FileChangedError(NOT_AT_VERSION if self.from_if_version else CHANGED)
        return FailedPreconditionError(str(refusal))  # a policy of the bucket's


def as_folder(path: str) -> str:
    return path if not path or path.endswith("/") else path + "/"
