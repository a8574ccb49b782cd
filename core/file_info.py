"""Facts about a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

LARGEST_FILE = 2**62  # stands for "to the end", and still fits a signed 64-bit offset when one is added


@dataclass(frozen=True, kw_only=True, slots=True)
class FileInfo:
    """What a store says about a file or folder.

    `size` is None if unknown, and `mtime` is Unix seconds. `version` must change whenever the bytes do: it lets
    cached bytes be reused across opens. `validator` is a weaker mark, such as a weak ETag, that is only compared
    between the replies to one handle. With `is_link`, the rest describes what a symbolic link leads to.
    `version_id` names this version on a store that keeps old ones; `versions` and `write` fill it in.
    """

    size: int | None
    version: str | None = None
    validator: str | None = None
    mtime: float | None = None
    is_dir: bool = False
    is_link: bool = False
    version_id: str | None = None


def _restore(info: FileInfo, state: list[object]) -> None:
    """An earlier release's pickle lacks the later fields."""
    for number, each in enumerate(fields(info)):
        object.__setattr__(info, each.name, state[number] if number < len(state) else each.default)


FileInfo.__setstate__ = _restore  # type: ignore[attr-defined]  # the decorator of early 3.11 would replace a method


FOLDER = FileInfo(size=0, is_dir=True)


@dataclass(frozen=True, kw_only=True, slots=True)
class Attributes:
    """What is stored with a file, and listings do not give: its media type, and the user's own metadata."""

    content_type: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)


def same_file(known: FileInfo, seen: FileInfo) -> bool:
    """False if anything in `seen` shows that it describes other bytes than `known` does."""
    if seen.is_dir or (known.size != seen.size and known.size is not None and seen.size is not None):
        return False
    if known.version is not None and seen.version is not None:
        return known.version == seen.version
    # One reply may give as a validator the mark that another gave as a version.
    if (mark := known.version if known.validator is None else known.validator) is not None:
        return mark in (seen.validator, seen.version)
    return known.mtime is None or known.mtime == seen.mtime


def is_same_version(one: FileInfo, other: FileInfo) -> bool:
    """True only if both name a version, and so are sure to describe the same bytes."""
    return one.version is not None and one.version == other.version and one.size == other.size


def is_unmarked(info: FileInfo) -> bool:
    """True if nothing but the size could show a change."""
    return info.version is None and info.validator is None and info.mtime is None
