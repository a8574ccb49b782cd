"""The class that `install` displaced, which does what warmfs does not."""

import asyncio
import contextlib
import functools
import importlib
import inspect
import os
import warnings
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from warmfs._internals import ClientInternals
from warmfs._storage_options import for_displaced
from warmfs._storage_options.translation import CannotHonourError
from warmfs.core.errors import UnsupportedError
from warmfs.core.process import forking

Method = TypeVar("Method", bound=Callable[..., Any])

_MOST_INSTANCES = 16


class Library(NamedTuple):
    """The names are separated by spaces."""

    package: str
    class_name: str
    positional: str  # the first arguments of its constructor
    readers: str  # the methods that are passed on and change nothing
    writers: str  # those that may change files
    attributes: str  # of an instance
    block_size: int  # `blockcache` refuses a folder that was filled with another


LIBRARIES = {
    "s3": Library(
        "s3fs",
        "S3FileSystem",
        "anon endpoint_url key secret token use_ssl client_kwargs requester_pays",
        """close_session connect get_delegated_s3pars get_s3 get_tags invalidate_region_cache is_bucket_versioned
        list_multipart_uploads object_version_info set_session""",
        "abort_mpu call_s3 chmod clear_multipart_uploads make_bucket_versioned merge put_tags setxattr",
        """anon cache_regions client_kwargs config_kwargs default_cache_type default_fill_cache endpoint_url key kwargs
        max_concurrency req_kw requester_pays s3 secret session token use_ssl _s3""",
        50 * 2**20,
    ),
    "gs": Library(
        "gcsfs",
        "GCSFileSystem",
        "project access token block_size",
        "close_session getxattr invalidate_storage_layout_cache url _set_session",
        "call make_bucket_requester_pays merge setxattrs",
        "buckets consistency credentials default_location project requester_pays session",
        5 * 2**20,
    ),
    "az": Library(
        "adlfs",
        "AzureBlobFileSystem",
        "account_name account_key connection_string credential sas_token",
        "do_connect getxattr",
        "setxattrs",
        """account_key account_name account_url anon client_id client_secret connection_string credential sas_token
        service_client sync_credential tenant_id""",
        50 * 2**20,
    ),
}


def displaced_class(scheme: str | None) -> Any:
    """None under `warm://`, and if the library is not installed."""
    if scheme is None:
        return None
    library = LIBRARIES[scheme]
    with contextlib.suppress(ImportError):
        return getattr(forking.delaying_forks(lambda: importlib.import_module(library.package)), library.class_name)
    return None


def warn_of(error: CannotHonourError, scheme: str, what: str) -> None:
    package = LIBRARIES[scheme].package
    warnings.warn(f"warmfs cannot honour {error.names}, so {package} serves {what}, without the cache", stacklevel=4)


class Displaced:
    """The displaced filesystems of one adapter. They cache no listings, since they do not see its writes."""

    def __init__(self, scheme: str | None, storage_options: Mapping[str, Any]) -> None:
        self._scheme, self._storage_options = scheme, storage_options
        self._instances: dict[object, Any] = {}
        self._warned_of: set[str] = set()

    @property
    def is_installed(self) -> bool:
        return displaced_class(self._scheme) is not None

    def warn_once(self, error: CannotHonourError) -> None:
        if error.names not in self._warned_of:
            self._warned_of.add(error.names)
            warn_of(error, str(self._scheme), "such calls")

    def filesystem(self, internals: ClientInternals, what: str, uri: str, *, for_this_loop: bool = False) -> Any:
        """The one for the store and the credentials of `uri`. UnsupportedError, naming `what`, if there is none."""
        if self._scheme is None or (kind := displaced_class(self._scheme)) is None:
            hint = f"; install {LIBRARIES[self._scheme].package}, and it is passed on" if self._scheme else ""
            raise UnsupportedError(f"warmfs does not offer {what}{hint}")
        resolved, loop = internals.plugin_options(uri), asyncio.get_running_loop() if for_this_loop else None
        host = uri.split("/")[2].partition("@")[2] if self._scheme == "az" else ""
        if (found := self._instances.get(key := (resolved, host, loop, os.getpid()))) is None:
            arguments = for_displaced(
                self._scheme, self._storage_options, internals.option_names(self._scheme), resolved
            )
            arguments |= kind._get_kwargs_from_urls(uri) if host else {}
            arguments |= {"asynchronous": for_this_loop, "use_listings_cache": False, "skip_instance_cache": True}
            arguments.pop("loop", None)
            if len(self._instances) >= _MOST_INSTANCES:
                self._instances.clear()
            found = self._instances.setdefault(key, kind(**arguments))
        return found


def passed_on(name: str, *, changes: bool) -> Callable[..., Any]:
    """A method that only the displaced class has."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._pass_on(name, args, kwargs, changes=changes)

    call.__name__ = call.__qualname__ = name
    return call


def passes_on(*, changes: bool, name: str = "") -> Callable[[Method], Method]:
    """Hands a call to the displaced class if the method raises CannotHonourError."""

    def decorate(method: Method) -> Method:
        parameters = list(inspect.signature(method).parameters.values())[1:]
        required = sum(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)

        @functools.wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return method(self, *args, **kwargs)
            except CannotHonourError as error:
                if not self._displaced.is_installed:
                    raise
                self._displaced.warn_once(error)
            # The libraries agree on the order of the required arguments, and on the names of the others.
            named = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
            first = [named.pop(each.name) for each in parameters[:required]]
            return self._pass_on(name or method.__name__, first, named, changes=changes)

        return cast(Method, call)

    return decorate


async def then(work: Awaitable[Any], afterwards: Callable[[], None]) -> Any:
    try:
        return await work
    finally:
        afterwards()
