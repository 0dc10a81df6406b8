"""Arguments and printing. Commands import what they need when called, so that --help is instant."""

import json
import logging
import sys
from typing import Annotated

import typer

from harness import __version__
from harness.api.calls import ToStderr, user_call
from harness.cli.data import app as data_app
from harness.cli.entry import app as entry_app
from harness.cli.machine import app as machine_app
from harness.cli.models import app as models_app
from harness.cli.reports import app as reports_app
from harness.cli.results import app as results_app
from harness.cli.runs import app as runs_app
from harness.core.errors import InputError

app = typer.Typer(
    help="Benchmark clinical machine-learning models on fixed folds, and compare them with published results.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(runs_app)
app.add_typer(machine_app)
app.add_typer(results_app)
app.add_typer(reports_app)
app.add_typer(models_app)
app.add_typer(entry_app, name="entry")
app.add_typer(data_app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"harness {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    log = logging.getLogger("harness")
    log.handlers = [ToStderr()]
    log.setLevel(logging.INFO)
    try:
        with user_call():
            app(prog_name="harness")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(2)
