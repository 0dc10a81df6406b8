"""Scores predictions made anywhere: a CSV file, or a DataFrame that is laid out like one."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from harness.core.errors import InputError, some
from harness.core.interface import Array
from harness.data.ids import match_ids
from harness.data.tables import Table, find_columns, header_of, read_table
from harness.metrics.scores import deviation, mean, score
from harness.tasks import get_task
from harness.tasks.base import Track
from harness.tasks.transfer import for_kept_model

# The column in which `harness predict` marks a sample that the model had in "training" or in "validation".
SEEN_IN = "seen_in"
_OPTIONAL = ("seed", SEEN_IN)
_FRAME = "The DataFrame"

# By each row's place, such as "mine.csv, line 2": its id, its probabilities, and any seed and `SEEN_IN`.
_Rows: TypeAlias = dict[str, list[str]]

log = logging.getLogger(__name__)


def scores_of(track: Track, seeds: Sequence[dict[str, Array]], left_out: Sequence[str] = ()) -> dict[str, Any]:
    """As on a leaderboard, a fold's score is the mean over the seeds that predict it."""
    by_fold = {
        name: mean([score(truth.array(), seed[name]) for seed in seeds if name in seed])
        for name, truth in track.scored_samples.items()
    }
    notes = _notes_on_thresholds(track.classes, [values for seed in seeds for values in seed.values()])
    if any(len(seed) < len(by_fold) for seed in seeds):
        notes.append("Some seeds do not predict every fold. Each fold's score is the mean over those that do.")
    if left_out:
        notes.append(f"There is no column for {some(left_out, most=10)}, so the scores are on the other classes only.")
    for note in notes:
        log.warning("%s", note)
    summary = {"metrics": mean(list(by_fold.values())), "deviation": deviation(list(by_fold.values()))}
    return {"track": track.name, "classes": list(track.classes), **summary, "folds": by_fold, "notes": notes}


def _notes_on_thresholds(classes: Sequence[str], predictions: Sequence[Array]) -> list[str]:
    is_binary = np.isin(np.concatenate(predictions), (0, 1)).all(axis=0)
    if not is_binary.any():
        return []
    which = "" if is_binary.all() else f" of {some(np.array(classes)[is_binary].tolist())}"
    return [
        f"The predictions{which} are all 0 or 1. AUC measures how samples are ranked, so it is usually much lower "
        "for such decisions than for the model's probabilities. Give the probabilities, without a threshold."
    ]


def on_given_classes(track: Track, given: Path | pd.DataFrame) -> Track:
    """A test-only track scores models from elsewhere, so it takes those of its classes that they predict."""
    if isinstance(given, Path):
        present = read_table(given, ["id"], track.classes).columns
    else:
        present = list(find_columns(header_of(given.columns), (), track.classes, _FRAME))
    classes = tuple(name for name in track.classes if name in present)
    return for_kept_model(track, classes) if classes and classes != track.classes else track


def read_predictions(track: Track, given: Path | pd.DataFrame) -> list[dict[str, Array]]:
    """Each seed's predictions, by fold. Rows for the track's other samples, such as those that train, are ignored."""
    classes = track.classes
    source, wanted = str(given) if isinstance(given, Path) else _FRAME, ["id", *classes]
    header, _, rows = read_table(given, wanted, _OPTIONAL) if isinstance(given, Path) else _frame_table(given, wanted)
    truths, known = track.scored_samples, set(track.folds().index)
    if SEEN_IN in header:
        _require_unseen(track, [(row[0], row.pop()) for row in rows.values()], known, source)
    seeds = _by_seed_and_id(rows, known, classes)
    ids = dict.fromkeys(name for seed in seeds for name in seed)
    unlabelled = [name for name in ids if name not in known]
    numbers = _record_numbers(track) if unlabelled else set()
    problems, absent = [], []
    if unknown_ids := [name for name in unlabelled if name not in numbers]:
        problems.append(f"unknown ids ({some(unknown_ids)})")
    for truth in truths.values():
        # A seed predicts all of a fold, or leaves it to the others.
        for seed in [seed for seed in seeds if not seed.keys().isdisjoint(truth.ids)] or [{}]:
            absent += [name for name in truth.ids if name not in seed]
    if absent:
        problems.append(f"no row for some ids{' of a seed' if len(seeds) > 1 else ''} ({some(absent)})")
    if problems:
        raise InputError(f"{source} has {' and '.join(problems)}. Use the ids of {_list_of_ids(track)}.")
    if unlabelled:
        log.info("Rows are ignored for records that have no label in track %s: %s.", track.name, some(unlabelled))
    found = [
        {fold: np.array([seed[name] for name in truth.ids]) for fold, truth in truths.items() if truth.ids[0] in seed}
        for seed in seeds
    ]
    # The folds file's label columns have the names that predictions need, and are easily left in.
    expected = find_columns(header, wanted, ("patient", "fold", "seed"), source).values()
    others = [name for place, name in enumerate(header) if name and place not in expected]
    if others and all(are_labels(track, by_split) for by_split in found):
        raise InputError(
            f"{source} has the labels in {some(classes)}. Put the predictions there, not in {some(others)}."
        )
    return found


def _record_numbers(track: Track) -> set[str]:
    """Records are numbered, and a track leaves out those that have no label by its rules."""
    ids = list[str]() if track.version else get_task(track.task).read_sample_table(track.folds_folder).index
    return set(map(str, range(1, 1 + max((int(name) for name in ids if name.isdecimal()), default=0))))


def _list_of_ids(track: Track) -> object:
    if track.version:
        return "the data set's labels file"
    folds = track.folds_folder / f"{track.name}.csv"
    return folds if folds.exists() else folds.with_name(get_task(track.task).sample_table)


def _require_unseen(track: Track, marks: list[tuple[str, str]], known: Collection[str], source: str) -> None:
    """A track that is scored on its validation part lets that part steer the training."""
    scored = {name for truth in track.scored_samples.values() for name in truth.ids}
    forbidden = {"training", "validation"} - {track.scored}
    names = match_ids([name for name, _ in marks], known)
    if seen := [name for name, (_, part) in zip(names, marks, strict=True) if name in scored and part in forbidden]:
        raise InputError(
            f"{source} is from a model that was trained or validated on {len(seen):,} of the scored samples "
            f"({some(seen, most=3)}), as its column {SEEN_IN} says, so its score would be too high. "
            "Predict each sample only with the fold that tests it, or use the run's stored predictions."
        )


def are_labels(track: Track, predictions: dict[str, Array]) -> bool:
    return all((values == track.scored_samples[name].array()).all() for name, values in predictions.items())


def _by_seed_and_id(rows: _Rows, known: Collection[str], classes: Sequence[str]) -> list[dict[str, list[float]]]:
    seeds: dict[str, dict[str, list[float]]] = defaultdict(dict)
    names = match_ids([row[0] for row in rows.values()], known)
    # Unless ids are repeated, `seed` is a column like any other.
    has_seeds = len(set(names)) < len(names)
    for name, (place, (_, *cells)) in zip(names, rows.items(), strict=True):
        predictions = seeds["".join(cells[len(classes) :]) if has_seeds else ""]
        if not name:
            raise InputError(f"{place} has no id. Fill it in, or remove the line.")
        if name in predictions:
            raise InputError(f"{place}: id {name} is repeated. Keep one row for each id.")
        predictions[name] = _probabilities(cells[: len(classes)], classes, place)
    return list(seeds.values())


def _frame_table(frame: pd.DataFrame, wanted: list[str]) -> Table:
    """The cells become text, so that they pass the same checks as a file's."""
    index = frame.index
    has_ids = find_columns(header_of(frame.columns), ["id"], (), _FRAME)
    if not has_ids and not (index.name is None and index.equals(pd.RangeIndex(len(index)))):
        frame = frame.reset_index(names=None if index.nlevels > 1 else "id", allow_duplicates=True)
    header = header_of(frame.columns)
    if not (columns := find_columns(header, wanted, _OPTIONAL, _FRAME)):
        missing = some([name for name in wanted if not find_columns(header, [name], (), _FRAME)])
        raise InputError(
            f"{_FRAME} has no column {missing}. It needs {some(wanted, most=15)}; the ids may be its index."
        )
    cells = frame.iloc[:, list(columns.values())].to_numpy(object)
    cells[pd.isna(cells[:, 0]), 0] = ""
    rows = {f"{_FRAME}, row {row}": [str(cell).strip() for cell in cells[row]] for row in range(len(cells))}
    return Table(header, list(columns), rows)


def _probabilities(cells: Sequence[str], classes: Sequence[str], place: str) -> list[float]:
    """A row of plain numbers is read at once, as a file can have over a million."""
    with suppress(ValueError):
        values = list(map(float, cells))
        if min(values) >= 0 and max(values) <= 1 and not math.isnan(sum(values)):
            return values
    return [_probability(cell, name, place) for cell, name in zip(cells, classes, strict=True)]


def _probability(cell: str, name: str, place: str) -> float:
    try:
        # Between 0 and 1 a comma can only be a decimal mark.
        number = cell.replace(",", ".")
        value = float(f"{number[:-1].strip()}e-2" if number.endswith("%") else number)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise InputError(
            f"{place}: '{cell}' is not a probability. Give 0 to 1 for {name}; for a logit, apply a sigmoid."
        )
    return value
