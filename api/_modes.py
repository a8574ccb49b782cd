"""Pickles made by release 0.1 name this module."""

from warmfs._files.modes import Mode

__all__ = ["Mode"]
