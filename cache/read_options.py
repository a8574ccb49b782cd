"""The options that bear on opening one file."""

import math
from typing import Literal, NamedTuple

Purpose = Literal["read", "bulk", "held", "prefetch"]
"""In all but the first, the caller knows its files, so none is guessed.

Bytes that are held may wait for their turn for half of `stat_max_age`. A prefetch's are meant to stay.
"""


class ReadOptions(NamedTuple):
    stat_max_age: float = 0
    immutable: bool = False
    readahead: str = "off"
    permission_max_age: float = 0
    purpose: Purpose = "read"

    @property
    def max_age(self) -> float:
        if self.immutable:
            return math.inf
        return self.stat_max_age / 2 if self.purpose == "held" else self.stat_max_age
