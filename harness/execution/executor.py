"""The `Executor` protocol, the pool of devices that its implementations fill, and the executor of this machine."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from bisect import insort
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from harness.core.errors import CallFailedError, InputError
from harness.core.units import duration
from harness.execution.devices import Device, this_machine
from harness.execution.driver import listed_gpus, unsupported
from harness.execution.workers import Call, GpuLostError, LostError, NoGpuError, Slot, Workers, run_despite_kills
from harness.training.engines import Engine, Stage, has_nvidia_driver
from harness.training.job import SharedClock

DESCRIBE = "harness.execution.devices:describe"
CONVOLVE = "harness.training.gpu_probe:convolve"
# For a new machine, when all have been lost.
_LONGEST_WAIT = 600.0
_USE_THE_CPU = "To train on the CPU, pass --device cpu (GPU=0 for make)."

# Gets an event, and the share of its device that the call has had so far, from 0 to 1.
OnDeviceEvent: TypeAlias = Callable[[Any, float], None] | None

log = logging.getLogger(__name__)


class Executor(Protocol):
    """Makes calls in worker processes on some devices, which it finds when first used. Threads may share it."""

    def devices(self) -> list[Device]:
        """Those that can take calls now. It waits until there is one."""

    def capacity(self) -> int:
        """How many calls it takes to keep the devices busy."""

    def submit(self, call: Call, on_event: OnDeviceEvent = None) -> Future[Any]:
        """Queues the call. Its future raises `CallFailedError` if it fails, and `LostError` if its machine does.

        With `on_event`, the function gets one more argument, by which it reports events. They arrive in order, in
        another thread, before the future is done. An error in `on_event` ends the call, and its future raises it.
        """

    def close(self) -> None:
        """Ends the workers. Unfinished calls, and later ones, raise `CancelledError`."""


class DeviceWorkers:
    """A device and its slots."""

    def __init__(self, device: Device, stage: Stage, new_slot: Callable[[], Slot], warm: Slot | None = None) -> None:
        """`stage` is the one that jobs begin in, and `warm` a slot that already has a process for it."""
        count = 1 if stage.whole_device else device.workers
        self.device, self.slots = device, [warm or new_slot(), *(new_slot() for _ in range(count - 1))]
        # Last in, first out: calls that come one at a time keep using the worker that is warm.
        self.free = self.slots[::-1]
        self._environment, self._switching, self._clock = stage.environment, threading.Lock(), SharedClock()

    def run(self, slot: Slot, call: Call, on_event: OnDeviceEvent) -> Any:
        """A failure on a GPU is the call's own only if the GPU still computes afterwards."""
        gpu, backend = self.device.gpu, call.environment.get("KERAS_BACKEND")
        # Where only TensorFlow has CUDA, JAX workers get just the entries that need neither.
        if not (gpu and backend and gpu.backend in (backend, "jax")):
            return self._run(slot, call, on_event)
        try:
            return self._run(slot, replace(call, needs_gpu=True), on_event)
        except CallFailedError as failure:
            if not (fault := failure if isinstance(failure, NoGpuError) else _gpu_fault(slot, call)):
                raise
            if call.free_memory:
                raise GpuLostError(f"{gpu} is lost: {fault}") from None
            raise NoGpuError(f"{gpu} cannot be used: {fault}") from None

    def _run(self, slot: Slot, call: Call, on_event: OnDeviceEvent) -> Any:
        with self._switching:
            # Idle workers keep the GPU memory that they once used, and those of another environment need it.
            if call.free_memory or (self.device.gpu and call.environment != self._environment):
                for idle in self.slots:
                    idle.stop()
            self._environment = call.environment
        began, seconds = time.monotonic(), self._clock.join()
        try:
            return slot.run(call, on_event and (lambda event: on_event(event, seconds() / (time.monotonic() - began))))
        finally:
            self._clock.leave()

    def close(self) -> None:
        for slot in self.slots:
            slot.close()


def _gpu_fault(slot: Slot, failed: Call) -> CallFailedError | None:
    """Tries the GPU in the slot's worker, and then in a new one: some CUDA errors spoil a process for good."""
    probe = Call(CONVOLVE, (), failed.environment, failed.log, trials=0, needs_gpu=True)
    for _ in range(2):
        try:
            return run_despite_kills(slot, probe)
        except CallFailedError as failure:
            fault = failure
            slot.stop()
    return fault


class _Submitted(NamedTuple):
    call: Call
    on_event: OnDeviceEvent
    future: Future[Any]


class DevicePool(ABC):
    """An `Executor` over the devices that a subclass adds. They may come and go while calls run."""

    def __init__(self) -> None:
        self._devices: list[DeviceWorkers] = []
        self._queue: list[_Submitted] = []
        self._running, self._closed, self._changed = 0, False, threading.Condition()
        self._started, self._starting = False, threading.Lock()

    @abstractmethod
    def _start(self) -> None:
        """Finds the first devices, and passes each to `_add`."""

    def devices(self) -> list[Device]:
        with self._starting:
            if not (self._started or self._closed):
                self._start()
                self._started = True
        return [workers.device for workers in self._wait_for_a_device()]

    def capacity(self) -> int:
        self.devices()
        return sum(len(workers.slots) for workers in self._devices)

    def submit(self, call: Call, on_event: OnDeviceEvent = None) -> Future[Any]:
        self.devices()
        submitted = _Submitted(call, on_event, Future())
        submitted.future.set_running_or_notify_cancel()  # Only `close` cancels calls.
        with self._changed:
            self._wait_for_a_device()
            insort(self._queue, submitted, key=lambda queued: queued.call.priority)
            self._assign()
        return submitted.future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._fail_queue(CancelledError())
            self._changed.notify_all()
        for workers in self._devices:
            workers.close()
        with self._changed:  # A trial that has just finished may still be on its way to the store.
            self._changed.wait_for(lambda: not self._running)

    def _add(self, workers: DeviceWorkers) -> None:
        with self._changed:
            if not self._closed:
                self._devices = [*self._devices, workers]
                self._assign()
                return
        workers.close()

    def _wait_for_a_device(self) -> list[DeviceWorkers]:
        with self._changed:
            if not self._changed.wait_for(lambda: self._devices or self._closed, _LONGEST_WAIT):
                waited = duration(_LONGEST_WAIT)
                raise InputError(f"No machine has been free for {waited}. Add one, and run this again.")
            if self._closed:
                raise CancelledError
            return self._devices

    def _assign(self) -> None:
        """Starts queued calls in order, each on the least busy device.

        A call that has to wait holds back only that one device, so later calls go on starting on the others.
        """
        available, position = list(self._devices), 0
        while available and position < len(self._queue):
            workers = max(available, key=lambda workers: len(workers.free) / len(workers.slots))
            needed = len(workers.slots) if self._queue[position].call.whole_device else 1
            if len(workers.free) < needed:
                available.remove(workers)
                position += 1
            else:
                self._running += 1
                taken = [workers.free.pop() for _ in range(needed)]
                threading.Thread(target=self._serve, args=(self._queue.pop(position), workers, taken)).start()
        self._changed.notify_all()

    def _serve(self, submitted: _Submitted, workers: DeviceWorkers, taken: list[Slot]) -> None:
        try:
            submitted.future.set_result(self._run(submitted, workers, taken))
        except Exception as error:
            submitted.future.set_exception(error)
        try:
            self._wait_for_a_device()  # The call may have taken the last one down.
        except (InputError, CancelledError) as reason:
            self._fail_queue(reason)

    def _run(self, submitted: _Submitted, workers: DeviceWorkers, taken: list[Slot]) -> Any:
        # Calls that take the whole device all use its first slot, so that they share one process.
        slot = min(taken, key=workers.slots.index)
        try:
            return workers.run(slot, submitted.call, submitted.on_event)
        except LostError:
            with self._changed:
                self._devices = [other for other in self._devices if other is not workers]
            workers.close()
            raise
        finally:
            with self._changed:
                workers.free += reversed(taken)
                self._running -= 1
                self._assign()

    def _fail_queue(self, reason: Exception) -> None:
        with self._changed:
            while self._queue:
                self._queue.pop().future.set_exception(reason)


class LocalExecutor(DevicePool):
    """Uses each GPU, or else the CPU. `time_limit` is in seconds for one trial."""

    def __init__(self, engine: Engine, logs: Path, time_limit: float | None = None) -> None:
        super().__init__()
        self._engine, self._logs, self._time_limit = engine, logs, time_limit

    def _wait_for_a_device(self) -> list[DeviceWorkers]:
        if not (self._devices or self._closed):  # None will join.
            raise InputError(
                "No GPU is left. `harness doctor` shows why; a container that has lost its GPU needs a restart. "
                "Finished trials are stored: run the same command to resume."
            )
        return super()._wait_for_a_device()

    def _start(self) -> None:
        engine, stage = self._engine, self._engine.stages()[0]
        first = Workers(engine.visibility, self._time_limit)
        may_use_gpu = engine.device == "gpu" or (engine.device == "auto" and has_nvidia_driver())
        # Importing a backend takes seconds, and an entry may need a worker with other settings.
        if stage.whole_device and not may_use_gpu:
            devices = [replace(this_machine(), most_workers=engine.workers)]
        else:
            devices = find_devices(first, engine, self._logs / "harness-device.log")
        if devices[0].gpu:
            first.stop()  # It sees every GPU.
        elif engine.device == "auto" and listed_gpus():
            log.warning("This machine has a GPU, but %s cannot use it. %s", engine.main_backend, _why_no_gpu())
        for device in devices:
            new_slot = partial(Workers, device.visibility or engine.visibility, self._time_limit)
            self._add(DeviceWorkers(device, stage, new_slot, None if device.gpu else first))


def find_devices(slot: Slot, engine: Engine, log_file: Path) -> list[Device]:
    """Those that the slot's backend sees. Its worker is left running, for the first trial to use."""
    backend = engine.main_backend
    call = Call(DESCRIBE, (backend,), engine.stages()[0].environment, log_file, trials=0)
    try:
        devices: list[Device] = run_despite_kills(slot, call)
    except CallFailedError as failure:
        slot.stop()
        raise InputError(f"{backend} does not start. {failure} Repair it, or choose the other --backend.") from None
    if engine.device == "gpu" and not devices[0].gpu:
        slot.stop()
        raise InputError(f"A GPU was asked for, but {backend} finds none. {_why_no_gpu()} {_USE_THE_CPU}")
    too_old = [device.gpu for device in devices if device.gpu and device.gpu.problem]
    if len(too_old) == len(devices):
        slot.stop()
        raise InputError(f"{too_old[0].problem} {_USE_THE_CPU}")
    for gpu in too_old:
        log.warning("GPU %s is left out. %s", gpu.id, gpu.problem)
    return [replace(device, most_workers=engine.workers) for device in devices if device.gpu not in too_old]


def _why_no_gpu() -> str:
    return next(filter(None, map(unsupported, listed_gpus())), "`harness doctor` shows why.")
