"""The `harness data` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from harness.cli.options import Data, Json, show
from harness.core.errors import InputError, some
from harness.core.units import PART_SIZE, size_of

if TYPE_CHECKING:
    from harness.api.datasets import Identity

app = typer.Typer(help="Work with the data sets.", no_args_is_help=True)

TaskName = Annotated[str, Argument(help="lung, ecg or ecg-chapman.")]
From = Annotated[
    str | None,
    Option("--source", metavar="PATH|URI", help="The task's own folder or a MongoDB URI, in place of --data."),
]
Partial = Annotated[bool, Option("--partial", help="Accept missing samples.")]
Rule = Annotated[
    str,
    Option(
        metavar="LIMITS",
        help="Select lung nodules by rule, not from the list: thesis, or limits like 'diameter=3-20 texture=4-5'.",
        show_default=False,
    ),
]


class _HidesExtraArguments(TyperCommand):
    """Typer quotes a stray argument in full, and here it may be a URI with its password."""

    allow_extra_args = True

    def invoke(self, ctx: Any) -> Any:
        if ctx.args:
            raise InputError(
                "Only the task goes without an option. Give a folder or URI with --source, and put quotes "
                "around a value that has spaces."
            )
        return super().invoke(ctx)


@app.command(cls=_HidesExtraArguments)
def fetch(
    task: TaskName,
    source: Annotated[str | None, Option(metavar="PATH", help="The task's own folder, in place of --data.")] = None,
    data: Data = None,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="A web server with a copy.", show_default="HARNESS_MIRROR_<TASK>")
    ] = None,
    rule: Rule = "",
    replace: Annotated[
        bool, Option("--replace", help="Move files that differ from the published ones to .replaced/.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Download what a data set lacks. Run it again to resume."""
    from harness.api import datasets

    count, folder = datasets.fetch(task, source, data, mirror, rule, replace)
    show(
        {"downloaded": count, "folder": str(folder)}, f"Files downloaded: {count:,}. The data is in {folder}.", as_json
    )


@app.command(cls=_HidesExtraArguments)
def prepare(
    task: TaskName,
    source: From = None,
    data: Data = None,
    partial: Partial = False,
    rule: Rule = "",
    as_json: Json = False,
) -> None:
    """Read a data set into the cache for later runs, and print its fingerprint."""
    from harness.api import datasets

    found = datasets.prepare(task, source, data, partial, rule)
    show(asdict(found), _headline(found), as_json)


@app.command(cls=_HidesExtraArguments)
def pack(
    task: TaskName,
    to: Annotated[str, Option(metavar="DIR", help="The folder to write to. Several tasks can share one.")],
    part_size: Annotated[str, Option(metavar="SIZE", help="The most that a part may take.")] = PART_SIZE,
    source: From = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Write the prepared data as compressed, checksummed parts, to carry to an offline machine."""
    from harness.api import datasets

    done = datasets.pack(task, to, part_size, data, source)
    parts = f"{len(done.parts):,} part{'s' if len(done.parts) > 1 else ''}"
    show(asdict(done), f"{_headline(done)}\nPacked into {to}: {size_of(done.bytes)} in {parts}.", as_json)


@app.command()
def unpack(
    folder: Annotated[str, Argument(metavar="DIR", help="A folder that `pack` wrote, or one manifest in it.")],
    as_json: Json = False,
) -> None:
    """Check the packs in a folder, and put their data into the cache for later runs."""
    from harness.api import datasets

    packs = datasets.unpack(folder)
    answer = {"fingerprint": " ".join(pack.fingerprint for pack in packs), "packs": [asdict(pack) for pack in packs]}
    show(answer, "\n".join(f"{pack.task}: {_headline(pack)}" for pack in packs), as_json)


@app.command(cls=_HidesExtraArguments)
def export(
    task: Annotated[str, Argument(help="lung.")],
    to: Annotated[str, Option(metavar="URI", help="As in mongodb://localhost/bnp.")],
    source: From = None,
    data: Data = None,
    partial: Partial = False,
    rule: Rule = "",
    as_json: Json = False,
) -> None:
    """Add the samples to a MongoDB database. Nothing in it is changed."""
    from harness.api import datasets

    done, target = datasets.export(task, to, source, data, partial, rule)
    lines = [f"{done.written:,} samples written to {target}, {done.present:,} there already."]
    if done.left_out:
        reasons = some([f"{name}: {reason}" for name, reason in done.left_out.items()], most=20, separator="\n  ")
        lines.append(f"{len(done.left_out):,} are left out. Export to a new database to have them all.\n  {reasons}")
    show(asdict(done), "\n".join(lines), as_json)
    raise typer.Exit(1 if done.left_out else 0)


@app.command("show", cls=_HidesExtraArguments)
def show_data(
    task: TaskName,
    source: From = None,
    data: Data = None,
    rule: Rule = "",
    out: Annotated[Path | None, Option(help="The picture.", show_default="runs/<task>.png", dir_okay=False)] = None,
    sample: Annotated[list[str] | None, Option(metavar="ID", help="A sample to draw. May be repeated.")] = None,
    as_json: Json = False,
) -> None:
    """Count the samples by class and fold, say what is excluded and why, and draw a few."""
    from tabulate import tabulate

    from harness.api import datasets

    found = datasets.describe(task, source, data, rule, out, sample or [])
    parts = [_headline(found)]
    for name, counts in found.tracks.items():
        rows = [{"fold": fold} | row for fold, row in counts.folds.items()]
        notes = {"more are missing from the data": counts.missing, "have no label by its rules": counts.unlabelled}
        title = "".join([f"Track {name}", *(f"; {number:,} {note}" for note, number in notes.items() if number)])
        parts.append(f"{title}\n{tabulate(rows, 'keys', intfmt=',')}")
    if found.excluded:
        reasons = [(number, reason) for reason, number in found.excluded.items()]
        parts.append(tabulate(reasons, ("Excluded", "What and why"), intfmt=","))
    else:
        parts.append("To see what a source holds besides these samples, give one with its annotations.")
    show(asdict(found) | {"picture": str(found.picture)}, "\n\n".join([*parts, f"Picture: {found.picture}"]), as_json)


def _headline(found: "Identity") -> str:
    verdict = (
        "the reference data set" if found.comparable else "not the reference data set, so results are not comparable"
    )
    return f"{found.samples:,} samples, fingerprint {found.fingerprint}: {verdict}."
