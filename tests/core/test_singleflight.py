"""Single flight."""

import threading

from tests.cache.races import TIMEOUT, Gate, start, watch_waiters
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.singleflight import share


def test_the_first_value_stands_however_often_a_flight_is_ended():
    flight = Completion()
    assert not flight.wait(0.001)
    for ending in [{"value": 1}, {"value": 2}, {"error": OSError()}, {}]:
        flight.finish(**ending)
    assert (flight.wait(None), flight.value, flight.error) == (True, 1, None)


def test_the_result_is_kept_while_callers_can_still_join():
    table, kept = {}, []
    assert share(table, "k", lambda: 7, lambda flight, value: kept.append((table["k"] is flight, value))) == 7
    assert (kept, table) == ([(True, 7)], {})


def test_waiters_out_of_patience_do_not_take_turns_after_a_failure(monkeypatch):
    await_waiters, table, gate = watch_waiters(monkeypatch), {"k": (failing := Completion())}, Gate()
    waiters = [start(share, table, "k", gate, None, -1) for _ in range(3)]
    await_waiters(3)
    failing.finish()
    for reply in [gate.next_call() for _ in waiters]:
        reply.set_result(7)
    assert [waiter.result(TIMEOUT) for waiter in waiters] == [7] * 3


def test_ctrl_c_while_leaving_strands_no_waiter_and_leaves_no_old_value(monkeypatch):
    class InterruptedOnce(dict):
        interruptions = iter([KeyboardInterrupt])

        def pop(self, *arguments):
            if first_thread == [threading.get_ident()] and (interruption := next(self.interruptions, None)):
                raise interruption
            return super().pop(*arguments)

    await_waiters, table, gate, first_thread = watch_waiters(monkeypatch), InterruptedOnce(), Gate(), []
    first = start(share, table, "k", lambda: first_thread.append(threading.get_ident()) or gate())
    reply, waiter = gate.next_call(), start(share, table, "k", gate)
    await_waiters(1)
    reply.set_result("old")
    assert isinstance(first.exception(TIMEOUT), KeyboardInterrupt)
    assert waiter.result(TIMEOUT) == "old"
    assert share(table, "k", lambda: "new") == "new"
