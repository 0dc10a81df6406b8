"""How fast an entry trains on a machine, as measured there or else assumed, and where measurements are kept."""

from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness import __version__
from harness.core.files import cache_folder, cache_get, cache_put, digest
from harness.core.interface import Values
from harness.experiments.cost import Work
from harness.experiments.study import Study
from harness.training.engines import Engine, cores, has_nvidia_driver

# Raise it when a measurement holds something else, so that older ones are not used.
_REVISION = 2


@dataclass(frozen=True)
class TrialTime:
    """The parts of a trial's time. Where trials run at once, each has its share of theirs."""

    # For the epochs, with their augmentation and validation. It is that of the plain layers at a batch of 128, however
    # few operations an engine makes of them.
    seconds_a_flop: float
    # For what is done once with each sample: preparing it, fitting an estimator to it, predicting it.
    seconds_a_sample: float
    seconds_to_start: float
    # What an epoch takes however few samples it has, as in the calls of an entry's own `predict`.
    seconds_an_epoch: float = 0.0

    def seconds(self, work: Work) -> float:
        once = self.seconds_to_start + self.seconds_a_sample * work.samples
        return once + self.seconds_an_epoch * work.epochs + self.seconds_a_flop * work.cost


@dataclass(frozen=True)
class Throughput:
    # Of a trial that has the machine to itself, and of one while every worker has its own.
    alone: TrialTime
    busy: TrialTime
    # Of the folds of one point, where a GPU steps them together.
    together: TrialTime | None = None
    # For a point that is new to the machine, and `point_key` of the one that was timed, which is not.
    seconds_to_compile: float = 0.0
    timed_point: str = ""
    seconds_to_start_a_worker: float = 0.0
    # For one suggestion, by search method.
    oracle_seconds: dict[str, float] = field(default_factory=dict)
    workers: int = 1
    devices: int = 1
    # What it was measured on; None for a guess.
    device: str | None = None
    synthetic: bool = False

    @property
    def flop_a_second(self) -> float:
        return 1 / self.busy.seconds_a_flop


def _guess(flop_a_second: float, seconds_to_start: float, seconds_to_compile: float) -> Throughput:
    time = TrialTime(1 / flop_a_second, 0, seconds_to_start)
    return Throughput(time, time, seconds_to_compile=seconds_to_compile)


# What two CPU cores reach, roughly.
_GUESSES = {"fit": _guess(150e9, 2.0, 0.0), "fast": _guess(250e9, 1.0, 2.0)}
_ESTIMATOR_GUESS = _guess(250e9, 0.1, 0.0)


def throughput_of(study: Study, engine: Engine) -> Throughput:
    """The one measured with the study's limit on samples if there is one, else its entry's last, else a guess."""
    for place in _places(study, engine):
        if stored := cache_get(*place):
            times: dict[str, Any] = {
                key: TrialTime(**stored[key]) for key in ("alone", "busy", "together") if stored[key]
            }
            return Throughput(**stored | times)
    return _network_guess(engine, study.entry.folder, study.entry.source) if study.profile.flop else _ESTIMATOR_GUESS


@lru_cache
def _network_guess(engine: Engine, folder: Path, source: str) -> Throughput:
    """The fast engine is for Keras alone. Telling that parses the entry, so it is done once for each `source`."""
    return _GUESSES[engine.for_entry(folder).stages()[0].engine]


def remember_throughput(study: Study, engine: Engine, throughput: Throughput) -> None:
    # A second measurement finds its program compiled already.
    if (earlier := throughput_of(study, engine)).device == throughput.device:
        throughput = replace(
            throughput, seconds_to_compile=max(throughput.seconds_to_compile, earlier.seconds_to_compile)
        )
    for place in _places(study, engine):
        cache_put(*place, asdict(throughput))


def point_key(study: Study, point: Values) -> str:
    return digest(point, study.experiment.axes)


def _places(study: Study, engine: Engine) -> list[tuple[Path, object]]:
    machine, settings = (cores(), has_nvidia_driver()), asdict(replace(engine, named=()))
    entry = __version__, _REVISION, machine, settings, study.experiment.entry_source
    return [(cache_folder() / "paces", key) for key in ((entry, timed_with(study)), entry)]


def timed_with(study: Study) -> tuple[object, ...]:
    """Equal for those of an entry's studies that one measurement serves."""
    return study.data, study.experiment.limits.samples
