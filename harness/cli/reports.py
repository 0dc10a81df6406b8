"""The command that reports on one row."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harness.cli.options import Json, show

app = typer.Typer()


@app.command()
def report(
    row: Annotated[str, Argument(help="A row's id, such as ecg/beatnet.")],
    within: Annotated[Path, Option("--in", help="A leaderboard's folder, a run's, or a bundle.")] = Path("leaderboard"),
    out: Annotated[Path, Option(help="The page goes into a folder in this one.", file_okay=False)] = Path("reports"),
    specificity: Annotated[float, Option(help="Give the sensitivity at this specificity.")] = 0.9,
    as_json: Json = False,
) -> None:
    """Report on a row by class and subgroup, with its calibration and worst mistakes. Needs no data."""
    from harness.api.reports import make_report, summary

    found = make_report(row, within, out, specificity)
    show(asdict(found) | {"page": str(found.page)}, summary(found), as_json)
