"""Turns fsspec's `storage_options`, as written for warmfs, s3fs, gcsfs or adlfs, into warmfs options."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

from warmfs.core.errors import InvalidArgumentError
from warmfs.registry.options.values import FrozenMapping

# These only tune another library's speed or caching, or mean nothing to a synchronous filesystem.
_IGNORED = frozenset(
    """asynchronous autocommit auto_mkdir batch_size block_size blocksize cache_options cache_regions cache_timeout
    cache_type chunksize consistency default_block_size default_cache_type default_fill_cache fill_cache
    fixed_upload_size listings_expiry_time loop max_concurrency max_paths size skip_instance_cache
    use_listings_cache version_aware version_id""".split()  # noqa: SIM905
)
_IGNORED_CONFIG = frozenset(
    """connect_timeout connector_args max_pool_connections parameter_validation read_timeout
    request_checksum_calculation response_checksum_validation retries tcp_keepalive user_agent
    user_agent_extra""".split()  # noqa: SIM905
)
_S3FS_NAMES = {
    "anon": "anonymous",
    "key": "access_key_id",
    "username": "access_key_id",
    "secret": "secret_access_key",
    "password": "secret_access_key",
    "token": "session_token",
    **{name: name for name in ("endpoint_url", "profile", "requester_pays")},
}
_S3_CLIENT_NAMES = {
    "endpoint_url": "endpoint_url",
    "region_name": "region",
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
}
_S3_HEADERS = {
    "ACL": "x-amz-acl",
    "acl": "x-amz-acl",
    "BucketKeyEnabled": "x-amz-server-side-encryption-bucket-key-enabled",
    "CacheControl": "cache-control",
    "ContentDisposition": "content-disposition",
    "ContentEncoding": "content-encoding",
    "ContentLanguage": "content-language",
    "SSECustomerAlgorithm": "x-amz-server-side-encryption-customer-algorithm",
    "SSEKMSEncryptionContext": "x-amz-server-side-encryption-context",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "StorageClass": "x-amz-storage-class",
    "Tagging": "x-amz-tagging",
}
_S3FS_ONLY = {*_S3FS_NAMES, "client_kwargs", "config_kwargs", "s3_additional_kwargs", "use_ssl"}


def translate(scheme: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Names that no library claims pass through, to be checked as warmfs's own."""
    refuse_versions(given)
    options = {name: value for name, value in given.items() if name not in _IGNORED}
    if scheme == "s3":
        options = _from_s3fs(options)
    elif scheme == "gs":
        options = _from_gcsfs(options)
    elif scheme == "az" and (anonymous := options.pop("anon", None)) is not None:
        options["anonymous"] = anonymous
    elif scheme in ("file", "memory"):  # the other end of a copy
        options = {name: value for name, value in options.items() if name not in _S3FS_ONLY}
    return {name: FrozenMapping(value) if isinstance(value, Mapping) else value for name, value in options.items()}


def refuse_versions(arguments: Mapping[str, Any]) -> None:
    """Passing over the argument would give the newest version in place of the one asked for."""
    for name in ("version_aware", "version_id", "generation"):
        if arguments.get(name):
            raise _refusal(repr(name))


def _refusal(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"warmfs cannot honour the storage option {name} with this value; leave it out")


def _from_s3fs(given: dict[str, Any]) -> dict[str, Any]:
    client, config, extra = (given.pop(f"{part}_kwargs", None) or {} for part in ("client", "config", "s3_additional"))
    options: dict[str, Any] = {}
    for name, value in client.items():
        if name in _S3_CLIENT_NAMES:
            options[_S3_CLIENT_NAMES[name]] = value
        elif name == "verify" and not isinstance(value, bool | None):
            options["ca_bundle"] = value
        elif name != "use_ssl" and not (name == "verify" and value is not False):
            raise _refusal(f"client_kwargs[{name!r}]")
    for name, value in config.items():
        if name == "region_name":
            options.setdefault("region", value)
        elif name == "signature_version" and type(value).__name__ == "UNSIGNED":
            options["anonymous"] = True
        elif name not in _IGNORED_CONFIG and not _is_default_config(name, value):
            raise _refusal(f"config_kwargs[{name!r}]")
    extra = {**extra, **{name: given.pop(name) for name in list(given) if name[:1].isupper() or name == "acl"}}
    options = {name: value for name, value in options.items() if value is not None} | _from_s3_parameters(extra)
    plain = False in (given.pop("use_ssl", True), client.get("use_ssl"))
    for name, value in given.items():
        if name not in _S3FS_NAMES or value is not None:  # to s3fs, None is "not given"
            options[_S3FS_NAMES.get(name, name)] = value
    if plain and str(options.get("endpoint_url")).startswith("https"):
        raise _refusal("'use_ssl'")
    return options


def _is_default_config(name: str, value: object) -> bool:
    if name == "s3":  # custom endpoints are path-style, and AWS takes either
        return value in ({}, {"addressing_style": "path"}, {"addressing_style": "auto"})
    return value is None or (name == "signature_version" and value in ("s3v4", "v4"))


def _from_s3_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    headers = {}
    for name, value in parameters.items():
        if value is None or (name == "acl" and not value):
            continue
        if name in _S3_HEADERS:
            headers[_S3_HEADERS[name]] = str(value).lower() if isinstance(value, bool) else value
        elif name == "Metadata":
            headers |= {f"x-amz-meta-{key}": text for key, text in value.items()}
        elif name == "SSECustomerKey":
            key = value.encode() if isinstance(value, str) else value
            for suffix, data in (("", key), ("-md5", hashlib.md5(key, usedforsecurity=False).digest())):
                headers[f"x-amz-server-side-encryption-customer-key{suffix}"] = base64.b64encode(data).decode()
        elif name == "ContentType":
            options["content_type"] = value
        elif name == "RequestPayer":
            options["requester_pays"] = True
        else:
            raise _refusal(f"s3_additional_kwargs[{name!r}]")
    return {**options, "upload_headers": headers} if headers else options


def _from_gcsfs(options: dict[str, Any]) -> dict[str, Any]:
    token, project, pays = options.pop("token", None), options.pop("project", None), options.pop("requester_pays", None)
    if token == "anon":
        options["anonymous"] = True
    elif isinstance(token, str) and token.endswith(".json"):
        options["credentials_file"] = token
    elif isinstance(token, str) and token.startswith("ya29."):
        options["token"] = token
    elif token not in (None, "google_default", "cloud"):
        raise _refusal("'token'")
    if pays:
        if not (payer := pays if isinstance(pays, str) else project):
            raise InvalidArgumentError("the storage option 'requester_pays' needs the name of a project")
        options["user_project"] = payer
    return options
