"""What several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Data = Annotated[Path | None, Option(envvar="HARNESS_DATA", help="The folder that holds ptbxl/, lidc/ and chapman/.")]
Device = Annotated[
    str, Option(envvar="HARNESS_DEVICE", help="auto takes all GPUs if there are any; gpu insists on one; or cpu.")
]
Workers = Annotated[
    int | None,
    Option(metavar="N", help="At most this many workers on each device.", show_default="HARNESS_WORKERS, or what fits"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Home = Annotated[
    Path | None,
    Option(
        "--in",
        help="The folder that holds entries/.",
        show_default="here, or benchmarks/ in a checkout",
        file_okay=False,
    ),
]


def show(answer: dict[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(answer) if as_json else text)
