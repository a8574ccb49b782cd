"""Turns fsspec's `storage_options` and arguments, as written for warmfs, s3fs, gcsfs or adlfs, into warmfs options."""

from collections.abc import Container, Mapping
from typing import Any

from warmfs._storage_options import adlfs, gcsfs, s3fs
from warmfs._storage_options.translation import Arguments, Translation, cannot_honour
from warmfs.registry.options.values import FrozenMapping

# These only tune another library's speed, patience or caching. Those on the last line the adapter honours itself.
TUNING = frozenset(
    """assume_container_exists asynchronous auto_mkdir batch_size batchsize block_size blocksize cache_options
    cache_regions cache_timeout cache_type check_connection chunk_size chunksize concurrency connection_timeout
    consistency default_block_size default_cache default_cache_type default_fill_cache fill_cache fixed_upload_size
    listings_expiry_time local_expiry_check loop max_concurrency max_paths max_prefetch_size read_timeout
    request_session requests_timeout secure_serialize size skip_instance_cache skip_noexist socket_timeout trim
    update_cache use_listings_cache
    autocommit invalidate_cache refresh version_aware""".split()  # noqa: SIM905
)
# With these values, they ask for nothing.
_DEFAULTS = {"delimiter": "/", "expand_path": True, "preserve_etag": False, "return_glob": False, "versions": False}
_FOR_AIOHTTP = ("requote_redirect_url", "trust_env")  # Hugging Face `datasets` gives them to every filesystem
_LIBRARIES = {"s3": s3fs, "gs": gcsfs, "az": adlfs}


def sort_out(scheme: str, given: Mapping[str, Any]) -> Translation:
    """`scheme` is no alias."""
    arguments = {name: value for name, value in given.items() if not _asks_for_nothing(name, value)}
    if isinstance(client := arguments.pop("client_kwargs", None), Mapping):
        client = {name: value for name, value in client.items() if name not in _FOR_AIOHTTP}
        if scheme in ("http", "https") and "headers" in client:
            arguments.setdefault("headers", client.pop("headers"))
    if client:
        arguments["client_kwargs"] = client
    if scheme in _LIBRARIES:
        result: Translation = _LIBRARIES[scheme].translate(arguments)
    else:
        dropped = s3fs.OWN_NAMES if scheme in ("file", "memory") else ()  # they are for the other end of a copy
        result = Translation({name: value for name, value in arguments.items() if name not in dropped})
    result.options = {name: FrozenMapping(it) if isinstance(it, Mapping) else it for name, it in result.options.items()}
    return result


def translate(scheme: str, given: Mapping[str, Any]) -> Arguments:
    """The options of a whole filesystem. CannotHonourError unless they say all that was asked."""
    result = sort_out(scheme, given)
    for_one_file = [repr(name) for name in ("if_version", "version_id") if name in result.options]
    if names := result.unhonoured + for_one_file + ["a condition for a new file"] * result.exclusive:
        raise cannot_honour(names)
    return result.options


def for_displaced(scheme: str, given: Mapping[str, Any], own_names: Container[str], resolved: Any) -> Arguments:
    """The `storage_options` with which the scheme's usual library reaches the same store, as the same user.

    `resolved` are the plugin's options, from `given` and from every other source.
    """
    library = _LIBRARIES[scheme]
    theirs = {name: value for name, value in given.items() if name not in own_names or name in library.SHARED_NAMES}
    arguments: Arguments = library.with_options({name: it for name, it in theirs.items() if it is not None}, resolved)
    return arguments


def _asks_for_nothing(name: str, value: object) -> bool:
    if name in _DEFAULTS:
        return value in (None, _DEFAULTS[name])
    return name in TUNING or (name in ("version_id", "generation") and not value)
