"""Work that must happen when the process ends normally."""

import atexit
import sys
from collections.abc import Callable
from typing import Any

from warmfs.core.process import forking


class AtExit:
    """Runs `action` at exit, of a multiprocessing worker too if `arrange` was called in it. It may run twice."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self.after_fork()
        forking.watch(self)
        atexit.register(action)

    def after_fork(self) -> None:
        self._finalizer: Any = None

    def arrange(self) -> None:
        """A multiprocessing worker skips atexit, and drops the finalizers that were made before it began."""
        finalize = getattr(sys.modules.get("multiprocessing.util"), "Finalize", None)
        if finalize and not (self._finalizer and self._finalizer.still_active()):
            self._finalizer = finalize(None, self._action, exitpriority=0)
