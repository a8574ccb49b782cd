"""Whether a file's scattered misses fetch fragments or whole blocks. Pure: no I/O, clock or threads."""

_GROWTH = 4
_DECAY = 0.75  # with the growth, it settles where about one fragment in five is followed by a miss in its block
_LONGEST_PAUSE = 64


class FragmentPolicy:
    """A second miss in a block costs a round trip that fetching all of it would have saved.

    So each is followed by some misses that fetch whole blocks, and by more of them the more often it happens.
    """

    def __init__(self) -> None:
        self._pause = 0.5
        self._whole_blocks_due = 0

    def missed_again(self) -> None:
        self._pause = min(self._pause * _GROWTH, _LONGEST_PAUSE)
        self._whole_blocks_due = int(self._pause)

    def allows_fragment(self) -> bool:
        """Takes a first miss in a block."""
        if self._whole_blocks_due > 0:
            self._whole_blocks_due -= 1
            return False
        self._pause = max(self._pause * _DECAY, 0.5)
        return True
