"""The commands that work on predictions and bundles."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import harness
from harness.cli.comparison import Against, comparison_json
from harness.cli.options import Data, Home, Json, show

app = typer.Typer()


@app.command()
def score(
    track: Annotated[str, Argument(help="Such as lung or ecg, or the folder of your own data set.")],
    predictions: Annotated[Path, Argument(help="A CSV with the columns id and one probability a class.")],
    bundle: Annotated[Path | None, Option(help="Also write a result into this folder.", file_okay=False)] = None,
    name: Annotated[str | None, Option(help="The result's name on a leaderboard.")] = None,
    credit: Annotated[str, Option(help="Who made it.")] = "",
    description: Annotated[str, Option(help="What it is, and how it was tuned.")] = "",
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Results of one name share a row, one a seed.")] = 0,
    as_json: Json = False,
) -> None:
    """Score predictions made anywhere on a track's folds."""
    found = harness.score(
        track, predictions, bundle=bundle, name=name, credit=credit, description=description, seed=seed
    )
    answer = {key: value for key, value in asdict(found).items() if key != "result"}
    show(answer | ({"result": str(found.result)} if found.result else {}), str(found), as_json)


@app.command()
def leaderboard(
    bundles: Annotated[list[Path] | None, Argument(help="Run folders or bundles to add.")] = None,
    out: Annotated[Path, Option(help="The leaderboard's folder.", file_okay=False)] = Path("leaderboard"),
    against: Against = None,
    as_json: Json = False,
) -> None:
    """Add bundles to a leaderboard and rebuild it. Needs neither data nor Keras."""
    from harness.api.leaderboards import publish

    done = publish(bundles or [], out, against)
    board = done.board
    stopped = [
        f"No experiment in {folder} has finished. {folder / 'leaderboard/README.md'} shows how far it is."
        for folder in done.empty_runs
    ]
    conflicts = [f"Conflict. {conflict.reason}: {', '.join(conflict.files)}." for conflict in board.conflicts]
    answer = {key: value for key, value in asdict(board).items() if key != "comparison"}
    answer |= comparison_json(board.comparison)
    show(answer, "\n".join([*stopped, *done.answers, *conflicts, f"Leaderboard: {out / 'README.md'}"]), as_json)
    raise typer.Exit(1 if answer["regressions"] else 0)


@app.command()
def verify(
    bundle: Annotated[Path, Argument(help="A run's folder, a leaderboard's, a bundle, or one result.")],
    retrain: Annotated[bool, Option("--retrain", help="Also train each winner again. This runs its code.")] = False,
    record: Annotated[
        Path | None, Option(help="Record the outcome on this leaderboard, and rebuild it.", file_okay=False)
    ] = None,
    against: Annotated[
        str | None, Option(metavar="DIR", help="A repeat of a result that is kept here fails unless it agrees.")
    ] = None,
    home: Home = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Score a bundle again, on the fixed folds. Exits with 1 if a result fails."""
    from harness.api import leaderboards

    found = leaderboards.verify(bundle, retrain, record, home, data, against)
    reports = found.reports
    failed = sum(not report.status for report in reports)
    lines = [f"{report.file}: {report.status or 'FAILED. ' + ' '.join(report.problems)}" for report in reports]
    text = "\n".join([*lines, *found.answers, f"{len(reports) - failed} passed, {failed} failed."])
    show({"passed": found.passed, "results": list(map(asdict, reports))}, text, as_json)
    raise typer.Exit(0 if found.passed else 1)
