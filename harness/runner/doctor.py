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
from harness.execution.devices import this_machine
from harness.execution.driver import listed_gpus
from harness.execution.executor import DESCRIBE
from harness.execution.workers import Workers
from harness.tasks import all_tasks
from harness.tasks.base import Task
from harness.tasks.obtain import find_prepared, source_in
from harness.training.engines import choose_engine, environment

_GB = 2**30
# For both prepared data sets, or for the checkpoints of a few large trials.
_LEAST_FREE = 2 * _GB


@dataclass(frozen=True)
class Backend:
    version: str
    devices: list[str]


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
    device, visibility = engine.device, engine.visibility
    found = Diagnosis(f"{machine.name}, {machine.ram / _GB:.0f} GB of RAM", list(map(str, listed_gpus())))
    needs_gpu = device != "cpu" and bool(found.driver)
    if device == "gpu" and not found.driver:
        found.problems.append(
            "The NVIDIA driver lists no GPU. Install it; for a container, install the NVIDIA Container Toolkit and "
            "pass --gpus all."
        )
    backends = [name for name in ("jax", "tensorflow") if find_spec(name)]
    with ThreadPoolExecutor() as threads:
        answers = threads.map(lambda name: _try_backend(name, visibility, needs_gpu), backends)
        for name, (devices, problem) in zip(backends, answers, strict=True):
            found.backends[name] = Backend(version(name), devices)
            found.problems += [problem] if problem else []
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


def _try_backend(name: str, visibility: dict[str, str], needs_gpu: bool) -> tuple[list[str], str | None]:
    """Its devices, and what is wrong with it."""
    with closing(Workers(visibility, time_limit=300)) as workers, TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        try:
            devices = workers.call(environment(name), DESCRIBE, (name,), log)
        except CallFailedError as failure:
            return [], f"{name} does not start. {failure}"
        said = log.read_text(errors="replace").strip()[-600:]
    names = [device.name for device in devices]
    if not needs_gpu or devices[0].gpu:
        return names, None
    advice = "Install the extra [gpu], and check CUDA_VISIBLE_DEVICES and JAX_PLATFORMS."
    return names, f"{name} cannot use the GPU. {advice}" + (f" It says: {said}" if said else "")


def _data_state(task: Task, data: Path | None) -> str:
    if prepared := find_prepared(task, data):
        kind = "the reference data set" if prepared.fingerprint == task.fingerprint else "not the reference data set"
        return f"{len(prepared.ids):,} samples prepared, {kind}"
    folder = source_in(task, data)
    if any(visible_files(folder)):
        return f"files in {folder}, which the first run prepares"
    return f"no files in {folder}"
