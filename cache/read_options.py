"""The options that bear on opening one file."""

import math
from typing import Literal, NamedTuple

Purpose = Literal["read", "bulk", "prefetch"]
"""In the last two the caller knows its files, so none is guessed. A prefetch's bytes are meant to stay."""


class ReadOptions(NamedTuple):
    stat_max_age: float = 0
    immutable: bool = False
    readahead: str = "off"
    permission_max_age: float = 0
    purpose: Purpose = "read"

    @property
    def max_age(self) -> float:
        return math.inf if self.immutable else self.stat_max_age
