"""The option `metadata`, for stores that carry it in headers."""

from collections.abc import Callable, Mapping

from warmfs.core.errors import InvalidArgumentError
from warmfs.fs_plugins._transport.transport import check_header


def as_headers(metadata: Mapping[str, str], prefix: str, reserved: str, encode: Callable[[str], str]) -> dict[str, str]:
    """Names go into lower case, since headers have none. `reserved` is the header that warmfs sets itself."""
    headers: dict[str, str] = {}
    for typed, value in metadata.items():
        name = prefix + typed.strip().lower()
        try:
            check_header(name, value)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"the option 'metadata' cannot hold {typed!r}: {error}") from None
        if name in (prefix, reserved):
            raise InvalidArgumentError(f"the option 'metadata' cannot have the name {typed!r}")
        if name in headers:
            raise InvalidArgumentError(f"the option 'metadata' has {typed!r} twice: this store ignores letter case")
        headers[name] = encode(value)
    return headers


def from_headers(headers: Mapping[str, str], prefix: str, reserved: str) -> dict[str, str]:
    return {
        name.removeprefix(prefix): value
        for name, value in headers.items()
        if name.startswith(prefix) and name != reserved
    }
