"""Microsoft Entra tokens, from the user's credential, a service principal or DefaultAzureCredential."""

import time
from typing import Any, NamedTuple

from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError

from warmfs.core.errors import PermissionDeniedError, UnavailableError
from warmfs.core.process import forking, signals
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.singleflight import share
from warmfs.fs_plugins._transport.replies import masked, status_error

_SCOPE = "https://storage.azure.com/.default"
_REFRESH_MARGIN = 120  # seconds; azure-identity renews a token in its last five minutes
_PASSING = (408, 410, 429, 500, 502, 503, 504)  # a managed identity's endpoint says 410 while it is updated


class Principal(NamedTuple):
    tenant_id: str
    client_id: str
    client_secret: str

    def __repr__(self) -> str:
        return f"Principal({self.client_id!r})"


class Tokens:
    """Threads share one refresh. A `credential` stays its owner's, and is never closed."""

    def __init__(self, credential: Any = None, principal: Principal | None = None) -> None:
        self._given, self._principal = credential, principal
        self._made: Any = None
        self._token: AccessToken | None = None
        self._passing_fault: UnavailableError | None = None  # in the refresh that is under way
        self._refreshing: dict[None, Completion[str]] = {}

    def current(self, timeout: float) -> str:
        # Forks wait, because azure-identity imports modules and uses OpenSSL as it goes.
        return self._fresh() or share(
            self._refreshing, None, lambda: forking.delaying_forks(lambda: self._refresh(timeout))
        )

    def close(self) -> None:
        """Another instance may still be using it, so a later refresh starts anew."""
        credential, self._made = self._made, None
        if credential:
            credential.close()

    def _fresh(self) -> str | None:
        token = self._token
        return token.token if token and token.expires_on - time.time() > _REFRESH_MARGIN else None

    def _refresh(self, timeout: float) -> str:
        if fresh := self._fresh():
            return fresh
        self._passing_fault = None
        try:
            token: AccessToken = (self._given or self._made or self._make(timeout)).get_token(_SCOPE)
        except (AzureError, OSError, ValueError) as error:  # a missing token file must not pass for a missing blob
            signals.pass_on(error)
            failure = self._explain(error)
        else:
            self._token = token
            return token.token
        if self._passing_fault:
            self.close()  # it would repeat that answer from its cache
        if self._token and self._token.expires_on > time.time():
            return self._token.token
        raise failure

    def _make(self, timeout: float) -> Any:
        import azure.identity  # slow, and not needed with a key

        # The SDK's own retries would sleep in a connection slot, and hold up forks.
        settings: dict[str, Any] = {"retry_total": 0, "connection_timeout": timeout, "read_timeout": timeout}
        settings["raw_response_hook"] = lambda reply: self._note(reply.http_response)
        made: Any
        if self._principal:
            made = azure.identity.ClientSecretCredential(*self._principal, **settings)
        else:
            made = azure.identity.DefaultAzureCredential(**settings)
        self._made = made
        return made

    def _note(self, response: Any) -> None:
        """The chain of credentials reports every failure alike, so the answers are watched."""
        if response is not None and (status := response.status_code) in _PASSING:
            detail = "no Azure token could be fetched"
            error = status_error(status, detail, {name.lower(): value for name, value in response.headers.items()})
            is_retried = isinstance(error, UnavailableError)
            self._passing_fault = error if is_retried else UnavailableError(str(error))  # type: ignore[assignment]

    def _explain(self, error: Exception) -> OSError:
        self._note(getattr(error, "response", None))
        text = masked(str(error), (self._principal.client_secret,) if self._principal else ())
        if self._passing_fault:
            return self._passing_fault
        unanswered = ServiceRequestError | ServiceResponseError | ConnectionError | TimeoutError
        # A credential that has worked before is worth another try.
        if self._token or isinstance(error, unanswered) or isinstance(error.__cause__, unanswered):
            return UnavailableError(f"no Azure token could be fetched: {text}")
        if self._given or self._principal:
            return PermissionDeniedError(f"the Azure sign-in was refused: {text}")
        return PermissionDeniedError(
            "no Azure credentials were found; sign in, or set the option 'account_key', 'sas_token', "
            f"'connection_string' or 'anonymous': {text}"
        )
