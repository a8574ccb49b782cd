"""What a plugin may declare about itself."""

import enum


class Ability(enum.Flag):
    """What the client may rely on or call. None is assumed, since a plugin may be older than it."""

    NONE = 0
    STAT_BY_LISTING = enum.auto()
    """A listing describes each file as `stat` would, version included."""
    PREFIX_LISTING = enum.auto()
    """`scantree` gives only what starts with `prefix`, so a tree can be listed in parts."""
    GUESSED_NAMES = enum.auto()
    """Reading a name that nobody asked for has no effect, and counts against no limit."""
    IDENTITY = enum.auto()
    """`identity` says who is asking, so processes can share the time of a check."""
    CONDITIONAL_WRITES = enum.auto()
    """It has `create_if`, and the store enforces that condition, and that of `append`, at the commit."""
    OLD_VERSIONS = enum.auto()
    """It has `versions`, `stat_version` and `stream_version`."""
    ATTRIBUTES = enum.auto()
    """It has `attributes`, and its writes and copies honour its options `content_type` and `metadata`."""
    SIGNED_URLS = enum.auto()
    """It has `sign`."""


SAVING_REQUESTS = Ability.STAT_BY_LISTING | Ability.PREFIX_LISTING | Ability.GUESSED_NAMES | Ability.IDENTITY
