"""Gathers a row's statistics, and says why any is missing."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import pandas as pd

from harness.analysis.calibration import Calibration, calibration
from harness.analysis.classes import ClassScore, class_scores
from harness.analysis.mistakes import Mistake, worst_mistakes
from harness.analysis.subgroups import Subgroup, subgroup_scores
from harness.analysis.thresholds import OperatingPoint, operating_point
from harness.bundle import OUTSIDE
from harness.core.errors import InputError
from harness.metrics.bootstrap import Interval
from harness.report.rows import ScoredRow
from harness.scoring.diagnoses import DiagnosisScore, diagnosis_score
from harness.scoring.predictions import by_fold, pooled
from harness.scoring.results import ScoredResult
from harness.tasks import get_task
from harness.tasks.preparation import is_cached_synthetic, sample_table_of


@dataclass
class Report:
    """What `make_report` has found. `dataclasses.asdict` gives the keys of the command's JSON.

    Attributes:
        id: The row's id.
        track: Its track.
        caveats: Why it is not comparable, such as "synthetic data". It is empty for a full run on the real data.
        seeds: Its seeds.
        folds: How many folds it is scored on.
        samples: How many samples they score.
        patients: How many patients those are from.
        auc: The mean AUC over classes, folds and seeds, as on the leaderboard. It is None if a fold lacks a class.
        interval: Its 95% interval.
        auprc: The mean of the classes' average precision.
        classes: By name, each with `auc`, `interval`, `auprc`, `positives`, `prevalence` and `too_small`.
        subgroups: By kind, such as "sex", and then by name. Each has `auc`, `interval`, `samples` and `too_small`.
        calibration: `brier`, `ece` and the bins of `reliability`, for all classes and in `classes` for each.
        operating_point: `sensitivity` and `specificity` at thresholds from validation predictions, if there are any.
        mistakes: The worst "false_negatives" and "false_positives", each with its `id`, `label` and `probability`.
        diagnoses: For a lung row, the `auc` and `interval` against confirmed diagnoses, and how many `patients`.
        notes: Why a part is missing or differs from the rest, by that part's name.
        page: The page, if one was written.

    Examples:
        >>> found = harness.make_report("lung/radiomics")
        >>> round(found.auc, 3), round(found.diagnoses.auc, 3), found.diagnoses.patients
        (0.916, 0.731, 75)
    """

    id: str
    track: str
    caveats: list[str]
    seeds: list[int]
    folds: int
    samples: int
    patients: int
    auc: float | None
    interval: Interval | None
    auprc: float | None
    classes: dict[str, ClassScore]
    subgroups: dict[str, dict[str, Subgroup]]
    calibration: Calibration
    operating_point: OperatingPoint | None
    mistakes: dict[str, list[Mistake]]
    diagnoses: DiagnosisScore | None
    notes: dict[str, str]
    page: Path | None = None


def analyse(scored: ScoredRow, specificity: float) -> Report:
    row, first = scored.row, scored.seeds[0]
    track, notes = first.track, {}
    if not (folds := by_fold(scored.seeds, track.scored).values()):
        raise InputError(f"{row.id} holds no {track.scored} predictions. Run it again.")
    whole, classes = pooled(folds), class_scores(scored, folds)
    if not (auc := scored.estimate("auc") if "auc" in row.metrics else None):
        notes["auc"] = "The row has no overall AUC, because a fold has no positives or no negatives of some class."
    table, why_missing = _subgroup_table(first)
    if not (subgroups := subgroup_scores(whole, table, track.task)):
        notes["subgroups"] = f"There are no subgroups, because {why_missing}"
    point, remark = _operating_point(scored, specificity)
    if remark:
        notes["operating_point"] = remark
    auprcs = [found.auprc for found in classes.values() if found.auprc is not None]
    return Report(
        id=row.id,
        track=track.name,
        caveats=row.caveats,
        seeds=row.seeds,
        folds=len(folds),
        samples=len(whole.ids),
        patients=len(set(whole.patients)),
        auc=auc.value if auc else None,
        interval=auc.interval if auc else None,
        auprc=fmean(auprcs) if auprcs else None,
        classes=classes,
        subgroups=subgroups,
        calibration=calibration(whole, track.classes),
        operating_point=point,
        mistakes=worst_mistakes(whole, track.classes),
        diagnoses=diagnosis_score(scored.seeds),
        notes=notes,
    )


def _subgroup_table(scored: ScoredResult) -> tuple[pd.DataFrame, str]:
    """With the reason to give if it knows nothing of the row's samples."""
    task, data = get_task(scored.track.task), scored.result.data
    if scored.experiment.synthetic and not is_cached_synthetic(task, data):
        # Made-up samples can have the ids of real ones, so the committed table must not stand in.
        return pd.DataFrame(), "the synthetic data of this row is not in this machine's cache. Run its matrix here."
    table = task.subgroups(sample_table_of(task, data))
    return table, "the data set gives no sex, age, recording device or size for these samples."


def _operating_point(scored: ScoredRow, specificity: float) -> tuple[OperatingPoint | None, str]:
    """With what a reader needs to be told of it, if anything."""
    first = scored.seeds[0]
    validation, test = by_fold(scored.seeds, "validation"), by_fold(scored.seeds, "test")
    if test and validation.keys() == test.keys():
        remark = "The row is scored on the validation part, which chooses the thresholds, so this is on the test part."
        point = operating_point(validation, test, first.track.classes, specificity)
        return point, remark if first.track.scored == "validation" else ""
    if first.experiment.origin:
        reason = "a kept model that is evaluated on another track stores only the scored part"
    elif not all("validation" in parts for fold, parts in first.result.truth.items() if fold in test):
        reason = f"the folds of track {first.track.name} have no validation part"
    elif first.experiment.entry_source == OUTSIDE:
        reason = "predictions that were made outside the harness hold only the scored part"
    else:
        reason = "the row has not stored both parts"
    return None, (
        "There is no sensitivity at a fixed specificity. Its threshold must be chosen on validation predictions and "
        f"applied to test predictions, and {reason}. A threshold from the scored samples would flatter the model."
    )
