"""Stored results: reading them as DataFrames, adding them to a leaderboard, and verifying them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from harness import report
from harness.api.calls import PathLike, as_path, data_folder, entries_home, user_call
from harness.api.rows import bundle_of, open_results, pick_row, place_of_results
from harness.bundle import Result, find_bundle, result_files
from harness.core.errors import InputError, some
from harness.experiments.expand import located
from harness.records.store import read_record
from harness.report.changes import Comparison as Comparison
from harness.report.changes import Reference
from harness.report.exports import predictions_frame, rows_frame
from harness.report.folder import (
    has_results,
    paths_of_results,
    read_order,
    require_publishable,
)
from harness.report.leaderboard import rank_results, trial_lines
from harness.report.rows import ScoredRow
from harness.scoring.partial import partial_files
from harness.scoring.repeats import Repeat, repeats_of, summaries
from harness.scoring.results import ScoredResult
from harness.submissions.verifications import Verification, record_verifications

if TYPE_CHECKING:
    from harness.submissions.verify import VerifyReport


class Results:
    """The results of a leaderboard, a run or a bundle. `results` opens them.

    Attributes:
        path: Where they were read from.

    Examples:
        >>> board = harness.results("leaderboard")
        >>> float(board.rows().set_index("id").loc["ecg/prior", "auc"])
        0.5
    """

    def __init__(self, path: Path, scored: Sequence[ScoredResult], verifications: Mapping[str, Verification]) -> None:
        self.path = path
        self._results, self._verifications = scored, verifications

    def rows(self) -> pd.DataFrame:
        """The leaderboard's tables.

        Returns:
            One line a row, best first in each track's `division`, "scratch" or "pretrained". `value` is the mean of
            the track's `metric` over folds and seeds, `low` and `high` are its 95% interval, and each other metric has
            a column. `rank` is within the division. A row that has `caveats` has neither an interval nor a rank.
            `repeats` and `repeats_agreeing` are counts. `uses`, `targets` and `pretrained_on` are as the entry declares
            them, and `test_set_in` has those of its pretraining data sets that include the track's test set.
            A row of `evaluate` has its `model`, the `classes` that it is scored on, and the model's score on those at
            `home`, with the interval `home_low` to `home_high`.

        Examples:
            >>> rows = harness.results("leaderboard").rows()
            >>> rows.query("id == 'ecg/prior'")[["metric", "value", "low", "high"]].to_dict("records")
            [{'metric': 'auc', 'value': 0.5, 'low': 0.5, 'high': 0.5}]
        """
        return rows_frame([scored.row for scored in self._rows])

    def trials(self) -> pd.DataFrame:
        """Every trial behind the rows.

        Returns:
            One line a trial, with the columns of the leaderboard's trials.csv. `hyperparameters` holds dicts.

        Examples:
            >>> trials = harness.results("leaderboard").trials()
            >>> trials.query("experiment == 'ecg/prior'")[["split", "validation_auc", "test_auc"]].to_dict("records")
            [{'split': 'official', 'validation_auc': 0.5, 'test_auc': 0.5}]
        """
        # Ranking the results finds their conflicts and repeats, which a trial's line shows.
        return pd.DataFrame(trial_lines(self._results) if self._rows else [])

    def repeats(self) -> pd.DataFrame:
        """The later runs of the rows' experiments and seeds.

        Returns:
            One line a repeat, with its `value`, that of the `kept` result, their `difference`, the `tolerance`,
            whether it `agrees`, and its `devices` and `engines`.

        Examples:
            >>> repeats = harness.results("leaderboard").repeats()
            >>> repeats.query("id == 'ecg/prior' and not agrees").empty
            True
        """
        lines = [asdict(repeat) for scored in self._rows for repeat in scored.row.repeats]
        return pd.DataFrame(lines, columns=[field.name for field in fields(Repeat)]).astype({"agrees": bool})

    def predictions(self, row: str, seed: int | None = None) -> pd.DataFrame:
        """The predictions that a row was scored on, laid out as a predictions file.

        Args:
            row: A row's id, such as "ecg/beatnet".
            seed: One of its seeds. By default all of them, one below the other.

        Returns:
            The columns `id`, one a class, and `seed`. `score` of them gives the row's metrics.

        Raises:
            InputError: If there is no such row or seed, several rows have that id, or the row has no score.

        Examples:
            >>> frame = harness.results("leaderboard").predictions("ecg/beatnet", seed=0)
            >>> len(frame), list(frame)
            (2158, ['id', 'NORM', 'STTC', 'CD', 'MI', 'HYP', 'seed'])
        """
        return predictions_frame(pick_row(row, self._rows), seed)

    def __repr__(self) -> str:
        tracks = sorted({scored.track.name for scored in self._results})
        return f"<Results in {self.path}: {len(self._results)} on {some(tracks) or 'no track'}>"

    @cached_property
    def _rows(self) -> list[ScoredRow]:
        _, by_track = rank_results(self._results, self._verifications)
        return [scored for rows in by_track.values() for scored in rows]


def results(path: PathLike = "leaderboard") -> Results:
    """Opens stored results. It needs no data, and writes nothing.

    Args:
        path: A leaderboard's folder, a run's, a bundle, or one result. If it is "leaderboard" and there is no such
            folder here, the project's published results are opened, which are installed with the package.

    Returns:
        The results, whose `rows`, `trials`, `repeats` and `predictions` are DataFrames.

    Raises:
        InputError: If there are no results, or one is damaged. In a run's folder that is only a warning, as for `run`.

    Examples:
        >>> board = harness.results("leaderboard")
        >>> board.predictions("lung/area").shape
        (1006, 3)
    """
    with user_call():
        place = place_of_results(path)
        return Results(place, *open_results(bundle_of(place)))


def read_reference(against: PathLike) -> Reference:
    """The results that `--against` names. Any fault in them is an `InputError`."""
    if against == "":
        raise InputError("--against is empty. Give a leaderboard's folder, such as leaderboard.")
    with located("--against: "):
        place = place_of_results(against)
        if not place.exists():
            raise InputError(f"there is no {place}. Give a leaderboard's folder, or a run's.")
        if not (reference := Reference.read(find_bundle(place).absolute())).results:
            raise InputError(f"{place} holds no results. Give a leaderboard's folder, or a run's.")
    return reference


@dataclass(frozen=True)
class Addition:
    """What `publish` has done."""

    board: report.Published
    # The run folders in which nothing has finished.
    empty_runs: list[Path]

    @property
    def answers(self) -> list[str]:
        """Whether the added repeats agree and, with `against`, how each row has changed."""
        comparison = self.board.comparison
        told = {repeat.id for repeat in comparison.repeats} if comparison else set()
        own = summaries(repeat for repeat in self.board.repeats if repeat.id not in told)
        return own + ([comparison.summary] if comparison else [])


@user_call()
def publish(bundles: Sequence[PathLike], out: PathLike, against: PathLike | None = None) -> Addition:
    """Adds bundles to a leaderboard and rebuilds it, as `harness leaderboard` does.

    Args:
        bundles: Run folders, bundles or results. With none, the pages are only rebuilt.
        out: The leaderboard's folder.
        against: Also compare the bundles, or else all of `out`, with the results kept here, in changes.md.

    Returns:
        The leaderboard, with the repeats among the added results and the comparison.

    Examples:
        >>> publish(["runs/mine"], "leaderboard").answers  # doctest: +SKIP
        ['lung/area agrees: AUC 0.8917 against 0.8917 with seed 0. ...']
    """
    reference = None if against is None else read_reference(against)
    found = [find_bundle(as_path(path), or_empty=True) for path in bundles]
    board = report.publish(found, as_path(out), reference)
    return Addition(board, [bundle.parent for bundle in found if not result_files(bundle) + partial_files(bundle)])


@dataclass(frozen=True)
class Verified:
    """What `verify` has found."""

    # One for each file.
    reports: "list[VerifyReport]"
    passed: bool

    @property
    def answers(self) -> list[str]:
        """Whether each experiment that is a repeat, or was trained again, agrees."""
        # One that failed has its answer among its problems.
        retrained = summaries(found.retraining for found in self.reports if found.retraining and found.status)
        repeats = summaries(found.repeat for found in self.reports if found.repeat)
        return repeats + [f"Trained again, {answer}" for answer in retrained]


@user_call()
def verify(
    bundle: PathLike,
    retrain: bool = False,
    record: PathLike | None = None,
    home: PathLike | None = None,
    data: PathLike | None = None,
    against: PathLike | None = None,
) -> Verified:
    """Scores results again on the fixed folds, as `harness verify` does.

    Args:
        bundle: A run's folder, a leaderboard's, a bundle, or one result.
        retrain: Also train each winner again, which runs its code.
        record: Record the outcome on the leaderboard in this folder.
        home: The folder that holds entries/, to retrain.
        data: The folder that holds the data, to retrain.
        against: A result that repeats one of those kept here fails unless it agrees with it.

    Returns:
        A report on each file, and whether all passed.

    Examples:
        >>> verify("leaderboard").passed  # doctest: +SKIP
        True
    """
    from harness.submissions.verify import Verifier

    reference = None if against is None else read_reference(against)
    leaderboard = as_path(record) if record else None
    if leaderboard:
        if not has_results(leaderboard):
            raise InputError(f"--record: {record} is no leaderboard. Make it first, with `harness leaderboard`.")
        require_publishable(leaderboard)
    folder = find_bundle(as_path(bundle))
    paths = paths_of_results(folder)
    reports = Verifier(retrain, entries_home(home), data_folder(data)).verify(paths, read_order(folder))
    checked = {found.seal: check for found in reports if found.seal and (check := found.verification())}
    if leaderboard and checked:
        record_verifications(leaderboard, checked)
        report.publish([], leaderboard)
    if reference:
        by_file = {found.file: found for found in reports}
        readable = {path.name: read_record(path, Result) for path in paths if by_file[path.name].seal}
        repeats = repeats_of(*reference.checked(readable))
        if not repeats and all(found.status for found in reports):
            raise InputError(
                f"--against: nothing in {bundle} repeats a result that {against} keeps. "
                "A repeat is a new training with the same code, settings and seed."
            )
        for repeat in repeats:
            found = by_file[repeat.file]
            found.repeat = repeat
            if not repeat.agrees:
                found.status = None
                found.problems.append("It does not agree with the kept result.")
    return Verified(reports, all(found.status for found in reports))
