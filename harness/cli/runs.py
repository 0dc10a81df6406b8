"""The commands that run a matrix and plan it."""

import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import harness
from harness.cli.comparison import Against, comparison_json
from harness.cli.options import Data, Device, Json, Workers, show
from harness.core.errors import some
from harness.core.units import CHECKPOINT_EVERY, duration, size_of

app = typer.Typer()

MatrixName = Annotated[str, Argument(help="A matrix file, or smoke, quick, headline, paper, open or pretrained.")]
Only = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Only experiments whose id matches, in whole or in part. May be repeated."),
]
Out = Annotated[Path | None, Option(help="The run's folder.", show_default="runs/<matrix>", file_okay=False)]
Shard = Annotated[str | None, Option(metavar="I/N", help="Only the Ith of N shares of about equal cost, from 1.")]
Engine = Annotated[str | None, Option(help="How to train: fast, or fit for plain Keras.", show_default="fast")]
Backend = Annotated[
    str | None, Option(help="tensorflow or jax. The fast engine needs jax.", show_default="the faster on this machine")
]
Precision = Annotated[str | None, Option(help="float32 or bfloat16, for the fast engine.", show_default="float32")]


@app.command()
def run(
    context: typer.Context,
    matrix: MatrixName,
    only: Only = None,
    out: Out = None,
    data: Data = None,
    engine: Engine = None,
    backend: Backend = None,
    precision: Precision = None,
    device: Device = "auto",
    workers: Workers = None,
    shard: Shard = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster: HOST:PORT or auto.")] = None,
    max_time: Annotated[str | None, Option(metavar="TIME", help="Stop after this long, such as 5h30m.")] = None,
    time_limit: Annotated[
        str | None, Option(metavar="TIME", help="Fail a trial that takes longer.", show_default="1h without a step")
    ] = None,
    checkpoint_every: Annotated[
        str, Option(metavar="TIME", help="How often to save a trial in progress.")
    ] = CHECKPOINT_EVERY,
    check: Annotated[bool, Option("--check", help="Exit with 1 unless the published claims hold.")] = False,
    against: Against = None,
    models: Annotated[bool, Option(help="Keep each experiment's winning model.")] = True,
    retrain_winners: Annotated[
        bool, Option("--retrain-winners", help="Train a stored winner again if it has no model.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train what is not stored yet, and write the leaderboard."""
    from harness.api.runs import HOW_TO_RESUME

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # It then stops as on Ctrl-C.
    options = {name: value for name, value in context.params.items() if name not in ("only", "as_json")}
    try:
        done = harness.run(only=only or None, **options)
    except (KeyboardInterrupt, SystemExit):
        print(f"Interrupted. {HOW_TO_RESUME}", file=sys.stderr)
        raise
    counts = {"trained": done.trained, "reused": done.reused, "failed": done.failed}
    text = [", ".join(f"{count} {name}" for name, count in counts.items()) + f". Leaderboard: {done.leaderboard}"]
    if done.models:
        text.append(f"Model: {done.models[0]}" if len(done.models) == 1 else f"Models: {done.out / 'models'}")
    text += done.misses
    if unfinished := done.unfinished:
        text.append(f"Stopped by --max-time. Unfinished experiments: {len(unfinished)}. Run it again to resume.")
        text += [experiment.summary for experiment in unfinished if experiment.finished or len(unfinished) <= 10]
    text += [done.comparison.summary] if done.comparison else []
    answer = counts | {"unfinished": len(unfinished), "progress": list(map(asdict, unfinished))}
    answer |= comparison_json(done.comparison) | {"models": list(map(str, done.models))}
    show(answer | {"leaderboard": str(done.leaderboard), "misses": done.misses}, "\n".join(text), as_json)
    raise typer.Exit(1 if done.failed or done.misses or done.regressions else 0)


@app.command()
def plan(
    matrix: MatrixName,
    only: Only = None,
    out: Out = None,
    data: Data = None,
    engine: Engine = None,
    backend: Backend = None,
    precision: Precision = None,
    device: Device = "auto",
    shard: Shard = None,
    measure: Annotated[bool, Option("--measure", help="First time each entry here, and remember that.")] = False,
    price: Annotated[float | None, Option(min=0, max=1e6, help="Of this machine for an hour. Adds the cost.")] = None,
    as_json: Json = False,
) -> None:
    """Count a matrix's trials and estimate their time and cost. Needs no data."""
    from tabulate import tabulate

    from harness.api import runs

    options = {"engine": engine, "backend": backend, "precision": precision, "shard": shard}
    found = runs.plan(matrix, only, out, data, device, measure, price, **options)
    lines = [
        (row.id, row.seed, row.trials, row.stored)
        + ((duration(row.seconds), row.basis) if row.seconds_known else ("unknown", ""))
        for row in found.experiments
    ]
    text = (
        tabulate(lines, ("Experiment", "Seed", "Trials", "Stored", "Time left", "Basis"))
        + f"\n\nTrials: {found.trials}, {found.stored} of them stored."
    )
    if any(row.seconds_known for row in found.experiments):
        text += f" About {duration(found.seconds)} left"
        text += "." if found.cost is None else f", which costs {found.cost:,.2f} at {price:g} an hour."
    if untimed := list(dict.fromkeys(row.id for row in found.experiments if not row.seconds_known)):
        text += f"\nThe time to train {some(untimed)} is unknown, and not counted. Add --measure to find it."
    text += f"\nThe kept models need about {size_of(found.model_bytes)} of disk"
    if unsized := list(dict.fromkeys(row.id for row in found.experiments if not row.model_bytes_known)):
        text += f", plus what is fitted for {some(unsized)}, whose size is unknown until then"
    text += ". `run --no-models` keeps none."
    if any(row.basis == "assumed" and row.seconds_known and row.seconds_per_trial > 1 for row in found.experiments):
        text += "\nAssumed times are for two CPU cores. Add --measure to time the entries on this machine."
    show(asdict(found), text, as_json)
