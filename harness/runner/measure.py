"""Times an entry on this machine with short trials on a sample of the data, none of which is stored."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle, islice
from statistics import fmean

from harness.core.errors import InputError
from harness.core.files import digest
from harness.core.interface import Values
from harness.data.splits import Split
from harness.execution.scheduler import Scheduler
from harness.experiments.cost import epoch_cost, samples_in, training_samples
from harness.experiments.study import Study
from harness.experiments.throughput import Throughput, TrialTime, point_key
from harness.records.trial import LabelledIds, Trial
from harness.training.job import Job

_FEWEST_SAMPLES, _FEWEST_HELD_OUT = 64, 8
# The first epoch compiles the step and its validation, so the third is timed from the second's last step.
_EPOCHS = 3
_MOST_TOGETHER = 10
# When a trial reported which share of its steps.
_Progress = list[tuple[float, float]]


class _DoesNotTrainError(InputError):
    pass


@dataclass(frozen=True)
class _Timing:
    """Of one trial. Where several ran at once, it is its share."""

    split: Split
    seconds: float
    # Both are 0 for an estimator.
    epochs: float
    seconds_an_epoch: float
    device: str

    @property
    def outside_epochs(self) -> float:
        return max(self.seconds - self.epochs * self.seconds_an_epoch, 0)


def measure_throughput(
    study: Study, scheduler: Scheduler, seconds: float = 4.0, point: Values | None = None, whole: Split | None = None
) -> Throughput:
    """Trains one point on ever larger samples, until one takes `seconds` more than the smallest does.

    `whole` is the split that the times are for, of which `study` may have a smaller, synthetic version.
    """
    own = study.scored_splits[0]
    whole, point = whole or own, study.profile.space.defaults() if point is None else point
    size, workers = study.profile.size_at(point), scheduler.executor.capacity()
    devices = scheduler.executor.devices()

    def timed(share: float, calls: int = 1, trials_a_call: int = 1, epochs: int = _EPOCHS) -> _Timing:
        return _time(study, point, _sample(own, whole, share), scheduler, calls, trials_a_call, epochs)

    # A whole batch at least, or the rest of the batch would count as part of starting.
    least = max(_FEWEST_SAMPLES / len(whole.train.ids), size.batch_size / training_samples(study.profile, whole))
    share, cold = _first_that_trains(timed, min(least, 1))
    least, small = share, timed(share)
    large = small
    # The difference must stand out from the noise in starting.
    while (gain := large.seconds - small.seconds) < (wanted := max(seconds, small.outside_epochs)) and share < 1:
        share = min(share * math.ceil(min(max(1.2 * wanted / max(gain, 0.01), 2), 6)), 1)
        large = timed(share)
    # Another number of samples may have been compiled for, so the time outside the epochs is taken again.
    again = timed(share, epochs=1)
    once = max(min(large.outside_epochs, again.seconds - again.epochs * large.seconds_an_epoch), 0)
    to_start, a_sample = _line(samples_in(small.split), small.outside_epochs, samples_in(large.split), once)
    small_cost, large_cost = (epoch_cost(study.profile, size, timing.split) for timing in (small, large))
    an_epoch, a_flop = _line(small_cost, small.seconds_an_epoch, large_cost, large.seconds_an_epoch)
    if not a_flop:  # The samples were too few, or too quick, to tell the two apart.
        an_epoch, a_flop = 0, large.seconds_an_epoch / large_cost
    alone = TrialTime(a_flop, a_sample, to_start, an_epoch)

    def shared(calls: int, trials_a_call: int) -> TrialTime:
        timed(least, calls, trials_a_call, epochs=1)  # Every worker imports and compiles.
        timing = timed(share, calls, trials_a_call)
        epochs = timing.seconds_an_epoch / large.seconds_an_epoch if large.seconds_an_epoch else 1
        # Sharing the machine neither adds to the rest of a trial's work nor leaves none of it.
        rest = min(max(timing.outside_epochs / max(once, 1e-3), 1 / (calls * trials_a_call)), 1)
        return TrialTime(epochs * alone.seconds_a_flop, rest * a_sample, rest * to_start, epochs * an_epoch)

    folds = min(len(study.scored_splits), _MOST_TOGETHER)
    return Throughput(
        alone,
        busy=shared(workers, 1) if workers > 1 else alone,
        together=shared(1, folds) if devices[0].gpu and large.epochs and folds > 1 else None,
        seconds_to_compile=max(cold.seconds - small.seconds, 0) if large.epochs else 0,
        timed_point=point_key(study, point),
        workers=workers,
        devices=len(devices),
        device=large.device,
    )


def _line(small: float, at_small: float, large: float, at_large: float) -> tuple[float, float]:
    """The intercept and slope of the line through two timings. Noise makes neither negative."""
    slope = min(max(at_large - at_small, 0) / (large - small), at_large / large) if large > small else 0
    return at_large - slope * large, slope


def _first_that_trains(timed: Callable[[float], _Timing], share: float) -> tuple[float, _Timing]:
    """An entry may need more than a few samples, such as for a hundred principal components."""
    while True:
        try:
            return share, timed(share)
        except _DoesNotTrainError:
            if share == 1:
                raise
            share = min(8 * share, 1)


def _time(
    study: Study, point: Values, split: Split, scheduler: Scheduler, calls: int, trials_a_call: int, epochs: int
) -> _Timing:
    spec, count = study.spec(point, split), calls * trials_a_call
    specs = [spec.model_copy(update={"max_epochs": epochs, "seed": seed}) for seed in range(count)]
    jobs = [Job.of(spec, study.entry.folder, split) for spec in specs]
    progress: dict[int, _Progress] = defaultdict(list)

    def note(job: Job, done: float) -> None:
        progress[job.spec.seed].append((time.perf_counter(), done))

    def train(first: int) -> list[Trial]:
        return scheduler.train(jobs[first::calls], study.profile.widest_kernel, on_progress=note)

    started = time.perf_counter()
    threads = ThreadPoolExecutor(calls)
    try:
        trials = [trial for trained in threads.map(train, range(calls)) for trial in trained]
    finally:
        threads.shutdown(wait=False)  # After Ctrl-C, they end when the executor is closed.
    seconds = time.perf_counter() - started
    for trial in trials:
        if not trial.provenance:
            raise _DoesNotTrainError(f"{study.entry.name} cannot be timed, because it does not train. {trial.error}")
    done, origin = fmean(trial.epochs for trial in trials), trials[0].provenance
    assert origin
    if done == _EPOCHS and (spans := list(filter(None, map(_last_epoch, progress.values())))):
        # Trials that had to wait for each other, as on the plain engine, did not share the machine.
        at_once = fmean(sum(_overlap(progress[seed], other) for other in progress.values()) for seed in progress)
        an_epoch = min(fmean(spans) / at_once, seconds / count / done)
    else:
        # An estimator has no epochs. With very few, it matters little which part of the time they take.
        an_epoch = seconds / count / done if done else 0
    return _Timing(split, seconds / count, done, an_epoch, origin.device)


def _last_epoch(events: _Progress) -> float:
    """The time of a validation and an epoch's steps, from the last reports of the last two epochs. 0 if it has none."""
    before = [event for event in events if event[1] <= 1 - 1 / _EPOCHS + 1e-9]
    (began, done_before), (ended, done) = (before or events)[-1], events[-1]
    return (ended - began) / ((done - done_before) * _EPOCHS) if done > done_before else 0


def _overlap(first: _Progress, second: _Progress) -> bool:
    return first[0][0] <= second[-1][0] and second[0][0] <= first[-1][0]


def _sample(own: Split, whole: Split, share: float) -> Split:
    """Of `own`, with each part as large as that share of `whole`'s."""

    def resized(name: str, fewest: int) -> LabelledIds:
        part, size = own.parts[name], len(whole.parts.get(name, own.parts[name]).ids)
        shuffled = sorted(range(len(part.ids)), key=lambda row: digest(part.ids[row]))
        rows = list(islice(cycle(shuffled), min(max(round(share * size), fewest), size)))
        return LabelledIds(**{key: [column[row] for row in rows] for key, column in part})

    held_out = {part: resized(part, _FEWEST_HELD_OUT) for part in own.held_out}
    return replace(own, train=resized("train", 1), held_out=held_out)
