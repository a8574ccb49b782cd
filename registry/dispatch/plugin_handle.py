"""A plugin as the client uses it: made on demand, retried, and with errors that name the URI and no secret."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from warmfs.core.abilities import SAVING_REQUESTS, Ability
from warmfs.core.errors import Error, FailedPreconditionError, cause_of, kind_of, printable
from warmfs.core.process import forking, signals
from warmfs.core.sync.once import Once
from warmfs.registry.options import MASK, SHORTEST_SECRET, Options, specs_of
from warmfs.registry.plugin import FileSystem
from warmfs.registry.retry import Context

T = TypeVar("T")


class PluginHandle:
    """One plugin instance: one scheme with one set of options. Any thread may call it."""

    version_id: str | None = None  # of the old version that it reads

    def __init__(self, scheme: str, kind: type[FileSystem], options: Options, context: Context) -> None:
        self.scheme = scheme
        self.kind = kind
        # A plugin that is older than this member may use its name for something else.
        declared = kind.abilities if isinstance(kind.abilities, Ability) else Ability.NONE
        self.abilities = declared if kind.cacheable else declared & ~SAVING_REQUESTS
        self.context = context
        self.credentials: object = (kind, options)  # equal for stores that may share stat results
        self.options = options
        self._closed = False
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._plugin = Once(functools.partial(self.kind, self.scheme, self.options, self.context))
        self._id: str | None = None

    @property
    def plugin(self) -> FileSystem:
        if self._closed:
            raise FailedPreconditionError("the client is closed")
        return self._plugin()

    @property
    def id(self) -> str:
        if self._id is None:
            self._id = self.plugin.store_id
        return self._id

    @property
    def server_id(self) -> str:
        """Equal for handles whose requests go to one store."""
        return self.id

    @property
    def is_ready(self) -> bool:
        """Whether `plugin` and `id` are at hand."""
        return self._id is not None

    def close(self) -> None:
        self._closed = True
        while self._plugin.made:
            self._plugin.made.pop().close()

    def explain(self, error: BaseException, path: str, uri: str) -> Error:
        """`error` as a warmfs error about `uri`, which is the URI of `path` as it may be shown."""
        cause = raw = cause_of(error)
        if path and not uri.endswith(path):
            cause = cause.replace(path, uri.partition("://")[2])
        for secret in self._secrets():
            cause = cause.replace(secret, MASK)
        harmless = cause == raw
        if isinstance(error, Error) and harmless and error.filename is not None and "://" in str(error.filename):
            return error
        explained = _rebuild(error, printable(cause if uri in cause else f"{uri}: {cause}"), uri)
        if isinstance(error, OSError) and error.errno is not None and kind_of(error).code != "UNAVAILABLE":
            explained.errno = error.errno
        explained.__cause__ = (error.__cause__ if isinstance(error, Error) else error) if harmless else None
        return explained.with_traceback(error.__traceback__)

    def _secrets(self) -> Iterator[str]:
        for name, spec in specs_of(type(self.options)).items():
            if spec.secret:
                yield from (text for text in _texts(getattr(self.options, name)) if len(text) >= SHORTEST_SECRET)

    def call(self, action: Callable[[], T], path: str, uri: str) -> T:
        """Runs `action`, explaining what it raises. What a signal handler raised meanwhile is raised unchanged."""
        try:
            return action()
        except signals.Interrupted as interrupted:
            explained = interrupted.__cause__ or interrupted
        except Exception as error:
            explained = signals.raised_by_handler(error) or self.explain(error, path, uri)
        raise explained  # outside the handler, so that the original is not kept as its context


def _rebuild(error: BaseException, message: str, uri: str) -> Error:
    kind = kind_of(error)
    with contextlib.suppress(TypeError):  # a plugin's own subclass may take other arguments
        return kind(message, filename=uri)
    kind = next(base for base in kind.__mro__ if base.__module__ == Error.__module__)
    return kind(message, filename=uri)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()  # as plugins send it
    elif isinstance(value, bytes):
        yield value.decode(errors="replace")
    elif isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)
