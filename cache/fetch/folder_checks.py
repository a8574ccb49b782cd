"""One listing in place of a check for each of a folder's cached files."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from warmfs.cache.task import CancelToken, Task, TaskSteps
from warmfs.core.file_info import FileInfo
from warmfs.core.source import Source
from warmfs.core.sync.completion import Completion

_PAGE = 1000  # entries
_CHECKS_PER_PAGE = 6  # a page takes as long as two or three checks, and is billed as twelve
_GROWTH = 4


class FolderChecks:
    """What one set of credentials has needed of one folder. Pure, and not thread-safe."""

    def __init__(self, credentials: object) -> None:
        self.credentials = credentials
        self.checked_at = -math.inf  # when the store last let them read any of its files
        self.checking: Completion[Any] | None = None  # the lookup that is to renew that
        self._pages = 1  # as far as is known
        self._listed_at = -math.inf  # of the last complete listing; infinite while one is under way
        self._needs = self._earlier_needs = 0
        self._period_ends = -math.inf

    def needs_check(self, now: float, max_age: float) -> None:
        """Takes an open that a listing could answer."""
        if now > self._period_ends:
            self._earlier_needs = self._needs if now <= self._period_ends + max_age else 0
            self._needs, self._period_ends = 0, now + max_age
        self._needs += 1

    def pages_to_list(self, now: float, max_age: float) -> int:
        """The most pages that a listing may take, or 0 for no listing. Call `listed` when it ends."""
        if max(self._needs, self._earlier_needs) < _CHECKS_PER_PAGE * self._pages or now <= self._listed_at + max_age:
            return 0
        self._listed_at = math.inf
        return 2 * self._pages

    def listed(self, began: float, pages: int | None) -> None:
        """`pages` is None if the listing was cut short or failed, after which the next needs more checks."""
        self._pages, self._listed_at = (pages, began) if pages else (self._pages * _GROWTH, -math.inf)


class FolderListing(Task):
    """Lists the folder of `source`, for as long as that is worth it."""

    def __init__(
        self,
        source: Source,
        now: Callable[[], float],
        most_pages: int,
        seconds: float,
        on_entry: Callable[[str, FileInfo, float], object],
        on_end: Callable[[float, int | None], object],
    ) -> None:
        super().__init__(source.key.host, CancelToken(), is_guess=False)  # or it would wait behind those checks
        self._source, self._now, self._most_pages, self._seconds = source, now, most_pages, seconds
        self._on_entry, self._on_end = on_entry, on_end
        self._began = now()
        self._pages: int | None = None

    def steps(self) -> TaskSteps[None]:
        self._began, entries = self._now(), self._source.list_folder()
        for number in range(1, self._most_pages + 1):
            page = list(itertools.islice(entries, _PAGE))
            yield None
            for path, info in page:
                self._on_entry(path, info, self._began)
            if len(page) < _PAGE:
                self._pages = number
            if self._pages or self._now() > self._began + self._seconds:
                return

    def finish(self, error: BaseException | None) -> None:
        self._on_end(self._began, self._pages)
