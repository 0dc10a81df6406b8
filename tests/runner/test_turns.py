"""The order of calls on an executor whose calls end when the test says so."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from harness.execution.workers import Call
from harness.runner.turns import Turns


class HeldExecutor:
    def __init__(self):
        self.submitted = SimpleQueue()

    def submit(self, call, on_event=None):
        self.submitted.put((call, future := Future()))
        return future

    def next(self):
        return self.submitted.get(timeout=60)


def train(turns, turn, name, trials, may_begin=None):
    turns.begin(turn)
    assert may_begin is None or may_begin.wait(60)
    turn.expect(trials)
    for number in range(trials):
        turn.submit(Call(name, (), {}, Path(), priority=number), on_event=print)


def test_a_batch_that_is_slow_to_begin_is_not_overtaken_and_keeps_its_place_in_later_rounds():
    turns, may_begin = Turns(executor := HeldExecutor(), capacity=2), threading.Event()
    first, second = turns.add(1, searches=True), turns.add(1, searches=False)
    with ThreadPoolExecutor(2) as threads:
        threads.submit(train, turns, second, "second", 2)
        threads.submit(train, turns, first, "first", 3, may_begin)
        may_begin.set()
    first.submit(Call("first", (), {}, Path(), priority=1000), on_event=print)
    calls = [executor.next()[0] for _ in range(6)]
    assert [call.function for call in calls] == [*["first"] * 3, *["second"] * 2, "first"]
    assert [call.function for call in sorted(calls, key=lambda call: call.priority)] == ["first"] * 4 + ["second"] * 2


def test_long_trials_leave_a_worker_to_a_search_until_it_ends():
    turns = Turns(executor := HeldExecutor(), capacity=2)
    search, grid = turns.add(1, searches=True), turns.add(100, searches=False)
    train(turns, search, "search", 1)
    executor.next()[1].set_result(None)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(train, turns, grid, "grid", 4)
        for _ in range(2):
            call, running = executor.next()
            search.submit(Call("search", (), {}, Path()), on_event=print)
            assert (call.function, executor.next()[0].function) == ("grid", "search")
            running.set_result(None)
        turns.end(search)
    assert [executor.next()[0].function for _ in range(2)] == ["grid"] * 2
