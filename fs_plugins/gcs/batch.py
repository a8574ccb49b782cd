"""Deleting many GCS objects in one request, whose reply holds an answer for each."""

import email
import re
import uuid
from collections.abc import Iterator, Sequence

from warmfs.core.errors import NotFoundError, UnavailableError
from warmfs.fs_plugins.gcs.requests import MAX_REPLY, Name, Requests, error_of
from warmfs.registry.plugin import FileSystem

BATCH_SIZE = 100  # the store's limit
_ANSWER = re.compile(r"HTTP/1\.[01] ([0-9]{3})")
_CONTENT_ID = re.compile(r"<?response-([0-9]{1,3})>?")


def delete_batch(plugin: FileSystem, requests: Requests, paths: Sequence[str]) -> Iterator[tuple[str, Exception]]:
    """Yields `(path, error)` for each object that stays. Only those that met a passing fault are sent again."""
    left, failed = list(paths), dict[str, Exception]()

    def attempt() -> None:
        answers, again = _send(requests, left), dict[str, Exception]()
        for number, path in enumerate(left):
            error = answers.get(number, UnavailableError("the store's reply to a batch left this object out"))
            if isinstance(error, UnavailableError):
                again[path] = error
            elif error and not isinstance(error, NotFoundError):
                failed[path] = error
        stuck = len(again) == len(left)
        left[:] = again
        if stuck:
            raise again[left[0]]

    try:
        while left:
            plugin.retry(attempt)
    except OSError as error:
        failed |= dict.fromkeys(left, error)
    yield from failed.items()


def _send(requests: Requests, paths: Sequence[str]) -> dict[int, Exception | None]:
    boundary = uuid.uuid4().hex
    calls = "".join(
        f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <{number}>\r\n\r\n"
        f"DELETE {requests.target('/storage/v1' + Name.of(path).resource)} HTTP/1.1\r\n\r\n\r\n"
        for number, path in enumerate(paths)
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
        if (answer := _ANSWER.match(text.lstrip())) and (label or len(parts) == len(paths)):
            status, body = int(answer[1]), text.partition("\n\n")[2].strip()
            answers[int(label[1]) if label else position] = None if status < 300 else error_of(status, body)
    return answers
