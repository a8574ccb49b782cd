"""Carries out a sync: lists both trees, copies what differs, and only then removes what is left over."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence

from warmfs._files import version_pin
from warmfs._locator import Locator, join
from warmfs._ops import copying, folders, removing
from warmfs._ops.parallel import map_in_parallel
from warmfs._ops.paths import WEB, as_file_name, lies_in, links_behind
from warmfs._ops.sync.comparing import Listed, are_equal, mark_of
from warmfs._ops.sync.journal import Journal
from warmfs._ops.sync.plan import Tree, make_plan
from warmfs._ops.tree import Folder, scan
from warmfs._runtime import ResolvedUri
from warmfs.cache.task import CancelToken
from warmfs.core.errors import (
    AlreadyExistsError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnsupportedError,
)
from warmfs.core.file_info import FileInfo, same_file
from warmfs.core.uri import UriLike, is_below
from warmfs.fs_plugins._objectstore.store import ObjectStore

_FILES_AT_ONCE = 16
_OF_ONE_FILE = (AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, NotFoundError, PermissionDeniedError)


class Sync:
    """Making one lists both trees and changes nothing. Then call `run` or `preview`, once."""

    def __init__(self, locate: Locator, src: UriLike, dst: UriLike, delete: bool, token: CancelToken) -> None:
        self._runtime, self._token = locate.runtime, token
        self._in_source, self._in_target = locate.including(src), locate.including(dst)
        self._source, self._target = source, target = locate(src), locate(dst)
        if lies_in(source, target) or lies_in(target, source):
            raise InvalidArgumentError(f"{source.remote.uri} and {target.remote.uri} overlap; sync folders that do not")
        if delete and not target.remote.path.strip("/"):
            raise InvalidArgumentError(f"{target.remote.uri}: refusing to delete in all of a store; name a folder")
        if delete and source.scheme in WEB:
            raise UnsupportedError(
                f"{source.remote.uri}: an index page may leave files out, so it cannot guide `delete`"
            )
        self._listed_as: dict[str, str] = {}  # the source's paths that are spelt otherwise in the target
        trees = map_in_parallel(lambda list_tree: list_tree(), (self._list_source, self._list_target), 2)
        self._wanted, self._present = trees
        is_literal = issubclass(target.remote.handle.kind, ObjectStore)
        self._plan = make_plan(
            self._wanted,
            self._present,
            self._is_in_target,
            delete=delete,
            has_literal_keys=is_literal,
            leads_into_target=self._leads_into_target,
        )
        self._failures: list[OSError] = [
            Error(f"{join(source.remote.uri, path)}: {cause}") for path, cause in self._plan.left_out.items()
        ]
        self._journal = Journal([(each.remote.key.store, each.remote.path.rstrip("/")) for each in (source, target)])

    @property
    def sizes(self) -> list[int | None]:
        """Of the files that `run` reports progress on."""
        return [self._wanted[path].size for path in self._plan.files]

    def preview(self) -> list[tuple[str, str]]:
        """Each action that `run` would take, with the URI that it would change."""
        plan = self._plan
        differ = map_in_parallel(lambda path: not self._is_equal(path, remember=False), plan.files, _FILES_AT_ONCE)
        copies = [path for path, differs in zip(plan.files, differ, strict=True) if differs]
        extras = [] if self._failures else plan.extras
        groups = ("delete", plan.blockers), ("mkdir", plan.folders), ("copy", copies), ("delete", extras)
        return [(action, join(self._target.remote.uri, path)) for action, paths in groups for path in paths]

    def run(self, progress: Callable[[int], None] = lambda _: None) -> None:
        plan = self._plan
        self._remove(plan.blockers)
        self.raise_failures(before=len(plan.left_out))  # a link that stays would lead the copies elsewhere
        if not self._present:
            self._make_folder(self._target)
        for path in plan.folders:
            self._attempt(lambda path: self._make_folder(self._target_of(path.removesuffix("/"))), path)
        update = functools.partial(self._attempt, functools.partial(self._update, progress))
        map_in_parallel(update, plan.files, _FILES_AT_ONCE, token=self._token)
        self._journal.compact()
        if not self._failures:
            self._remove(plan.extras)
        self.raise_failures()

    def raise_failures(self, before: int = 0) -> None:
        """Raises the first failure, if there are more than `before`."""
        if failures := self._failures[before:]:
            first, spared = min(failures, key=str), ", and extra files may remain" * bool(self._plan.extras)
            kind = type(first) if isinstance(first, Error) else Error
            raise kind(f"{first} ({len(failures)} not synced{spared})", filename=first.filename)

    def _list_source(self) -> Tree:
        tree = {}
        for entry in scan(Folder(self._in_source, self._source.address)):
            tree[path := as_file_name(self._source.scheme, entry.path)] = entry.info
            if path != entry.path:
                self._listed_as[path] = entry.path
        return tree

    def _list_target(self) -> Tree:
        try:
            entries = scan(Folder(self._in_target, self._target.address))
        except NotFoundError:
            remote = self._target.remote
            if remote.handle.scheme == "file" and os.path.exists(os.path.realpath(remote.path)):
                raise  # as for `missing/..`, which is not empty once its folder has been made
            return {}
        return {entry.path: entry.info for entry in entries}

    def _is_in_target(self, path: str) -> bool:
        return Folder(self._in_target, self._target.address).look_up(path) is not None

    def _leads_into_target(self, link: str) -> bool:
        if not self._source.remote.handle.scheme == self._target.remote.handle.scheme == "file":
            return False
        top = os.path.realpath(self._target.remote.path)
        return any(is_below(each, top) for each in links_behind(self._source_of(link).remote.path))

    def _source_of(self, path: str) -> ResolvedUri:
        return self._in_source(join(self._source.address, self._listed_as.get(path, path)))

    def _target_of(self, path: str) -> ResolvedUri:
        return self._in_target(join(self._target.address, path))

    def _check_cancelled(self) -> None:
        if self._token.cancelled:
            raise Error("the sync was interrupted")

    def _attempt(self, action: Callable[[str], None], path: str) -> None:
        self._check_cancelled()
        try:
            action(path)
        except _OF_ONE_FILE as error:  # the others may still be copied
            self._failures.append(error)

    def _make_folder(self, folder: ResolvedUri) -> None:
        if not issubclass(folder.remote.handle.kind, ObjectStore):
            with contextlib.suppress(UnsupportedError):
                folders.makedirs(self._in_target, folder, exist_ok=True)

    def _is_equal(self, path: str, *, remember: bool) -> bool:
        wanted, present = self._wanted[path], self._present.get(path)
        if present is None or present.is_link or wanted.size != present.size:
            return False
        source, target = Listed(self._source_of(path), wanted), Listed(self._target_of(path), present)
        marks = mark_of(*source), mark_of(*target)
        if None not in marks and self._journal.has((path, *marks)):
            return True
        if (is_equal := are_equal(self._runtime, source, target, self._check_cancelled)) and remember:
            self._remember(path, *marks)
        return is_equal

    def _update(self, progress: Callable[[int], None], path: str) -> None:
        wanted, reported = self._wanted[path], 0

        def report(count: int) -> None:
            nonlocal reported
            self._check_cancelled()
            reported += count
            progress(count)

        if not self._is_equal(path, remember=True):
            source, target = self._source_of(path), self._target_of(path)
            mark = mark_of(source, wanted)  # first, so that a change during the copy shows next time
            if (present := self._present.get(path)) and present.is_link:  # writing would follow it
                source.remote.stat()  # so that the link stays if there is nothing to put in its place
                removing.remove(self._runtime, target)
            made = copying.copy(self._runtime, source, target, report)
            # The journal must not vouch for the listed version if a later one was copied: an ETag can come back.
            with contextlib.suppress(NotFoundError):
                if same_file(wanted, version_pin.stat(self._runtime, source) if made else source.remote.stat()):
                    self._remember(path, mark, self._mark_of_copy(target, made))
        progress(max((wanted.size or 0) - reported, 0))

    def _mark_of_copy(self, target: ResolvedUri, made: FileInfo | None) -> object | None:
        try:
            return mark_of(target, made if made and made.version else target.remote.stat())
        except (NotFoundError, PermissionDeniedError):
            return None

    def _remember(self, path: str, *marks: object) -> None:
        if None not in marks:
            self._journal.add((path, *marks))

    def _remove(self, paths: Sequence[str]) -> None:
        present, root = self._present, join(self._target.remote.path, "")
        real_folders = {path for path in paths if present[path].is_dir and not present[path].is_link}
        files = [path.removesuffix("/") for path in paths if path not in real_folders]
        try:
            for batch in removing.batches(removing.files_then_folders(root, files, real_folders)):
                self._check_cancelled()
                self._failures += self._target.remote.remove_many(batch)
        finally:
            for path in files:
                with contextlib.suppress(Error):
                    self._runtime.forget(self._target_of(path))
