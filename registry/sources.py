"""Pickles made by release 0.1 name this module."""

from warmfs.registry.settings.sources import Setting

__all__ = ["Setting"]
