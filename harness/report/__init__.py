"""Writes the leaderboard from results alone: pages, figures, JSON and a CSV of all trials."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

from harness.bundle import Result
from harness.core.entries import Source
from harness.core.errors import InputError, some
from harness.core.files import locked
from harness.core.generated import GeneratedFiles
from harness.records.store import write_record
from harness.report.changes import Comparison, Reference
from harness.report.folder import (
    CHANGES_PAGE,
    arriving,
    has_results,
    refuse_clashes,
    replace_pages,
    require_not_of_a_run,
    results_in,
    write_order,
)
from harness.report.leaderboard import Leaderboard, make_leaderboard, trials_csv
from harness.report.markdown import page
from harness.report.pages.changes_page import changes_page
from harness.report.pages.claims_page import claims_page, context_page
from harness.report.pages.figures import FigureSpec, claim_figures, track_figures
from harness.report.pages.front_page import front_page
from harness.report.pages.halving import halving_section
from harness.report.pages.track_page import opening, track_page
from harness.report.pages.transfers_page import transfers_section
from harness.report.partials import keep_partials, not_finished, partials_in
from harness.report.privacy import keeping_own_data_private
from harness.scoring.merging import is_copy, merge
from harness.scoring.partial import PartialResult, completed, for_claims, partial_files, still_needed, without_result
from harness.scoring.repeats import Repeat
from harness.scoring.results import current_sources
from harness.scoring.tracks import tracks_of
from harness.scoring.unfinished import Unfinished
from harness.scoring.validity import check_results
from harness.submissions.verifications import read_verifications

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Published(Leaderboard):
    """A leaderboard, with what became of the results that were added to it."""

    # Those of them that are repeats.
    repeats: list[Repeat]
    comparison: Comparison | None


def write_leaderboard(
    results: Mapping[str, Result],
    folder: Path,
    sources: Mapping[str, Source],
    redraw: bool = True,
    partials: Sequence[PartialResult] = (),
    unfinished: Sequence[Unfinished] = (),
    comparison: Comparison | None = None,
) -> Leaderboard:
    """Writes the pages for `results`, which are by file name and in the order in which they were kept.

    Without `redraw`, figures are kept if no score has changed.
    """
    scored = check_results(results, sources)
    partials = without_result(partials, results.values())
    unfinished = not_finished(unfinished, partials)
    board, scored_rows = make_leaderboard(scored, read_verifications(folder), for_claims(partials, sources))
    tracks = tracks_of(scored)
    if renamed := sorted({found.track.name for found in scored if found.track.name != found.result.experiment.track}):
        log.warning("Results on different data share a name, so each version is a track of its own: %s.", some(renamed))
    of_claims = {track.name: list(claim_figures(track, board.claims_on(track.name))) for track in tracks}
    pages = {"README.md": front_page(board, unfinished), "claims.md": claims_page(board, of_claims)}
    pages["context.md"] = context_page()
    if comparison:
        pages[CHANGES_PAGE] = changes_page(comparison)
    figures: dict[str, FigureSpec] = {}
    for track in tracks:
        of_track = list(track_figures(track, scored_rows[track.name]))
        figures |= {figure.file: figure for figure in of_track + of_claims[track.name]}
        if rows := board.rows_on(track.name):
            pages[f"{track.name}.md"] = chain(
                track_page(track, rows, of_track), halving_section(scored_rows[track.name])
            )
        if evaluated := board.evaluated_on(track.name):
            start = pages.get(f"{track.name}.md") or opening(track, [row for row, _ in evaluated])
            section = transfers_section(evaluated, by_class=True)
            pages[f"{track.name}.md"] = chain(start, ["## Evaluated models"], section)

    progress = {"unfinished": list(map(asdict, unfinished))} if unfinished else {}
    summary = json.dumps(asdict(board) | progress, indent=1) + "\n"
    generated = GeneratedFiles(folder)
    redraw = redraw or not generated.holds("leaderboard.json", summary.encode())
    kept = set() if redraw else set(filter(generated.owns, figures))
    texts = {name: page(blocks) for name, blocks in pages.items()}
    texts |= {name: figure.svg() for name, figure in figures.items() if name not in kept}
    # The summary is written last: once it is there, the figures are taken to be up to date.
    texts |= {"trials.csv": trials_csv(scored), "leaderboard.json": summary}
    replace_pages(generated, {name: text.encode() for name, text in texts.items()}, kept)
    return board


def publish(bundles: Sequence[Path], folder: Path, against: Reference | None = None) -> Published:
    """Adds bundles to the folder's own, results/, and rebuilds the pages from all of it."""
    require_not_of_a_run(folder)
    added = arriving(bundles)
    store = folder / "results"
    if not (bundles or has_results(folder) or partial_files(store)):
        raise InputError(f"{store} holds no results yet. Name a run's folder, such as runs/paper.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        kept = results_in(store)
        partials = partials_in(store, bundles)
        added, partials = keeping_own_data_private(folder, kept.values(), added, partials)
        added += completed(partials)
        results = merge(kept, added)
        partials = still_needed(partials, results.values())
        changed = {name: result for name, result in results.items() if result != kept.get(name)}
        # A result's checksum shows that it is unedited, but a link to one or a renamed copy is the user's.
        renamed = {name for name, result in kept.items() if not name.startswith(result.experiment.stem)}
        linked = {name for name in kept if (store / name).is_symlink()}
        refuse_clashes(store, changed.keys() & (renamed | linked))
        comparison = against.compare(merge({}, added) if bundles else results) if against else None
        board = write_leaderboard(
            results, folder, current_sources(folder.absolute().parent), partials=partials, comparison=comparison
        )
        # First, so that a kill leaves no result without its place.
        write_order(store, results.values())
        for name, result in changed.items():
            write_record(store / name, result)
        keep_partials(store, partials)
    repeats = [repeat for row in board.rows for repeat in row.repeats]
    new = [repeat for repeat in repeats if any(is_copy(results[repeat.file], result) for result in added)]
    return Published(**vars(board), repeats=new, comparison=comparison)
