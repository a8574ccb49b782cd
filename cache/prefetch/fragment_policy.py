"""Whether a file's scattered misses fetch fragments or whole blocks. Pure: no I/O, clock or threads."""

_GROWTH = 4
_DECAY = 0.75  # the penalty stays level if about one fragment in five is followed by a miss in its block
_LARGEST_PENALTY = 64


class FragmentPolicy:
    """A second miss in a block costs a round trip that fetching all of it would have saved.

    So each is followed by some misses that fetch whole blocks, and by more of them the more often it happens.
    """

    def __init__(self) -> None:
        self._penalty = 0.5  # how many misses fetch whole blocks after the next second miss, before it grows
        self._whole_blocks_due = 0

    def missed_again(self) -> None:
        self._penalty = min(self._penalty * _GROWTH, _LARGEST_PENALTY)
        self._whole_blocks_due = int(self._penalty)

    def allows_fragment(self) -> bool:
        """Takes a first miss in a block."""
        if self._whole_blocks_due > 0:
            self._whole_blocks_due -= 1
            return False
        self._penalty = max(self._penalty * _DECAY, 0.5)
        return True
