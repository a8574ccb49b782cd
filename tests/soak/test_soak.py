import os
import subprocess
import sys

import pytest

import warmfs
from tests.servers.faulty import Fault
from tests.soak.checker import Bystander, Objects, Violation, Witness, still_growing
from tests.soak.storm import Plan, Storm, is_locked

STEADY, SAME_SIZE = 0, 1  # a file that never changes, and one that changes but keeps its size


def test_every_read_gives_one_version_or_a_documented_error(faulty, tmp_path):
    storm = Storm(Plan(seconds=6), faulty, tmp_path).run()
    assert not storm.failures, "\n".join(storm.failures[:3])
    happened = {name for name, count in storm.counts.items() if count}
    assert happened >= {"right", "cuts", "stalls", "refusals", "replacements", "kills", "reads by forked children"}
    assert happened >= {"disk hits", "flips", "truncations", "deletions", "reads by asyncio", "interrupted by a signal"}


@pytest.mark.slow
def test_so_it_does_over_tls_with_the_endpoint_and_a_troubled_shared_cache(make_faulty, ca_bundle, tmp_path):
    module = pytest.importorskip("tests.soak.shared_cache")
    plan = Plan(seconds=8, workers=2, has_endpoint=True, shared_period=60)
    with module.SharedCache() as shared:
        storm = Storm(plan, make_faulty(tls=True), tmp_path, shared=shared, ca_bundle=ca_bundle).run()
    assert not storm.failures, "\n".join(storm.failures[:3])
    assert set(+storm.counts) >= {"reads by the endpoint", "shared hits", "shared values spoilt"}


def test_a_change_to_a_file_outside_the_cache_is_noticed(tmp_path):
    (bystander := Bystander(tmp_path / "f")).make()
    with pytest.raises(Violation), bystander.held_open():
        os.truncate(bystander.path, 5)


def test_a_run_fails_if_the_store_serves_a_wrong_byte(faulty, tmp_path, monkeypatch):
    put = faulty.put
    monkeypatch.setattr(faulty, "put", lambda name, data: put(name, data.replace(b"ab", b"ba")))
    assert "wrong bytes" in Storm(Plan(seconds=10, workers=1), faulty, tmp_path).run().failures[0]


def test_a_run_fails_if_a_read_hangs(faulty, tmp_path, monkeypatch):
    monkeypatch.setattr(Storm, "misbehave", lambda self, request: Fault(silent=True))
    monkeypatch.setattr(Storm, "release_stalls", lambda self: None)
    monkeypatch.setattr(Storm, "_rage", lambda self: self._workers[0].join(15))
    assert "hung" in Storm(Plan(seconds=0, workers=1, timeout=60, patience=1), faulty, tmp_path).run().failures[0]


@pytest.fixture
def objects():
    return Objects(0, [0, 3])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[100:199],
        lambda data: data[100:201],
        lambda data: data[101:201],
        lambda data: data[100:199] + bytes([data[199] ^ 1]),
        lambda data: b"",
    ],
    ids=["short", "long", "misplaced", "flipped", "empty"],
)
def test_the_witness_refuses_spoilt_bytes(objects, spoil):
    witness, data = Witness(objects, STEADY, fresh=False), objects.content(STEADY, 0)
    witness.saw(100, 100, data[100:200])
    with pytest.raises(Violation):
        witness.saw(100, 100, spoil(data))


def test_the_witness_refuses_two_versions_through_one_handle(objects):
    witness = Witness(objects, SAME_SIZE, fresh=False)
    witness.saw(0, 50, objects.content(SAME_SIZE, 2)[:50])
    with pytest.raises(Violation, match=r"fit versions \[3\] and not \[2\]"):
        witness.saw(50, 50, objects.content(SAME_SIZE, 3)[50:100])


def test_the_witness_refuses_an_old_version_where_freshness_was_promised(objects):
    with pytest.raises(Violation):
        Witness(objects, SAME_SIZE, fresh=True).saw(0, None, objects.content(SAME_SIZE, 2))


@pytest.mark.parametrize(
    "kind", [warmfs.NotFoundError, warmfs.DataLossError, warmfs.Error, warmfs.FileChangedError, warmfs.OutOfRangeError]
)
def test_the_witness_refuses_an_error_that_nothing_caused(objects, kind):
    with pytest.raises(Violation):
        Witness(objects, STEADY, fresh=False).failed(kind("no"), furthest=5)


@pytest.mark.parametrize("leak", ["memory MiB", "threads", "descriptors"])
def test_growth_is_told_from_filling_up(leak):
    level = [dict.fromkeys(("memory MiB", "threads", "descriptors"), 5 * min(step, 8)) for step in range(30)]
    assert not list(still_growing(level))
    [complaint] = still_growing([{**sample, leak: sample[leak] + step} for step, sample in enumerate(level)])
    assert complaint.startswith(leak)


def test_a_held_lock_is_noticed(tmp_path):
    code = "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, fcntl.LOCK_EX, 1, 2**40); print(); input()"
    command = [sys.executable, "-u", "-c", code, tmp_path / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert is_locked(tmp_path / "lock")
        holder.communicate(os.linesep.encode())
    assert not is_locked(tmp_path / "lock")
