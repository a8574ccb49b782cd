"""Starting threads that never hold up their starter or the process's exit."""

import _thread
import sys
from collections.abc import Callable


def start_thread(task: Callable[[], object]) -> bool:
    """False if no thread can be started, as at interpreter shutdown.

    Not threading.Thread: its `start` waits for the new thread, which a collection can stop.
    """
    if sys.is_finalizing():
        return False
    try:
        _thread.start_new_thread(task, ())
    except RuntimeError:
        return False
    return True


def run_aside(task: Callable[[], object]) -> None:
    """Runs a task on a new thread or, if there can be none, on this one."""
    if not start_thread(task):
        task()
