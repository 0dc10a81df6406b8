"""Makes a result of predictions that the harness did not train."""

import os
from pathlib import Path

from harness.bundle import OUTSIDE, Result, write_result
from harness.core.entries import EntryCard
from harness.core.errors import InputError
from harness.core.generated import is_plain_file
from harness.core.interface import Array
from harness.records.experiment import Experiment, Limits, Search
from harness.records.store import read_record
from harness.records.trial import ExactProbabilities, Trial
from harness.scoring.merging import wording
from harness.scoring.predictions_file import are_labels
from harness.scoring.results import with_scores
from harness.tasks import dataset_of
from harness.tasks.base import Track


def add_to_bundle(bundle: Path, result: Result) -> Path:
    """Writes the result. It never replaces other predictions of that name and seed, which may exist nowhere else.

    Only those of a kept model replace earlier ones, which are of the same model.
    """
    path, experiment = bundle / result.file_name, result.experiment
    if os.path.lexists(path):
        if not is_plain_file(path):
            raise InputError(f"{path} is a link or a folder, and would be lost. Move it, or give another --bundle.")
        if (known := read_record(path, Result)).seal != result.seal and not experiment.origin:
            raise InputError(
                f"{path} has other predictions of {experiment.entry} with seed {experiment.seed}. "
                "Give another --seed or --name, or delete it."
            )
        result = result.model_copy(update=wording(result, known))
    write_result(bundle, result)
    return path


def plain_experiment(track: Track, entry: str, source: str, **settings: object) -> Experiment:
    """An experiment that no matrix gives. Unless `settings` say otherwise, it is a full run without a search."""
    names = {"id": f"{track.name}/{entry}", "track": track.name, "entry": entry, "entry_source": source}
    names["dataset"] = track.version
    unset = {"axes": {}, "search": Search(), "hyperparameters": {}, "limits": Limits(), "synthetic": False, "seed": 0}
    return Experiment.model_validate(names | unset | settings)


def outside_result(track: Track, predictions: dict[str, Array], card: EntryCard, seed: int) -> Result:
    """That they were made from the reference data, and without test labels, is taken on trust."""
    if are_labels(track, predictions):
        raise InputError("These are the labels themselves, so they make no result. Save the model's probabilities.")
    splits, data = track.scored_splits, track.reference_data
    experiment = plain_experiment(track, card.name, OUTSIDE, seed=seed)
    trials = [
        Trial(
            spec=experiment.spec(track.task, {}, data, name, splits[name].digest),
            status="done",
            predictions={track.scored: ExactProbabilities.of(values)},
        )
        for name, values in predictions.items()
    ]
    truth = {name: split.held_out for name, split in splits.items()}
    about = card.model_dump(include={"credit", "description"})
    about["dataset"] = dataset_of(track)
    return with_scores(Result(experiment=experiment, data=data, truth=truth, search=[], evaluation=trials, **about))
