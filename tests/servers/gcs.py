"""GCS on loopback: the emulator, and a strict fake for what it ignores (preconditions, pages, limits and faults)."""

import gzip
import itertools
import json
import re
import sys
import threading
import urllib.request
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote

import pytest

from tests.servers.process import free_port, running

QUANTUM = 256 * 1024


class Emulator:
    def __init__(self, url):
        self.url = url
        self.options = {"endpoint_url": url, "token": "dummy"}

    def _post(self, target, body, kind):
        urllib.request.urlopen(urllib.request.Request(self.url + target, body, {"Content-Type": kind})).close()

    def new_bucket(self):
        name = f"b{uuid.uuid4().hex}"
        self._post("/storage/v1/b?project=test", json.dumps({"name": name}).encode(), "application/json")
        return name

    def put(self, bucket, key, data):
        body = b"--edge\r\n\r\n{}\r\n--edge\r\nContent-Type: application/octet-stream\r\n\r\n%b\r\n--edge--" % data
        target = f"/upload/storage/v1/b/{bucket}/o?uploadType=multipart&name={quote(key, safe='')}"
        self._post(target, body, "multipart/related; boundary=edge")


@pytest.fixture(scope="session")
def gcs_emulator():
    port = free_port()
    start = ["start", "-H", "127.0.0.1", "--port", port, "--in-memory"]
    with running([sys.executable, "-m", "gcp_storage_emulator", *start], port):
        yield Emulator(f"http://127.0.0.1:{port}")


@dataclass
class Call:
    op: str
    key: str
    query: dict
    headers: dict
    body: bytes


def answer(value, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


def refusal(status, message="refused"):
    return answer({"error": {"code": status, "message": message}}, status)


class StrictGcs:
    """One bucket, "b". A fault is given the call and the function that serves it; after None, no reply comes."""

    def __init__(self):
        self.objects, self.sessions, self.calls, self.faults = {}, {}, [], {}
        self.history = {}  # by key and generation, as with object versioning
        self.page_size, self.keep_at_most, self.rewrite_calls = 1000, None, 1
        self.tokens_issued, self.revoked = 0, set()
        self.otherwise = lambda call, serve: serve()  # for the calls that have no fault queued
        self._generations = itertools.count(1)

    def put(self, key, data, /, **fields):
        own = {"name": key, "size": str(len(data)), "generation": str(next(self._generations))}
        self.objects[key] = self.history[key, own["generation"]] = (
            data,
            {**fields, **own, "updated": "2024-01-02T03:04:05.678Z"},
        )
        return self.objects[key][1]

    def data(self):
        return {key: data for key, (data, _) in self.objects.items()}

    def seen(self, op):
        return [call for call in self.calls if call.op == op]

    def next(self, op, *faults):
        self.faults.setdefault(op, []).extend(faults)

    def handle(self, method, target, headers, body):
        path, _, text = target.partition("?")
        query = dict(parse_qsl(text))
        if path in ("/token", "/batch/storage/v1"):
            op, key = path.split("/")[1], ""
        elif match := re.fullmatch(
            r"(/download|/upload)?/storage/v1/b/b/o(?:/([^/]+))?(/rewriteTo/b/b/o/[^/]+)?", path
        ):
            key = unquote(match[2] or "")
            if "upload_id" in query:
                op = {"PUT": "chunk", "DELETE": "cancel"}[method]
            elif match[1]:
                op = query.get("uploadType") or query["alt"]
            elif match[3]:
                op, query["to"] = "rewrite", unquote(path.rpartition("/")[2])
            else:
                op = "delete" if method == "DELETE" else "get" if key else "list"
        else:
            return refusal(404, "The specified bucket does not exist.")
        call = Call(op, key, query, headers, body)
        self.calls.append(call)
        if headers.get("authorization") in self.revoked:
            return refusal(401, f"Invalid Credentials: {headers['authorization']}")
        if self.faults.get(op):
            return self.faults[op].pop(0)(call, lambda: self._serve(call))
        return self.otherwise(call, lambda: self._serve(call))

    def _serve(self, call):
        if call.key and not self._object(call):
            return refusal(404, f"No such object: b/{call.key}")
        if call.key and not self._holds(call.key, call.query):
            return refusal(412)
        return getattr(self, "_" + call.op)(call)

    def _object(self, call):
        generation = call.query.get("generation")
        return self.history.get((call.key, generation)) if generation else self.objects.get(call.key)

    def _holds(self, key, query):
        wanted = query.get("ifGenerationMatch") or query.get("ifSourceGenerationMatch")
        return wanted in (None, self.objects[key][1]["generation"] if key in self.objects else "0")

    def _token(self, call):
        self.tokens_issued += 1
        return answer({"access_token": f"issued-{self.tokens_issued}", "expires_in": 3600})

    def _get(self, call):
        return answer(self._object(call)[1])

    def _delete(self, call):
        del self.objects[call.key]
        return 204, {}, b""

    def _media(self, call):
        data, resource = self._object(call)
        coding = resource.get("contentEncoding", "identity")
        headers = {"x-goog-generation": resource["generation"], "x-goog-stored-content-encoding": coding}
        if coding == "gzip":
            if "gzip" not in call.headers["accept-encoding"]:
                return 200, headers, gzip.decompress(data)
            headers["Content-Encoding"] = "gzip"
        first, last = call.headers["range"].removeprefix("bytes=").split("-")
        start, stop = (int(first), int(last) + 1) if first else (max(len(data) - int(last), 0), len(data))
        if start >= len(data):
            return 416, {}, b"Request range not satisfiable"
        headers["Content-Range"] = f"bytes {start}-{min(stop, len(data)) - 1}/{len(data)}"
        return 206, headers, data[start:stop]

    def _list(self, call):
        prefix, found = call.query.get("prefix", ""), {}
        if call.query.get("versions") == "true":
            items = [resource for (key, _), (_, resource) in self.history.items() if key.startswith(prefix)]
            start = int(call.query.get("pageToken", 0))
            items, stop = sorted(items, key=lambda each: each["name"]), start + self.page_size
            more = {"nextPageToken": str(stop)} if stop < len(items) else {}
            return answer({"kind": "storage#objects", "items": items[start:stop], **more})
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            head, slash, _ = key[len(prefix) :].partition("/")
            if slash and call.query.get("delimiter"):
                found[prefix + head + slash] = None
            else:
                found[key] = self.objects[key][1]
        names = [name for name in found if name > call.query.get("pageToken", "")]
        page = names[: min(self.page_size, int(call.query["maxResults"]))]
        members = {
            "items": [found[name] for name in page if found[name]],
            "prefixes": [name for name in page if not found[name]],
            "nextPageToken": len(page) < len(names) and page[-1],
        }
        return answer({"kind": "storage#objects", **{name: value for name, value in members.items() if value}})

    def _make(self, resource, query, data):
        if key := query.get("kmsKeyName"):
            if "cryptoKeyVersions" in key:
                return refusal(400, "Bad Cloud KMS crypto key")
            resource = {**resource, "kmsKeyName": f"{key}/cryptoKeyVersions/1"}
        return (
            answer(self.put(resource["name"], data, **resource))
            if self._holds(resource["name"], query)
            else refusal(412)
        )

    def _multipart(self, call):
        edge = b"\r\n--" + call.headers["content-type"].partition("boundary=")[2].encode()
        resource, data = (part.partition(b"\r\n\r\n")[2] for part in call.body.split(edge)[:2])
        return self._make(json.loads(resource), call.query, data)

    def _resumable(self, call):
        session = f"session-{uuid.uuid4().hex}"
        self.sessions[session] = {"resource": json.loads(call.body), "query": call.query, "data": b""}
        return 200, {"Location": f"{self.url}/upload/storage/v1/b/b/o?uploadType=resumable&upload_id={session}"}, b""

    def _chunk(self, call):
        if not (session := self.sessions.get(call.query["upload_id"])):
            return refusal(404)
        start, total = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", call.headers["content-range"]).groups()
        if start:
            if int(start) != len(session["data"]) or (total == "*" and len(call.body) % QUANTUM):
                return refusal(400, "the chunk is misplaced, or no multiple of 256 KiB")
            session["data"] += call.body[: self.keep_at_most]
        if total == str(size := len(session["data"])):
            return self._make(**self.sessions.pop(call.query["upload_id"]))
        return 308, {"Range": f"bytes=0-{size - 1}"} if size else {}, b""

    def _cancel(self, call):
        return refusal(499 if self.sessions.pop(call.query["upload_id"], None) else 404)

    def _rewrite(self, call):
        if (count := int(call.query.get("rewriteToken", 0)) + 1) < self.rewrite_calls:
            return answer({"done": False, "rewriteToken": str(count)})
        made = self.put(call.query["to"], self.objects[call.key][0], **json.loads(call.body))
        return answer({"done": True, "resource": made})

    def _batch(self, call):
        calls = re.findall(r"Content-ID: <(\w+)>\r\n\r\n(\w+) (\S+) HTTP/1.1\r\n", call.body.decode())
        if len(calls) > 100:
            return refusal(400, "too many calls")
        text = ""
        for label, method, target in reversed(calls):  # no order is promised
            status, _, body = self.handle(method, target, call.headers, b"")
            text += f"--edge\r\nContent-Type: application/http\r\nContent-ID: <response-{label}>\r\n\r\n"
            text += f"HTTP/1.1 {status} Status\r\nContent-Length: {len(body)}\r\n\r\n{body.decode()}\r\n"
        return 200, {"Content-Type": "multipart/mixed; boundary=edge"}, f"{text}--edge--\r\n".encode()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        if reply := self.server.store.handle(self.command, self.path, headers, body):
            self.send_response(reply[0])
            for name, value in {**reply[1], "Content-Length": len(reply[2])}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply[2])

    do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture
def strict_gcs():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.store = store = StrictGcs()
        store.url = f"http://127.0.0.1:{server.server_port}"
        store.options = {"endpoint_url": store.url, "token": "dummy", "part_size": QUANTUM}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield store
        server.shutdown()
