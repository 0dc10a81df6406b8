"""Finds stored results, and the rows among them that a command asks for."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from harness.api.calls import PathLike, as_path, user_call
from harness.bundle import Result, find_bundle, result_files, stated_experiment
from harness.core.errors import InputError, some, unknown
from harness.core.files import BENCHMARKS
from harness.records.experiment import Experiment
from harness.report.folder import has_results, results_in, results_of_run
from harness.report.leaderboard import rank_results
from harness.report.rows import Row, ScoredRow, scored_rows
from harness.scoring.conflicts import mark_conflicts
from harness.scoring.repeats import join_repeats
from harness.scoring.results import ScoredResult, current_sources
from harness.scoring.tracks import names_apart
from harness.scoring.validity import check_results
from harness.submissions.verifications import Verification, mark_failed, read_verifications

# Beside benchmarks/, both in a checkout and in a wheel.
_PUBLISHED = BENCHMARKS.parent / "leaderboard"

log = logging.getLogger(__name__)


@user_call()
def find_row(row: str, within: PathLike = "leaderboard") -> ScoredRow:
    """One row, as its leaderboard has it but for intervals and the rank. Only that entry's results are read.

    Args:
        row: Its id, such as "ecg/beatnet". The id of one of its variants, or a start that only one id has, will do.
        within: A leaderboard's folder, a run's, a bundle, or one result.

    Returns:
        The `row`, and the scored results behind it as `seeds`. Each of those has its `track`, and a trial for each
        fold in `result.evaluation`. A row of several variants has each fold from the variant that was chosen for it.

    Raises:
        InputError: If no row has that id, or several have, or the row has no score.

    Examples:
        >>> found = find_row("ecg/beatnet")
        >>> found.row.seeds, found.seeds[0].track.name
        ([0, 1, 2], 'ecg')
    """
    if not isinstance(row, str):
        raise InputError(f'Give a row\'s id, such as "ecg/beatnet", not a {type(row).__name__}.')
    track, _, entry = "/".join(row.split("/")[:2]).partition("/")
    bundle = bundle_of(place_of_results(within))
    others = _not_needed(bundle, lambda experiment: (experiment.track, experiment.entry) == (track, entry))
    rows = rows_of(*open_results(bundle, skipped=others))
    return pick_row(row, rows, other_ids=(experiment.id for experiment in others.values()))


def find_rows(track: str | None, within: PathLike) -> list[Row]:
    """The rows of one track, or of all, with their intervals and ranks."""
    bundle = bundle_of(place_of_results(within))
    on_track = (found for found in map(stated_experiment, result_files(bundle)) if found and found.track == track)
    models = {experiment.origin.id for experiment in on_track if experiment.origin}
    others = _not_needed(bundle, lambda experiment: track in (None, experiment.track) or experiment.id in models)
    rows = rank_results(*open_results(bundle, skipped=others))[0].rows
    if found := [row for row in rows if track in (None, row.track)]:
        return found
    if tracks := sorted({row.track for row in rows} | {experiment.track for experiment in others.values()}):
        raise InputError(f"{within} has no rows on a track '{track}'. It has rows on {some(tracks, most=15)}.")
    raise InputError(f"No experiment in {within} has finished, so it has no rows yet.")


def _not_needed(bundle: Path, is_wanted: Callable[[Experiment], bool]) -> dict[Path, Experiment]:
    """The files that cannot change the rows of the wanted experiments."""
    stated = {path: experiment for path in result_files(bundle) if (experiment := stated_experiment(path))}
    # Different code under one name is a conflict even across tracks, and data sets under one name are renamed.
    sources = {(experiment.entry, experiment.entry_source) for experiment in stated.values()}
    wanted = {experiment.entry for experiment in stated.values() if is_wanted(experiment)}
    disputed = {entry for entry, count in Counter(entry for entry, _ in sources).items() if count > 1} & wanted
    renamed = names_apart(stated.values())
    return {
        path: found
        for path, found in stated.items()
        if not (is_wanted(found) or found.entry in disputed or (found.track, found.dataset) in renamed)
    }


def rows_of(results: Sequence[ScoredResult], verifications: Mapping[str, Verification]) -> list[ScoredRow]:
    """Without intervals and ranks, which take most of a leaderboard's time."""
    mark_failed(results, verifications)
    mark_conflicts(results)
    counted = join_repeats(results)
    tracks = dict.fromkeys(scored.track for scored in counted)
    return [
        row
        for track in tracks
        for row in scored_rows(track, [scored for scored in counted if scored.track == track], verifications)
    ]


def pick_row(row_id: str, rows: Sequence[ScoredRow], other_ids: Iterable[str] = ()) -> ScoredRow:
    """A comparable row is meant, rather than a synthetic, shortened or stale one of the same id."""
    variants = [variant for scored in rows for variant in scored.variants]
    named = (
        [scored for scored in rows if scored.row.id == row_id]
        or [scored for scored in variants if scored.row.id == row_id]
        or [scored for scored in rows if "/" in row_id and scored.row.id.startswith(f"{row_id.rstrip('/')}/")]
    )
    if not named:
        raise InputError(unknown("row", row_id, sorted({*(scored.row.id for scored in rows), *other_ids})))
    meant = [scored for scored in named if scored.is_comparable] or named
    if len(ids := sorted({scored.row.id for scored in meant})) > 1:
        raise InputError(f"Several rows' ids begin with {row_id}. Give one of them in full: {some(ids)}.")
    if len(meant) > 1:
        files = some([file for scored in meant for file in scored.row.results])
        raise InputError(
            f"Several rows have the id {ids[0]}. Give the file of one to --in, or to harness.results: {files}."
        )
    if meant[0].row.error:
        raise InputError(f"{ids[0]} has no predictions. {meant[0].row.error}")
    return meant[0]


def place_of_results(path: PathLike) -> Path:
    place = as_path(path)
    if place == Path(_PUBLISHED.name) and not place.exists():
        log.info("There is no folder leaderboard here, so these are the results published with the harness.")
        return _PUBLISHED
    # A run's own leaderboard keeps no results: they are in the bundle beside it.
    of_a_run = place.name == "leaderboard" and not has_results(place) and (place.parent / "bundle").is_dir()
    return place.parent if of_a_run else place


def bundle_of(place: Path) -> Path:
    return find_bundle(place, or_empty=True).absolute()


def open_results(bundle: Path, skipped: Iterable[Path] = ()) -> tuple[list[ScoredResult], Mapping[str, Verification]]:
    """The results with their caveats, and a leaderboard's verification records. `skipped` files are not read."""
    read = results_of_run if bundle.name == "bundle" else results_in
    stored: Mapping[str, Result] = read(bundle, set(skipped))
    if bundle.name != "results":
        return check_results(stored, {}), {}
    entries = {result.experiment.entry for result in stored.values()}
    return check_results(stored, current_sources(bundle.parent.parent, entries)), read_verifications(bundle.parent)
