"""A FakeStore that also lists, knows who is asking, and declares every ability."""

import bisect
import collections
import functools

import pytest

import warmfs
from tests.servers.fake_store import FakeStore
from tests.servers.simulation import client_on

PAGE = 1000
FOLDER = warmfs.FileInfo(size=0, is_dir=True)


class FakeBucket(FakeStore):
    """`user` stands for credentials in the environment. `refused` holds `(user, path)`, with "*" for every path."""

    def __init__(self, abilities=~warmfs.Ability.NONE, **settings):
        super().__init__(**settings)
        self.abilities, self.user, self.refused = abilities, "owner", set()
        self.pages, self.before_page = [], lambda prefix: None

    def fill(self, pattern, count, size=1000):
        """Makes `pattern.format(n)` for each n, with contents that differ. Returns the URIs, sorted."""
        return sorted(self.put(pattern.format(n), (b"%d " % n).ljust(size, b".")) for n in range(count))

    def data(self, uri):
        return self.files[uri.removeprefix("fake://")][0]

    def counts(self):
        """How many requests of each kind there have been since the last call."""
        counts = collections.Counter(reads=len(self.reads), stats=len(self.stats), pages=len(self.pages))
        self.reads, self.stats, self.pages = [], [], []
        return dict(+counts)

    def _list(self, folder, prefix, flat):
        folder = folder.removesuffix("/") + "/"
        keys, entries = sorted(self.files), {}
        for key in keys[bisect.bisect_left(keys, folder + prefix) :]:
            if not key.startswith(folder + prefix):
                break
            name, slash, _ = (key[len(folder) :], "", "") if flat else key[len(folder) :].partition("/")
            entries[name, slash] = FOLDER if slash else self._look_up(key)[1]
        pairs = [(name, info) for (name, _), info in entries.items()]
        for start in range(0, len(pairs) or 1, PAGE):
            self.pages.append(folder + prefix)
            self.before_page(folder + prefix)
            self.elapse(2 * self.latency)
            yield from pairs[start : start + PAGE]
        if not pairs and not prefix:
            raise FileNotFoundError(2, "no such folder")

    def plugin(self):
        store = self

        class Bucket(super().plugin()):
            abilities, store_id = store.abilities, "bucket"

            def __init__(self, *arguments):
                super().__init__(*arguments)
                self.user = store.user

            def identity(self, path):
                return self.user

            def stat(self, path):
                self._admit(path, store.stats, path)
                return super().stat(path)

            def stream(self, path, offset, size, *, version=None):
                self._admit(path, store.reads, (path, offset, size))
                if path not in store.files and any(key.startswith(path.rstrip("/") + "/") for key in store.files):
                    raise IsADirectoryError(21, "it is a folder")
                return super().stream(path, offset, size)

            def stream_tail(self, path, size):
                return self.stream(path, max(len(store._look_up(path)[0]) - size, 0), size)

            def scandir(self, path, *, prefix=""):
                return store._list(path, prefix, flat=False)

            def scantree(self, path, *, prefix=""):
                return store._list(path, prefix, flat=True)

            def remove(self, path):
                del store.files[path]

            def _admit(self, path, log, entry):
                if store.refused & {(self.user, path), (self.user, "*")}:
                    log.append(entry)
                    raise PermissionError(13, "refused")

        return Bucket


@pytest.fixture
def fake_bucket():
    return FakeBucket()


@pytest.fixture
def bucket_client(fake_bucket, simulation):
    """Makes clients of `fake_bucket` that run on `simulation`, each with the user of the moment."""
    fake_bucket.elapse, clients = simulation.elapse, []

    def make(scopes=None, /, **options):
        clients.append(client := fake_bucket.client(functools.partial(client_on, simulation), **options))
        for scope, scoped in (scopes or {}).items():
            client.configure(scope, **scoped)
        client._locate("fake://b/")  # makes the plugin
        return client

    yield make
    for client in clients:
        client.close()
