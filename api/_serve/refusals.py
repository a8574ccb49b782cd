"""S3's errors."""

import logging

from warmfs.core import errors

log = logging.getLogger("warmfs")


class Refusal(Exception):
    """Its message goes to the client."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}


def no_such_key() -> Refusal:
    return Refusal(404, "NoSuchKey", "The specified key does not exist.")


def refusal_for(error: Exception) -> Refusal:
    """What the store said goes to the log alone, since it describes the store and its login."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, errors.NotFoundError | errors.IsDirectoryError | errors.NotDirectoryError):
        return no_such_key()
    log.warning("a request to the endpoint failed: %s", error, exc_info=not isinstance(error, errors.Error))
    if isinstance(error, errors.PermissionDeniedError):
        return Refusal(403, "AccessDenied", "The store behind this endpoint refused the request.")
    if isinstance(error, errors.UnsupportedError):
        return Refusal(501, "NotImplemented", "The store behind this endpoint does not offer this operation.")
    if isinstance(error, errors.InvalidArgumentError):
        return Refusal(400, "InvalidArgument", "The store behind this endpoint does not take this request.")
    if isinstance(error, errors.Error):
        return Refusal(503, "ServiceUnavailable", f"The store behind this endpoint failed ({error.code}).")
    return Refusal(500, "InternalError", "The endpoint failed; its log has the cause.")
