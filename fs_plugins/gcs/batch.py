"""Deleting many GCS objects in one request, whose reply holds an answer for each."""

import email
import re
import uuid
from collections.abc import Sequence

from warmfs.core.errors import UnavailableError
from warmfs.fs_plugins._objectstore.objects import Location
from warmfs.fs_plugins.gcs.requests import MAX_REPLY, Requests, error_of, object_path

_ANSWER = re.compile(r"HTTP/1\.[01] ([0-9]{3})")
_CONTENT_ID = re.compile(r"<?response-([0-9]{1,3})>?")


def delete_batch(requests: Requests, bucket: Location, keys: Sequence[str]) -> dict[str, Exception]:
    """The error of each key that was not deleted."""
    boundary = uuid.uuid4().hex
    calls = "".join(
        f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <{number}>\r\n\r\n"
        f"DELETE {requests.target('/storage/v1' + object_path(bucket.with_key(key)))} HTTP/1.1\r\n\r\n\r\n"
        for number, key in enumerate(keys)
    )
    headers = {"content-type": f"multipart/mixed; boundary={boundary}"}
    with requests.send("POST", "/batch/storage/v1", headers, f"{calls}--{boundary}--\r\n".encode()) as response:
        head = f"Content-Type: {response.headers.get('content-type', '')}\r\n\r\n"
        message = email.message_from_string(head + response.read(MAX_REPLY).decode(errors="replace"))
    parts = [part for part in message.walk() if part.get_content_type() == "application/http"]
    answers: dict[int, Exception | None] = {}
    for position, part in enumerate(parts):
        text = str(part.get_payload()).replace("\r\n", "\n")
        label = _CONTENT_ID.fullmatch(part.get("content-id", "").strip())
        if (answer := _ANSWER.match(text.lstrip())) and (label or len(parts) == len(keys)):
            status, body = int(answer[1]), text.partition("\n\n")[2].strip()
            answers[int(label[1]) if label else position] = None if status < 300 else error_of(status, body)
    unanswered = UnavailableError("the store's reply to a batch left this object out")
    return {key: error for number, key in enumerate(keys) if (error := answers.get(number, unanswered))}
