"""The class that universal-pathlib uses for `warm://`. Only its entry point imports this."""

import fsspec
from upath import UPath

# UPath splits paths by the rules of a filesystem that is loaded already. Else it warns, and guesses wrongly.
fsspec.get_filesystem_class("warm")


class WarmPath(UPath):
    """The general class does all that is needed, but warns of a protocol that has none of its own."""

    __slots__ = ()
