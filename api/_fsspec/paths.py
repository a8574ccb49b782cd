"""What an fsspec path can hold besides a file's name: a version, or the query of a URL."""

import re
from collections.abc import Iterable

_VERSION_SUFFIX = {
    "s3": re.compile(r"\?versionId=([^/]+)\Z"),
    "gs": re.compile(r"(?:#|\?generation=)([0-9]+)\Z"),
    "az": re.compile(r"\?versionid=([^/]+)\Z"),
}
_NUMBERED_KEY = re.compile(r"#[0-9]{1,9}\Z")  # too short for a generation, which is a time in microseconds


def split_version(scheme: str, path: str) -> tuple[str, str | None]:
    match = _VERSION_SUFFIX[scheme].search(path) if scheme in _VERSION_SUFFIX else None
    return (path[: match.start()], match[1]) if match else (path, None)


def names_a_version(scheme: str, path: str) -> bool:
    """Whether a URL alone shows that its filesystem must be `version_aware`."""
    return split_version(scheme, path)[1] is not None and not _NUMBERED_KEY.search(path)


def is_web(path: str) -> bool:
    """Takes a path of `warm://`."""
    return path.lower().startswith(("http/", "https/"))


def is_one_path(paths: object) -> bool:
    """False for any collection or generator of them."""
    return isinstance(paths, str) or not isinstance(paths, Iterable)
