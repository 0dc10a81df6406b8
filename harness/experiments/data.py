"""The data and the splits that a track's experiments share."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.core.errors import InputError
from harness.data.prepared import Prepared
from harness.data.splits import SearchFold
from harness.records.experiment import Limits
from harness.tasks import get_task
from harness.tasks.base import Task, Track
from harness.tasks.obtain import find_prepared, obtain
from harness.tasks.preparation import prepare_synthetic

# Enough to build a network and take a step with it.
FEW_SAMPLES = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrackData:
    fingerprint: str
    search_folds: list[SearchFold]

    def limited(self, limits: Limits) -> list[SearchFold]:
        """The first `folds` scored splits, each with at most `samples` to train on."""
        search_folds, room = [], limits.folds or sum(len(fold.evaluation) for fold in self.search_folds)
        for fold in self.search_folds:
            if kept := [split.with_at_most(limits.samples) for split in fold.evaluation[:room]]:
                search_folds.append(SearchFold(fold.search.with_at_most(limits.samples), kept))
                room -= len(kept)
        return search_folds


def track_opener(synthetic: bool, data: Path | None, may_read: bool) -> Callable[[Track], TrackData]:
    """Opens each track once, and looks through a task's files once for all its tracks.

    Without `may_read`, data that is not prepared yet is taken to be the whole real data set.
    """

    @cache
    def data_of(task: Task) -> tuple[Prepared | None, Path | None]:
        if synthetic:
            return prepare_synthetic(task)
        prepared = obtain(task, data) if may_read else find_prepared(task, data)
        if prepared and not task.is_reference(prepared):
            log.warning(
                "The %s data (%s samples) is not the reference data set, so its results are not comparable. "
                "`harness data prepare %s` chooses the data.",
                *(task.name, f"{len(prepared.ids):,}", task.name),
            )
        return prepared, prepared.own_folds if prepared else None

    return cache(lambda track: _split(track, *data_of(get_task(track.task))))


def reference_opener(synthetic: bool) -> Callable[[Track], TrackData]:
    """Gives the same on every machine, whatever data that has prepared."""
    if synthetic:
        return track_opener(synthetic, None, may_read=False)
    return lambda track: TrackData(track.reference_data, track.fixed_search_folds)


def open_track(track: Track, synthetic: bool, data: Path | None, may_read: bool) -> TrackData:
    return track_opener(synthetic, data, may_read)(track)


def _split(track: Track, prepared: Prepared | None, folds_folder: Path | None) -> TrackData:
    task, folds = get_task(track.task), track.folds(folds_folder)
    if prepared and prepared.fingerprint in task.part_fingerprints and prepared.fingerprint != track.reference_data:
        raise InputError(
            f"The prepared {task.name} data is from an earlier release, which left out samples that track {track.name} "
            f"may need. Run `harness data prepare {task.name}` on the data's folder, or unpack a pack of this release."
        )
    if folds.index.has_duplicates:
        raise InputError(f"Track {track.name} lists a sample twice. Restore benchmarks/folds/{track.name}.csv.")
    search_folds = track.search_folds(folds[folds.index.isin(prepared.ids)] if prepared else folds)
    for fold in search_folds:
        searched = [] if track.test_only else [(fold.search, "validation")]
        for split, needed in [*searched, *((split, track.scored) for split in fold.evaluation)]:
            if track.ranked:
                split.require_separate_patients(track.name)
            if needed not in split.held_out or not (split.train.ids or track.test_only):
                raise InputError(
                    f"The prepared {task.name} data is too partial for track {track.name}: "
                    f"split {split.name} has an empty part. Prepare more samples."
                )
    is_whole = prepared is None or prepared.fingerprint == task.fingerprint
    return TrackData(prepared.fingerprint if prepared and not is_whole else track.reference_data, search_folds)
