"""The commands that use a kept model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harness.cli.options import Data, Device, Json, show

app = typer.Typer()

Model = Annotated[Path, Argument(help="<run>/models/<experiment id>, or the folder of one member in it.")]
Backend = Annotated[
    str | None, Option(help="jax or tensorflow.", show_default="KERAS_BACKEND, or the one that trained it")
]


@app.command()
def predict(
    model: Model,
    inputs: Annotated[
        list[Path], Argument(help="Files or folders: WFDB records; or DICOM with its XML, or a nodule's PNG slices.")
    ],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    meta: Annotated[
        Path | None, Option(help="A CSV file with id, and age and sex or pixel_spacing and slice_thickness.")
    ] = None,
    fold: Annotated[str | None, Option(help="Use only this fold's members.")] = None,
    seed: Annotated[int | None, Option(help="Use only this seed's members.")] = None,
    backend: Backend = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Predict with a kept model. This runs its code. Exits with 1 if a sample cannot be predicted."""
    from harness.api.models import predict_files

    done = predict_files(model, inputs, out, meta, fold=fold, seed=seed, backend=backend, device=device)
    written = f"Predictions, for research only: {done.out}" if done.out else "Nothing was written."
    text = f"{done.predicted:,} predicted, {len(done.failed):,} failed. {written}"
    show(asdict(done) | {"out": done.out and str(done.out)}, text, as_json)
    raise typer.Exit(0 if done.out and not done.failed else 1)


@app.command()
def evaluate(
    model: Model,
    track: Annotated[str, Argument(help="Such as ecg-chapman, or the folder of your own data set.")],
    data: Data = None,
    bundle: Annotated[
        Path | None,
        Option(
            help="The folder for its results.",
            show_default="the run's bundle, or runs/evaluate/bundle",
            file_okay=False,
        ),
    ] = None,
    test_part: Annotated[
        bool, Option("--test-part", help="Score only the samples that your labels file sets apart for the test.")
    ] = False,
    synthetic: Annotated[bool, Option("--synthetic", help="Use the track's made-up samples.")] = False,
    backend: Backend = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a kept model on a track, without training, on the classes that they share. This runs its code."""
    from harness.api import evaluations

    found = evaluations.evaluate(
        model, track, data=data, bundle=bundle, test_part=test_part, synthetic=synthetic, backend=backend, device=device
    )
    show(asdict(found) | {"results": list(map(str, found.results))}, str(found), as_json)
