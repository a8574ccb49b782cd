"""A program and a plugin, written for the released warmfs. It prints what it sees. Never adapt it."""

import asyncio
import io
import os
import pickle
import sys
import zipfile

import fsspec

import warmfs
from warmfs.cache import BlockCache, ExpiringCache

BUCKET, WEB = sys.argv[1:]


class Echo(warmfs.FileSystem):
    """Its `sign`, `versions`, `identity` and `metadata` are its own, though later releases use those names."""

    class Options(warmfs.Options):
        repeat: int = warmfs.option(3, description="How often the path repeats.", minimum=1, per_file=True)
        metadata: int = warmfs.option(0, description="Added to the version.")
        token: str = warmfs.option("", description="A secret.", secret=True)

    failures = 2

    def sign(self):
        raise AssertionError("this is not for warmfs to call")

    versions = identity = attributes = sign

    def stat(self, path):
        if path == "missing":
            raise FileNotFoundError(path)
        return warmfs.FileInfo(size=len(path) * self.options.repeat, version=str(1 + self.options.metadata))

    def read(self, path, offset, size):
        assert self.context.timeout > 0
        if path == "flaky" and Echo.failures:
            Echo.failures -= 1
            raise ConnectionError("try again")
        return (path.encode() * self.options.repeat)[offset : offset + size]


def show(call, *arguments, **keywords):
    try:
        result = call(*arguments, **keywords)
    except (OSError, ValueError) as error:
        result = type(error).__name__, getattr(error, "code", None)
    print(call.__name__, ascii(result).replace(BUCKET, "BUCKET").replace(os.getcwd(), "HERE"))


def options():
    for name, scope in ("max_bytes", None), ("retries", "s3"), ("immutable", f"{BUCKET}/raw/f"), ("headers", WEB):
        show(warmfs.get_option, name, scope)
    print(
        [
            (warmfs.list_options("echo")[name].value, warmfs.list_options("echo")[name].source)
            for name in ("repeat", "token")
        ]
    )
    show(warmfs.configure, max_byte=1)
    show(warmfs.configure, "echo", repeat=0)


def plugin():
    for uri in "echo://abc", "echo://flaky", "echo://missing":
        show(warmfs.read, uri)
    with warmfs.open("echo://abc", repeat=5) as file:
        print(file.size, file.pread(4, 4), pickle.loads(pickle.dumps(file)).read())
    print(warmfs.stat("echo://abc").version)
    show(warmfs.write, "echo://abc", b"")
    show(warmfs.listdir, "echo://abc")
    show(warmfs.register, "echo", Echo)


def files(top):
    warmfs.makedirs(f"{top}/d/e", exist_ok=True)
    warmfs.write(f"{top}/d/a.txt", b"first\nsecond\n")
    with warmfs.open(f"{top}/d/e/b.gz", "w", compression="infer") as text:
        text.write("\xe9\n")
    with warmfs.open(f"{top}/c.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("member", b"data" * 100_000)
    with warmfs.open(f"{top}/d/a.txt", "ab") as file:
        file.write(b"third")
    with warmfs.open(f"{top}/d/a.txt") as file:
        print(file.readline(), file.tell(), file.seek(-2, io.SEEK_END), file.read(), file.read(), file.size)
    with warmfs.open(f"{top}/d/e/b.gz", "r", compression="gzip") as text:
        print(ascii(list(text)))
    with warmfs.open(f"{top}/c.zip") as file:
        print(len(zipfile.ZipFile(file).read("member")))
    show(warmfs.read_ranges, f"{top}/d/a.txt", [(3, 2), (0, 1)])
    show(warmfs.read, f"{top}/d/a.txt", 99, 1)
    warmfs.copy(f"{top}/d/a.txt", f"{top}/copy")
    warmfs.rename(f"{top}/copy", f"{top}/moved")
    for call in warmfs.exists, warmfs.isfile, warmfs.isdir, warmfs.listdir:
        for name in "d", "moved", "copy":
            show(call, f"{top}/{name}")
    show(warmfs.read, f"{top}/d")
    show(warmfs.glob, f"{top}/**/*.*")
    show(list, warmfs.walk(f"{top}/d"))
    show(warmfs.rmdir, f"{top}/d")
    show(warmfs.remove, f"{top}/moved")
    show(warmfs.rmtree, f"{top}/d")
    show(warmfs.listdir, top)


def the_rest():
    with warmfs.Client(block_size="64KiB") as client:
        client.prefetch([f"{WEB}/f"])
        before = client.metrics()
        print(len(client.read(f"{WEB}/f")), (client.metrics() - before).value("fetched_bytes_total"))
    with fsspec.open(f"warm://s3/{BUCKET.removeprefix('s3://')}/c.zip") as file:
        print(file.read(2))
    warmfs.install()
    filesystem = fsspec.filesystem("s3")
    print(filesystem.cat_file(f"{BUCKET}/c.zip", 0, 2), filesystem.info(f"{BUCKET}/c.zip")["type"])
    print(asyncio.run(asyncio.to_thread(warmfs.read, "echo://ab")))
    print(BlockCache(4, 1024, lambda name, offset, size: name.encode()[offset : offset + size]).read("abcdefgh", 2, 4))
    print(ExpiringCache(5).lookup_or_compute("key", str.upper))


warmfs.register("echo", Echo)
options()
plugin()
for folder in BUCKET, "memory://top", os.path.abspath("top"):
    files(folder)
the_rest()
