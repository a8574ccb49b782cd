"""Removing files, folders and the matches of globs."""

import contextlib
import os

from warmfs._cli import files
from warmfs._cli.output import counter
from warmfs._internals import ClientInternals
from warmfs._ops.parallel import map_in_parallel
from warmfs._ops.paths import name_of
from warmfs.core.errors import InvalidArgumentError, IsDirectoryError, NotFoundError

_AT_ONCE = 16


def remove(internals: ClientInternals, texts: tuple[str, ...], recursive: bool) -> None:
    """Nothing is removed unless every argument names something that may be."""
    found = {address: info for text in texts for address, info in files.find(internals, text, or_link=True)[0]}
    trees = [(_direct(internals, address), info) for address, info in found.items() if info.is_dir and not info.is_link]
    folders = [address for address, _ in files.outermost(trees)]
    if folders and not recursive:
        raise IsDirectoryError(f"{internals.locate(folders[0]).shown}: it is a folder; use rm -r")
    for location in map(internals.locate, folders):
        if not location.path.strip("/") or (location.scheme == "file" and name_of(location.address) in (".", "..")):
            raise InvalidArgumentError(f'{location.shown}: refusing to remove a root, "." or ".."; name the folder')
    with counter("removed") as advance:

        def remove_file(address: str) -> None:
            with contextlib.suppress(NotFoundError):  # it was named twice
                internals.client.remove(address)
            advance(1)

        map_in_parallel(
            remove_file, [each for each, info in found.items() if info.is_link or not info.is_dir], _AT_ONCE
        )
        for address in folders:
            internals.rmtree(address, advance)


def _direct(internals: ClientInternals, address: str) -> str:
    """A local path must not lead through a folder that is removed first, as `a/../b` would."""
    _, _, scheme, path, _ = internals.locate(address)
    parent, name = os.path.split(path.rstrip(os.sep))
    if scheme != "file" or ".." not in parent.split(os.sep):
        return address
    return internals.locate(os.path.join(os.path.realpath(parent), name)).address
