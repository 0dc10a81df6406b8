"""Keeps a run's order among the calls that its threads make, so that the most valuable one is the next to start."""

import threading
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from harness.execution.devices import Device
from harness.execution.executor import Executor, OnDeviceEvent
from harness.execution.workers import Call

# More than any batch makes.
_CALLS_A_TURN = 2**32
# A trial is long beside another if it costs this many times as much.
_LONG = 4


class Turns:
    """Hands out turns on an executor, the most valuable first.

    Nothing stops a running call, so ordering the executor's queue is not enough. A batch also waits until the one
    before it has queued its calls, and long trials leave some workers to the searches that are ahead of them.
    """

    def __init__(self, executor: Executor, capacity: int) -> None:
        self.executor, self._capacity = executor, capacity
        self._turns: list[Turn] = []
        self._searching: list[Turn] = []
        self._long_calls, self._changed = 0, threading.Condition()

    def add(self, trial_cost: float, searches: bool) -> "Turn":
        """`searches` says that it makes its calls in rounds, and has none queued between those."""
        turn = Turn(self, len(self._turns), trial_cost, searches)
        self._turns.append(turn)
        return turn

    def begin(self, turn: "Turn") -> None:
        if turn.place:
            self._turns[turn.place - 1].queued.wait()
        with self._changed:
            self._searching += [turn] * turn.searches

    def end(self, turn: "Turn") -> None:
        turn.queued.set()
        with self._changed:
            self._searching = [other for other in self._searching if other is not turn]
            self._changed.notify_all()

    def train(self, turn: "Turn", call: Call, on_event: OnDeviceEvent) -> Future[Any]:
        """Submits the call, once that leaves enough workers. A search would stall if long trials took all of them."""

        def workers_to_leave() -> int:
            ahead = (other for other in self._searching if other.place < turn.place)
            return min(sum(_LONG * other.trial_cost < turn.trial_cost for other in ahead), self._capacity // 2)

        with self._changed:
            self._changed.wait_for(lambda: not (left := workers_to_leave()) or self._long_calls + left < self._capacity)
            self._long_calls += (is_long := bool(workers_to_leave()))
        try:
            future = self.executor.submit(call, on_event)
        except BaseException:
            self._release(is_long)
            raise
        future.add_done_callback(lambda _: self._release(is_long))
        return future

    def _release(self, calls: int) -> None:
        with self._changed:
            self._long_calls -= calls
            self._changed.notify_all()


class Turn:
    """The executor as one batch sees it. Its calls go ahead of those of every later batch."""

    def __init__(self, turns: Turns, place: int, trial_cost: float, searches: bool) -> None:
        self._turns, self.place, self.trial_cost, self.searches = turns, place, trial_cost, searches
        # Set once the next batch may begin.
        self.queued = threading.Event()
        self._trials_to_queue = 0

    def expect(self, trials: int) -> None:
        """Says how many trials it is about to submit."""
        self._trials_to_queue = trials

    def submit(self, call: Call, on_event: OnDeviceEvent = None) -> Future[Any]:
        call = replace(call, priority=self.place * _CALLS_A_TURN + call.priority)
        if on_event is None:  # It only asks about a trial.
            return self._turns.executor.submit(call)
        future = self._turns.train(self, call, on_event)
        self._trials_to_queue -= call.trials
        if self._trials_to_queue <= 0:
            self.queued.set()
        return future

    def devices(self) -> list[Device]:
        return self._turns.executor.devices()

    def capacity(self) -> int:
        return self._turns.executor.capacity()

    def close(self) -> None:
        self._turns.executor.close()
