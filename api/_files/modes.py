"""The arguments of `open` that say how a file's bytes are to be seen, checked before any request is made."""

import codecs
import io
from dataclasses import dataclass

from warmfs._files.compression import BY_SUFFIX, MODULES
from warmfs.core.errors import InvalidArgumentError


@dataclass(frozen=True)
class Mode:
    action: str  # r, w, x or a
    encoding: str | None  # None for binary
    errors: str | None
    newline: str | None
    compression: str | None


def parse_mode(
    mode: str, encoding: str | None, errors: str | None, newline: str | None, compression: str | None, name: str
) -> Mode:
    """`name` is the file's, from which compression may be inferred."""
    action = mode.replace("b" if "b" in mode else "t", "", 1) if isinstance(mode, str) else ""
    if action not in ("r", "w", "x", "a"):
        reason = "a file cannot be both read and written" if "+" in action else "expected r, w, x or a, then b or t"
        raise InvalidArgumentError(f"invalid mode {mode!r}: {reason}")
    if "b" in mode:
        if (encoding, errors, newline) != (None, None, None):
            raise InvalidArgumentError(f"the binary mode {mode!r} takes no encoding, errors or newline; drop the b")
    else:
        encoding = "utf-8" if encoding is None else encoding
        try:
            io.TextIOWrapper(io.BytesIO(), encoding, errors, newline)
            codecs.lookup_error(errors or "strict")
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"cannot open in text mode: {error}") from None
    return Mode(action, encoding, errors, newline, None if compression is None else _compression(compression, name))


def _compression(compression: object, name: str) -> str | None:
    chosen = compression.strip().lower() if isinstance(compression, str) else None
    if chosen == "infer":
        name = name.removesuffix("?***").lower()  # a URL's hidden query
        return next((kind for suffix, kind in BY_SUFFIX.items() if name.endswith(suffix)), None)
    if chosen not in MODULES:
        raise InvalidArgumentError(
            f'compression must be None, "infer", "gzip", "bz2", "xz" or "zstd", not {compression!r}'
        )
    return chosen
