"""The ways of reading. Each shows all that it gets to a witness."""

import collections

import warmfs
from tests.soak.checker import Witness


class Reads:
    """One thread's reads, and the handles that it keeps open between them."""

    face = "threads"

    def __init__(self, client, objects, origin, rng, handles):
        self.count = 0  # of the calls that have been judged, since the caller last took it
        self.client, self.objects, self.origin, self.rng = client, objects, origin, rng
        self.kept = collections.deque(maxlen=handles)  # those that fall out are left to the collector

    def once(self):
        """Makes one read, and names its outcome. Raises Violation."""
        way = self.rng.choice(self.ways())
        self._furthest = None
        file = self.rng.randrange(len(self.objects))
        self._witness = self._new_witness(file)
        try:
            way(f"{self.origin}/{file}")
        except warmfs.Error as error:
            self._witness.failed(error, self._furthest)
            return type(error).__name__
        return "right"

    def ways(self):
        return self.whole, self.piece, self.ranges, self.scan, self.scatter, self.keep, self.revisit

    def whole(self, url):
        self._witness.saw(0, None, self.client.read(url))

    def piece(self, url):
        offset, size = self._span()
        self._furthest = offset
        self._witness.saw(offset, size, self.client.read(url, offset, size))

    def ranges(self, url):
        spans = [self._span() for _ in range(self.rng.randint(2, 8))]
        self._furthest = max(spans)[0]
        for span, data in zip(spans, self.client.read_ranges(url, spans), strict=True):
            self._witness.saw(*span, data)

    def scan(self, url):
        buffer, offset = bytearray(self.rng.choice((9_000, 2**16, 250_000))), 0
        with self._open(url) as handle:
            while self.rng.random() > 0.01:  # some scans stop with readahead under way
                data = handle.read(len(buffer)) if self.rng.random() < 0.5 else buffer[: handle.readinto(buffer)]
                self._witness.saw(offset, len(buffer), data)
                if not data:
                    break
                offset += len(data)

    def scatter(self, url):
        with self._open(url) as handle:
            for _ in range(12):
                offset, size = self._span()
                handle.seek(offset)
                self._witness.saw(offset, size, handle.read(size))

    def keep(self, url):
        self.kept.append((self._open(url), self._witness))

    def revisit(self, url):
        if not self.kept:
            self.keep(url)
        handle, self._witness = self.rng.choice(self.kept)
        for _ in range(3):
            span = self._span()
            self._witness.saw(*span, handle.pread(*span))

    def _new_witness(self, file):
        return Witness(self.objects, file, fresh=self.client.get_option("stat_max_age") == 0, on_read=self._counted)

    def _counted(self):
        self.count += 1

    def _open(self, url):
        return self.client.open(url, readahead=self.rng.choice(("auto", "auto", "sequential", "off")))

    def _span(self):
        file = self._witness.file
        size = self.objects.size(file, self.objects.versions[file])
        return self.rng.randint(0, size), self.rng.choice((1, 100, 5_000, 70_000, 400_000))
