"""What a plugin may declare about itself."""

import enum


class Ability(enum.Flag):
    """Each lets the client save requests. None is assumed, since a plugin may be older than it."""

    NONE = 0
    STAT_BY_LISTING = enum.auto()
    """A listing describes each file as `stat` would, version included."""
    PREFIX_LISTING = enum.auto()
    """`scantree` gives only what starts with `prefix`, so a tree can be listed in parts."""
    GUESSED_NAMES = enum.auto()
    """Reading a name that nobody asked for has no effect, and counts against no limit."""
    IDENTITY = enum.auto()
    """`identity` says who is asking, so processes can share the time of a check."""
