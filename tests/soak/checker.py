"""What the store holds, and the judge of what was read from it."""

import contextlib
import functools
import random
import statistics

import warmfs

LARGEST = 2**21
SIZES = (0, 1, 900, 2**16, 2**16 + 1, 300_000, 2**20, LARGEST)
SLACK = {"memory MiB": 6, "threads": 6, "descriptors": 6}


class Violation(Exception):
    """A promise was broken."""


@functools.cache
def _noise(seed):
    return random.Random(seed).randbytes(2 * LARGEST)


class Objects:
    """Each version of each file is its own stretch of one run of noise, so any process can work it out.

    `versions` holds the latest version that the server is known to have; it may already have the next.
    """

    def __init__(self, seed, versions):
        self.seed, self.versions = seed, versions

    def __len__(self):
        return len(self.versions)

    def changes(self, file):
        return file % 3 != 0

    def size(self, file, version):
        """Half of the files that change keep their size, which is the harder change to notice."""
        return SIZES[-1 - (file + (version if file % 3 == 2 else 0)) % len(SIZES)]

    def content(self, file, version):
        start = self._start(file, version)
        return _noise(self.seed)[start : start + self.size(file, version)]

    def holds(self, file, version, offset, size, data):
        left = max(self.size(file, version) - offset, 0)
        if len(data) != (left if size is None else min(size, left)):
            return False
        return not data or _noise(self.seed).startswith(data, self._start(file, version) + offset)

    def _start(self, file, version):
        return (file * 104_729 + version * 7_919) % LARGEST


class Witness:
    """Follows one handle or one call, made before it starts. With `fresh`, older versions are wrong too."""

    def __init__(self, objects, file, *, fresh, on_read=lambda: None):
        self.objects, self.file, self._on_read = objects, file, on_read
        self._oldest = objects.versions[file] if fresh else 0
        self._candidates = None

    def _possible(self):
        newest = self.objects.versions[self.file] + self.objects.changes(self.file)
        return self._candidates or range(self._oldest, newest + 1)

    def saw(self, offset, size, data):
        self._on_read()
        possible = self._possible()
        if not (left := [each for each in possible if self.objects.holds(self.file, each, offset, size, data)]):
            anywhere = range(self.objects.versions[self.file] + 2)
            others = [each for each in anywhere if self.objects.holds(self.file, each, offset, size, data)]
            raise Violation(
                f"wrong bytes: file {self.file} gave {len(data)} for {size} at {offset}, "
                f"which fit versions {others[-5:]} and not {list(possible)[-5:]}"
            )
        self._candidates = left

    def failed(self, error, furthest=None):
        """`furthest` is the highest offset of a call that may raise OutOfRangeError."""
        self._on_read()
        if isinstance(error, warmfs.FileChangedError):
            allowed = self.objects.changes(self.file)
        elif isinstance(error, warmfs.OutOfRangeError):
            sizes = (self.objects.size(self.file, each) for each in self._possible())
            allowed = furthest is not None and any(size <= furthest for size in sizes)
        else:
            allowed = isinstance(error, warmfs.UnavailableError | warmfs.PermissionDeniedError)
        if not allowed:
            raise Violation(f"wrong error: file {self.file} gave {error!r}") from error


class Bystander:
    """A file of the user's, beside the cache. A write, close or lock on a reused descriptor would hit it."""

    CONTENT = b"not warmfs's to change\n" * 100

    def __init__(self, path):
        self.path = path

    def make(self):
        self.path.write_bytes(self.CONTENT)

    @contextlib.contextmanager
    def held_open(self):
        with open(self.path, "r+b", buffering=0) as file:
            yield
            if file.tell() or file.read() != self.CONTENT:
                raise Violation("a file outside the cache was changed, or read through another's descriptor")


def still_growing(samples):
    """Compares the last third of a run with its middle third. The first is for filling caches and pools."""
    third = len(samples) // 3
    for name, slack in SLACK.items():
        middle, last = (
            statistics.median(sample[name] for sample in part)
            for part in (samples[third : 2 * third], samples[2 * third :])
        )
        if last > middle * 1.05 + slack:
            yield f"{name} did not level off: {middle:.0f} in the middle third, {last:.0f} in the last"
