"""The types in the overloads of `open`, and the bases that let its files pass for `IO[bytes]`."""

import io
from typing import TYPE_CHECKING, BinaryIO, Literal

ReadBinary = Literal["rb", "br"]
WriteBinary = Literal["wb", "xb", "ab", "bw", "bx", "ba"]
ReadText = Literal["r", "rt", "tr"]
WriteText = Literal["w", "x", "a", "wt", "xt", "at", "tw", "tx", "ta"]

if TYPE_CHECKING:

    class BinaryFile(io.BufferedIOBase, BinaryIO):  # as typeshed declares BufferedReader
        name: str
        mode: str

else:
    BinaryFile = io.BufferedIOBase
