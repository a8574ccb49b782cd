"""Folders on a store that has only keys: one exists while a key, or a marker such as `d/`, lies below it."""

import errno

from warmfs.core.errors import AlreadyExistsError, IsDirectoryError, NotDirectoryError, PermissionDeniedError
from warmfs.fs_plugins._objectstore.objects import as_folder
from warmfs.registry.appending import look_up
from warmfs.registry.plugin import FileSystem


class ObjectStore(FileSystem):
    """Builds the folder operations from `stat`, `scandir` and `delete`, with the errors of `os`."""

    def delete(self, path: str) -> None:
        """Deletes exactly this key, through `retry`. One that is not there is no error."""
        raise NotImplementedError

    def remove(self, path: str) -> None:
        try:
            if self.retry(lambda: self.stat(path)).is_dir:
                raise IsDirectoryError("it is a folder; use rmdir or rmtree")
        except PermissionDeniedError:
            pass  # credentials may allow deleting and not reading
        self.delete(path)

    def mkdir(self, path: str) -> None:
        """Writes nothing."""
        if look_up(self, path):
            raise AlreadyExistsError("it already exists")

    def rmdir(self, path: str) -> None:
        if not self.retry(lambda: self.stat(path)).is_dir:
            raise NotDirectoryError("it is a file")
        if next(self.scandir(path), None):
            raise OSError(errno.ENOTEMPTY, "the folder is not empty; use rmtree")
        self.delete(as_folder(path))
