import os
import signal
from contextlib import closing
from functools import partial

import pytest

from harness.core.errors import CallFailedError, InputError
from harness.core.units import seconds_in
from harness.execution.devices import Device
from harness.execution.executor import find_devices
from harness.execution.out_of_memory import ran_out_of_memory
from harness.execution.workers import FinalError, KilledError, OutOfMemoryError, Workers
from harness.training.engines import choose_engine


@pytest.fixture
def call(tmp_path):
    with closing(Workers()) as workers:
        yield lambda function, *arguments: workers.call({}, function, arguments, tmp_path / "log")


def test_a_killed_call_is_made_three_times_and_a_crashed_one_once(call, tmp_path):
    for name, error, times in [("SIGKILL", KilledError, 3), ("SIGSEGV", CallFailedError, 1)]:
        code = f"import signal; open({str(tmp_path / name)!r}, 'a').write('x'); signal.raise_signal(signal.{name})"
        with pytest.raises(error):
            call("builtins:exec", code)
        assert (tmp_path / name).read_text() == "x" * times
    assert "Segmentation fault" in (tmp_path / "log").read_text()


def test_a_worker_that_died_while_idle_is_replaced(call):
    first = call("os:getpid")
    os.kill(first, signal.SIGKILL)
    assert call("os:getpid") != first


def test_devices_are_found_although_a_worker_is_killed(tmp_path):
    class KilledOnce:
        calls = 0

        def run(self, call):
            self.calls += 1
            if self.calls == 1:
                raise KilledError("The worker was killed.")
            return [Device(1, 1)]

    assert find_devices(KilledOnce(), choose_engine("fast", "jax", None), tmp_path / "log") == [Device(1, 1)]


def test_workers_are_replaced_before_leaks_add_up(call):
    assert len({call("os:getpid") for _ in range(250)}) == 3


def test_silence_counts_as_a_hang(call, monkeypatch):
    call("os:getpid")
    monkeypatch.setattr("harness.execution.workers._LONGEST_SILENCE", 0.2)
    with pytest.raises(FinalError, match="set --time-limit"):
        call("time:sleep", 600)


def test_a_full_disk_is_not_the_calls_failure(call):
    with pytest.raises(OSError, match="No space"):
        call("builtins:exec", "open('/dev/full', 'wb', 0).write(b'x')")


def test_a_lack_of_memory_is_seen_wherever_the_call_tells_of_it(call):
    for code in [
        "bytes(2**60)",
        "raise RuntimeError('Graph execution error: ' + 'frame ' * 999 + 'CUDNN_STATUS_ALLOC_' + 'FAILED')",
        "import os; os.write(2, b'terminate called after throwing an instance of std::bad_alloc'); os.abort()",
    ]:
        with pytest.raises(OutOfMemoryError):
            call("builtins:exec", code)
    with pytest.raises(CallFailedError) as later:
        call("builtins:int", "x")
    assert later.type is CallFailedError


def test_each_librarys_words_for_a_lack_of_memory():
    for message in [
        "ResourceExhaustedError: Graph execution error:",
        "JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8589934592 bytes.",
        "Failed copying input tensor in order to run _EagerConst: Dst tensor is not initialized.",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000000000 bytes.",
        "RuntimeError: GET was unable to find an engine to execute this computation",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "INTERNAL: Failed to initialize BLAS support",
        "Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR",
        "FAILED_PRECONDITION: DNN library initialization failed. Look at the errors above for more details.",
    ]:
        assert ran_out_of_memory(message), message
    assert not ran_out_of_memory("CUDNN_STATUS_BAD_PARAM. Unable to register cuBLAS factory. Shapes do not match.")


def test_times_need_a_unit():
    read = partial(seconds_in, option="--max-time")
    assert [read(text) for text in ("90s", "5h30m", "1.5H", " 2 d ", "1h 5min")] == [90, 19800, 5400, 172800, 3900]
    for text in ("90", "", "0s", "-1h", "1:30:00", "1,5h", "5ms", "999d"):
        with pytest.raises(InputError, match="--max-time: give a time"):
            read(text)
