"""Writes the leaderboard from results alone: pages, figures, JSON and a CSV of all trials."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from harness.bundle import Result, named_results, read_bundle
from harness.errors import InputError
from harness.files import write_atomically
from harness.report.board import Board, make_board
from harness.report.claims_page import claims_page, context_page
from harness.report.figures import claim_pictures, track_pictures
from harness.report.front_page import front_page
from harness.report.markdown import GENERATED, page
from harness.report.track_page import track_page
from harness.report.trials import trials_csv
from harness.scoring.assessment import assess, current_sources
from harness.scoring.conflicts import merge
from harness.scoring.ledger import read_ledger
from harness.store import write_record
from harness.tasks import TRACKS


def write_leaderboard(
    results: Mapping[str, Result], folder: Path, sources: Mapping[str, str], redraw: bool = True, unfinished: int = 0
) -> Board:
    """`results` is by file name. Without `redraw`, figures are kept if the results have not changed."""
    assessed = assess(results, sources)
    board, standings = make_board(assessed, read_ledger(folder))
    of_tracks = {name: list(track_pictures(track, standings[name])) for name, track in TRACKS.items()}
    of_claims = {name: list(claim_pictures(track, board.claims_on(name))) for name, track in TRACKS.items()}
    pictures = {one.file: one for name in TRACKS for one in of_tracks[name] + of_claims[name]}
    pages = {
        "README.md": front_page(board, unfinished),
        "claims.md": claims_page(board, of_claims),
        "context.md": context_page(),
    }
    for name, track in TRACKS.items():
        if rows := board.rows_on(name):
            pages[f"{name}.md"] = track_page(track, rows, of_tracks[name])

    wanted = {folder / name for name in (*pages, *pictures)}
    present = [*folder.glob("*.md"), *folder.glob("figures/*.svg")]
    ours = {path for path in present if path.read_bytes().rstrip().endswith(GENERATED.encode())}
    if theirs := sorted(wanted.intersection(present) - ours):
        raise InputError(f"{theirs[0]} is not a generated leaderboard, and would be lost. Choose another --out.")

    summary, as_json = folder / "leaderboard.json", json.dumps(asdict(board), indent=1) + "\n"
    redraw = redraw or not summary.exists() or summary.read_bytes() != as_json.encode()
    for name, blocks in pages.items():
        write_atomically(folder / name, page(blocks))
    for name, picture in pictures.items():
        if redraw or folder / name not in ours:
            write_atomically(folder / name, picture.svg())
    for path in ours - wanted:
        path.unlink()
    write_atomically(folder / "trials.csv", trials_csv(assessed))
    # Last, because it stands for the figures.
    write_atomically(summary, as_json)
    return board


def publish(bundles: Sequence[Path], folder: Path) -> Board:
    """Adds bundles to the folder's own, results/, and rebuilds the pages from all of it."""
    kept = named_results(folder / "results")
    results = merge(kept, [result for bundle in bundles for result in read_bundle(bundle)])
    if not results:
        raise InputError(f"{folder / 'results'} holds no results yet. Name a run's folder, such as runs/paper.")
    board = write_leaderboard(results, folder, current_sources(folder.absolute().parent))
    for name, result in results.items():
        if result != kept.get(name):
            write_record(folder / "results" / name, result)
    return board
