"""A trial: what it is a function of, and what it returns."""

import base64
import zlib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from harness.core.files import digest
from harness.core.interface import Array, Values

# Raise this when a change alters what training computes; tests/training/test_train.py watches for that.
TRAINING_REVISION = 1

FULL_PRECISION = "float32"
# The values of `Trial.trainer` for a network.
TRAINERS = ("fast-jax-float32", "fast-jax-bfloat16", "fit-jax-float32", "fit-tensorflow-float32")

_MOST_UNPACKED_BYTES = 2**28

Part = Literal["validation", "test"]


class Record(BaseModel):
    """Anything stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Identified(Record):
    """A record that is named by a hash of the fields that it lists. Adding any other field does not rename it."""

    # Fixed for good: stored keys, file names and verification records are hashes of these.
    IDENTITY: ClassVar[tuple[str, ...]]
    # Fields that came later. They count only where they differ from their default, which all older records have.
    LATER_IDENTITY: ClassVar[tuple[str, ...]] = ()

    def identity(self) -> dict[str, Any]:
        return identity_of(self, self.IDENTITY, self.LATER_IDENTITY)


def identity_of(record: BaseModel, fields: Iterable[str], later: Iterable[str]) -> dict[str, Any]:
    return record.model_dump(include=set(fields)) | record.model_dump(include=set(later), exclude_defaults=True)


class TrialSpec(Identified):
    """With the precision, this decides a trial's outcome. The recipe follows from source and hyperparameters."""

    IDENTITY = (
        *("task", "entry_source", "hyperparameters", "axes", "data"),
        *("split", "split_digest", "max_epochs", "seed", "revision"),
    )

    task: str
    entry_source: str
    hyperparameters: Values
    axes: Values
    data: str
    split: str
    split_digest: str
    max_epochs: int | None
    seed: int
    revision: int = TRAINING_REVISION

    @property
    def key(self) -> str:
        return self.key_in(FULL_PRECISION)

    def key_in(self, precision: str) -> str:
        return digest(self.identity() | ({} if precision == FULL_PRECISION else {"precision": precision}))


class LabelledIds(Record):
    """The samples of one part of a split. A label is one digit a class."""

    ids: list[str]
    patients: list[str]
    labels: list[str]

    def array(self) -> Array:
        digits = np.frombuffer("".join(self.labels).encode(), np.uint8)
        return (digits == ord("1")).reshape(len(self.labels), -1)

    def on_columns(self, columns: Sequence[int]) -> Self:
        """The same samples, with the labels of these classes only."""
        return self.model_copy(update={"labels": ["".join(map(label.__getitem__, columns)) for label in self.labels]})


class _EncodedArray(Record):
    """One row a sample in the order of the split, one column a class: little-endian values in base64."""

    # The type of the values, which also names the field that holds them.
    DTYPE: ClassVar[str]
    columns: int

    @classmethod
    def of(cls, array: Array) -> Self:
        content = base64.b64encode(array.astype(np.dtype(cls.DTYPE).newbyteorder("<")).tobytes())
        return cls.model_validate({"columns": array.shape[1], cls.DTYPE: content.decode()})

    def array(self) -> Array:
        content = base64.b64decode(getattr(self, self.DTYPE))
        return np.frombuffer(content, np.dtype(self.DTYPE).newbyteorder("<")).reshape(-1, self.columns)


class Probabilities(_EncodedArray):
    DTYPE = "float32"
    float32: str


class ExactProbabilities(_EncodedArray):
    """For predictions made elsewhere: float32 would tie those that are close to 1."""

    DTYPE = "float64"
    float64: str


class Rankings(Record):
    """Stands in for a search's predictions. Each value is a uint32, whose top bit says whether the class is predicted.

    They are stored little-endian, by byte, then by class and then by sample, compressed and in base64.
    """

    columns: Annotated[int, Field(ge=1)]
    zlib: str

    @classmethod
    def of(cls, values: Array) -> Self:
        planes = np.ascontiguousarray(values, "<u4").view(np.uint8).reshape(*values.shape, 4).T
        return cls(columns=values.shape[1], zlib=base64.b64encode(zlib.compress(planes.tobytes())).decode())

    def array(self) -> Array:
        """Scaled to lie between 0 and 1, as probabilities do."""
        try:
            content = zlib.decompressobj().decompress(base64.b64decode(self.zlib), _MOST_UNPACKED_BYTES)
        except zlib.error as error:
            raise ValueError("its rankings cannot be unpacked") from error
        planes = np.frombuffer(content, np.uint8).reshape(4, self.columns, -1)
        return np.stack(list(planes), axis=-1).view("<u4")[..., 0].T / 2**32


class Provenance(Record):
    engine: str
    backend: str
    # It becomes part of a file name.
    precision: Annotated[str, Field(pattern=r"^\w{0,40}$")]
    device: str
    settings: dict[str, str]
    versions: dict[str, str]


class Trial(Record):
    format: Literal[1] = 1
    spec: TrialSpec
    status: Literal["done", "diverged", "failed"]
    predictions: dict[Part, Probabilities | ExactProbabilities | Rankings] = {}
    # One value an epoch; None stands for a value that was not finite.
    history: dict[str, list[float | None]] = {}
    recipe: dict[str, Any] = {}
    parameters: int | None = None
    seconds: Annotated[float, Field(ge=0, le=1e9)] = 0.0
    provenance: Provenance | None = None
    error: str | None = None

    @property
    def epochs(self) -> int:
        return len(self.history.get("loss", []))

    @property
    def reached_epoch_limit(self) -> bool:
        """False if it ended before `max_epochs`, or has no epochs. An entry's own loop may leave no history."""
        limit = self.spec.max_epochs
        return self.status == "done" and limit is not None and (self.epochs or self.recipe.get("epochs", 0)) >= limit

    @property
    def precision(self) -> str:
        """What `--precision` made of it. The plain engine and estimators ignore that option."""
        return self.provenance.precision if self.provenance and self.provenance.engine == "fast" else FULL_PRECISION

    @property
    def key(self) -> str:
        return self.spec.key_in(self.precision)

    @property
    def trainer(self) -> str:
        """Its engine, backend and precision. Each of these gives other predictions."""
        return f"{self.provenance.engine}-{self.provenance.backend}-{self.precision}" if self.provenance else ""

    @property
    def outdated(self) -> bool:
        """Whether training computes something else now. Release 0.1.0 clipped the loss on JAX, and only there."""
        origin = self.provenance
        clipped = origin is not None and origin.backend == "jax" and origin.versions.get("harness") == "0.1.0"
        return clipped or self.spec.revision != TRAINING_REVISION
