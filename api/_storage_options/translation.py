"""What another library's arguments come to in warmfs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from warmfs.core.errors import InvalidArgumentError

Arguments = dict[str, Any]


class CannotHonourError(InvalidArgumentError):
    """warmfs cannot do as an argument says, though the library that it was meant for may. Nothing has been done."""

    names = ""


def cannot_honour(names: Iterable[str]) -> CannotHonourError:
    listed = ", ".join(names)
    error = CannotHonourError(f"unknown option, or one that warmfs cannot honour with this value: {listed}")
    error.names = listed
    return error


@dataclass
class Translation:
    options: Arguments = field(default_factory=dict)
    unhonoured: list[str] = field(default_factory=list)  # as a message would name them
    exclusive: bool = False  # a written file must be new

    def add_header(self, name: str, value: object) -> None:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        self.options["upload_headers"] = {**(self.options.get("upload_headers") or {}), name: text}

    def take_rest(self, given: Mapping[str, Any]) -> "Translation":
        """Names that the other library does not claim are warmfs's own, and are checked as such."""
        translated, own = self.options.get("upload_headers"), given.get("upload_headers")
        self.options |= given
        if translated and isinstance(own, Mapping | None):
            self.options["upload_headers"] = {**translated, **(own or {})}
        return self


def without_none(given: Mapping[str, Any]) -> Arguments:
    return {name: value for name, value in given.items() if value is not None}


def require_no_write_settings(options: Any, library: str) -> None:
    for name in ("upload_headers", "content_type", "metadata"):
        if getattr(options, name):
            raise InvalidArgumentError(f"this needs {library}, which cannot be given warmfs's option {name!r}")
