"""Checks a new machine: each backend on each GPU, and then both engines on the four published networks."""

import logging
import platform
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness import __version__
from harness.core.entries import Source
from harness.core.errors import CallFailedError, InputError, unknown
from harness.core.files import BENCHMARKS
from harness.core.interface import Values
from harness.execution.executor import Executor, LocalExecutor
from harness.execution.workers import Call, LostError
from harness.experiments.data import TrackData, open_track
from harness.records.trial import LabelledIds, Trial, TrialSpec
from harness.runner.doctor import Diagnosis, diagnose
from harness.tasks import get_task, main_track
from harness.training.engines import Engine, Stage, choose_engine
from harness.training.job import Job

# After a few small steps, rounding has moved neither the loss by this share nor a prediction by this much on average.
TOLERANCE = 0.01
_TIME_LIMIT = 900
_LUNG: Values = {"dense1": 96, "dropout1": 0.2, "dense2": 24, "dropout2": 0.2}
# Adam and RMSprop would magnify rounding.
_ECG: Values = {"optimizer": "sgd", "learning_rate": 0.001}

log = logging.getLogger(__name__)


class Network(NamedTuple):
    task: str
    point: Values
    batch_size: int


NETWORKS = {
    "rnc1": Network("lung", _LUNG | {"conv1": 48}, 128),
    "rnc2": Network("lung", _LUNG | {"conv1": 32, "conv2": 96}, 128),
    "ribeiro": Network("ecg", _ECG, 64),
    "rajpurkar": Network("ecg", _ECG, 128),
}


@dataclass
class Comparison:
    network: str
    batch_size: int
    # Between the engines: as a share of the plain one's loss, and the mean over the predictions.
    loss_difference: float | None = None
    prediction_difference: float | None = None
    # Of a training step, by engine.
    milliseconds: dict[str, float] = field(default_factory=dict)
    # What the fast engine's trial recorded, such as the form that it chose.
    settings: dict[str, str] = field(default_factory=dict)


@dataclass
class GpuCheck:
    versions: dict[str, str]
    diagnosis: Diagnosis
    # Where the engines were timed.
    device: str | None = None
    networks: list[Comparison] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    seconds: float = 0.0


def check_gpu(device: str, out: Path, only: Sequence[str] = ()) -> GpuCheck:
    for name in set(only) - NETWORKS.keys():
        raise InputError(f"--only: {unknown('network', name, NETWORKS)}")
    started, engine = time.monotonic(), choose_engine("fast", "jax", None, device)
    versions = {"harness": __version__, "Python": platform.python_version(), "Keras": version("keras")}
    log.info("Computing with each backend on each device.")
    diagnosis = diagnose(device, None, out)
    found = GpuCheck(versions | {platform.system(): platform.release()}, diagnosis, problems=[*diagnosis.problems])
    with closing(LocalExecutor(engine, out / "logs", _TIME_LIMIT)) as executor:
        try:
            _compare_engines(found, [name for name in NETWORKS if name in only or not only], executor, engine, out)
        except (InputError, LostError) as error:
            found.problems.append(f"The engines were not compared. {error}")
    found.seconds = round(time.monotonic() - started, 1)
    return found


def _compare_engines(found: GpuCheck, names: list[str], executor: Executor, engine: Engine, out: Path) -> None:
    on_gpu, (fast, plain) = bool(executor.devices()[0].gpu), engine.stages()
    # Both are on JAX, where one seed gives both the same weights and dropout masks.
    stages = {"fast": fast, "fit": replace(plain, environment=fast.environment)}
    networks = {name: NETWORKS[name] for name in names}
    if not on_gpu:
        networks = {
            name: each._replace(batch_size=16) if each.task == "ecg" else each for name, each in networks.items()
        }

    def submit(name: str, stage: Stage, epochs: int, steps: int, alone: bool) -> Future[Any]:
        data = open_track(main_track(networks[name].task), synthetic=True, data=None, may_read=True)
        arguments = timing_job(BENCHMARKS / "entries" / name, networks[name], data, epochs, steps), stage
        log_file = out / "logs" / f"{name}.{stage.engine}.log"
        call = Call("harness.training.timing:timed_trial", arguments, stage.environment, log_file, whole_device=alone)
        return executor.submit(call)

    log.info("Compiling the networks, and comparing the engines' results.")
    # The slowest to compile come first.
    short = {(name, way): submit(name, stages[way], 2, 1, False) for name in reversed(names) for way in stages}
    for future in short.values():
        future.exception()
    for name in names:
        found.networks.append(comparison := Comparison(name, networks[name].batch_size))
        try:
            trials: list[Trial] = [short[name, way].result()[0] for way in stages]
            found.problems += _compare_results(comparison, *trials)
            log.info("Timing %s.", name)
            for way, stage in stages.items():
                steps = 64 if on_gpu else 1
                trial, seconds = submit(name, stage, 3, steps, True).result()
                comparison.milliseconds[way], found.device = round(1e3 * seconds / steps, 3), trial.provenance.device
        except CallFailedError as failure:
            found.problems.append(f"{name} does not train. {failure} Its logs are in logs/, beside this report.")


def _compare_results(comparison: Comparison, fast: Trial, plain: Trial) -> list[str]:
    assert fast.provenance
    fast_loss, plain_loss = (np.array(trial.history["loss"]) for trial in (fast, plain))
    loss = float(np.abs(fast_loss / plain_loss - 1).max())
    predictions = float(np.abs(fast.predictions["test"].array() - plain.predictions["test"].array()).mean())
    comparison.loss_difference, comparison.prediction_difference = loss, predictions
    comparison.settings = fast.provenance.settings
    if max(loss, predictions) <= TOLERANCE:
        return []
    return [f"On {comparison.network}, the engines differ by more than {TOLERANCE}. Train with --engine fit here."]


def timing_job(folder: Path, network: Network, data: TrackData, epochs: int, steps: int) -> Job:
    """For the entry in the folder. One batch of samples is repeated to fill the steps of an epoch."""
    split = data.search_folds[0].evaluation[0].with_at_most(network.batch_size)
    spec = TrialSpec(
        task=network.task,
        entry_source=Source.of(folder).hash,
        hyperparameters=network.point | ({"batch_size": network.batch_size} if network.task == "ecg" else {}),
        axes=get_task(network.task).default_axes(),
        data=data.fingerprint,
        split=split.name,
        split_digest=split.digest,
        max_epochs=epochs,
        seed=0,
    )
    train = LabelledIds(**{key: np.resize(column, network.batch_size).tolist() * steps for key, column in split.train})
    job = Job.of(spec, folder, split)
    return replace(job, train=train, validation=None, test_ids=job.test_ids[:8], copies=(1,) * len(job.copies))
