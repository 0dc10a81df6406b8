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
def compare(
    first: Annotated[str, Argument(metavar="ROW", help="A row's id, such as ecg/beatnet.")],
    second: Annotated[str, Argument(metavar="ROW", help="The row to subtract from it.")],
    within: Annotated[
        list[Path] | None,
        Option("--in", help="A leaderboard's folder or a run's. Twice, it is one a row.", show_default="leaderboard"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Test the difference between two rows on the same patients, overall and by class."""
    found = harness.compare(first, second, within or "leaderboard")
    show(asdict(found), str(found), as_json)


@app.command()
def export(
    subject: Annotated[
        str | None, Argument(metavar="[TRACK|ROW]", help="Such as ecg, or ecg/beatnet.", show_default="all tracks")
    ] = None,
    within: Annotated[Path, Option("--in", help="A leaderboard's folder or a run's.")] = Path("leaderboard"),
    chosen: Annotated[
        str | None, Option("--format", metavar="csv|latex", show_default="csv, unless --out ends in .tex")
    ] = None,
    seed: Annotated[int | None, Option(help="Only this seed of a row.")] = None,
    out: Annotated[Path | None, Option(help="Write this new file, instead of printing.")] = None,
    as_json: Json = False,
) -> None:
    """Give a track's table as CSV or LaTeX, or a row's predictions as `score` reads them."""
    content = harness.export(subject, within, format=chosen, seed=seed, out=out)
    show({"out": str(out)} if out else {"text": content}, f"Wrote {out}" if out else content[:-1], as_json)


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
