"""The arguments of adlfs."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from warmfs._storage_options.translation import Arguments, Translation, require_no_write_settings, without_none
from warmfs.core.errors import UnavailableError

_LOGINS = ("connection_string", "credential", "account_key", "sas_token", "client_secret")  # adlfs takes the first
SHARED_NAMES = (*_LOGINS, "account_name", "client_id", "tenant_id", "timeout")
_CONTENT = ("content_encoding", "content_language", "content_disposition", "cache_control")
_LONGEST_SIGN_IN = 60  # seconds


@dataclass(frozen=True)
class BlockingCredential:
    """One of azure.identity.aio. It runs on fsspec's loop, as with adlfs, since it stays bound to the first."""

    credential: Any

    def get_token(self, *scopes: str) -> Any:
        from fsspec import FSTimeoutError, asyn

        try:
            return asyn.sync(asyn.get_loop(), self.credential.get_token, *scopes, timeout=_LONGEST_SIGN_IN)
        except FSTimeoutError:
            raise UnavailableError("the Azure credential gave no token in time") from None


def translate(arguments: Arguments) -> Translation:
    result, given = Translation(), without_none(arguments)
    logins = {name: value for name in _LOGINS if (value := given.pop(name, None))}
    if name := next(iter(logins), None):
        result.options |= _credential(logins[name]) if name == "credential" else {name: logins[name]}
    if name == "connection_string":
        given.pop("account_name", None)
    elif host := given.get("account_host"):
        result.options["endpoint_url"] = f"https://{host}"
    given.pop("account_host", None)
    if (anonymous := given.pop("anon", None)) is not None:
        variables = (os.environ.get(f"AZURE_STORAGE_{each.upper()}") for each in _LOGINS)
        result.options["anonymous"] = anonymous and not (logins or any(variables))  # adlfs uses any that it has
    if given.pop("location_mode", "primary") != "primary":
        result.unhonoured.append("'location_mode'")
    result.exclusive = not given.pop("overwrite", True)
    if settings := given.pop("content_settings", None):
        _take_content_settings(result, without_none(settings if isinstance(settings, dict) else vars(settings)))
    return result.take_rest(given)


def _credential(credential: Any) -> Arguments:
    """The SDK takes keys and signatures under this name too."""
    if isinstance(credential, str):
        return {"sas_token" if "sig=" in credential else "account_key": credential}
    if isinstance(credential, Mapping):
        return dict(credential)
    if hasattr(credential, "named_key"):
        return dict(zip(("account_name", "account_key"), credential.named_key, strict=True))
    if hasattr(credential, "signature"):
        return {"sas_token": credential.signature}
    is_async = inspect.iscoroutinefunction(getattr(credential, "get_token", None))
    return {"credential": BlockingCredential(credential) if is_async else credential}


def _take_content_settings(result: Translation, settings: Arguments) -> None:
    for name, value in settings.items():
        if name == "content_type":
            result.options[name] = value
        elif name in _CONTENT:
            result.add_header(name.replace("_", "-"), value)
        else:
            result.unhonoured.append(f"content_settings[{name!r}]")


def with_options(given: Arguments, options: Any) -> Arguments:
    require_no_write_settings(options, "adlfs")
    names = ("account_name", "client_id", "tenant_id", *(() if given.keys() & _LOGINS else _LOGINS))
    arguments = without_none({name: getattr(options, name) for name in names} | {"anon": options.anonymous or None})
    arguments |= given
    if not (endpoint := options.endpoint_url) or arguments.keys() & {"account_host", "connection_string"}:
        return arguments
    if endpoint.lower().startswith("https://") and not (options.account_key or options.sas_token):
        return arguments | {"account_host": endpoint[len("https://") :]}
    name = options.account_name or urlsplit(endpoint).path.strip("/") or urlsplit(endpoint).netloc.partition(".")[0]
    fields = {"BlobEndpoint": endpoint, "AccountName": name, "AccountKey": options.account_key}
    fields = without_none(fields | {"SharedAccessSignature": options.sas_token})
    return arguments | {"connection_string": ";".join(f"{field}={value}" for field, value in fields.items())}
