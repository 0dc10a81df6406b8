"""Calls, and the worker processes that make them. Entry code runs only there, so that a crash costs one trial."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from harness.core.errors import CallFailedError
from harness.core.units import duration
from harness.execution.out_of_memory import ran_out_of_memory

# Of a call whose worker is killed from outside, or whose machine is lost.
ATTEMPTS = 3
# Without a time limit, a call that reports nothing for this long is taken to hang.
_LONGEST_SILENCE = 3600.0
# Compiled programs, and whatever entries leak, pile up in a worker.
_CALLS_PER_PROCESS = 100
_MOST_OUTPUT_BYTES = 2**20
_FROM_OUTSIDE = {signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT}

OnEvent: TypeAlias = Callable[[Any], None] | None


class KilledError(CallFailedError):
    """The worker was killed from outside, most often for lack of memory."""


class OutOfMemoryError(CallFailedError):
    """The call raised or crashed for lack of memory, the machine's or the GPU's."""


class FinalError(CallFailedError):
    """The call ran out of time, or its entry breaks a rule. Another engine would fail in the same way."""


class NoGpuError(CallFailedError):
    """The worker cannot use its GPU. Either other workers have filled it, or it is lost."""


class LostError(Exception):
    """The call's machine has gone, or can no longer work. The call can be made again elsewhere."""


class EvictedError(LostError):
    """The cluster has ended a machine's workers to free its memory."""


class GpuLostError(LostError):
    """Not even a new worker that has the GPU to itself can use it."""


@dataclass(frozen=True)
class Call:
    """A function to run in a worker process, and what it needs."""

    # As `module:function`, so that this process need not import it.
    function: str
    arguments: tuple[Any, ...]
    environment: dict[str, str]
    # What it prints is appended to this file.
    log: Path
    # Its time limit is that of so many trials. With 0 it has none.
    trials: int = 1
    whole_device: bool = False
    # With `whole_device`: first stop the device's idle workers, which hold memory.
    free_memory: bool = False
    # Of the calls that wait for a device, the one with the lowest number starts first.
    priority: int = 0
    # A worker whose backend has no GPU then raises `NoGpuError`, and does not begin.
    needs_gpu: bool = False


class Slot(Protocol):
    """Makes one call at a time: `Workers`, here or on another machine."""

    def run(self, call: Call, on_event: OnEvent = None) -> Any: ...

    def stop(self) -> None: ...

    def close(self) -> None: ...


def run_despite_kills(slot: Slot, call: Call) -> Any:
    """Repeats a call whose worker is killed. A trial's retries are the scheduler's, since it may have a checkpoint."""
    for _ in range(ATTEMPTS - 1):
        with suppress(KilledError):
            return slot.run(call)
    return slot.run(call)


def last_output(log: Path, start: int = 0) -> bytes:
    """The end of a log, from `start` at the earliest."""
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(start, file.seek(0, os.SEEK_END) - _MOST_OUTPUT_BYTES))
        return file.read()
    return b""


class Workers:
    """One process for each environment, started when first needed and again after a crash. Calls take turns."""

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        time_limit: float | None = None,
        calls_per_process: float = _CALLS_PER_PROCESS,
    ) -> None:
        """`environment` overrides that of every call. `time_limit` is in seconds for one trial."""
        self._environment, self._time_limit = dict(environment or {}), time_limit
        self._calls_per_process = calls_per_process
        self._processes: dict[str, _Process] = {}
        self._turn, self._starting, self._closed = threading.Lock(), threading.Lock(), False

    def call(
        self, environment: dict[str, str], function: str, arguments: tuple[Any, ...], log: Path, trials: int = 1
    ) -> Any:
        """Makes a call that needs no executor, such as building an entry, and repeats it if its worker is killed."""
        return run_despite_kills(self, Call(function, arguments, environment, log, trials))

    def run(self, call: Call, on_event: OnEvent = None) -> Any:
        """Makes the call once. With `on_event`, the function gets one more argument, by which it reports events."""
        call.log.parent.mkdir(parents=True, exist_ok=True)
        earlier_output = call.log.stat().st_size if call.log.exists() else 0
        try:
            return self._run(call, on_event)
        except (KilledError, FinalError, NoGpuError):
            raise
        except CallFailedError as failure:
            # The message is too short to tell: TensorFlow gives the cause last, and C++ only prints it.
            output = last_output(call.log, earlier_output).decode(errors="replace")
            raise OutOfMemoryError(*failure.args) if ran_out_of_memory(f"{failure} {output}") else failure from None

    def _run(self, call: Call, on_event: OnEvent) -> Any:
        key = repr(call.environment)
        with self._turn:
            with self._starting:
                if self._closed:
                    raise CancelledError
                if key not in self._processes:
                    self._processes[key] = _Process(call.environment | self._environment)
            process = self._processes[key]
            try:
                outcome, answer = process.ask(call, self._time_limit and self._time_limit * call.trials, on_event)
            except BaseException as error:
                # The worker may still be busy, and its answer would reach the next call.
                self._stop(key)
                if self._closed and isinstance(error, CallFailedError):
                    raise CancelledError from None
                raise
            if process.calls >= self._calls_per_process or outcome == "no gpu":
                self._stop(key)
        if outcome == "returned":
            return answer
        if outcome == "disk full":
            raise answer
        raise {"refused": FinalError, "no gpu": NoGpuError, "raised": CallFailedError}[outcome](answer)

    def stop(self) -> None:
        """Frees the workers' memory. The next call starts a new process."""
        with self._turn:
            for key in list(self._processes):
                self._stop(key)

    def close(self) -> None:
        """Cancels the call that another thread is making, and all later ones."""
        with self._starting:
            self._closed = True
            for process in self._processes.values():
                process.kill()
        self.stop()

    def _stop(self, key: str) -> None:
        with self._starting:
            process = self._processes.pop(key)
        with process.child, process.pipe:
            process.kill()


class _Process:
    def __init__(self, environment: dict[str, str]) -> None:
        self.calls = 0
        self.pipe, child_end = Pipe()
        with child_end:
            # -B: stale bytecode could outlive an edit to an entry, and would litter its folder.
            self.child = subprocess.Popen(
                [sys.executable, "-B", "-P", "-m", "harness.execution.worker_main", str(child_end.fileno())],
                env=os.environ | environment | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
                # Out of reach of Ctrl-C, and in one group with the processes that an entry starts.
                process_group=0,
            )

    def ask(self, call: Call, limit: float | None, on_event: OnEvent) -> tuple[str, Any]:
        self.calls += 1
        started = time.monotonic()
        with suppress(ConnectionError):  # If it has died, the answer says how.
            self.pipe.send((call.function, call.arguments, call.log.absolute(), on_event is not None, call.needs_gpu))
        while (message := self._receive(started, limit))[0] == "event":
            assert on_event
            on_event(message[1])
        return message

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)

    def _receive(self, started: float, limit: float | None) -> tuple[str, Any]:
        deadline = started + limit if limit else time.monotonic() + _LONGEST_SILENCE
        while (left := deadline - time.monotonic()) > 0:
            if self.pipe.poll(min(left, 1)):
                try:
                    return self.pipe.recv()
                except (EOFError, OSError):
                    raise _cause_of_death(self.child.wait()) from None
            # A process that the entry forked keeps the pipe open.
            if (code := self.child.poll()) is not None:
                raise _cause_of_death(code)
        self.child.send_signal(signal.SIGUSR1)  # It logs where it is, and ends.
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(2)
        if limit:
            raise FinalError(f"It passed its time limit of {duration(limit)}.")
        raise FinalError(f"It made no step for {duration(_LONGEST_SILENCE)}. If it needs longer, set --time-limit.")


def _cause_of_death(code: int) -> CallFailedError:
    if -code in _FROM_OUTSIDE:
        return KilledError("The worker was killed, perhaps for lack of memory.")
    return CallFailedError(f"The worker crashed ({signal.Signals(-code).name if code < 0 else f'exit code {code}'}).")
