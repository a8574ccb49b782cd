"""Making an object appear once, even if the store's reply is lost."""

from collections.abc import Callable
from typing import TypeVar

from warmfs.core import errors
from warmfs.fs_plugins._objectstore.objects import Head, Location
from warmfs.fs_plugins._objectstore.primitives import Primitives

T = TypeVar("T")

# How a store refuses a commit that it has already carried out.
_CONFLICTS = (errors.AlreadyExistsError, errors.FailedPreconditionError, errors.NotFoundError)


class Commit:
    """The requests that may make one object appear. Its metadata holds `token`, which shows whether one of them did."""

    def __init__(self, store: Primitives, location: Location, token: str) -> None:
        self._store, self._location, self._token = store, location, token
        self._may_read = True  # as of the latest look

    def require_absent(self) -> None:
        """The check of mode x, for stores that may ignore the commit's condition."""
        if self._store.retry(self.look):
            raise errors.AlreadyExistsError("it already exists")

    def run(self, send: Callable[[], T]) -> T | None:
        """Retries `send` and gives its result, or None if a try whose reply was lost has made the object."""
        in_doubt = False

        def attempt() -> T | None:
            nonlocal in_doubt
            if in_doubt and self._has_landed():  # sending it again could overwrite a later writer's object
                return None
            try:
                return send()
            except (errors.UnavailableError, ConnectionError, TimeoutError):
                in_doubt = True
                if self._has_landed():  # this may be the last try
                    return None
                raise
            except errors.Error as refusal:
                # Even a first try can conflict with itself: the transport resends it if an idle connection breaks.
                conflict = isinstance(refusal, _CONFLICTS)
                if (conflict or in_doubt) and self._has_landed():
                    return None
                # Credentials that may only create objects are denied the second try.
                if in_doubt and not self._may_read and (conflict or isinstance(refusal, PermissionError)):
                    raise errors.Error(
                        "the store's reply was lost, and without permission to read the object the write cannot be "
                        "confirmed"
                    ) from refusal
                raise

        return self._store.retry(attempt)

    def look(self) -> Head | None:
        """The object that is there now, if the credentials can see one."""
        try:
            self._may_read = True
            return self._store.head_object(self._location)
        except errors.PermissionDeniedError:  # S3 also says this of a missing key, to those who may not list
            self._may_read = False
            return None
        except errors.InvalidArgumentError:  # it is encrypted with another customer's key, so it is not this one
            return None

    def _has_landed(self) -> bool:
        return (head := self.look()) is not None and head.token == self._token
