"""`harness entry`."""

from dataclasses import asdict
from shlex import join
from typing import Annotated

import typer
from typer import Argument, Option

from harness.cli.options import Home, Json, show

app = typer.Typer(help="Start an entry, and try it.", no_args_is_help=True)


@app.command()
def new(
    name: Annotated[str, Argument(help="The entry's name.")],
    task: Annotated[str, Option(help="lung or ecg.")],
    kind: Annotated[str, Option(help="keras, sklearn or torch.")] = "keras",
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write a working entry, and a matrix that runs it beside the baseline."""
    from harness.api.entries import new_entry

    folder, matrix = new_entry(name, task, kind, home)
    text = (
        f"Wrote {folder} and {matrix}. Edit the model and its entry.yaml, and then:\n"
        f"  harness entry check {join([str(folder)])}\n"
        f"  harness run {join([str(matrix)])} --data DIR"
    )
    show({"entry": str(folder), "matrix": str(matrix)}, text, as_json)


@app.command()
def check(
    name: Annotated[str, Argument(help="The entry's name or folder.")], home: Home = None, as_json: Json = False
) -> None:
    """Try an entry on synthetic data. Exits with 1 if something is wrong."""
    from harness.api.entries import check_entry

    entry, found = check_entry(name, home)
    lines = [*found.notes, *found.problems, f"{entry} {'fails' if found.problems else 'passes'} the check."]
    show({"entry": entry, "passed": not found.problems} | asdict(found), "\n".join(lines), as_json)
    raise typer.Exit(1 if found.problems else 0)


@app.command()
def fetch(
    name: Annotated[str | None, Argument(help="The entry's name or folder.")] = None,
    matrix: Annotated[str | None, Option(help="Instead, all the entries of this matrix.")] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Download the pretrained weights that an entry declares. Runs none of its code."""
    from harness.api.entries import fetch_entry_weights

    files = list(map(str, fetch_entry_weights(name, matrix, home)))
    show({"weights": files}, "\n".join(files) or "No weights are declared.", as_json)
