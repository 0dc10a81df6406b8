"""The track of a user's data set. It is made from the stored `Dataset` alone, so results need no data folder."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from harness.core.errors import InputError
from harness.data.splits import SearchFold, Split
from harness.records.dataset import PARTS, TEST, VALIDATION, Dataset
from harness.records.experiment import Experiment
from harness.tasks.base import Track
from harness.tasks.own.task import OwnTask
from harness.tasks.registry import get_track, main_track, register_own

_SHOWN_FOR_ONE_CLASS = ("auc", "accuracy", "sensitivity", "specificity", "f1")
_SHOWN_FOR_SEVERAL = ("auc", "f1_macro")
# How many copies `balance` makes of a sample with the commoner label, as on the lung track, and at most of another.
_COPIES, _MOST_COPIES = 5, 36


@dataclass(frozen=True, kw_only=True)
class OwnTrack(Track):
    dataset: Dataset = field(compare=False, repr=False)

    def folds(self, folder: Path | None = None) -> pd.DataFrame:
        samples = self.dataset.samples
        table = pd.DataFrame(samples.array().astype(int), pd.Index(samples.ids, name="id"), list(self.dataset.classes))
        table.insert(0, "patient", samples.patients)
        return table.assign(fold=self.dataset.folds)


# By version, and then by name.
_tracks: dict[str, dict[str, OwnTrack]] = {}


def own_track(name: str, version: str, dataset: Dataset, cache: Path | None = None) -> OwnTrack:
    """The same object for the same name and version. `cache` is given where the data set's folder is known."""
    task_name, is_new = f"{dataset.kind}-{version}", version not in _tracks
    task = OwnTask(task_name, dataset, cache) if cache or is_new else None
    by_name = _tracks.setdefault(version, {})
    if name not in by_name:
        test_only = set(dataset.folds) == {TEST}
        by_name[name] = OwnTrack(
            name=name,
            task=task_name,
            classes=dataset.classes,
            rules=_rules(dataset, version),
            ranked=not test_only,
            test_only=test_only,
            metric="auc",
            scored="test",
            objective="auc",
            shown=_SHOWN_FOR_ONE_CLASS if len(dataset.classes) == 1 else _SHOWN_FOR_SEVERAL,
            baseline=main_track(dataset.kind).baseline,
            draw_folds=pd.DataFrame.copy,
            make_splits=_splits,
            fingerprint=dataset.data,
            version=version,
            dataset=dataset,
        )
    register_own(by_name[name], task)
    return by_name[name]


def track_of(experiment: Experiment, dataset: Dataset | None = None) -> Track:
    """An experiment's track, even where data sets share a name. A result gives its `dataset`."""
    if not experiment.dataset:
        return get_track(experiment.track)
    known = _tracks.get(experiment.dataset, {})
    if not (dataset := dataset or next((track.dataset for track in known.values()), None)):
        raise InputError(f"{experiment.id} is on a data set that has not been opened.")
    return own_track(experiment.track, experiment.dataset, dataset)


def dataset_of(track: Track) -> Dataset | None:
    """What a result on the track has to store."""
    return track.dataset if isinstance(track, OwnTrack) else None


def _splits(folds: pd.DataFrame, classes: tuple[str, ...]) -> list[SearchFold]:
    """With numbered folds, each tests once, and has its own search, which the next fold steers."""
    sizes = folds[classes[0]].value_counts().sort_index()
    copies = tuple(min(math.ceil(_COPIES * sizes.max() / size), _MOST_COPIES) for size in sizes)
    if set(folds["fold"]) <= set(PARTS):
        held_out = {"fixed": (VALIDATION, TEST)}
    else:
        names = sorted(set(folds["fold"]), key=int)
        held_out = {f"fold-{test}": (after, test) for test, after in zip(names, [*names[1:], names[0]], strict=True)}
    splits = [
        Split.of(name, folds, classes, {"validation": folds["fold"] == after, "test": folds["fold"] == test}, copies)
        for name, (after, test) in held_out.items()
    ]
    return [SearchFold(split, [split]) for split in splits]


def _rules(dataset: Dataset, version: str) -> str:
    folds, patients = set(dataset.folds), len(set(dataset.samples.patients))
    is_grouped = dataset.samples.patients != dataset.samples.ids
    if folds <= set(PARTS):
        use = f"Its labels file sets {dataset.folds.count(TEST):,} of them apart for the test."
    else:
        kind = "patient-grouped folds" if is_grouped else "folds"
        use = f"Each of {len(folds)} {kind} is tested once, while the next one tunes and stops training."
    size = f"A private data set of {len(dataset.folds):,} samples"
    if is_grouped:
        return f"{size} from {patients:,} patients, version {version[:8]}. {use}"
    return f"{size}, version {version[:8]}. {use} It names no patients, so scores are too high if samples share one."
