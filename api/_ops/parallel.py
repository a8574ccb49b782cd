"""Runs one function over many items, a few at a time."""

import queue
from collections.abc import Callable, Iterable
from typing import TypeVar

from warmfs.core.sync.threads import start_thread

T = TypeVar("T")
R = TypeVar("R")


def map_in_parallel(action: Callable[[T], R], items: Iterable[T], width: int) -> list[R]:
    """The results, in order. After an error no further item is begun, and those under way are waited for.

    Not concurrent.futures, whose threads are joined at exit: a stalled store would then hold the process up.
    """
    todo: queue.SimpleQueue[tuple[int, T] | None] = queue.SimpleQueue()
    done: queue.SimpleQueue[None] = queue.SimpleQueue()
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}
    threads = busy = 0

    def perform(number: int, item: T) -> None:
        try:
            results[number] = action(item)
        except BaseException as error:
            errors[number] = error
        done.put(None)

    def work() -> None:
        while (task := todo.get()) is not None:
            perform(*task)

    try:
        for task in enumerate(items):  # lazily, since they may come from a listing
            if busy == width:
                done.get()
                busy -= 1
            if errors:
                break
            busy += 1
            if threads < busy:
                threads += start_thread(work)
            if threads:
                todo.put(task)
            else:
                perform(*task)
        for _ in range(busy):
            done.get()
    finally:
        for _ in range(threads):
            todo.put(None)
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(results))]
