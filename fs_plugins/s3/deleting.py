"""Deleting S3 keys, singly and in bulk."""

import functools
import re
from collections.abc import Iterator, Sequence

from warmfs.core.errors import DataLossError, Error, FileChangedError, UnavailableError, UnsupportedError
from warmfs.fs_plugins._objectstore.store import SOURCE_KEPT
from warmfs.fs_plugins.s3 import xml
from warmfs.fs_plugins.s3.headers import content_md5
from warmfs.fs_plugins.s3.requests import Refusal, Requests
from warmfs.registry.plugin import FileSystem

# XML cannot hold most control characters. Parsers rewrite the rest, and some trim spaces: another key would go.
_NOT_FOR_XML = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\ufffe\uffff]|\A\s|\s\Z")


def delete_key(plugin: FileSystem, requests: Requests, bucket: str, key: str, etag: str | None = None) -> None:
    """With `etag`, FileChangedError if the object has another, on a store that checks."""
    if not key:  # the request would delete the bucket
        raise UnsupportedError("warmfs does not remove buckets")

    def attempt() -> None:
        headers = requests.headers.deleting
        answer = requests.call("DELETE", bucket, key, headers={**headers, "if-match": etag} if etag else headers)
        if etag and isinstance(answer, Refusal) and answer.status in (400, 403, 412, 501):
            # Some stores and policies refuse every condition, so see whether the object really changed.
            if (now := requests.describe(bucket, key)) and now.get("etag") != etag:
                raise FileChangedError(SOURCE_KEPT)
            answer = requests.call("DELETE", bucket, key, headers=headers)
        if isinstance(answer, Refusal) and answer.code != "NoSuchKey":
            raise answer.error

    plugin.retry(attempt)


def delete_keys(
    plugin: FileSystem, requests: Requests, bucket: str, keys: Sequence[str]
) -> Iterator[tuple[str, Exception]]:
    """Yields each key that stays, with the reason."""
    singly = [key for key in keys if _NOT_FOR_XML.search(key)]
    pending = [key for key in keys if not _NOT_FOR_XML.search(key)]
    refused: dict[str, Error] = {}
    try:
        while pending:
            plugin.retry(functools.partial(_delete_batch, requests, bucket, pending, refused))
    except UnsupportedError:
        singly += pending
    except OSError as error:
        yield from ((key, error) for key in pending)
    yield from refused.items()
    for key in singly:
        try:
            delete_key(plugin, requests, bucket, key)
        except OSError as error:
            yield key, error


def _delete_batch(requests: Requests, bucket: str, pending: list[str], refused: dict[str, Error]) -> None:
    """Leaves in `pending` the keys that are worth another try, and raises if no key was settled."""
    body = xml.key_list(pending)
    headers = {**requests.headers.deleting, "content-md5": content_md5(body), "content-type": "application/xml"}
    answer = requests.call("POST", bucket, query={"delete": ""}, headers=headers, body=body)
    if isinstance(answer, Refusal):
        if answer.status in (405, 501) or answer.code == "NotImplemented":
            raise UnsupportedError("the store has no bulk delete")
        raise answer.error
    failures = {
        fields.get("Key", ""): requests.error_within(fields)
        for fields in xml.delete_errors(answer.body)
        if fields.get("Code") != "NoSuchKey"
    }
    if failures.keys() - pending:
        raise DataLossError("the store reported a failure to delete a key that it was not asked to delete")
    asked = len(pending)
    pending[:] = [key for key, error in failures.items() if isinstance(error, UnavailableError)]
    refused |= {key: error for key, error in failures.items() if not isinstance(error, UnavailableError)}
    if len(pending) == asked:
        raise failures[pending[0]]
