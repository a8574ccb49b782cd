"""URLs with a shared access signature for one blob, which the SDK signs."""

from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from azure.storage.blob import BlobSasPermissions, UserDelegationKey, generate_blob_sas

from warmfs.core.errors import UnavailableError, UnsupportedError
from warmfs.fs_plugins._objectstore.objects import Location
from warmfs.fs_plugins._objectstore.primitives import Primitives
from warmfs.fs_plugins._objectstore.xml_replies import parse_xml
from warmfs.fs_plugins.azure.requests import Requests, accepted

_MAX_KEY_REPLY = 2**16
_KEY_FIELDS = {
    "SignedOid": "signed_oid",
    "SignedTid": "signed_tid",
    "SignedStart": "signed_start",
    "SignedExpiry": "signed_expiry",
    "SignedService": "signed_service",
    "SignedVersion": "signed_version",
    "Value": "value",
}


def signed_url(plugin: Primitives, requests: Requests, blob: Location, method: str, seconds: int) -> str:
    account, now = requests.accounts.find(blob.account), datetime.now(UTC)
    expiry, delegated = now + timedelta(seconds=seconds), None
    if not account.key:
        if not account.uses_tokens:  # handing on a SAS would give away all that it allows, for as long as it does
            raise UnsupportedError("a URL can be signed with an account key or a sign-in, not with a SAS or nothing")
        delegated = plugin.retry(lambda: _delegation_key(requests, blob, now, expiry))
    signature = generate_blob_sas(
        account.name,
        blob.bucket,
        blob.key,
        account_key=account.key or None,
        user_delegation_key=delegated,
        permission=BlobSasPermissions(read=method == "GET", create=method == "PUT", write=method == "PUT"),
        expiry=expiry,
    )
    return f"{account.endpoint}/{quote(f'{blob.bucket}/{blob.key}', safe='/$')}?{signature}"


def _delegation_key(requests: Requests, blob: Location, start: datetime, expiry: datetime) -> UserDelegationKey:
    times = f"<Start>{start:%Y-%m-%dT%H:%M:%SZ}</Start><Expiry>{expiry:%Y-%m-%dT%H:%M:%SZ}</Expiry>"
    body = f'<?xml version="1.0" encoding="utf-8"?><KeyInfo>{times}</KeyInfo>'.encode()
    query, service = {"restype": "service", "comp": "userdelegationkey"}, Location("", "", blob.account)
    with accepted(requests.send("POST", service, query, {"content-type": "application/xml"}, body)) as response:
        root = parse_xml(response.read(_MAX_KEY_REPLY), "delegation key")
    key = UserDelegationKey()  # type: ignore[no-untyped-call]
    for tag, name in _KEY_FIELDS.items():
        if not (text := root.findtext(tag)):
            raise UnavailableError(f"the store's delegation key has no {tag}")
        setattr(key, name, text)
    return key
