"""What every `Executor` does."""

import os
import threading
from concurrent.futures import CancelledError
from contextlib import closing

import psutil
import pytest

from harness.core.errors import CallFailedError
from harness.execution.executor import LocalExecutor
from harness.execution.workers import Call, FinalError, KilledError, LostError
from harness.training.engines import choose_engine

FUNCTIONS = """
import os, time

def count(up_to, report):
    for number in range(up_to):
        report(number)
    print("counted")
    return os.getpid()

def hang(report):
    report(os.getpid())
    time.sleep(600)
"""
ENGINE = choose_engine("fit", "jax", None, "cpu")


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.slow)])
def executor(request, write, tmp_path, monkeypatch):
    folder = write("code/functions.py", FUNCTIONS).parent
    monkeypatch.syspath_prepend(folder)
    if request.param == "local":
        made = LocalExecutor(ENGINE, tmp_path, time_limit=0.5)
    else:
        monkeypatch.setenv("PYTHONPATH", str(folder))
        cluster = request.getfixturevalue("cluster")
        cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=2 * 10**8)
        from harness.execution.ray_executor import RayExecutor

        made = RayExecutor(cluster.address, ENGINE, tmp_path, time_limit=0.5)
    with closing(made):
        yield made


def test_the_contract(executor, tmp_path):
    """It is one test because a cluster takes seconds to start."""

    def submit(function, *arguments, on_event=None, trials=0):
        return executor.submit(Call(function, arguments, {"GIVEN": "yes"}, tmp_path / "log", trials), on_event)

    [device] = executor.devices()
    assert device.gpu is None
    assert executor.capacity() >= 1
    for check in (returns_and_reports, isolates_failures, outlives_its_agent, cancels_on_close):
        check(submit, executor, tmp_path / "log")


def returns_and_reports(submit, executor, log):
    assert submit("os:getenv", "GIVEN").result() == "yes"
    assert [future.result() for future in [submit("builtins:abs", -n) for n in range(5)]] == [0, 1, 2, 3, 4]
    events = []
    assert submit("functions:count", 3, on_event=lambda *event: events.append(event)).result() != os.getpid()
    assert [number for number, _ in events] == [0, 1, 2]
    assert all(0 < share <= 1 for _, share in events)
    assert log.read_text() == "counted\n"


def isolates_failures(submit, executor, log):
    def refuse(event, share):
        raise LookupError("not wanted")

    for future, error, words in [
        (submit("builtins:int", "x"), CallFailedError, "ValueError: invalid literal"),
        (submit("os:abort"), CallFailedError, "SIGABRT"),
        (submit("signal:raise_signal", 9), KilledError, "was killed"),
        (submit("time:sleep", 600, trials=1), FinalError, "time limit"),
        (submit("functions:count", 100, on_event=refuse), LookupError, "not wanted"),
    ]:
        with pytest.raises(error, match=words):
            future.result()
    assert "Traceback" in log.read_text()
    assert submit("builtins:abs", -7).result() == 7


def outlives_its_agent(submit, executor, log):
    """A cluster's memory monitor kills the workers' parent, and leaves the machine running."""
    if (parent := submit("os:getppid").result()) != os.getpid():
        with pytest.raises(LostError):
            submit("builtins:exec", f"import os, time; os.kill({parent}, 9); time.sleep(600)").result()
        assert submit("os:getppid").result() != parent


def cancels_on_close(submit, executor, log):
    workers, started = [], threading.Event()

    def note(pid, share):
        workers.append(psutil.Process(pid))
        started.set()

    running, queued = submit("functions:hang", on_event=note), submit("os:getpid")
    assert started.wait(200)
    executor.close()
    for cancelled in (running.result, queued.result, lambda: submit("os:getpid")):
        with pytest.raises(CancelledError):
            cancelled()
    assert not psutil.wait_procs(workers, timeout=60)[1] or workers[0].status() == psutil.STATUS_ZOMBIE
