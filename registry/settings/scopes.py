"""Where a setting applies: to the client, to a scheme, or below a URI prefix."""

from dataclasses import dataclass

from warmfs.core.errors import InvalidArgumentError
from warmfs.core.redaction import shown_uri
from warmfs.core.uri import split_uri
from warmfs.registry.schemes import parse_scheme


@dataclass(frozen=True, repr=False)
class Scope:
    """`scheme` is empty for the client. `prefix` lacks its last slash, and is empty for a whole scheme."""

    scheme: str = ""
    prefix: str = ""

    def __repr__(self) -> str:
        return repr(shown_uri(f"{self.scheme}://{self.prefix}") if self.prefix else self.scheme or None)


CLIENT = Scope()


def parse_scope(scope: object) -> Scope:
    """The scope that None, "s3" or "s3://bucket/raw/" stands for."""
    if scope is None:
        return CLIENT
    try:
        if not isinstance(scope, str):
            raise InvalidArgumentError(f"this is of type {type(scope).__name__}")
        head, separator, rest = scope.strip().partition("://")
        scheme = parse_scheme(head)
        path = split_uri(scheme + separator + rest)[1] if rest else ""
    except InvalidArgumentError as error:
        raise InvalidArgumentError(
            f'a scope is None, a scheme such as "s3" or a URI prefix such as "s3://bucket/raw/"; {error}'
        ) from None
    return Scope(scheme, path.removesuffix("/"))
