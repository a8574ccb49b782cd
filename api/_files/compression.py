"""The compression formats, and the libraries that serve them. Each is imported on need, since a build may lack it."""

import importlib
import sys
import zlib
from typing import Any

from warmfs.core.errors import UnsupportedError
from warmfs.core.process import forking

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
MODULES = {"gzip": "gzip", "bz2": "bz2", "xz": "lzma", "zstd": _ZSTD}
BY_SUFFIX = {
    **dict.fromkeys((".gz", ".gzip", ".tgz"), "gzip"),
    ".bz2": "bz2",
    ".xz": "xz",
    **dict.fromkeys((".zst", ".zstd", ".tzst"), "zstd"),
}
_CLASS_PREFIX = {"bz2": "BZ2", "xz": "LZMA", "zstd": "Zstd"}


def library(compression: str) -> Any:
    try:
        return forking.delaying_forks(lambda: importlib.import_module(MODULES[compression]))
    except ImportError:
        mend = 'pip install "warmfs[zstd]"' if compression == "zstd" else "use a Python that has it"
        raise UnsupportedError(f"{compression} needs the module {MODULES[compression]}; {mend}") from None


def bad_data_errors(compression: str) -> tuple[type[Exception], ...]:
    return OSError, EOFError, getattr(library(compression), f"{_CLASS_PREFIX.get(compression)}Error", zlib.error)


def compressor(compression: str) -> Any:
    if compression == "gzip":
        return zlib.compressobj(wbits=31)  # its header has no name and no time
    module = library(compression)
    if compression == "zstd":  # the others always have a checksum
        return module.ZstdCompressor(options={module.CompressionParameter.checksum_flag: 1})
    return getattr(module, f"{_CLASS_PREFIX[compression]}Compressor")()


def decompressor(compression: str) -> Any:
    """For one stream."""
    if compression == "gzip":
        return zlib.decompressobj(wbits=31)
    return getattr(library(compression), f"{_CLASS_PREFIX[compression]}Decompressor")()
