"""Errors that are also of the type that fsspec or s3fs raises, so that a program's `except` still catches them."""

from warmfs.core.errors import IsDirectoryError, NotFoundError, UnsupportedError


class NotOfferedError(UnsupportedError, NotImplementedError):
    pass


class NoSuchBucketError(UnsupportedError, NotFoundError):
    """It is missing, and warmfs makes none."""


class OnlyAFolderError(IsDirectoryError, NotFoundError):
    """To s3fs, a folder is a key that is not there."""
