"""Looks at what a run would find on this machine: devices, driver, backends, data and disk."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.core.errors import CallFailedError, InputError
from harness.core.files import cache_folder, visible_files
from harness.execution.devices import Device, this_machine
from harness.execution.driver import listed_gpus, unsupported
from harness.execution.executor import CONVOLVE, DESCRIBE
from harness.execution.workers import Call, Workers, last_output, run_despite_kills
from harness.tasks import all_tasks
from harness.tasks.base import Task
from harness.tasks.obtain import find_prepared, source_in
from harness.training.engines import choose_engine, environment

_GB = 2**30
# For both prepared data sets, or for the checkpoints of a few large trials.
_LEAST_FREE = 2 * _GB
_TIME_LIMIT = 300


@dataclass(frozen=True)
class Backend:
    version: str
    devices: list[str]
    # For each device, whether a small convolution came out right on it.
    computes: list[bool]


@dataclass
class Diagnosis:
    machine: str
    # A line for each GPU that the driver lists.
    driver: list[str]
    backends: dict[str, Backend] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)
    free_bytes: dict[str, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def diagnose(device: str, data: Path | None, out: Path) -> Diagnosis:
    engine, machine = choose_engine("fast", "jax", None, device), this_machine()
    device, visibility, cards = engine.device, engine.visibility, listed_gpus()
    found = Diagnosis(f"{machine.name}, {machine.ram / _GB:.0f} GB of RAM", list(map(str, cards)))
    needs_gpu = device != "cpu" and bool(found.driver)
    if device == "gpu" and not found.driver:
        found.problems.append(
            "The NVIDIA driver lists no GPU. Install it; for a container, install the NVIDIA Container Toolkit and "
            "pass --gpus all."
        )
    if needs_gpu:
        found.problems += filter(None, map(unsupported, cards))
    backends = [name for name in ("jax", "tensorflow") if find_spec(name)]
    with ThreadPoolExecutor(1 if any(card.takes_one_process for card in cards) else None) as threads:
        answers = threads.map(lambda name: _try_backend(name, visibility, needs_gpu), backends)
        for name, (backend, problems) in zip(backends, answers, strict=True):
            found.backends[name] = backend
            found.problems += problems
    if data and not data.expanduser().exists():
        found.problems.append(f"There is no folder {data}. Check --data or HARNESS_DATA.")
    for task in all_tasks():
        try:
            found.data[task.name] = _data_state(task, data)
        except InputError as error:
            found.data[task.name] = "unusable"
            found.problems.append(str(error))
    for folder in (cache_folder(), out.absolute()):
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        free = found.free_bytes[str(folder)] = shutil.disk_usage(nearest).free
        if not os.access(nearest, os.W_OK):
            found.problems.append(f"{nearest} is not writable. Choose another place with HARNESS_CACHE or --out.")
        elif free < _LEAST_FREE:
            found.problems.append(f"{folder} has under {_LEAST_FREE // _GB} GB free. Free some space.")
    found.problems = list(dict.fromkeys(found.problems))
    return found


def _try_backend(name: str, visibility: dict[str, str], needs_gpu: bool) -> tuple[Backend, list[str]]:
    """Finds its devices and computes on each. Also returns what is wrong with it."""
    with closing(Workers(visibility, _TIME_LIMIT)) as workers, TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        try:
            devices: list[Device] = workers.call(environment(name), DESCRIBE, (name,), log)
        except CallFailedError as failure:
            return Backend(version(name), [], []), [f"{name} does not start. {failure}"]
        said = last_output(log).decode(errors="replace").strip()[-600:]
        if len(devices) == 1:
            faults = [_convolve(workers, name, devices[0], log)]
        else:
            workers.stop()  # It sees every GPU.
            with ThreadPoolExecutor() as threads:
                faults = list(threads.map(lambda device: _convolve_alone(name, device, log), devices))
    problems = list(filter(None, faults))
    if needs_gpu and not devices[0].gpu:
        advice = "Install the extra [gpu], and check CUDA_VISIBLE_DEVICES and JAX_PLATFORMS."
        problems.append(f"{name} cannot use the GPU. {advice}" + (f" It says: {said}" if said else ""))
    return Backend(version(name), [device.name for device in devices], [not fault for fault in faults]), problems


def _convolve_alone(backend: str, device: Device, log: Path) -> str | None:
    with closing(Workers(device.visibility, _TIME_LIMIT)) as workers:
        return _convolve(workers, backend, device, log)


def _convolve(workers: Workers, backend: str, device: Device, log: Path) -> str | None:
    try:
        run_despite_kills(workers, Call(CONVOLVE, (), environment(backend), log, needs_gpu=bool(device.gpu)))
    except CallFailedError as failure:
        return f"{backend} cannot compute a convolution on {device.gpu or 'the CPU'}. {failure}"
    return None


def _data_state(task: Task, data: Path | None) -> str:
    if prepared := find_prepared(task, data):
        kind = "the reference data set" if task.is_reference(prepared) else "not the reference data set"
        return f"{len(prepared.ids):,} samples prepared, {kind}"
    folder = source_in(task, data)
    if any(visible_files(folder)):
        return f"files in {folder}, which the first run prepares"
    return f"no files in {folder}"
