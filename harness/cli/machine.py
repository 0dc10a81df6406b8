"""The commands that check a machine."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harness.cli.options import Device, Json, show

app = typer.Typer()


@app.command()
def gpu_check(
    device: Device = "auto",
    only: Annotated[
        list[str] | None, Option(metavar="NETWORK", help="Only rnc1, rnc2, ribeiro or rajpurkar. May be repeated.")
    ] = None,
    out: Annotated[Path, Option(help="Where the report and the logs go.", file_okay=False)] = Path("runs/gpu-check"),
    as_json: Json = False,
) -> None:
    """Compute on each GPU, and compare both engines' results and speed. Exits with 1 if there is a problem."""
    from harness.api.machine import check_gpu

    found, report = check_gpu(device, out, only or ())
    show(asdict(found), report.rstrip(), as_json)
    raise typer.Exit(1 if found.problems else 0)
