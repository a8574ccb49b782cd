"""A loop that is never idle still lets the pool's threads run."""

import asyncio

import pytest

from tests.servers.fake_store import Gate
from warmfs._loop import gil
from warmfs.core.sync.completion import Event


@pytest.mark.parametrize(("cpu_seconds", "pauses"), [(0.95, 1), (0.3, 0)])
def test_only_a_busy_loop_pauses(monkeypatch, cpu_seconds, pauses):
    waits, time = [], {"wall": 0, "cpu": 0}
    monkeypatch.setattr(gil, "Event", type("Noting", (Event,), {"wait_plainly": staticmethod(waits.append)}))
    sharer = gil.GilSharer(lambda: time["wall"], lambda: time["cpu"])
    time.update(wall=1, cpu=cpu_seconds)
    assert sharer.pause_if_busy() == (gil.PAUSE_EVERY if pauses else gil.LOOK_EVERY)
    time.update(wall=2)
    assert (sharer.pause_if_busy(), len(waits)) == (gil.LOOK_EVERY, pauses)


async def test_the_loop_is_looked_at_again_and_again_during_each_wait(aio, store, monkeypatch):
    looks = asyncio.Semaphore(0)
    monkeypatch.setattr(gil.GilSharer, "pause_if_busy", lambda _: looks.release() or 0)
    monkeypatch.setattr(gil, "LOOK_EVERY", 0)
    for name in "fg":
        store.before_read = gate = Gate()
        reading = asyncio.create_task(aio.read(store.put(name, b"data")))
        await asyncio.to_thread(gate.wait_for)
        looks = asyncio.Semaphore(0)
        for _ in range(3):
            await looks.acquire()
        gate.open()
        assert await reading == b"data"
