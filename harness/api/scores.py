"""Scoring predictions that were made anywhere."""

import os
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

import pandas as pd

from harness.api.calls import PathLike, as_path, user_call
from harness.core.entries import EntryCard
from harness.core.errors import InputError
from harness.metrics.registry import get_metric
from harness.scoring.predictions_file import on_given_classes, read_predictions, scores_of
from harness.submissions.outside import add_to_bundle, outside_result
from harness.submissions.scaffold import require_new_name
from harness.tasks import find_track, get_task, get_track
from harness.tasks.preparation import prepare_synthetic


@dataclass(frozen=True, repr=False)
class Score:
    """What `score` found. Printing it gives every metric.

    Attributes:
        track: The track's name.
        classes: Those that were scored. On a test-only track, these are the ones that the predictions have.
        metrics: Each metric's mean over the folds, by its key, such as "auc".
        deviation: Its sample standard deviation between the folds, where there are several.
        folds: The metrics of each fold, by the fold's name.
        notes: Warnings about the predictions.
        result: The file that was written to `bundle`, if one was given.

    Examples:
        >>> found = harness.score("lung", harness.results("leaderboard").predictions("lung/area"))
        >>> found
        <Score on lung: AUC 0.8916>
        >>> len(found.folds)
        10
    """

    track: str
    classes: list[str]
    metrics: dict[str, float]
    deviation: dict[str, float]
    folds: dict[str, dict[str, float]]
    notes: list[str]
    result: Path | None = None

    def __repr__(self) -> str:
        metric = get_track(self.track).metric
        return f"<Score on {self.track}: {get_metric(metric, len(self.classes)).name} {self.metrics[metric]:.4f}>"

    def __str__(self) -> str:
        spreads = {metric: f" ± {value:.4f}" for metric, value in self.deviation.items()}
        lines = [
            f"{get_metric(metric, len(self.classes)).name:<27}{value:.4f}{spreads.get(metric, '')}"
            for metric, value in self.metrics.items()
        ]
        return "\n".join([*lines, f"Result: {self.result}"] if self.result else lines)


def score(
    track: PathLike,
    predictions: "pd.DataFrame | pd.Series[float] | PathLike",
    *,
    synthetic: bool = False,
    bundle: PathLike | None = None,
    name: str | None = None,
    credit: str = "",
    description: str = "",
    seed: int = 0,
) -> Score:
    """Scores predictions on a track's fixed folds, as `harness score` does. It needs no data.

    Args:
        track: Such as "lung", "ecg" or "ecg-all", or the folder of your own data set.
        predictions: A DataFrame, or the path of a CSV file. It has the ids as the column `id` or as its index, and a
            column of probabilities for each class, in any order. It needs a row for each sample of each fold's
            `scored` part. If a column `seed` tells several such sets apart, their scores are averaged. A Series
            stands for the one column that has its name.
        synthetic: Score them on the made-up samples of `load(track, synthetic=True)`.
        bundle: A folder to write a result into, which `harness leaderboard` can add to a leaderboard.
        name: That result's name.
        credit: Who made it.
        description: What it is, and how it was tuned.
        seed: Results of one name share a row, with one result a seed.

    Returns:
        The metrics, overall and by fold.

    Raises:
        InputError: If a column or an id is missing, repeated or unknown, or a value is not a probability.

    Examples:
        >>> frame = harness.results("leaderboard").predictions("lung/area")
        >>> round(harness.score("lung", frame).metrics["auc"], 3)
        0.892
        >>> harness.score("lung", frame.assign(malignant=0.3)).metrics["auc"]
        0.5
    """
    if not isinstance(track, str | os.PathLike):
        raise InputError('Give the track\'s name first, as in score("ecg", predictions).')
    if isinstance(predictions, pd.Series):
        predictions = predictions.to_frame()
    if (bundle is None) != (name is None) or (bundle is None and (credit or description)):
        raise InputError("To write a result, give both --bundle and --name.")
    if synthetic and bundle is not None:
        raise InputError("Predictions on synthetic data make no result. Leave out `bundle`, or use the real data.")
    if not isinstance(predictions, pd.DataFrame | str | os.PathLike):
        raise InputError(
            f"The predictions must be a DataFrame or a path, not {type(predictions).__name__}. "
            "Give pd.DataFrame(probabilities, index=fold.scored.ids, columns=fold.classes)."
        )
    with user_call():
        chosen = find_track(track)
        if synthetic:
            chosen = replace(chosen, folds_folder=prepare_synthetic(get_task(chosen.task))[1])
        given, classes = predictions if isinstance(predictions, pd.DataFrame) else as_path(predictions), chosen.classes
        if chosen.test_only and bundle is None:
            chosen = on_given_classes(chosen, given)
        seeds = read_predictions(chosen, given)
        scores = scores_of(chosen, seeds, left_out=[name for name in classes if name not in chosen.classes])
        if bundle is None or name is None:
            return Score(**scores)
        require_new_name(name)
        if len(seeds) > 1:
            raise InputError("A result holds one seed. Give the rows of each seed by themselves, with its --seed.")
        if not (isinstance(seed, Integral) and 0 <= seed < 2**31):
            raise InputError(f"--seed: give a whole number from 0 to {2**31 - 1:,}, not {seed!r}.")
        card = EntryCard(name=name, tasks=[get_task(chosen.task).kind], credit=credit, description=description)
        return Score(**scores, result=add_to_bundle(as_path(bundle), outside_result(chosen, seeds[0], card, int(seed))))
