"""The base of the fsspec adapter: its client, its pickling, and what each path and argument stands for."""

import contextlib
import functools
import inspect
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.config import apply_config
from fsspec.utils import stringify_path

from warmfs._client import Client
from warmfs._default import default_client
from warmfs._fsspec.displaced import LIBRARIES, Displaced, displaced_class, passed_on, then, warn_of
from warmfs._fsspec.paths import is_web, names_a_version, split_version
from warmfs._fsspec.views import View
from warmfs._internals import ClientInternals, Location
from warmfs._storage_options import for_displaced, sort_out
from warmfs._storage_options.translation import CannotHonourError, cannot_honour
from warmfs.core.errors import InvalidArgumentError, UnsupportedError
from warmfs.registry.options import fold_name

_NO_OPTIONS: Mapping[str, Any] = {}
# Libraries look for these on any filesystem, which must not import the displaced class.
_PROBED = ("auto_mkdir", "fs", "local_file", "path", "target_protocol")


class Call(NamedTuple):
    """A path and the arguments that came with it."""

    uri: str
    internals: ClientInternals  # with `options` on top
    options: Mapping[str, Any] = _NO_OPTIONS
    exclusive: bool = False


class _Displacing(type(AbstractFileSystem)):  # type: ignore[misc]
    """Gives the displaced filesystem for options that warmfs cannot honour."""

    def __call__(cls, *args: Any, **options: Any) -> Any:
        names = LIBRARIES[cls.scheme].positional.split() if cls.scheme else []
        if len(args) > len(names):
            raise TypeError(f"{cls.__name__} takes at most {len(names)} options by position; name the others")
        options = dict(zip(names, args, strict=False), **options)
        try:
            return super().__call__(**options)
        except CannotHonourError as error:
            if (kind := displaced_class(cls.scheme)) is None:
                raise
            filesystem = kind(**_options_for_displaced(cls.scheme, apply_config(cls, options)))
            if not vars(filesystem).get("_warmfs_has_warned"):  # fsspec gives the same instance again
                filesystem._warmfs_has_warned = True
                warn_of(error, cls.scheme, "this filesystem")
            return filesystem


def _options_for_displaced(scheme: str, given: Mapping[str, Any]) -> dict[str, Any]:
    internals = ClientInternals(default_client())
    usable = internals.option_names(scheme, for_a_scope=True)
    options = {name: value for name, value in sort_out(scheme, given).options.items() if name in usable}
    resolved = internals.with_options(scheme, options).plugin_options(f"{scheme}://")
    return for_displaced(scheme, given, internals.option_names(scheme), resolved)


class BaseFileSystem(AbstractFileSystem, metaclass=_Displacing):  # type: ignore[misc]
    """With a `scheme`, a path is a URI less its "scheme://". Without, the path's first segment is the scheme."""

    protocol: ClassVar[Any] = "warm"
    scheme: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        # On the class, since fsspec's caching filesystems look there.
        if scheme := vars(cls).get("scheme"):
            for names, changes in (LIBRARIES[scheme].readers, False), (LIBRARIES[scheme].writers, True):
                for name in names.split():
                    setattr(cls, name, passed_on(name, changes=changes))
                    if not name.startswith("_") and name != "set_session":
                        setattr(cls, f"_{name}", passed_on(f"_{name}", changes=changes))

    def __init__(self, **storage_options: Any) -> None:
        AbstractFileSystem.__init__(self)  # not that of the async base, which starts fsspec's shared loop
        self._use(default_client(), storage_options)
        self.version_aware = bool(storage_options.get("version_aware"))
        sizes = (storage_options.get(name) for name in ("default_block_size", "block_size", "blocksize"))
        usual = LIBRARIES[self.scheme].block_size if self.scheme else 5 * 2**20
        self.default_block_size = next((size for size in sizes if size and isinstance(size, int)), usual)
        # On an object store mkdir writes nothing, yet DuckDB lists the folder that it has just made.
        # The next put, copy or removal forgets them, and the store alone answers again.
        self._made_folders: deque[str] = deque(maxlen=1024)
        self._known_buckets: deque[str] = deque(maxlen=64)
        if self.scheme and storage_options:
            if self.scheme != "s3":  # s3fs fails on a name that it does not know, while the others may have a use
                self._require_known(self.scheme, self._internals.overrides_for(self.scheme))
            self._location("")  # so that a wrong option is refused now

    def _use(self, client: Client, storage_options: Mapping[str, Any]) -> None:
        self._view = View(client, {**self._default_options(), **storage_options})
        self._displaced = Displaced(self.scheme, storage_options)

    @staticmethod
    def _default_options() -> Mapping[str, Any]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self.storage_options, self._view.base)

    @property
    def _internals(self) -> ClientInternals:
        return self._view.internals()

    @property
    def _client(self) -> Client:
        return self._internals.client

    # Paths

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return cls._stripped(stringify_path(path))

    @classmethod
    @functools.lru_cache(maxsize=256)  # one `fsspec.open` asks five times
    def _stripped(cls, whole: str) -> str:
        path = str(super()._strip_protocol(whole)).lstrip("/")
        if cls.scheme:
            return path
        scheme, slash, rest = path.partition("/")
        if scheme.endswith(":"):  # as in warm://s3://bucket
            scheme, rest = scheme[:-1], rest.removeprefix("/")
        path = scheme + slash + (rest.lstrip("/") if scheme == "file" else rest)
        return path + whole[len(whole.rstrip("/")) :] if is_web(path) else path  # a final slash makes another URL

    @classmethod
    def _get_kwargs_from_urls(cls, path: str) -> dict[str, Any]:
        return {"version_aware": True} if cls.scheme and names_a_version(cls.scheme, path) else {}

    def _uri(self, path: str) -> str:
        path = self._strip_protocol(path)
        if self.scheme:
            return f"{self.scheme}://{path}"
        scheme, _, rest = path.partition("/")
        if len(scheme) < 2:
            raise InvalidArgumentError("a warm:// URL starts with a scheme, as in warm://s3/bucket/key")
        return f"{scheme}://{'/' * (scheme == 'file')}{rest}"

    def _scheme_of(self, path: str) -> str:
        """Never an alias."""
        return self.scheme or self._internals.registry.canonical(self._strip_protocol(path).partition("/")[0].lower())

    def _location(self, path: str) -> Location:
        return self._internals.locate(self._uri(path))

    def _is_literal(self, path: str) -> bool:
        """Whether a "?" in it starts a query, so that it is no pattern."""
        if "?" not in (path := self._strip_protocol(path)):
            return False
        if self.version_aware and split_version(self._scheme_of(path), path)[1]:
            return True
        return not self.scheme and is_web(path)

    def split_path(self, path: str, return_container: bool = False) -> tuple[str, str, str | None]:
        """The bucket, the key with any final slash, and the version. `return_container` does nothing, as in adlfs."""
        call, whole = self._resolve(path), stringify_path(path)
        bucket, key = call.internals.bucket_and_key(call.uri)
        return bucket, key and key + whole[len(whole.rstrip("/")) :], call.options.get("version_id")

    # Arguments

    def _resolve(self, path: str, arguments: Mapping[str, Any] = _NO_OPTIONS, **defaults: Any) -> Call:
        """CannotHonourError for an argument that warmfs would pass over. `defaults` fill unset options."""
        uri, internals = self._uri(path), self._internals
        if not (arguments or defaults or self.version_aware):
            return Call(uri, internals)
        scheme = self._scheme_of(path)
        translation = sort_out(scheme, arguments)
        options = translation.options
        try:
            if translation.unhonoured:
                raise cannot_honour(translation.unhonoured)
            self._require_known(scheme, options)
        except CannotHonourError as error:
            if arguments.keys() & {"if_version", "upload_headers"}:  # the displaced class would pass over these
                raise InvalidArgumentError(str(error)) from None
            raise
        if self.version_aware:
            uri, version_id = split_version(scheme, uri)
            if version_id and options.setdefault("version_id", version_id) != version_id:
                raise InvalidArgumentError("the path and the argument 'version_id' name different versions")
        if defaults:
            resolved = internals.with_options(scheme, options).plugin_options(uri)
            headers = [name.lower().replace("-", "_") for name in getattr(resolved, "upload_headers", None) or ()]
            unset = (name for name in defaults if getattr(resolved, name, True) is None and name not in headers)
            options |= {name: defaults[name] for name in unset}
        if arguments.get("refresh") or arguments.get("invalidate_cache"):
            self.invalidate_cache(path)
        return Call(uri, internals.with_options(scheme, options), options, translation.exclusive)

    def _require_known(self, scheme: str, options: Mapping[str, Any]) -> None:
        known = self._internals.option_names(scheme) if options else ()
        if unknown := [repr(name) for name in options if fold_name(name) not in known]:
            raise cannot_honour(unknown)

    def invalidate_cache(self, path: str | None = None) -> None:
        """Forgets stat results only. Blocks carry their version, and libraries call this freely."""
        self._internals.forget_stats(self._location(path).path if path and self._strip_protocol(path) else "")

    # What is left to the displaced class

    def _pass_on(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], *, changes: bool) -> Any:
        path = kwargs.get("Bucket") or kwargs.get("path") or next(iter(args), "")
        uri = self._uri(path) if self.scheme and isinstance(path, str) else f"{self.scheme}://"
        is_coroutine = inspect.iscoroutinefunction(getattr(displaced_class(self.scheme), name, None))
        theirs = self._displaced.filesystem(self._internals, repr(name), uri, for_this_loop=is_coroutine)
        afterwards = self._forget_all if changes else lambda: None
        if is_coroutine:
            return then(getattr(theirs, name)(*args, **kwargs), afterwards)
        try:
            return getattr(theirs, name)(*args, **kwargs)
        finally:
            afterwards()

    def _forget_all(self) -> None:
        """A call that was passed on may have changed any file."""
        self._known_buckets.clear()
        self._made_folders.clear()
        self._internals.forget_stats("")

    def __setattr__(self, name: str, value: object) -> None:
        if self.scheme and name in LIBRARIES[self.scheme].attributes.split():
            raise AttributeError(f"warmfs would not heed a new value of {name!r}; give it when the filesystem is made")
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if self.scheme and name not in _PROBED and "_displaced" in vars(self):
            kind = None if name.startswith("_") else displaced_class(self.scheme)
            if inspect.isfunction(getattr(kind, name, None)):  # of a later release of that library
                return passed_on(name, changes=True).__get__(self)
            if name in LIBRARIES[self.scheme].attributes.split() or hasattr(kind, name):
                with contextlib.suppress(UnsupportedError):
                    return getattr(self._displaced.filesystem(self._internals, name, f"{self.scheme}://"), name)
        raise AttributeError(f"warmfs's {type(self).__name__} has no attribute {name!r}")


def _unpickle(kind: type[BaseFileSystem], storage_options: dict[str, Any], client: Client) -> Any:
    if client is default_client():
        return kind(**storage_options)
    filesystem = kind(**storage_options, skip_instance_cache=True)  # the cached one is this process's own
    filesystem._use(client, storage_options)
    return filesystem
