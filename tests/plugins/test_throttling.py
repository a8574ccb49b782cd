"""A host that asks for fewer requests gets fewer, from all readers, and is waited for within `timeout`."""

import email.utils
import threading
import time
from types import SimpleNamespace

import pytest

import warmfs
from tests.servers.faulty import Fault
from tests.servers.s3 import refusal
from warmfs.core.errors import ThrottledError
from warmfs.core.metrics import Recorder
from warmfs.core.source import RetryLater
from warmfs.core.sync.slots import Slots
from warmfs.fs_plugins._transport.replies import status_error
from warmfs.registry.retry import Attempts, Context, Label
from warmfs.registry.throttling import Throttles


class World:
    """Requests on an injected clock. `refusal(now)` gives a host's error, or None to serve."""

    def __init__(self, refusal, timeout=30):
        self.now, self.sent, self.refusal = 0.0, [], refusal
        clock = SimpleNamespace(now=lambda: self.now, random=SimpleNamespace(uniform=max))
        shared = Slots(1), Slots(1), Recorder(), clock, Throttles()
        self.contexts = [Context("s", timeout, 1, *shared) for _ in range(2)]  # as for two sets of options

    def run(self, starts):
        """Takes each request's time and host, and gives the time and error with which each ended."""
        waiting = [(at, number, None) for number, (at, _) in enumerate(starts)]
        ended = {}
        while waiting:
            waiting.sort(key=lambda each: each[:2])
            self.now, number, attempts = waiting.pop(0)
            host = starts[number][1]
            attempts = attempts or Attempts(self.contexts[number % 2], Label("read", "", host))
            try:
                ended[number] = self.now, attempts.once(lambda host=host: self._send(host))
            except RetryLater as retry:
                waiting.append((self.now + retry.seconds, number, attempts))
            except warmfs.UnavailableError as error:
                ended[number] = self.now, error
        return [ended[number] for number in range(len(starts))]

    def _send(self, host):
        if host == "busy":
            self.sent.append(self.now)
            if error := self.refusal(self.now):
                raise error


def told_to_wait(seconds):
    return status_error(429, headers={"retry-after": str(seconds)})


def test_retry_after_holds_back_every_request_to_that_host_and_no_other():
    world = World(lambda now: now < 1 and told_to_wait(10))
    *busy, other = world.run([(n / 10, "busy") for n in range(50)] + [(2, "other")])
    assert [at for at in world.sent if at < 10] == [0]
    assert all(10 <= at < 10.6 and error is None for at, error in busy)
    assert other == (2, None)


def test_ten_seconds_of_slow_down_cost_few_requests_and_no_retries():
    world = World(lambda now: now < 10 and ThrottledError("SlowDown"))
    ended = world.run([(0, "busy")] * 64)
    assert sum(at < 10 for at in world.sent) <= 12
    assert all(at < 14.6 and error is None for at, error in ended)


def test_one_refusal_among_answers_holds_back_no_other_request():
    refusals = iter([ThrottledError("SlowDown")])
    ended = World(lambda now: next(refusals, None)).run([(0, "busy")] * 3)
    assert ended == [(0.05, None), (0, None), (0, None)]


def test_throttling_that_never_ends_gives_up_within_the_timeout():
    ended = World(lambda now: ThrottledError("SlowDown"), timeout=5).run([(0, "busy")] * 20)
    assert all(4.5 < at <= 5.01 and "SlowDown" in str(error) and "'timeout'" in str(error) for at, error in ended)


def test_a_wait_beyond_the_timeout_is_an_error_at_once_and_is_held_against_the_host_only_that_long():
    *early, later = World(lambda now: now < 1 and told_to_wait(86400)).run([(at, "busy") for at in (0, 20, 30)])
    assert ([(at, "86400 s" in str(error)) for at, error in early], later) == ([(0, True), (20, True)], (30, None))


def test_a_rate_limit_slows_every_request_and_fails_none():
    bucket = {"tokens": 5.0, "at": 0.0}

    def refusal(now):
        bucket.update(tokens=min(5, bucket["tokens"] + 20 * (now - bucket["at"])), at=now)
        if bucket["tokens"] < 1:
            return told_to_wait(1)
        bucket["tokens"] -= 1
        return None

    world = World(refusal, timeout=5)
    assert all(error is None for _, error in world.run([(0, "busy")] * 200))
    assert len(world.sent) < 230


def test_an_upload_that_is_being_throttled_is_aborted_at_once(make_client, fake_s3):
    refused = threading.Event()

    def answer(request):
        return request.call == "UploadPart" and not refused.set() and refusal(503, "SlowDown", {"Retry-After": "20"})

    fake_s3.answer = answer
    file = make_client(fake_s3.scopes(part_size="5MiB")).open("s3://b/f", "wb")
    file.write(bytes(6 * 2**20))
    assert refused.wait(10)
    file.abort()
    assert (fake_s3.uploads, len(fake_s3.calls("UploadPart"))) == ({}, 1)


@pytest.mark.parametrize(
    ("status", "text", "seconds"),
    [
        (429, " 7 ", 7),
        (503, "0.5", 0.5),
        (503, "Wed, 01 Jan 2020 00:00:09 GMT", 9),
        (429, "soon", None),
        (429, "-1", None),
    ],
)
def test_retry_after_is_seconds_or_a_date_by_the_servers_clock(status, text, seconds):
    error = status_error(status, headers={"retry-after": text, "date": "Wed, 01 Jan 2020 00:00:00 GMT"})
    assert error.retry_after == seconds


def test_http_waits_as_told(make_client, faulty):
    later = email.utils.formatdate(time.time() + 3600, usegmt=True)
    faulty.script(*[Fault(status=503, headers={"Retry-After": "0.01"})] * 3)
    client = make_client(retries=1)
    assert client.read(faulty.put("f", b"data")) == b"data"
    faulty.script(Fault(status=429, headers={"Retry-After": later}))
    with pytest.raises(warmfs.UnavailableError, match="asked for a wait"):
        client.read(faulty.put("g.parquet", b"data"))
    assert len(faulty.requests) == 5


@pytest.mark.parametrize("call", ["read", "stat", "listdir", "write"])
def test_slow_down_uses_up_no_retries_on_s3(make_client, fake_s3, call):
    fake_s3.objects |= {"d": b"data", "d/f": b""}
    fake_s3.answer = lambda request: len(fake_s3.seen) <= 3 and refusal(503, "SlowDown")
    assert getattr(make_client(fake_s3.scopes(retries=1)), call)("s3://b/d", *[b"new"] * (call == "write"))
    assert len(fake_s3.seen) > 3
