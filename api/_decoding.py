"""Pickles made by release 0.1 name this module."""

from warmfs._files.decoding import _rewound

__all__ = ["_rewound"]
