"""An experiment, with its search and its limits, as a matrix gives it and a result stores it."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from harness.core.documents import Document
from harness.core.errors import unknown
from harness.core.files import digest
from harness.core.interface import Value, Values
from harness.records.trial import Identified, Record, TrialSpec, identity_of

METHODS = ("none", "grid", "random", "bayesian", "tpe", "hyperband")


def _known_method(given: str) -> str:
    if given not in METHODS:
        raise ValueError(unknown("search method", given, METHODS))
    return given


Count = Annotated[int, Field(strict=True, ge=1)]


class Search(Document):
    method: Annotated[str, AfterValidator(_known_method)] = "none"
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
            raise ValueError("`trials` goes with method random, bayesian, tpe or hyperband.")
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


class Origin(Record):
    """The kept model that is evaluated in place of any training, and the classes that it shares with the track."""

    # These three are as in the model's record.
    id: Annotated[str, Field(max_length=200)]
    variant: str
    caveats: list[str]
    # Those of its members.
    folds: list[str]
    classes: tuple[str, ...]
    # Whether it is also scored on the samples that train and validate the track's own models.
    every_sample: bool
    # How many of the scored samples of another track are also in the data that some of its members learnt from.
    own_samples: int = 0


class Experiment(Identified):
    """One cell of an expanded matrix: a track, an entry, axes, a search and a seed."""

    IDENTITY = ("id", "track", "entry", "entry_source", "axes", "hyperparameters", "synthetic", "seed")
    LATER_IDENTITY = ("origin", "dataset")

    id: Annotated[str, Field(pattern=r"^\w[\w./-]*$", max_length=200)]
    track: str
    entry: str
    entry_source: str
    axes: Values
    search: Search
    # One value fixes a hyperparameter; several replace its range.
    hyperparameters: dict[str, list[Value]]
    limits: Limits
    synthetic: bool
    seed: int
    # On a user's own data set, its `Dataset.version`.
    dataset: str = ""
    origin: Origin | None = None

    @model_validator(mode="after")
    def _check_id(self) -> Self:
        if self.id.split("/")[:2] != [self.track, self.entry]:
            raise ValueError("its id names another track or entry")
        return self

    def identity(self) -> dict[str, Any]:
        """Whatever is added to a search or to the limits counts, where it is not at its default."""
        return super().identity() | {
            "search": identity_of(self.search, ("method", "trials", "initial", "batch"), Search.model_fields),
            "limits": identity_of(self.limits, ("epochs", "folds", "samples"), Limits.model_fields),
        }

    def variant(self, precision: str) -> str:
        """Names what is trained, whatever it is called and whichever seed it has."""
        return digest(self.identity() | {"id": None, "seed": None}, precision)

    @property
    def stem(self) -> str:
        """The start of its result's file name."""
        return f"{self.id.replace('/', '_')}_seed{self.seed}_{digest(self.identity())[:8]}"

    def spec(self, task: str, point: Values, data: str, split: str, split_digest: str) -> TrialSpec:
        """The trial of one point of its search space on one split."""
        return TrialSpec(
            task=task,
            entry_source=self.entry_source,
            hyperparameters=point,
            axes=self.axes,
            data=data,
            split=split,
            split_digest=split_digest,
            max_epochs=self.limits.epochs,
            seed=self.seed,
        )
