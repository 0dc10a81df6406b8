"""The tracks that a set of results is on, where some are users' own data sets."""

from collections import Counter
from collections.abc import Iterable

from harness.records.experiment import Experiment
from harness.scoring.results import ScoredResult
from harness.tasks import all_tracks, track_of
from harness.tasks.base import Track
from harness.tasks.own.description import is_taken


def tracks_of(results: Iterable[ScoredResult]) -> list[Track]:
    """All the registered tracks, and then those of the results' own data sets."""
    own = {scored.track.name: scored.experiment for scored in results if scored.track.version}
    return [*all_tracks(), *(track_of(own[name]) for name in sorted(own))]


def names_apart(experiments: Iterable[Experiment]) -> dict[tuple[str, str], str]:
    """Data sets that share a name, with each other or with a track, each get their version after it.

    So results on different data are never ranked together. The new names are by the old name and the version.
    """
    found = {(experiment.track, experiment.dataset) for experiment in experiments if experiment.dataset}
    versions = Counter(name for name, _ in found)
    return {(name, version): f"{name}-{version[:8]}" for name, version in found if versions[name] > 1 or is_taken(name)}
