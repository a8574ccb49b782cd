"""The GCS options, joined with Google's variables: where the store is, and who is asking."""

import contextlib
import functools
import json
import math
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC
from pathlib import Path
from typing import Any, NamedTuple

import google.auth
import google.auth.credentials
import google.auth.exceptions
import google.auth.iam
import google.auth.transport.requests
import requests

from warmfs.core.errors import Error, InvalidArgumentError, PermissionDeniedError, UnavailableError, UnsupportedError
from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.singleflight import share
from warmfs.fs_plugins._transport.cleaning import VISIBLE, clean_endpoint, trimmed
from warmfs.registry.options import Options, option
from warmfs.registry.options.values import Credential, Size

GOOGLE = "https://storage.googleapis.com"
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_MAX_KEY_FILE = 2**20
_EARLY = 180.0  # seconds before its expiry at which a token is replaced
_ENDPOINT = "the GCS endpoint (the option 'endpoint_url', or STORAGE_EMULATOR_HOST)"
_OAUTH_ERROR = re.compile(r"\b(?:invalid_(?:grant|client|scope|request|rapt)|unauthorized_client|access_denied)\b")
_auth: Any = google.auth  # which is only partly annotated


class GcsOptions(Options):
    endpoint_url: str | None = option(
        None, description="The URL of the store. The default is STORAGE_EMULATOR_HOST, or Google's."
    )
    credentials_file: str | None = option(
        None, description="A JSON key or credentials file, in place of the application default credentials."
    )
    credentials: Credential = option(
        None, description="A google-auth Credentials object, or the contents of a key file as a mapping.", secret=True
    )
    token: str | None = option(None, description="An OAuth 2.0 access token. It is never refreshed.", secret=True)
    anonymous: bool = option(False, description="Looks for no credentials and sends none, for public buckets.")
    anonymous_fallback: bool = option(
        False, description="Sends no credentials if no application default ones are found, as gcsfs does."
    )
    user_project: str | None = option(None, description="The project that pays for a Requester Pays bucket.")
    ca_bundle: str | None = option(None, description="A PEM file of the authorities to trust.")
    part_size: Size = option(
        "8MiB",
        description="How much of an upload goes in one request: a multiple of 256 KiB.",
        minimum="256KiB",
        maximum="5GiB",
        per_file=True,
    )
    content_type: str | None = option(None, description="The media type of objects that are written.", per_file=True)
    metadata: Mapping[str, str] | None = option(
        None, description="The user's metadata of objects that are written.", per_file=True
    )
    upload_headers: Mapping[str, str] | None = option(
        None,
        description="Headers for uploads and copies, such as x-goog-storage-class or x-goog-encryption-kms-key-name.",
        per_file=True,
        secret=True,
    )


class Grant(NamedTuple):
    """The headers that prove who is asking, and the Unix time until which they are used."""

    headers: Mapping[str, str]
    until: float = math.inf


class Account:
    """Any thread may call it. Credentials are looked for when first needed, with that caller's `timeout`."""

    def __init__(self, options: GcsOptions) -> None:
        self._ca_bundle = os.path.expanduser(options.ca_bundle) if options.ca_bundle else None
        self._file, token = trimmed(options.credentials_file), trimmed(options.token)
        endpoint = trimmed(options.endpoint_url)
        emulator = "" if endpoint else os.environ.get("STORAGE_EMULATOR_HOST", "").strip()
        if emulator:
            endpoint = emulator if "://" in emulator else f"http://{emulator}"
        self.endpoint = clean_endpoint(endpoint or GOOGLE, _ENDPOINT).removesuffix("/storage/v1")
        self._credentials: Any = None
        self._refreshing: dict[None, Completion[Grant]] = {}
        self._grant = Grant({}, -math.inf)
        self._given, self._may_be_anonymous = options.credentials, options.anonymous_fallback
        identity, sources = "", sum(map(bool, (token, self._file, self._given is not None)))
        if options.anonymous or (emulator and not sources):  # as Google's clients treat an emulator
            self._grant = Grant({})
        elif sources > 1:
            raise InvalidArgumentError("set only one of the options 'token', 'credentials' and 'credentials_file'")
        elif self._given is not None:
            identity = _name_of(self._given)
        elif token:
            if not VISIBLE.fullmatch(token):
                raise InvalidArgumentError("the option 'token' holds a space, control or non-ASCII character")
            self._grant, identity = Grant({"authorization": f"Bearer {token}"}), token
        else:
            identity = self._file or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", "")
        # At Google a bucket's name is unique. Elsewhere, tenants may each have a bucket of the same name.
        self.store = (self.endpoint, "" if self.endpoint == GOOGLE else identity)

    def grant(self, timeout: float) -> Grant:
        grant = self._grant
        return grant if time.time() < grant.until else self._renewed(grant, timeout)

    def identity(self, timeout: float) -> object:
        """Each process has a token of its own, so this is whom the token was granted to, where that is known."""
        grant = self.grant(timeout)
        names = [getattr(self._credentials, name, None) for name in ("service_account_email", "refresh_token")]
        limits = [getattr(self._credentials, name, None) for name in ("_subject", "scopes", "_target_scopes")]
        return (names, limits) if any(names) and "default" not in names else dict(grant.headers)

    def signer(self, timeout: float) -> tuple[str, Callable[[bytes], bytes]]:
        """A service account's address, and a function that signs as it: with its key, or else by asking IAM."""
        if self._credentials is None and self._grant.until < math.inf:
            with _credential_errors():
                self._credentials = forking.delaying_forks(self._find_credentials)
        credentials = self._credentials
        has_key = isinstance(credentials, google.auth.credentials.Signing)
        if not has_key and hasattr(credentials, "service_account_email"):
            self.grant(timeout)  # only then does a machine's account know its address
        if not (email := getattr(credentials, "service_account_email", None)):
            raise UnsupportedError("only a service account can sign a URL; name its key file in 'credentials_file'")

        def sign(message: bytes) -> bytes:
            with _credential_errors(), requests.Session() as session:
                if has_key:
                    return bytes(credentials.sign_bytes(message))
                return bytes(_auth.iam.Signer(self._sender(session, timeout), credentials, email).sign(message))

        return email, sign

    def instead_of(self, refused: Grant, timeout: float) -> Grant | None:
        """A newer grant than one that the store refused, if these credentials can be refreshed."""
        return None if self._credentials is None or not refused.headers else self._renewed(refused, timeout)

    def _renewed(self, old: Grant, timeout: float) -> Grant:
        def renew() -> Grant:
            # Forks wait, because google-auth imports modules and uses OpenSSL as it goes.
            return forking.delaying_forks(lambda: self._refresh(timeout)) if self._grant is old else self._grant

        return share(self._refreshing, None, renew)

    def _refresh(self, timeout: float) -> Grant:
        headers: dict[str, str] = {}
        with _credential_errors(), requests.Session() as session:
            self._credentials = credentials = self._credentials or self._find_credentials()
            is_first = self._grant.until == -math.inf  # the user's own may hold a token, and no means to get another
            if not (is_first and getattr(credentials, "valid", False)):
                credentials.refresh(self._sender(session, timeout))
            credentials.apply(headers)
        until = math.inf
        if credentials.expiry:
            expiry = credentials.expiry.replace(tzinfo=UTC).timestamp()
            until = expiry - min(_EARLY, (expiry - time.time()) / 2)
        self._grant = grant = Grant(headers, until)
        return grant

    def _sender(self, session: requests.Session, timeout: float) -> Any:
        verify = {"verify": self._ca_bundle} if self._ca_bundle else {}
        return functools.partial(_auth.transport.requests.Request(session), timeout=timeout, **verify)

    def _find_credentials(self) -> Any:
        if isinstance(self._given, Mapping):
            with contextlib.suppress(ValueError, AttributeError, google.auth.exceptions.DefaultCredentialsError):
                kind = "authorized_user" if "refresh_token" in self._given else "service_account"
                return _auth.load_credentials_from_dict({"type": kind, **self._given}, scopes=_SCOPES)[0]
            raise InvalidArgumentError("the option 'credentials' does not hold a key or credentials from Google")
        if self._given is not None:
            return _auth.credentials.with_scopes_if_required(self._given, _SCOPES)
        if self._file:
            return self._load_file()
        try:
            return _auth.default(scopes=_SCOPES)[0]
        except google.auth.exceptions.DefaultCredentialsError:
            if not self._may_be_anonymous:
                raise
        return _auth.credentials.AnonymousCredentials()

    def _load_file(self) -> Any:
        try:
            with Path(self._file).expanduser().open("rb") as file:
                data = file.read(_MAX_KEY_FILE + 1)
            if len(data) <= _MAX_KEY_FILE:
                return _auth.load_credentials_from_dict(json.loads(data), scopes=_SCOPES)[0]
            cause = f"is larger than the limit of {_MAX_KEY_FILE // 2**20} MiB"
        except OSError as error:
            cause = f"cannot be read: {error.strerror}"
        except (ValueError, AttributeError, RecursionError, google.auth.exceptions.DefaultCredentialsError):
            cause = "is not a JSON credentials file from Google"
        # The name is not shown, since people paste the key itself there.
        raise InvalidArgumentError(f"the file named by the option 'credentials_file' {cause}")


def _name_of(credentials: object) -> str:
    """What tells the option `credentials` from others, in this process at least."""
    if isinstance(credentials, Mapping):
        return ascii(sorted(credentials.items()))
    if not isinstance(credentials, google.auth.credentials.Credentials):
        raise InvalidArgumentError("the option 'credentials' must be a google-auth Credentials object or a mapping")
    email = getattr(credentials, "service_account_email", "default")
    return email if email != "default" else uuid.uuid4().hex


@contextlib.contextmanager
def _credential_errors() -> Iterator[None]:
    """A provider's failure must not pass for a fact about the object, and its text may quote secrets."""
    try:
        yield
    except Error:
        raise
    except google.auth.exceptions.DefaultCredentialsError:
        raise PermissionDeniedError(
            "no usable Google credentials were found; set GOOGLE_APPLICATION_CREDENTIALS or the option "
            "'credentials_file', run `gcloud auth application-default login`, or for a public bucket set the option "
            "'anonymous' to true"
        ) from None
    except (google.auth.exceptions.GoogleAuthError, OSError, ValueError) as error:
        unreachable = google.auth.exceptions.TransportError
        if isinstance(error, unreachable) or isinstance(error.__cause__, unreachable):
            raise UnavailableError("the source of Google credentials did not answer") from None
        kind = UnavailableError if getattr(error, "retryable", False) else PermissionDeniedError
        code = _OAUTH_ERROR.search(str(error))
        raise kind(f"Google credentials could not be refreshed ({code[0] if code else type(error).__name__})") from None
