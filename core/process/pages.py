"""Has the system map a buffer's pages ahead of a copy into it.

A copy into fresh memory takes a fault for each page, and holds the GIL meanwhile, so no other thread can decrypt. One
system call maps them faster, and without the GIL.
"""

import functools
import mmap
import sys
from collections.abc import Callable

from warmfs.core.process import forking

_MADV_POPULATE_WRITE = 23  # since Linux 5.14; earlier kernels refuse it, which does no harm


def populate(view: memoryview) -> None:
    """It changes no byte, and does nothing where the system lacks the call. `view` must be writable."""
    if len(view) > mmap.PAGESIZE and (call := _system_call()):
        call(view)


@functools.cache
def _system_call() -> Callable[[memoryview], None] | None:
    try:
        return forking.delaying_forks(_bind) if sys.platform == "linux" else None
    except (ImportError, OSError):  # Python may be built without ctypes, or linked statically
        return None


def _bind() -> Callable[[memoryview], None]:
    import ctypes

    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def call(view: memoryview) -> None:
        address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        skipped = -address % mmap.PAGESIZE
        madvise(address + skipped, len(view) - skipped, _MADV_POPULATE_WRITE)

    return call
