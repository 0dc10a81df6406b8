"""The data and the splits that a track's experiments share."""

from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.matrix import Limits
from harness.tasks import TASKS
from harness.tasks.base import Track
from harness.tasks.prepared import Prepared, find_prepared, prepare, prepare_synthetic, source_in
from harness.tasks.splits import Round


@dataclass(frozen=True)
class TrackData:
    fingerprint: str
    rounds: list[Round]

    def limited(self, limits: Limits) -> list[Round]:
        """The first `folds` scored splits, each with at most `samples` to train on."""
        rounds, room = [], limits.folds or sum(len(round_.evaluation) for round_ in self.rounds)
        for round_ in self.rounds:
            if kept := [split.with_at_most(limits.samples) for split in round_.evaluation[:room]]:
                rounds.append(Round(round_.search.with_at_most(limits.samples), kept))
                room -= len(kept)
        return rounds


def open_track(track: Track, synthetic: bool, data: Path | None, may_read: bool) -> TrackData:
    """Without `may_read`, data that is not prepared yet is taken to be the whole real data set."""
    task = TASKS[track.task]
    prepared: Prepared | None
    if synthetic:
        prepared, folds_folder = prepare_synthetic(task)
        folds = track.folds(folds_folder)
    else:
        prepared = find_prepared(task, data)
        if prepared is None and may_read:
            prepared = prepare(task, source_in(task, data))
        folds = track.folds()
    if folds.index.has_duplicates:
        raise InputError(f"Track {track.name} lists a sample twice. Restore benchmarks/folds/{track.name}.csv.")
    rounds = track.rounds(folds[folds.index.isin(prepared.ids)] if prepared else folds)
    for round_ in rounds:
        for split, needed in [
            (round_.search, "validation"),
            *((one, track.scored) for one in round_.evaluation),
        ]:
            if track.ranked:
                split.require_separate_patients(track.name)
            if needed not in split.held_out or not split.train.ids:
                raise InputError(
                    f"The prepared {task.name} data is too partial for track {track.name}: "
                    f"split {split.name} has an empty part. Prepare more samples."
                )
    return TrackData(prepared.fingerprint if prepared else task.fingerprint, rounds)
