"""A worker process that holds a kept model's members. It starts at the first call, and stays for later ones."""

import math
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.core.errors import CallFailedError, InputError
from harness.core.interface import Array
from harness.execution.workers import Call, NoGpuError, Workers, last_output
from harness.records.model import Model
from harness.tasks import get_task
from harness.training.engines import KERAS_BACKENDS, choose_engine, environment


class MemberWorker:
    def __init__(self, folder: Path, model: Model, backend: str | None, device: str) -> None:
        engine = choose_engine(None, backend, None, device)
        # An entry may be written for one backend. One that uses neither starts sooner on JAX.
        trained_on = model.members[0].provenance.backend
        usual = trained_on if trained_on in KERAS_BACKENDS else "jax"
        self._environment = environment(engine.backend if "backend" in engine.named else usual)
        self._needs_gpu, self._folder = engine.device == "gpu", folder
        self._arguments = folder, model, get_task(model.task)
        self._workers = Workers(engine.visibility, calls_per_process=math.inf)
        self._logs = tempfile.TemporaryDirectory()
        for release in (self._logs.cleanup, self._workers.close):
            weakref.finalize(self, release)

    @cached_property
    def has_prepare(self) -> bool:
        return bool(self._call("load"))

    def predict(self, windows: Sequence[tuple[Mapping[str, Array], Mapping[str, Any]]]) -> list[Array | str]:
        """For each window with its metadata, members × classes of probabilities, or else why there is none."""
        return self._call("predict", windows)

    def stop(self) -> None:
        self._workers.stop()

    def _call(self, function: str, *arguments: Any) -> Any:
        name, log = f"harness.training.kept.prediction:{function}", Path(self._logs.name, "worker.log")
        try:
            call = Call(name, (*self._arguments, *arguments), self._environment, log, needs_gpu=self._needs_gpu)
            return self._workers.run(call)
        except NoGpuError:
            raise InputError("--device gpu: no GPU can be used. Run `harness doctor`, or use --device cpu.") from None
        except CallFailedError as failure:
            error = InputError(f"The model in {self._folder} cannot be run. {str(failure).rstrip('.')}.{self._advice}")
            error.add_note(last_output(log).decode(errors="replace")[-4000:])
            raise error from None

    @property
    def _advice(self) -> str:
        versions = self._arguments[1].members[0].provenance.versions
        return f" It was trained with {', '.join(f'{name} {version}' for name, version in versions.items())}."
