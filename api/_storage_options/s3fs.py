"""The arguments of s3fs, and the parameters of botocore that it passes along."""

import base64
import email.utils
import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from warmfs._storage_options.translation import Arguments, Translation, without_none
from warmfs.core.errors import InvalidArgumentError

SHARED_NAMES = ("endpoint_url", "profile", "requester_pays")
_NAMES = {
    "anon": "anonymous",
    "key": "access_key_id",
    "username": "access_key_id",
    "secret": "secret_access_key",
    "password": "secret_access_key",
    "token": "session_token",
    **{name: name for name in SHARED_NAMES},
}
OWN_NAMES = {*_NAMES, "client_kwargs", "config_kwargs", "s3_additional_kwargs", "use_ssl"}

_FOR_A_SESSION = ("event_hooks", "include_builtin_handlers", "session", "session_vars")
_CLIENT_NAMES = {
    "endpoint_url": "endpoint_url",
    "region_name": "region",
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
}
_TUNING_CONFIG = frozenset(
    """connect_timeout connector_args max_pool_connections parameter_validation read_timeout
    request_checksum_calculation response_checksum_validation retries tcp_keepalive user_agent user_agent_appid
    user_agent_extra""".split()  # noqa: SIM905
)
_CUSTOMER_KEY = "x-amz-server-side-encryption-customer-key"
_HEADERS = {
    "ACL": "x-amz-acl",
    "BucketKeyEnabled": "x-amz-server-side-encryption-bucket-key-enabled",
    "BypassGovernanceRetention": "x-amz-bypass-governance-retention",
    "CacheControl": "cache-control",
    "ChecksumAlgorithm": "x-amz-checksum-algorithm",
    "ContentDisposition": "content-disposition",
    "ContentEncoding": "content-encoding",
    "ContentLanguage": "content-language",
    "ExpectedBucketOwner": "x-amz-expected-bucket-owner",
    "Expires": "expires",
    "GrantFullControl": "x-amz-grant-full-control",
    "GrantRead": "x-amz-grant-read",
    "GrantReadACP": "x-amz-grant-read-acp",
    "GrantWriteACP": "x-amz-grant-write-acp",
    "MFA": "x-amz-mfa",
    "ObjectLockLegalHoldStatus": "x-amz-object-lock-legal-hold",
    "SSECustomerAlgorithm": "x-amz-server-side-encryption-customer-algorithm",
    "SSECustomerKeyMD5": f"{_CUSTOMER_KEY}-md5",
    "SSEKMSEncryptionContext": "x-amz-server-side-encryption-context",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "StorageClass": "x-amz-storage-class",
    "Tagging": "x-amz-tagging",
    "WebsiteRedirectLocation": "x-amz-website-redirect-location",
}
_CHECKSUMS = ("CRC32", "SHA1", "SHA256")


def translate(given: Arguments) -> Translation:
    result = Translation()
    client, config, extra = (given.pop(f"{part}_kwargs", None) or {} for part in ("client", "config", "s3_additional"))
    for name, value in without_none(config).items():
        _take_config(result, name, value)
    for name, value in without_none(client).items():
        _take_client(result, name, value)
    extra = {**extra, **{name: given.pop(name) for name in list(given) if name[:1].isupper() or name == "acl"}}
    for name, value in without_none(extra).items():
        _take_parameter(result, name, value, extra)
    result.unhonoured += [repr(name) for name in _FOR_A_SESSION if given.pop(name, None) is not None]
    is_plain = False in (given.pop("use_ssl", True), client.get("use_ssl"))
    result.options |= {own: given[name] for name, own in _NAMES.items() if given.get(name) is not None}
    result.take_rest({name: value for name, value in given.items() if name not in _NAMES})
    if is_plain and str(result.options.get("endpoint_url")).startswith("https"):
        result.unhonoured.append("'use_ssl'")
    return result


def _take_client(result: Translation, name: str, value: Any) -> None:
    if name in _CLIENT_NAMES:
        result.options[_CLIENT_NAMES[name]] = value
    elif name == "verify":
        result.options["verify" if isinstance(value, bool) else "ca_bundle"] = value
    elif name != "use_ssl":
        result.unhonoured.append(f"client_kwargs[{name!r}]")


def _take_config(result: Translation, name: str, value: Any) -> None:
    if name == "region_name":
        result.options["region"] = value
    elif name == "signature_version" and type(value).__name__ == "UNSIGNED":
        result.options["anonymous"] = True
    elif name == "s3" and set(value) <= {"addressing_style", "payload_signing_enabled"}:
        if (style := value.get("addressing_style", "auto")) != "auto":
            result.options["addressing_style"] = style
    elif name not in _TUNING_CONFIG and not (name == "signature_version" and value in ("s3v4", "v4")):
        result.unhonoured.append(f"config_kwargs[{name!r}]")


def _take_parameter(result: Translation, name: str, value: Any, others: Mapping[str, Any]) -> None:
    match name:
        case "acl":
            if value:
                result.add_header("x-amz-acl", value)
        case "Expires" if isinstance(value, datetime):
            moment = value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
            result.add_header("expires", email.utils.format_datetime(moment, usegmt=True))
        case _ if name in _HEADERS and (name != "ChecksumAlgorithm" or str(value).upper() in _CHECKSUMS):
            result.add_header(_HEADERS[name], value)
        case "Metadata" if all(str(text).isascii() for text in value.values()):
            for key, text in value.items():
                result.add_header(f"x-amz-meta-{key}", text)
        case "Metadata":
            result.options["metadata"] = value
        case "SSECustomerKey" if "SSECustomerKeyMD5" in others:  # botocore then takes the key to be in base64
            result.add_header(_CUSTOMER_KEY, value)
        case "SSECustomerKey":
            key = value.encode() if isinstance(value, str) else value
            for suffix, data in (("", key), ("-md5", hashlib.md5(key, usedforsecurity=False).digest())):
                result.add_header(_CUSTOMER_KEY + suffix, base64.b64encode(data).decode())
        case "ContentType":
            result.options["content_type"] = value
        case "RequestPayer":
            result.options["requester_pays"] = True
        case "IfMatch":
            result.options["if_version"] = value
        case "IfNoneMatch" if value == "*":
            result.exclusive = True
        case "VersionId":
            result.options["version_id"] = value
        case "MetadataDirective" if value == "REPLACE":
            result.options.setdefault("metadata", {})
        case "MetadataDirective" if value == "COPY" and "Metadata" not in others:
            pass
        case "TaggingDirective" if (value == "REPLACE") == ("Tagging" in others):
            pass
        case _:
            result.unhonoured.append(repr(name))


def with_options(given: Arguments, options: Any) -> Arguments:
    client, config = dict(given.get("client_kwargs", {})), dict(given.get("config_kwargs", {}))
    added = {"endpoint_url": options.endpoint_url, "requester_pays": options.requester_pays or None}
    if not given.keys() & {"key", "username", "session"} and "aws_access_key_id" not in client:
        added |= {"key": options.access_key_id, "secret": options.secret_access_key, "token": options.session_token}
        added |= {"anon": options.anonymous or None, "profile": options.profile}
    if options.region and "region_name" not in config:
        client.setdefault("region_name", options.region)
    if options.ca_bundle or not options.verify:
        client.setdefault("verify", options.verify and options.ca_bundle)
    if options.addressing_style:
        config.setdefault("s3", {"addressing_style": options.addressing_style})
    extra = _parameters(options) | dict(given.get("s3_additional_kwargs", {}))
    given = {name: value for name, value in given.items() if not name[:1].isupper()}  # they are among the options
    nested = {"client_kwargs": client, "config_kwargs": config, "s3_additional_kwargs": extra}
    return without_none(added) | given | {name: value for name, value in nested.items() if value}


def _parameters(options: Any) -> Arguments:
    names, metadata = {header: name for name, header in _HEADERS.items()}, dict(options.metadata or {})
    found = without_none({"ContentType": options.content_type})
    headers = {name.strip().lower(): value for name, value in (options.upload_headers or {}).items()}
    for header, value in headers.items():
        if header.startswith("x-amz-meta-"):
            metadata[header.removeprefix("x-amz-meta-")] = value
        elif header == _CUSTOMER_KEY:
            found |= {"SSECustomerKey": base64.b64decode(value), "SSECustomerAlgorithm": "AES256"}
        elif header not in names:
            raise InvalidArgumentError(f"this needs s3fs, which cannot be given the upload header {header!r}")
        elif header != f"{_CUSTOMER_KEY}-md5":
            found[names[header]] = {"true": True, "false": False}.get(value, value)
    return found | ({"Metadata": metadata} if metadata else {})
