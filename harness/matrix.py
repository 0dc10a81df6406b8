"""The matrix file: tracks × entries × axes × search × seeds."""

import math
import reprlib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, StrictBool, model_validator

from harness.documents import Document, Name, OneOrMore, read_document
from harness.errors import InputError, unknown
from harness.files import BENCHMARKS
from harness.interface import Value

METHODS = ("none", "grid", "random", "bayesian", "tpe")


def _scalar(given: Any) -> Value:
    if not isinstance(given, Value) or (isinstance(given, float) and not math.isfinite(given)):
        raise ValueError(f"expected a number, a word, true or false, not {reprlib.repr(given)}.")
    return given


def _method(given: str) -> str:
    if given not in METHODS:
        raise ValueError(unknown("search method", given, METHODS))
    return given


Scalar = Annotated[Value, PlainValidator(_scalar)]
Count = Annotated[int, Field(strict=True, ge=1)]
Seed = Annotated[int, Field(strict=True, ge=0)]


class Search(Document):
    method: Annotated[str, AfterValidator(_method)] = "none"
    trials: Count | None = None
    # Random points before an adaptive method starts to learn; a third of `trials` by default.
    initial: Count | None = None
    # Points asked for at once. It is fixed here because it changes what an adaptive method suggests.
    batch: Count = 1

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_method(cls, given: Any) -> Any:
        return {"method": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        needs_budget = self.method not in ("none", "grid")
        if needs_budget and self.trials is None:
            raise ValueError(f"give the number of trials, as in {{method: {self.method}, trials: 30}}.")
        if self.trials is not None and not needs_budget:
            raise ValueError("`trials` goes with method random, bayesian or tpe.")
        if not self.adaptive and (self.initial is not None or self.batch != 1):
            raise ValueError("`initial` and `batch` go with method bayesian or tpe.")
        return self

    @property
    def adaptive(self) -> bool:
        return self.method in ("bayesian", "tpe")


class Limits(Document):
    """Caps that shorten a run. Its results are labelled, and neither ranked nor compared."""

    epochs: Count | None = None
    folds: Count | None = None
    samples: Count | None = None


class Group(Document):
    """One product of tracks, entries, axes and seeds, searched in one way."""

    name: Name | None = None
    tracks: OneOrMore[str] | None = None
    entries: OneOrMore[str] | None = None
    axes: dict[str, OneOrMore[Scalar]] = Field(default_factory=dict)
    search: Search = Search()
    seeds: OneOrMore[Seed] = Field(default_factory=lambda: [0])
    hyperparameters: dict[str, OneOrMore[Scalar]] = Field(default_factory=dict)
    published: StrictBool = False
    limits: Limits = Limits()
    exclude: list[dict[str, Scalar]] = Field(default_factory=list)
    include: list[dict[str, Scalar]] = Field(default_factory=list)


class Matrix(Group):
    """The whole file. With `groups`, the other keys are the groups' defaults."""

    description: str = ""
    synthetic: StrictBool = False
    groups: OneOrMore[Group] | None = None


def find_matrix(name_or_path: str) -> Path:
    built_in = {path.stem: path for path in sorted(BENCHMARKS.glob("*.yaml"))}
    if name_or_path in built_in:
        return built_in[name_or_path]
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no matrix file {path}. Check the path, or name one of {', '.join(built_in)}.")
    raise InputError(unknown("matrix", name_or_path, built_in))


def read_matrix(path: Path) -> Matrix:
    return read_document(path, Matrix)
