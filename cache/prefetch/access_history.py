"""What a client has learned from all its handles together."""

import weakref

from warmfs.cache.prefetch.whole_file_policy import PrefetchBudget


class AccessHistory:
    """Any thread may use it: a race only blurs a guess."""

    def __init__(self) -> None:
        self.handles: weakref.WeakSet[object] = weakref.WeakSet()
        self.observations = 0
        self.purse = PrefetchBudget()
        self.scans_go_on = True  # whether the last reader that began at the start of a file used its guesses
        self.read_through = 0  # how many files in a row, of more than a block, were read on from their start
