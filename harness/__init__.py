"""A benchmark harness for clinical machine learning.

`load` gives a track's folds as arrays, `score` scores predictions made on them, `run` trains a matrix of entries, and
`results` opens a leaderboard or a run as DataFrames. `compare` tests two rows' difference, and `export` gives tables
and predictions as text. `load_model` opens a model that a run has kept, and `evaluate` scores one on another track.
`pack` and `unpack` carry data to an offline machine. Bad input raises `InputError`. Entries import `Recipe` and their
other types from here too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.api.datasets import pack, unpack
    from harness.api.differences import PairedDifference, compare
    from harness.api.evaluations import evaluate
    from harness.api.exports import export
    from harness.api.folds import Fold, Folds, Part, load
    from harness.api.leaderboards import Results, results
    from harness.api.models import KeptModel, load_model
    from harness.api.reports import Report, make_report
    from harness.api.runs import Run, run
    from harness.api.scores import Score, score
    from harness.core.errors import InputError
    from harness.core.interface import Array, Nodule, Plateau, Recipe, TaskInfo

__version__ = "0.8.0"
__all__ = [
    "Array",
    "Fold",
    "Folds",
    "InputError",
    "KeptModel",
    "Nodule",
    "PairedDifference",
    "Part",
    "Plateau",
    "Recipe",
    "Report",
    "Results",
    "Run",
    "Score",
    "TaskInfo",
    "compare",
    "evaluate",
    "export",
    "load",
    "load_model",
    "make_report",
    "pack",
    "results",
    "run",
    "score",
    "unpack",
]

# Each name is imported when it is first used, so that commands and workers load only what they need.
_NAMES_BY_MODULE = {
    "api.datasets": ("pack", "unpack"),
    "api.differences": ("PairedDifference", "compare"),
    "api.exports": ("export",),
    "api.evaluations": ("evaluate",),
    "api.folds": ("Fold", "Folds", "Part", "load"),
    "api.leaderboards": ("Results", "results"),
    "api.models": ("KeptModel", "load_model"),
    "api.reports": ("Report", "make_report"),
    "api.runs": ("Run", "run"),
    "api.scores": ("Score", "score"),
    "core.errors": ("InputError",),
    "core.interface": ("Array", "Nodule", "Plateau", "Recipe", "TaskInfo"),
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
