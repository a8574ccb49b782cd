"""Pickles made by release 0.1 name this module."""

from warmfs._fsspec.base import _unpickle

__all__ = ["_unpickle"]
