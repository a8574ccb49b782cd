"""Runs tasks: on pool threads as slots come free, or on the thread that waits for them."""

import functools
import time
from collections.abc import Iterator
from typing import Any

from warmfs.cache.task import Task, TaskResult, TaskSteps, Wait
from warmfs.core.sync import threads
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.executor import Executor
from warmfs.core.sync.locks import StalledError
from warmfs.core.sync.once import FirstWins
from warmfs.core.sync.slots import SlotClaim, Slots

_ENDED: Completion[None] = Completion()  # stands for the end of a task's steps


class Scheduler:
    """Any thread may call it, and only `wait` waits. It keeps nothing itself: its queue is that of the slots."""

    runs_in_background = True

    def __init__(self, slots: Slots, executor: Executor = threads.pool) -> None:
        self.slots = slots
        self.executor = executor

    @property
    def width(self) -> int:
        """How many requests one reader may spread its work over."""
        return self.slots.guesses_per_host

    def submit(self, task: Task) -> None:
        exempt = not task.is_guess and self.slots.held_by_caller
        self.slots.request(self._slot_claim(task, task.steps(), exempt))

    def promote(self, task: Task) -> None:
        """Makes a task that a reader has come to need as urgent as the reader's own."""
        exempt = self.slots.held_by_caller
        if (task.is_guess or exempt) and task.slot_claim:
            task.is_guess = False
            self.slots.promote(task.slot_claim, exempt=exempt)

    def wait(self, result: TaskResult[Any]) -> None:
        self.executor.wait(result)
        result.raise_if_stalled()

    def _slot_claim(self, task: Task, steps: TaskSteps[None], exempt: bool) -> SlotClaim:
        """A claim that goes on with the task when it is granted."""
        claim = task.slot_claim = SlotClaim(task.host, is_guess=task.is_guess, exempt=exempt, width=task.width)
        job = functools.partial(self._run, task, steps, claim, FirstWins())
        claim.on_done(functools.partial(self.executor.submit, job))
        return claim

    def _run(self, task: Task, steps: TaskSteps[None], claim: SlotClaim, runner: FirstWins[object]) -> Iterator[None]:
        if runner.offer(me := object()) is not me:
            return
        while (wait := self._step(task, steps)) is None:
            yield
        yield  # in a simulation, the time that the last step took passes here
        if wait is not _ENDED:
            resume = functools.partial(self.slots.request, self._slot_claim(task, steps, claim.exempt))
            if isinstance(wait, Completion):
                wait.on_done(resume)
            else:
                self.executor.call_later(wait, resume)
        self.executor.finishing()
        self.slots.release(claim)

    def _step(self, task: Task, steps: TaskSteps[None]) -> Wait:
        error = None
        try:
            if task.is_needed() and (wait := self.slots.as_holder(next, steps, _ENDED)) is not _ENDED:
                return wait
        except StalledError:
            pass  # its readers read for themselves, or ask again if the stall is over
        except BaseException as failure:
            error = failure
        steps.close()
        task.finish(error)
        return _ENDED


class CallerScheduler(Scheduler):
    """The first thread to wait for one of a task's results runs all of the task, and gets its exception."""

    runs_in_background = False

    @property
    def width(self) -> int:
        return 1

    def __init__(self, slots: Slots | None = None) -> None:
        super().__init__(slots or Slots(1))
        self._limited = slots is not None

    def submit(self, task: Task) -> None:
        pass

    def wait(self, result: TaskResult[Any]) -> None:
        if task := result.task:
            me = object()
            try:
                if task.runner.offer(me) is me:
                    self._run_here(task)
                    task.finish(None)
            except BaseException:
                if task.runner.get() is me:
                    task.finish(None)  # any other waiter asks again
                raise
        result.wait()

    def _run_here(self, task: Task) -> None:
        advance = functools.partial(self._advance, task, task.steps())
        while (wait := self.slots.hold(task.host, None, advance) if self._limited else advance()) is not _ENDED:
            if isinstance(wait, Completion):
                wait.wait()
            else:
                time.sleep(wait)

    def _advance(self, task: Task, steps: TaskSteps[None]) -> float | Completion[Any]:
        while task.is_needed():
            if (wait := next(steps, _ENDED)) is not None:
                return wait
        return _ENDED
