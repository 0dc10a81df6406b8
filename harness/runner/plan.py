"""Plans a matrix without running it, and may first time its entries on this machine."""

import logging
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from harness.core.errors import CallFailedError, InputError
from harness.core.files import cache_folder
from harness.core.interface import Values
from harness.execution.executor import Executor, LocalExecutor
from harness.execution.scheduler import START, Scheduler
from harness.execution.workers import Call
from harness.experiments.cost import costs, trial_work
from harness.experiments.data import open_track
from harness.experiments.plan import StudyPlan, plan_studies
from harness.experiments.profiles import build_log
from harness.experiments.study import Study
from harness.experiments.throughput import remember_throughput, timed_with
from harness.runner.context import RunConfig, RunContext
from harness.runner.measure import measure_throughput
from harness.search.space import History
from harness.tasks import get_task, track_of
from harness.tasks.obtain import find_prepared
from harness.training.engines import Engine

_LONGEST_HISTORY = 100

log = logging.getLogger(__name__)


def plan(config: RunConfig, measure: bool = False) -> list[StudyPlan]:
    with closing(RunContext(config)) as context:
        studies = context.studies(may_read_data=False)
        for study in studies:
            if study.profile.error:
                log_file = build_log(study.experiment)
                raise InputError(f"{study.entry.name} cannot be built. {study.profile.error} See {log_file}.")
        caveats = context.check_rules(studies)
        if measure:
            _measure(studies, context)
        plans = plan_studies(studies, context.stored, context.engine)
        return [replace(found, caveats=caveats[stem]) for stem, found in plans.items()]


def _measure(studies: list[Study], context: RunContext) -> None:
    """Times each entry once: on the prepared data, or else on synthetic data."""
    alike: dict[object, list[Study]] = defaultdict(list)
    for study in studies:
        alike[study.entry.source, timed_with(study)].append(study)
    own = (get_task(track_of(study.experiment).task).cache for study in studies if study.experiment.dataset)
    logs, engine = next(own, cache_folder()) / "paces", context.engine
    with closing(LocalExecutor(engine, logs)) as executor:
        scheduler, to_start = Scheduler(executor, engine, logs), _seconds_to_start(executor, engine, logs)
        for group in alike.values():
            study, point = _most_typical(group)
            log.info("Timing %s %s", study.entry.name, scheduler.describe([study.entry.folder]))
            track = track_of(study.experiment)
            stand_in = not (context.matrix.synthetic or find_prepared(get_task(track.task), context.config.data))
            timed = study
            if stand_in:
                data = open_track(track, True, None, may_read=False)
                timed = replace(study, data=data.fingerprint, search_folds=data.search_folds)
            found = measure_throughput(timed, scheduler, point=point, whole=study.scored_splits[0])
            searches = {other.experiment.search.method: other for other in group if other.oracle_calls}
            oracles = {method: _seconds_to_suggest(other, context) for method, other in searches.items()}
            synthetic = stand_in or context.matrix.synthetic
            found = replace(found, seconds_to_start_a_worker=to_start, oracle_seconds=oracles, synthetic=synthetic)
            remember_throughput(study, engine, found)


def _most_typical(studies: list[Study]) -> tuple[Study, Values]:
    """The trial whose cost is nearest the mean. The errors of scaling from it to the others then cancel."""
    mean = fmean(cost for study in studies for cost in costs(study))
    points = [(study, point) for study in studies for point in study.known_points or [study.profile.space.defaults()]]
    return min(points, key=lambda pair: abs(trial_work(pair[0], pair[1], pair[0].scored_splits[0]).cost - mean))


def _seconds_to_start(executor: Executor, engine: Engine, logs: Path) -> float:
    """Until a worker has imported what every trial needs."""
    started = time.perf_counter()
    call = Call(START, (), engine.stages()[0].environment, logs / "start.log", trials=0)
    executor.submit(call).exception()  # The first trial says what is wrong.
    return time.perf_counter() - started


def _seconds_to_suggest(study: Study, context: RunContext) -> float:
    """Halfway through a search, with made-up scores."""
    search, space = study.experiment.search, study.profile.space
    try:
        points = context.ask_oracle("random", space, 1, [], min(study.budget // 2 + 1, _LONGEST_HISTORY))
        history: History = [(point, place / len(points)) for place, point in enumerate(points)]
        started = time.perf_counter()
        context.ask_oracle(search.method, space, 1, history, search.batch)
    except CallFailedError as failure:
        raise InputError(f"The search of {study.experiment.id} cannot be timed, because it fails. {failure}") from None
    return time.perf_counter() - started
