"""What only some stores can say about a file: its attributes, its old versions, and a signed URL for it."""

import math
from datetime import timedelta

from warmfs._runtime import ResolvedUri
from warmfs.core.abilities import Ability
from warmfs.core.errors import InvalidArgumentError
from warmfs.core.file_info import Attributes, FileInfo
from warmfs.registry.options.values import Duration, value_type

LONGEST_SIGNATURE = 7 * 24 * 3600  # seconds; S3, GCS and Azure's delegation keys all stop there


def attributes(file: ResolvedUri) -> Attributes:
    file.remote.require(Ability.ATTRIBUTES, "attributes")
    return file.remote.call("stat", lambda plugin: plugin.attributes(file.remote.path))


def versions(file: ResolvedUri) -> list[FileInfo]:
    file.remote.require(Ability.OLD_VERSIONS, "old versions")
    return file.remote.call("list", lambda plugin: list(plugin.versions(file.remote.path)))


def sign(file: ResolvedUri, expires: str | float | timedelta, method: str) -> str:
    verb = method.strip().upper() if isinstance(method, str) else None
    if verb not in ("GET", "PUT"):
        raise InvalidArgumentError(f'method must be "GET" or "PUT", not {method!r}')
    try:
        seconds = value_type(Duration).parse(expires)
    except ValueError as error:
        raise InvalidArgumentError(f"expires cannot be {expires!r}: {error}") from None
    if not 1 <= seconds <= LONGEST_SIGNATURE:
        raise InvalidArgumentError(f"expires cannot be {expires!r}: it must be from 1 second to 7 days")
    file.remote.require(Ability.SIGNED_URLS, "signed URLs")
    return file.remote.call("sign", lambda plugin: plugin.sign(file.remote.path, verb, math.floor(seconds)))
