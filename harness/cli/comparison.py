"""The option --against, which `run` and `leaderboard` share."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from harness.api.leaderboards import Comparison

Against = Annotated[
    str | None, Option(metavar="DIR", help="Exit with 1 if an entry has become worse than in this leaderboard or run.")
]


def comparison_json(comparison: "Comparison | None") -> dict[str, Any]:
    """`changes`, `repeats` and `regressions`. Without a comparison, there is only the last, and it is empty."""
    if comparison is None:
        return {"regressions": []}
    return asdict(comparison) | {"regressions": list(map(asdict, comparison.regressions))}
