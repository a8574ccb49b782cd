"""The options that bear on opening one file."""

import math
from typing import Literal

Purpose = Literal["read", "bulk", "held", "prefetch"]
"""In all but the first, the caller knows its files, so none is guessed.

Bytes that are held may wait for their turn for half of `stat_max_age`. A prefetch's are meant to stay.
"""


class ReadOptions:
    __slots__ = ("immutable", "max_age", "permission_max_age", "purpose", "readahead")

    def __init__(
        self,
        stat_max_age: float = 0,
        immutable: bool = False,
        readahead: str = "off",
        permission_max_age: float = 0,
        purpose: Purpose = "read",
    ) -> None:
        self.max_age = math.inf if immutable else stat_max_age / 2 if purpose == "held" else stat_max_age
        self.immutable, self.readahead, self.purpose = immutable, readahead, purpose
        self.permission_max_age = permission_max_age
