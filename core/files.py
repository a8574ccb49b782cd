"""Pickles made by release 0.1 name this module."""

from warmfs.core.file_info import FileInfo

__all__ = ["FileInfo"]
