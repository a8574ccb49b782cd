"""How much address space is left under RLIMIT_AS, which batch schedulers set."""

import mmap
import sys

if sys.platform == "linux":
    import resource


def is_below(size: int) -> bool:
    """Whether fewer than `size` bytes can still be mapped. False where that is not known."""
    if sys.platform != "linux":
        return False
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        return False
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return limit - int(file.read(64).split()[0]) * mmap.PAGESIZE < size
    except OSError:
        return False
