"""What building each entry showed, kept so that planning starts no worker."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from harness import __version__
from harness.core.entries import Entry
from harness.core.errors import CallFailedError, InputError, unknown
from harness.core.files import BENCHMARKS, cache_folder, cache_get, cache_put, digest
from harness.data.weights import fetch_weights
from harness.experiments.expand import expand, read_matrix
from harness.experiments.study import EntryProfile, most_points
from harness.records.experiment import Experiment
from harness.search.space import ConfiguredEntry, Dimension, DynamicSpace, Listing, Space
from harness.tasks import get_task, track_of
from harness.training.engines import Engine, environment

SHIPPED = BENCHMARKS / "surveys.json"
# Raise it when workers report something else, so that cached reports are not used.
_REVISION = 3


# `Workers.call`, which calls `module:function` in a worker process.
Caller = Callable[..., Any]


def profile_entry(experiment: Experiment, entry: Entry, call: Caller, engine: Engine) -> EntryProfile:
    """Builds the entry, unless its profile is shipped or cached, and narrows its space as the experiment asks.

    Whatever trains an entry profiles it first, so its pretrained weights are fetched here.
    """
    fetch_weights(entry.name, entry.card)
    source, log, overrides = _source(experiment, entry), build_log(experiment), experiment.hyperparameters

    def backend() -> str:
        return engine.for_entry(entry.folder).backend

    cache_key = _profile_key(source)
    found = _shipped().get(cache_key) or _cached(cache_key, lambda: _build(source, call, backend(), log))
    space = Space([Dimension(**dimension) for dimension in found["dimensions"]])
    facts = {key: found[key] for key in found.keys() - {"dimensions", "static"}}
    if "error" in found or found["static"]:
        space = space.narrowed(overrides)
    else:
        most = most_points(experiment.search)
        explore = "harness.search.building:explore", (source, space, most), log
        found = _cached([cache_key, most], lambda: call(environment(backend()), *explore, trials=0))
        if "error" in found:
            return EntryProfile(space, error=found["error"])
        if "refused" in found:
            raise InputError(found["refused"])
        dimensions = space.narrowed_where_possible(overrides).dimensions
        space = DynamicSpace(dimensions, source, found["defaults"], found["names"], Listing(**found["listing"]))
    for name in overrides:
        if name not in space.names and "error" not in found:
            problem = unknown("hyperparameter", name, space.names)
            raise InputError(f"hyperparameters: for {experiment.entry} at these values, {problem}")
    return EntryProfile(**facts, space=space)


def _cached(cache_key: object, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    folder = cache_folder() / "surveys"
    found: dict[str, Any] | None = cache_get(folder, cache_key)
    if found is None:
        try:
            found = compute()
        except CallFailedError as failure:
            found = {"dimensions": [], "error": str(failure)}
        # A failure is not kept: its cause, such as a missing package, may be gone next time.
        if "error" not in found:
            cache_put(folder, cache_key, found)
    return found


def build_log(experiment: Experiment) -> Path:
    """Others may share the cache, so the name of a user's data set stays out of it."""
    name = experiment.stem.removeprefix(experiment.track if experiment.dataset else "")
    return cache_folder() / "surveys" / f"{name}.log"


def built_in_profiles(call: Caller) -> str:
    """The text of `SHIPPED`: a line for each entry, as smoke, quick and paper configure it."""
    paths = [BENCHMARKS / f"{name}.yaml" for name in ("smoke", "quick", "paper")]
    experiments = (resolved for path in paths for resolved in expand(read_matrix(path), path))
    sources = (_source(resolved.experiment, resolved.entry) for resolved in experiments)
    by_key, log = {_profile_key(source): source for source in sources}, cache_folder() / "surveys" / "built-in.log"
    lines = [f'"{key}": {json.dumps(_build(by_key[key], call, "tensorflow", log))}' for key in sorted(by_key)]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _source(experiment: Experiment, entry: Entry) -> ConfiguredEntry:
    track = track_of(experiment)
    info = get_task(track.task).info(track.classes, experiment.axes, entry.card)
    return ConfiguredEntry(entry.folder, experiment.entry_source, info, experiment.hyperparameters)


def _build(source: ConfiguredEntry, call: Caller, backend: str, log: Path) -> dict[str, Any]:
    return call(environment(backend), "harness.search.building:profile", (source, get_task(source.task.name)), log)


def _profile_key(source: ConfiguredEntry) -> str:
    return digest(__version__, _REVISION, *source.identity)


@cache
def _shipped() -> dict[str, dict[str, Any]]:
    return json.loads(SHIPPED.read_bytes())
