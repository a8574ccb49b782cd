import pytest

import warmfs
from warmfs.fs_plugins import memory


class MemoryStore:
    """The process's one memory store, seen from outside any client."""

    def keys(self):
        return [key for key, _ in memory.MemoryFileSystem("memory", warmfs.Options(), None).scantree("")]

    def clear(self):
        for key in self.keys():
            memory.discard(key)


@pytest.fixture
def memory_store():
    """It is empty at the start of the test, and again afterwards."""
    store = MemoryStore()
    store.clear()
    yield store
    store.clear()
