"""The commands that check a machine."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harness.cli.options import Data, Device, Json, show

app = typer.Typer()


@app.command()
def doctor(
    device: Device = "auto",
    data: Data = None,
    out: Annotated[Path, Option(help="Where runs will go.", file_okay=False)] = Path("runs"),
    as_json: Json = False,
) -> None:
    """Report devices, driver, backends, data and disk. Exits with 1 if something would stop or slow a run."""
    from tabulate import tabulate

    from harness.api.machine import diagnose

    found = diagnose(device, data, out)
    lines = [
        ("machine", found.machine),
        *(("driver", line) for line in found.driver or ["no NVIDIA GPU"]),
        *(
            (name, f"{backend.version} on {', '.join(backend.devices) or 'nothing'}")
            for name, backend in found.backends.items()
        ),
        *((f"{task} data", state) for task, state in found.data.items()),
        *(("disk", f"{free / 2**30:,.1f} GB free for {folder}") for folder, free in found.free_bytes.items()),
    ]
    verdict = [f"Problem: {problem}" for problem in found.problems] or ["No problem found."]
    show(asdict(found), "\n".join([tabulate(lines, tablefmt="plain"), *verdict]), as_json)
    raise typer.Exit(1 if found.problems else 0)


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
