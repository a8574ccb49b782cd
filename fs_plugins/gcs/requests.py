"""Sending one request to the GCS JSON API, and reading what it answers."""

import dataclasses
import json
from collections.abc import Container, Iterable, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from warmfs.core import errors
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._objectstore.objects import Location
from warmfs.fs_plugins._transport.cleaning import trimmed
from warmfs.fs_plugins._transport.replies import masked, status_error
from warmfs.fs_plugins._transport.sharing import per_account
from warmfs.fs_plugins._transport.transport import Response, Transport
from warmfs.fs_plugins.gcs.account import Account, GcsOptions
from warmfs.registry.retry import Context

Json = dict[str, Any]

JSON_TYPE = {"content-type": "application/json; charset=UTF-8"}
MAX_REPLY = 16 * 2**20  # twice a page of the longest names, fully escaped
_MAX_DETAIL = 400


class Requests:
    """Any thread may call it, from within an attempt."""

    def __init__(self, options: GcsOptions, context: Context) -> None:
        self.account = per_account(context, options, lambda: Account(options))
        self._context = context
        self._transport = Transport(context, ca_bundle=options.ca_bundle)
        project = trimmed(options.user_project)
        self.billing = {"userProject": project} if project else {}

    def target(self, path: str, query: Mapping[str, str] | None = None) -> str:
        """A path with its query, and the project that pays."""
        text = urlencode({**(query or {}), **self.billing}, quote_via=quote)
        return f"{path}?{text}" if text else path

    def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | memoryview | None = None,
        *,
        also: Container[int] = (),
        timeout: float | None = None,
    ) -> Response:
        """A 2xx reply, or one with a status in `also`, which the caller closes. Any other is raised."""
        url, grant, headers = self.account.endpoint + target, self.account.grant(self._context.timeout), headers or {}
        response = self._transport.request(method, url, {**grant.headers, **headers}, body, timeout=timeout)
        if response.status == 401:
            with response:
                refusal = _refusal(response, target, {**grant.headers, **headers})
            if not (newer := self.account.instead_of(grant, self._context.timeout)):
                raise refusal
            grant = newer
            response = self._transport.request(method, url, {**grant.headers, **headers}, body, timeout=timeout)
        if response.status < 300 or response.status in also:
            return response
        with response:
            raise _refusal(response, target, {**grant.headers, **headers})

    def call(
        self, method: str, target: str, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> Json:
        with self.send(method, target, headers, body) as response:
            return read_json(response)

    def close(self) -> None:
        self._transport.close()


def object_path(location: Location) -> str:
    return f"/b/{location.bucket}/o/{quote(location.key, safe='')}"


def read_json(response: Response) -> Json:
    """A success's body. One that holds an error is raised."""
    try:
        found = json.loads(response.read(MAX_REPLY))
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise errors.UnavailableError("the store's reply is not a JSON object; check the option 'endpoint_url'")
    if "error" in found:
        raise errors.UnavailableError(f"the store's reply holds an error, though its status is {response.status}")
    return found


def info_of(resource: Json) -> FileInfo:
    try:
        updated = resource.get("updated")
        mtime = datetime.fromisoformat(updated).timestamp() if updated else None
        return FileInfo(size=int(resource["size"]), version=str(resource["generation"]), mtime=mtime)
    except (KeyError, TypeError, ValueError):
        raise errors.DataLossError("the store described an object without a valid size, generation or time") from None


def version_info_of(resource: Json) -> FileInfo:
    info = info_of(resource)
    return dataclasses.replace(info, version_id=info.version)


def error_of(status: int, text: str, secrets: Iterable[str] = (), headers: Mapping[str, str] = {}) -> errors.Error:
    """The error for a status and its body: JSON, or plain text from a download."""
    try:
        detail, from_store = str(json.loads(text)["error"]["message"]), True
    except (ValueError, KeyError, TypeError, RecursionError):
        detail = "" if text.lstrip().startswith("<") else text.strip()
        from_store = not text or text.startswith(("No such object", "The specified bucket"))
    detail = masked(detail, secrets)
    if "requester pays" in detail.lower():
        return errors.PermissionDeniedError(f"{status_error(status, detail[:_MAX_DETAIL])} (option 'user_project')")
    error = status_error(status, detail[:_MAX_DETAIL], headers)
    if status == 404 and not from_store:
        # A proxy or a web server says 404 too, and knows nothing of the object.
        return errors.Error(f"{error}, but not that the object or bucket is missing; check the option 'endpoint_url'")
    return errors.Error(str(error)) if status == 410 else error  # a session or a token is gone, not the object


def _refusal(response: Response, target: str, headers: Mapping[str, str]) -> errors.Error:
    sessions = parse_qs(urlsplit(target).query).get("upload_id", [])
    token = headers.get("authorization", "").rpartition(" ")[2]
    secrets = [token, headers.get("x-goog-encryption-key", ""), *sessions]
    return error_of(response.status, response.error_text(), secrets, response.headers)
