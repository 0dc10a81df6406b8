"""`harness predict`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harness.cli.options import Device, Json, show

app = typer.Typer()


@app.command()
def predict(
    model: Annotated[Path, Argument(help="<run>/models/<experiment id>, or the folder of one member in it.")],
    inputs: Annotated[
        list[Path], Argument(help="Files or folders: WFDB records; or DICOM with its XML, or a nodule's PNG slices.")
    ],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    meta: Annotated[
        Path | None, Option(help="A CSV file with id, and age and sex or pixel_spacing and slice_thickness.")
    ] = None,
    fold: Annotated[str | None, Option(help="Use only this fold's members.")] = None,
    seed: Annotated[int | None, Option(help="Use only this seed's members.")] = None,
    backend: Annotated[
        str | None, Option(help="jax or tensorflow.", show_default="KERAS_BACKEND, or the one that trained it")
    ] = None,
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
