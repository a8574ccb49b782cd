"""Open downloads of files that can only be read from front to back, kept between reads."""

from dataclasses import dataclass, field

from warmfs.cache.memory.blocks import CachedFile
from warmfs.core.source import Body, Source
from warmfs.core.sync.executor import Executor

MOST_PAUSED = 128  # each keeps a connection open


@dataclass(eq=False, slots=True)
class Download:
    file: CachedFile
    body: Body
    users: list[Source] = field(default_factory=list)  # one for each handle that may go on with it
    request_blocks: int = 1  # the length of its range, which doubles as a reader goes on

    def can_reach(self, offset: int) -> bool:
        return self.body.position == offset or (self.body.whole and self.body.position < offset)


class PausedDownloads:
    """The engine's lock guards it. It owns each download from `pause` to `resume`, and closes the oldest first."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._paused: dict[Download, None] = {}

    def pause(self, download: Download) -> None:
        """A download is closed instead if one of the same file is at the same place."""
        for other in self._paused:
            if other.file is download.file and other.body.position == download.body.position and other is not download:
                other.users += [user for user in download.users if user not in other.users]
                self._close(download)
                return
        self._paused[download] = None
        if len(self._paused) > MOST_PAUSED:
            self._close(next(iter(self._paused)))

    def resume(self, file: CachedFile, user: Source, offset: int) -> Download | None:
        """The download that is nearest to `offset`, whoever began it. The user gives up any other."""
        usable = [each for each in self._paused if each.file is file and each.can_reach(offset)]
        if nearest := max(usable, key=lambda each: each.body.position, default=None):
            del self._paused[nearest]
            nearest.users += [] if user in nearest.users else [user]
        self.leave(user)
        return nearest

    def leave(self, user: Source | None) -> None:
        """Closes the downloads that only `user` could go on with, or with None all of them."""
        for download in list(self._paused):
            download.users = [each for each in download.users if user is not None and each is not user]
            if not download.users:
                self._close(download)

    def _close(self, download: Download) -> None:
        self._paused.pop(download, None)
        self._executor.submit(download.body.close)  # not under the lock, since it is a call into the plugin
