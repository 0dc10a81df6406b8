"""Writes the leaderboard from results alone: Markdown, JSON and a CSV of all trials."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from harness.bundle import Result, merge, write_result
from harness.errors import InputError
from harness.files import write_atomically
from harness.report.board import Board, make_board
from harness.report.markdown import GENERATED, comparison_page, front_page
from harness.report.trials import trials_csv


def write_leaderboard(results: Sequence[Result], folder: Path) -> Board:
    readme = folder / "README.md"
    if readme.exists() and GENERATED.encode() not in readme.read_bytes():
        raise InputError(f"{readme} is not a generated leaderboard, and would be lost. Choose another --out.")
    board = make_board(results)
    write_atomically(folder / "leaderboard.json", json.dumps(asdict(board), indent=1) + "\n")
    write_atomically(folder / "README.md", front_page(board))
    write_atomically(folder / "claims.md", comparison_page(board))
    write_atomically(folder / "trials.csv", trials_csv(results))
    return board


def publish(bundles: Sequence[Path], folder: Path) -> Board:
    """Adds bundles to the folder's own, results/, and rebuilds the pages from all of it."""
    results = merge([folder / "results", *bundles])
    if not results:
        raise InputError(f"{folder / 'results'} holds no results yet. Name a run's folder, such as runs/paper.")
    board = write_leaderboard(results, folder)
    for result in results if bundles else []:
        write_result(folder / "results", result)
    return board
