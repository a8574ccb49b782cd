"""Joins a long text while the loop goes on.

`str.join` copies all of it in one step, and so does `+=` when a character needs a wider kind of `str` than those before
it. Only CPython's C API can fill one `str` piece by piece.
"""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from warmfs._loop import loops
from warmfs.core.process import forking

_LONGEST_PLAIN_JOIN = 2**20  # characters, which take about a millisecond
_FOUR_BYTES = re.compile(r"[\U00010000-\U0010ffff]")


class _Calls(NamedTuple):
    new: Callable[[int, int], str]  # of a length, and of the kind that holds a code point
    copy: Callable[[int, int, str, int, int], int]  # to an address and an index, from a text, an index and a count


async def join(pieces: list[str]) -> str:
    """The pieces must be short. It empties the list as it goes, since freeing all at once would take long too."""
    if (length := sum(map(len, pieces))) <= _LONGEST_PLAIN_JOIN or not (calls := _calls()):
        return "".join(pieces)
    widest = 0
    for piece in pieces:
        widest = max(widest, _largest_of_its_kind(piece))
        await loops.take_turns()
    # CPython writes only to a `str` with one reference, and a debugger would add another to a local.
    holder = [calls.new(length, widest)]
    try:
        while pieces:
            piece = pieces.pop()
            length -= len(piece)
            calls.copy(id(holder[0]), length, piece, 0, len(piece))
            await loops.take_turns()
        return holder[0]
    finally:
        holder.clear()  # or a traceback could show the part that is not yet written, which is old memory


def _largest_of_its_kind(text: str) -> int:
    """A `str` must be of the narrowest kind that holds it, or it would not compare equal to others."""
    if text.isascii():
        return 0x7F
    if len(text.encode("latin-1", "ignore")) == len(text):
        return 0xFF
    return 0x10FFFF if _FOUR_BYTES.search(text) else 0xFFFF


@functools.cache
def _calls() -> _Calls | None:
    try:
        return forking.delaying_forks(_bind)
    except (ImportError, AttributeError):  # Python may be built without ctypes, or not export its API
        return None


def _bind() -> _Calls:
    import ctypes

    index, text = ctypes.c_ssize_t, ctypes.py_object
    new = ctypes.PYFUNCTYPE(text, index, ctypes.c_uint32)
    copy = ctypes.PYFUNCTYPE(index, ctypes.c_void_p, index, text, index, index)
    return _Calls(new(("PyUnicode_New", ctypes.pythonapi)), copy(("PyUnicode_CopyCharacters", ctypes.pythonapi)))
