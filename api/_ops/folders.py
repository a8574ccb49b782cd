"""Making folders, and removing empty ones."""

from warmfs._locator import Locator
from warmfs._runtime import ResolvedUri
from warmfs.core.errors import AlreadyExistsError, NotFoundError


def mkdir(folder: ResolvedUri) -> None:
    folder.remote.call("mkdir", lambda plugin: plugin.mkdir(folder.remote.path))


def makedirs(locate: Locator, folder: ResolvedUri, exist_ok: bool) -> None:
    missing = [folder]
    retried_parents: set[str] = set()
    while missing:
        try:
            mkdir(missing[-1])
        except NotFoundError:
            parent = missing[-1].address.rstrip("/").rpartition("/")[0]
            if parent.endswith((":/", "://")) or not parent or parent in retried_parents:
                raise
            if _is_folder(above := locate(parent)):
                retried_parents.add(parent)  # someone else may have just made it, so try once more
            else:
                missing.append(above)
                exist_ok = exist_ok or folder.address.rstrip("/").endswith("/.")  # making `new` makes `new/.`
            continue
        except AlreadyExistsError:
            if not ((exist_ok or len(missing) > 1) and _is_folder(missing[-1])):
                raise
        missing.pop()


def rmdir(folder: ResolvedUri) -> None:
    folder.remote.call("remove", lambda plugin: plugin.rmdir(folder.remote.path))


def _is_folder(folder: ResolvedUri) -> bool:
    try:
        return folder.remote.stat().is_dir
    except NotFoundError:
        return False
