"""Whether one row is better than another, on the same patients."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from tabulate import tabulate

from harness.api.calls import PathLike, user_call
from harness.api.rows import find_row, place_of_results
from harness.core.errors import InputError, some
from harness.metrics.bootstrap import ALPHA, Interval, holm
from harness.metrics.scores import metric_name, track_metric
from harness.records.trial import LabelledIds
from harness.report.markdown import span
from harness.report.rows import ScoredRow
from harness.tasks import get_track

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassDifference:
    """One class's AUC in both rows."""

    values: tuple[float, float]
    difference: float
    interval: Interval
    p: float
    # Corrected for the number of classes.
    p_holm: float
    positives: int


@dataclass(frozen=True, repr=False)
class PairedDifference:
    """What `compare` found. Printing it gives a table of the classes.

    Attributes:
        rows: Both rows' ids.
        track: Their track.
        metric: The key of that track's metric, such as "auc".
        values: Both rows' scores.
        difference: The first minus the second.
        interval: Its 95% interval, from the same resamples of the patients for both rows.
        p: The two-sided p-value against no difference. It is not corrected for any other pair of rows.
        classes: By name, each class's AUC `values`, `difference`, `interval`, `p`, `p_holm` and `positives`.
        notes: Warnings about the rows.

    Examples:
        >>> found = harness.compare("lung/radiomics", "lung/area")
        >>> found
        <lung/radiomics - lung/area: AUC +0.0246 (+0.0121 to +0.0378), p < 0.001>
        >>> list(found.classes)
        ['malignant']
    """

    rows: tuple[str, str]
    track: str
    metric: str
    values: tuple[float, float]
    difference: float
    interval: Interval
    p: float
    classes: dict[str, ClassDifference]
    notes: list[str]

    def __repr__(self) -> str:
        return f"<{self._summary}>"

    def __str__(self) -> str:
        name = metric_name(self.track, self.metric)
        lines = [f"{row}: {name} {value:.4f}" for row, value in zip(self.rows, self.values, strict=True)]
        lines += [self._summary, self._verdict]
        if len(self.classes) > 1:
            header = ["Class", "Positives", "First AUC", "Second AUC", "Difference", "95% interval", "p", "Holm's p"]
            cells = [[name, *_cells(found)] for name, found in self.classes.items()]
            lines += ["", tabulate(cells, header, disable_numparse=True)]
        return "\n".join(lines)

    @property
    def _summary(self) -> str:
        measured = f"{metric_name(self.track, self.metric)} {self.difference:+.4f} ({span(self.interval, '+.4f')})"
        return f"{' - '.join(self.rows)}: {measured}, p {_p(self.p, '= ')}"

    @property
    def _verdict(self) -> str:
        if self.p >= ALPHA:
            return "These patients do not show that either row is better."
        is_first = track_metric(get_track(self.track), self.metric).sign * self.difference > 0
        return f"The {'first' if is_first else 'second'} row is better, at the {ALPHA:.0%} level."


def _cells(found: ClassDifference) -> list[str]:
    values, difference = (f"{value:.3f}" for value in found.values), f"{found.difference:+.3f}"
    return [str(found.positives), *values, difference, span(found.interval, "+.3f"), _p(found.p), _p(found.p_holm)]


def _p(value: float, equals: str = "") -> str:
    return "< 0.001" if value < 0.001 else f"{equals}{value:.3f}"


@user_call()
def compare(first: str, second: str, within: PathLike | Sequence[PathLike] = "leaderboard") -> PairedDifference:
    """Tests the difference between two rows of a track, as `harness compare` does. It needs no data.

    Args:
        first: A row's id, such as "ecg/beatnet".
        second: The row to subtract from it.
        within: A leaderboard's folder, a run's, a bundle, or one result; or two of those, one for each row.

    Returns:
        The difference with its interval and p, overall and by class.

    Raises:
        InputError: If a row is unknown or has no score, or if the two were not scored on the same samples.

    Examples:
        >>> found = harness.compare("ecg/beatnet", "ecg/wang", within="leaderboard")
        >>> round(found.difference, 3), found.p < 0.05
        (0.002, False)
        >>> list(found.classes)
        ['NORM', 'STTC', 'CD', 'MI', 'HYP']
    """
    places = list(within) if isinstance(within, Sequence) and not isinstance(within, str) else [within]
    if len(places) not in (1, 2):
        raise InputError("Give --in once, or twice: the first row's folder and then the second's.")
    folders = list(map(place_of_results, places))
    given = find_row(first, folders[0]), find_row(second, folders[-1])
    rows = _on_shared_classes(*given)
    _require_paired(*rows)
    track = rows[0].seeds[0].track
    notes = [f"{found.row.id} is not ranked: {'; '.join(found.row.caveats)}." for found in rows if found.row.caveats]
    if rows[0].row.division != rows[1].row.division:
        notes.append("Only one of the rows has pretrained weights.")
    if rows != given:
        notes.append(f"Both are scored on the classes that they share: {some(track.classes, most=12)}.")
    for note in notes:
        log.warning("%s", note)
    one, other = (found.estimate(track.metric) for found in rows)
    lead = one - other
    return PairedDifference(
        rows=(rows[0].row.id, rows[1].row.id),
        track=track.name,
        metric=track.metric,
        values=(one.value, other.value),
        difference=lead.value,
        interval=lead.interval,
        p=lead.p_value,
        classes=_by_class(*rows),
        notes=notes,
    )


def _on_shared_classes(first: ScoredRow, second: ScoredRow) -> tuple[ScoredRow, ScoredRow]:
    """A model that was evaluated on a track may predict only some of its classes."""
    own, other = first.seeds[0].track.classes, second.seeds[0].track.classes
    if first.row.track != second.row.track or own == other:
        return first, second
    if not (shared := set(own) & set(other)):
        raise InputError(f"{first.row.id} and {second.row.id} share no class, so their scores do not pair.")
    first, second = (replace(row, seeds=[seed.on_classes(shared) for seed in row.seeds]) for row in (first, second))
    return first, second


def _require_paired(first: ScoredRow, second: ScoredRow) -> None:
    both = f"{first.row.id} and {second.row.id}"
    if first.row.track != second.row.track:
        raise InputError(f"{both} are on different tracks, so their scores do not pair. Give two rows of one track.")
    if first.seeds[0].track.version != second.seeds[0].track.version:
        raise InputError(f"{both} are on different records, labels or folds. Run both on the data set as it is now.")
    for row in (first.row, second.row):
        if row.value is None:
            raise InputError(f"{row.id} has no score, as a class has only one label in a fold. Run it on all the data.")
    if _samples(first) != _samples(second):
        fix = "Run both with the same data and limits"
        or_else = ", or evaluate with --test-part" if first.row.model or second.row.model else ""
        raise InputError(f"{both} were not scored on the same samples. {fix}{or_else}.")


def _samples(found: ScoredRow) -> dict[str, LabelledIds]:
    folds = ((seed, trial.spec.split) for seed in found.seeds for trial in seed.result.evaluation)
    return {fold: seed.result.truth[fold][seed.track.scored] for seed, fold in folds}


def _by_class(first: ScoredRow, second: ScoredRow) -> dict[str, ClassDifference]:
    one, other = first.class_estimates(), second.class_estimates()
    leads = {name: one[name] - other[name] for name in one}
    counts = np.concatenate([samples.array() for samples in _samples(first).values()]).sum(axis=0)
    positives = dict(zip(first.seeds[0].track.classes, counts.tolist(), strict=True))
    corrected = holm([lead.p_value for lead in leads.values()])
    return {
        name: ClassDifference(
            (one[name].value, other[name].value), lead.value, lead.interval, lead.p_value, p_holm, positives[name]
        )
        for (name, lead), p_holm in zip(leads.items(), corrected, strict=True)
    }
