"""What a client has learned from all its handles together."""

import weakref

from warmfs.cache.memory.blocks import Block, CachedFile
from warmfs.cache.prefetch.fragment_policy import FragmentPolicy
from warmfs.cache.prefetch.whole_file_policy import PrefetchBudget, WholeFilePolicy
from warmfs.core.process import forking


class AccessHistory:
    """The engine's lock guards the budget, the policies and `long_reads`. A race on the rest only blurs a guess."""

    def __init__(self) -> None:
        self.handles: weakref.WeakSet[object] = weakref.WeakSet()
        self.observations = 0
        self.budget = PrefetchBudget()
        self.scans_go_on = True  # whether the last reader that began at the start of a file used its guesses
        self.files_read_through = 0  # how many in a row, of more than a block, were read on from their start
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self.long_reads: set[object] = set()  # of several blocks, under way
        self._policies: weakref.WeakKeyDictionary[CachedFile, WholeFilePolicy] = weakref.WeakKeyDictionary()
        self._fragment_policies: weakref.WeakKeyDictionary[CachedFile, FragmentPolicy] = weakref.WeakKeyDictionary()
        self._tried_archives: weakref.WeakSet[CachedFile] = weakref.WeakSet()

    def may_try_member(self, archive: CachedFile) -> bool:
        """True once for each file, since a reader of heads may open it anew for each. It needs no lock."""
        is_first = archive not in self._tried_archives
        self._tried_archives.add(archive)
        return is_first

    def allows_fragment(self, file: CachedFile, is_second_miss: bool) -> bool:
        """Takes a scattered miss, and says whether it may fetch less than whole blocks. It needs no lock."""
        if is_second_miss:
            self._fragment_policies.setdefault(file, FragmentPolicy()).missed_again()
            return True  # in its other blocks
        policy = self._fragment_policies.get(file)
        return policy is None or policy.allows_fragment()

    def policy(self, file: CachedFile) -> WholeFilePolicy:
        return self._policies.get(file) or self._policies.setdefault(file, WholeFilePolicy(self.budget))

    def block_was_read(self, block: Block, guessed: bool) -> None:
        """Takes the first read of a block."""
        if self.budget.debt:
            policy = self._policies.get(block.file) if guessed else None
            if not (policy and policy.used(block.size)):
                self.budget.fade(block.size)
