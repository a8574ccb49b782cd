"""The Azure options, joined with the AZURE_STORAGE_* variables: where an account is, and who is asking."""

import base64
import email.utils
import inspect
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from azure.core.pipeline import PipelineContext, PipelineRequest
from azure.core.pipeline.transport import HttpRequest
from azure.storage.blob import BlobServiceClient

from warmfs.core.errors import InvalidArgumentError
from warmfs.core.process import forking
from warmfs.fs_plugins._transport.cleaning import trimmed
from warmfs.fs_plugins._transport.memo import Memo
from warmfs.fs_plugins.azure.tokens import Principal, Tokens
from warmfs.registry.options import Options, option
from warmfs.registry.options.values import Credential, Size

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{1,62}")
# A token is good for any account, so a URI alone can send it only to Azure's own hosts.
_HOST = re.compile(
    rf"({_NAME.pattern})(?:(\.z[0-9a-f]{{1,2}})?(?:\.privatelink)?\.(?:dfs|blob)\."
    r"(core\.(?:windows\.net|chinacloudapi\.cn|usgovcloudapi\.net)|storage\.azure\.net|fabric\.microsoft\.com))?"
)
_ENDPOINT = re.compile(r"https?://[A-Za-z0-9.:\[\]_-]+(?:/[A-Za-z0-9._~/-]*)?", re.I)


class AzureOptions(Options):
    account_name: str | None = option(
        None, description="The storage account of URIs that name none. The default is AZURE_STORAGE_ACCOUNT_NAME."
    )
    account_key: str | None = option(
        None, description="The account's shared key. The default is AZURE_STORAGE_ACCOUNT_KEY.", secret=True
    )
    sas_token: str | None = option(
        None, description="A shared access signature. The default is AZURE_STORAGE_SAS_TOKEN.", secret=True
    )
    connection_string: str | None = option(
        None, description="Account and credentials in one. The default is AZURE_STORAGE_CONNECTION_STRING.", secret=True
    )
    tenant_id: str | None = option(
        None, description="The tenant of a service principal. The default is AZURE_STORAGE_TENANT_ID."
    )
    client_id: str | None = option(None, description="The principal's id. The default is AZURE_STORAGE_CLIENT_ID.")
    client_secret: str | None = option(
        None, description="The principal's secret. The default is AZURE_STORAGE_CLIENT_SECRET.", secret=True
    )
    credential: Credential = option(None, description="A token credential of azure-identity.", secret=True)
    endpoint_url: str | None = option(
        None, description="The account's Blob endpoint. The default is https://ACCOUNT.blob.core.windows.net."
    )
    anonymous: bool = option(False, description="Looks for no credentials and signs nothing, for public containers.")
    ca_bundle: str | None = option(None, description="A PEM file of the authorities to trust.")
    part_size: Size = option(
        "8MiB",
        description="The size of an upload's blocks, of which a blob may have 50,000.",
        minimum="64KiB",
        maximum="4000MiB",
        per_file=True,
    )
    content_type: str | None = option(None, description="The Content-Type of blobs that are written.", per_file=True)
    metadata: Mapping[str, str] | None = option(
        None,
        description="The user's metadata of blobs that are written, in ASCII. Names go into lower case.",
        per_file=True,
    )
    upload_headers: Mapping[str, str] | None = option(
        None,
        description="More headers for writes, such as x-ms-access-tier or x-ms-encryption-scope.",
        per_file=True,
        secret=True,
    )


class Settings(NamedTuple):
    """Any may be empty. With neither `key` nor `sas`, azure-identity is asked."""

    name: str = ""
    endpoint: str = ""
    key: str = ""
    sas: str = ""

    def __repr__(self) -> str:
        return f"Settings({self.name!r}, {self.endpoint!r})"


class Account:
    """One storage account and the means to authorise its requests. Any thread may call it."""

    def __init__(self, settings: Settings, tokens: Tokens | None) -> None:
        self.name, self.endpoint, self.key = settings.name, settings.endpoint, settings.key
        self._sas, self._tokens, self.uses_tokens = settings.sas, tokens, tokens is not None
        self._signer: Any = None
        if settings.key:
            credential = {"account_name": settings.name, "account_key": settings.key}
            # Forks wait, because the SDK's first client runs a subprocess under a lock.
            with forking.delaying_forks(lambda: BlobServiceClient(self.endpoint, credential)) as client:
                self._signer = client.credential

    def identity(self, timeout: float) -> str:
        return self._tokens.current(timeout) if self._tokens else self.key or self._sas

    def url(self, resource: str, query: Mapping[str, str] | None = None) -> str:
        """It holds the SAS, if there is one."""
        pairs = [f"{name}={quote(value, safe='')}" for name, value in (query or {}).items() if value]
        text = "&".join(filter(None, [*pairs, self._sas]))
        return f"{self.endpoint}/{quote(resource, safe='/$')}" + (f"?{text}" if text else "")

    def authorise(self, method: str, url: str, headers: Mapping[str, str], timeout: float) -> dict[str, str]:
        """`headers`, whose names are in lower case, with the date and the credentials."""
        headers = {**headers, "x-ms-date": email.utils.formatdate(usegmt=True)}
        if self._signer:
            request = HttpRequest(method, url, headers)
            self._signer.on_request(PipelineRequest(request, PipelineContext(None)))
            headers["Authorization"] = request.headers["Authorization"]
        elif self._tokens:
            headers["Authorization"] = f"Bearer {self._tokens.current(timeout)}"
        return headers


class Accounts:
    """Finds the account that a URI means. Making one uses no network."""

    def __init__(self, options: AzureOptions) -> None:
        self.settings = _settings(options)
        self.tokens = Tokens(options.credential, _principal(options))
        self._options = options
        self._known = Memo[str, Account]()

    def find(self, host: str) -> Account:
        """`host` is what follows the @ in a URI, or empty."""
        return self._known.get(host) or self._known.put(host, self._make(host))

    def _make(self, host: str) -> Account:
        settings, options, zone, suffix = self.settings, self._options, None, None
        if host:
            if not (match := _HOST.fullmatch(host.lower())):
                raise InvalidArgumentError(
                    "what follows the @ must be an account, as in container@account.dfs.core.windows.net; for another "
                    "host, leave it out and set the option 'endpoint_url'"
                )
            # No certificate covers a privatelink name. In the private network, the ordinary name leads to it.
            name, zone, suffix = match.groups()
            if settings.name not in ("", name):
                if options.account_key or options.sas_token or options.connection_string or options.endpoint_url:
                    raise InvalidArgumentError(
                        f"the URI names the account {name!r}, but the options are for {settings.name!r}"
                    )
                settings = Settings()  # the variables are for another account
            settings = settings._replace(name=name)
        if not settings.name and (settings.key or not settings.endpoint):
            raise InvalidArgumentError(
                "no storage account is named; set the option 'account_name' or AZURE_STORAGE_ACCOUNT_NAME, or write "
                "abfs://container@account.dfs.core.windows.net/blob"
            )
        endpoint = settings.endpoint or f"https://{settings.name}{zone or ''}.blob.{suffix or 'core.windows.net'}"
        needs_token = not (settings.key or settings.sas or options.anonymous)
        if needs_token and not endpoint.lower().startswith("https:"):
            raise InvalidArgumentError(
                "an http:// endpoint needs the option 'account_key', 'sas_token' or 'anonymous', since Microsoft "
                "Entra tokens go only over https"
            )
        return Account(settings._replace(endpoint=endpoint), self.tokens if needs_token else None)


def _settings(options: AzureOptions) -> Settings:
    """Credentials come from the options or else from the variables, never from both."""
    name, endpoint = trimmed(options.account_name).lower(), trimmed(options.endpoint_url).rstrip("/")
    key, sas, text = map(trimmed, (options.account_key, options.sas_token, options.connection_string))
    if sum(map(bool, (key, sas, text))) > 1:
        raise InvalidArgumentError("set only one of the options 'account_key', 'sas_token' and 'connection_string'")
    signs_in = (options.credential is not None or trimmed(options.client_secret)) and not (key or sas or text)
    ambient = Settings(
        name=_variable("ACCOUNT_NAME", "ACCOUNT").lower(),
        key=_variable("ACCOUNT_KEY", "KEY"),
        sas=_variable("SAS_TOKEN"),
    )
    if text:
        found = _parse_connection_string(text)
        if name and found.name not in ("", name):
            raise InvalidArgumentError("the options 'account_name' and 'connection_string' name different accounts")
    else:
        found = ambient
        if not ((key or sas) and (name or endpoint)) and (text := _variable("CONNECTION_STRING")):
            found = _parse_connection_string(text)
        if name and found.name not in ("", name):
            found = ambient if ambient.name == name else Settings()
        if key or sas:
            found = found._replace(key=key, sas=sas)
    if endpoint and not _ENDPOINT.fullmatch(endpoint):
        raise InvalidArgumentError(
            "the option 'endpoint_url' must be an http:// or https:// URL with no user or query; a signature goes in "
            "'sas_token'"
        )
    name = name or _account_at(endpoint) or found.name
    if name and not _NAME.fullmatch(name):
        raise InvalidArgumentError("a storage account's name has only letters and digits, such as 'myaccount'")
    key, sas = ("", "") if options.anonymous or signs_in else (found.key, "" if found.key else found.sas)
    try:
        base64.b64decode(key, validate=True)
    except ValueError:
        raise InvalidArgumentError("the account key is not Base64; copy all of it, with its final '='") from None
    return Settings(name, endpoint or found.endpoint, key, quote(sas.removeprefix("?"), safe="%&="))


def _principal(options: AzureOptions) -> Principal | None:
    if options.credential is not None:
        if not callable(getattr(options.credential, "get_token", None)):
            raise InvalidArgumentError("the option 'credential' must have a method get_token")
        if inspect.iscoroutinefunction(options.credential.get_token):
            raise InvalidArgumentError("the option 'credential' takes those of azure.identity, not azure.identity.aio")
        return None
    given = [trimmed(getattr(options, name)) for name in Principal._fields]
    found = Principal(*(value or _variable(name.upper()) for value, name in zip(given, Principal._fields, strict=True)))
    if all(found):
        return found
    has_other = options.account_key or options.sas_token or options.connection_string or options.anonymous
    if any(given[1:]) and not has_other:
        missing = Principal._fields[found.index("")]
        raise InvalidArgumentError(f"the service principal is incomplete: the option {missing!r} is not set")
    return None


def _parse_connection_string(text: str) -> Settings:
    fields = (field.partition("=") for field in text.split(";") if field.strip())
    text = ";".join(name.strip() + equals + value.strip() for name, equals, value in fields)
    try:
        with forking.delaying_forks(lambda: BlobServiceClient.from_connection_string(text)) as client:
            endpoint, _, sas = client.url.partition("?")
            key = getattr(client.credential, "account_key", "")
            return Settings((client.account_name or "").lower(), endpoint.rstrip("/"), key, sas)
    except ValueError:
        raise InvalidArgumentError(
            "the connection string is malformed; it looks like AccountName=...;AccountKey=...;EndpointSuffix=..."
        ) from None


def _account_at(endpoint: str) -> str:
    """An emulator has the account in its path, and Azure in its host."""
    try:
        parts = urlsplit(endpoint.lower())
    except ValueError:
        raise InvalidArgumentError("the option 'endpoint_url' has an invalid host") from None
    first, _, rest = (parts.hostname or "").partition(".")
    name = first if ".blob." in f".{rest}" else parts.path.strip("/")
    return name if _NAME.fullmatch(name) else ""


def _variable(*names: str) -> str:
    return next(filter(None, (trimmed(os.environ.get(f"AZURE_STORAGE_{name}")) for name in names)), "")
