"""The arguments of gcsfs."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from warmfs._storage_options.translation import Arguments, Translation, require_no_write_settings, without_none
from warmfs.core.errors import InvalidArgumentError

SHARED_NAMES = ("block_size", "endpoint_url", "timeout", "token")
TUNING = frozenset(
    """client_info fast_lro_polling max_mrd_pool_cache_queue_size mrd_pool_cache_size parallel_upload
    parallel_upload_segment_size parallel_upload_threshold""".split()  # noqa: SIM905
)
_HEADERS = {"acl": "x-goog-acl", "kms_key_name": "x-goog-encryption-kms-key-name"}
_FIXED_METADATA = {
    **{name: name.replace("_", "-") for name in ("cache_control", "content_disposition")},
    **{name: name.replace("_", "-") for name in ("content_encoding", "content_language")},
    "custom_time": "x-goog-custom-time",
}


def translate(arguments: Arguments) -> Translation:
    result, given = Translation(), {name: it for name, it in without_none(arguments).items() if name not in TUNING}
    if "token" in given:
        given["anonymous_fallback"] = False
        _take_token(result, given.pop("token"))
    project, pays = given.pop("project", None), given.pop("requester_pays", None)
    if pays:
        if not (payer := pays if isinstance(pays, str) else project or os.environ.get("GCSFS_DEFAULT_PROJECT")):
            result.unhonoured.append("'requester_pays' without the name of a project")
        result.options["user_project"] = payer
    given.pop("default_location", None)  # of new buckets, which gcsfs makes
    if given.pop("access", None) == "read_only" and not result.options.get("anonymous"):
        result.unhonoured.append("'access'")
    if set(given.pop("session_kwargs", ())) - {"trust_env", "timeout"}:
        result.unhonoured.append("'session_kwargs'")
    for name, value in without_none(given.pop("fixed_key_metadata", {})).items():
        if name not in _FIXED_METADATA:
            raise InvalidArgumentError(f"fixed_key_metadata cannot hold {name!r}, only {', '.join(_FIXED_METADATA)}")
        result.add_header(_FIXED_METADATA[name], value)
    for name in _HEADERS.keys() & given.keys():
        result.add_header(_HEADERS[name], given.pop(name))
    if "generation" in given:
        result.options["version_id"] = str(given.pop("generation"))
    if (generation := str(given.pop("if_generation_match", ""))) == "0":
        result.exclusive = True
    elif generation:
        result.options["if_version"] = generation
    return result.take_rest(given)


def _take_token(result: Translation, token: object) -> None:
    token = os.fspath(token) if isinstance(token, os.PathLike) else token
    if not isinstance(token, str):
        result.options["credentials"] = token
    elif token == "anon":
        result.options["anonymous"] = True
    elif token == "cloud":
        result.options["credentials"] = _machines_credentials()
    elif token in ("browser", "cache"):
        result.unhonoured.append("'token'")
    elif token.endswith(".json") or os.path.exists(token):
        result.options["credentials_file"] = token
    elif token != "google_default":
        result.options["token"] = token


@functools.cache
def _machines_credentials() -> object:
    from google.auth import compute_engine

    return compute_engine.Credentials()  # type: ignore[no-untyped-call]


def with_options(given: Arguments, options: Any) -> Arguments:
    require_no_write_settings(options, "gcsfs")
    credentials = dict(options.credentials) if isinstance(options.credentials, Mapping) else options.credentials
    token = "anon" if options.anonymous else credentials or options.credentials_file or options.token
    added = {"token": token, "endpoint_url": options.endpoint_url, "requester_pays": options.user_project}
    return without_none(added) | given
