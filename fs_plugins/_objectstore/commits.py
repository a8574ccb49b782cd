"""Making an object appear once, even if the store's reply is lost."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from warmfs.core import errors
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._objectstore.objects import Condition, Head, Location
from warmfs.fs_plugins._objectstore.primitives import Primitives

T = TypeVar("T")

# How a store refuses a commit that it has already carried out.
_CONFLICTS = (errors.AlreadyExistsError, errors.FailedPreconditionError, errors.NotFoundError)
_UNCONDITIONAL = Condition()


class RivalWriteError(errors.UnavailableError):
    """The store did not carry out a commit, because another writer's was under way. It is worth another try."""


class Commit:
    """The requests that may make one object appear. Its metadata holds `token`, which shows whether one of them did."""

    def __init__(
        self, store: Primitives, location: Location, token: str, condition: Condition = _UNCONDITIONAL
    ) -> None:
        self._store, self._location, self._token, self._condition = store, location, token, condition
        self.landed: FileInfo | None = None  # the new object, if it took a look to find that it had been made
        self._may_read = True  # as of the latest look

    def require_absent(self) -> None:
        """The check of mode x, for stores that may ignore the commit's condition."""
        if self._store.retry(self.look):
            raise errors.AlreadyExistsError("it already exists")

    def require_version(self) -> None:
        """The same for `if_version`."""
        head = self._store.retry(self.look)
        if self._may_read and (head is None or head.info.version != self._condition.version):
            raise self._condition.failure(errors.FileChangedError("it has changed"))

    def run(self, send: Callable[[], T]) -> T | None:
        """Retries `send` and gives its result, or None if a try whose reply was lost has made the object."""
        in_doubt = may_have_landed_unseen = False

        def attempt() -> T | None:
            nonlocal in_doubt, may_have_landed_unseen
            # Sending it again could overwrite a later writer's object.
            if in_doubt and self._has_landed(may_have_landed_unseen):
                return None
            try:
                return send()
            except errors.ThrottledError:
                in_doubt = True  # the look has to wait, as every request to the host does
                raise
            except (errors.UnavailableError, ConnectionError, TimeoutError) as failure:
                in_doubt, earlier = True, may_have_landed_unseen
                may_have_landed_unseen |= not isinstance(failure, RivalWriteError)
                if self._has_landed(may_have_landed_unseen):  # this may be the last try
                    return None
                if isinstance(failure, errors.DeclinedError):  # it was answered, so it cannot land after that look
                    may_have_landed_unseen = earlier
                raise
            except errors.Error as refusal:
                # Even a first try can conflict with itself: the transport resends it if an idle connection breaks.
                conflict = isinstance(refusal, _CONFLICTS)
                if (conflict or in_doubt) and self._has_landed(may_have_landed_unseen):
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

    def _has_landed(self, may_have_landed_unseen: bool) -> bool:
        """It raises if that cannot be told, since a caller who is told FileChangedError makes the change again."""
        if (head := self.look()) and head.token == self._token:
            self.landed = dataclasses.replace(head.info, version_id=head.version_id)
            return True
        wanted = self._condition.version
        is_changed = (head is None or head.info.version != wanted) if wanted else self._condition.absent and head
        if may_have_landed_unseen and self._may_read and is_changed:
            raise errors.Error(
                "the store's reply was lost and another writer has changed the object, so this write may or may not "
                "have been made before theirs"
            )
        return False
