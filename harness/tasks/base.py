"""What a task and a track must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from harness.files import BENCHMARKS
from harness.interface import Array, TaskInfo, Value, Values
from harness.tasks.splits import Round
from harness.trial import Part


@dataclass(frozen=True)
class Track:
    name: str
    task: str
    rules: str
    ranked: bool
    # The leaderboard's value is `metric` on the `scored` part; searches maximise `objective` on validation.
    metric: str
    scored: Part
    objective: str
    shown: tuple[str, ...]
    draw_folds: Callable[[pd.DataFrame], pd.DataFrame]
    rounds: Callable[[pd.DataFrame], list[Round]]

    def folds(self, folder: Path = BENCHMARKS / "folds") -> pd.DataFrame:
        """Indexed by id, with the patient, a column for each class, and the fold."""
        return pd.read_csv(folder / f"{self.name}.csv", dtype={"id": str, "patient": str}, index_col="id")


@dataclass
class Reading:
    """What a source held. Rows of the arrays follow `ids`."""

    ids: list[str] = field(default_factory=list)
    arrays: dict[str, Array] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)


@contextmanager
def noting_damage(path: object, reading: Reading) -> Iterator[None]:
    """Lets a reader go on past a bad file, so that all of them are reported at once."""
    try:
        yield
    except Exception as error:  # Parsers raise all kinds on damaged bytes.
        reading.damaged.append(f"{path}: {error}")


class Task(ABC):
    name: str
    # Its folder under --data.
    folder: str
    classes: tuple[str, ...]
    # The first value of each axis is its default.
    axes: Mapping[str, tuple[Value, ...]]
    tracks: tuple[Track, ...]
    # Of the whole real data set. Results on anything else are not comparable.
    fingerprint: str

    @abstractmethod
    def catalogue(self, source: Path) -> pd.DataFrame:
        """The real samples, indexed by id: what `read` looks for and `draw_folds` draws from."""

    @abstractmethod
    def synthesize(self, source: Path) -> pd.DataFrame:
        """Writes made-up samples in the real file formats, and returns their catalogue."""

    @abstractmethod
    def read(self, source: Path, catalogue: pd.DataFrame) -> Reading: ...

    @abstractmethod
    def samples(self, arrays: Mapping[str, Array], rows: Array) -> Any:
        """The samples as an entry's `prepare` gets them."""

    @abstractmethod
    def input_shape(self, axes: Values) -> tuple[int, ...]: ...

    @abstractmethod
    def inputs(self, samples: Any, axes: Values) -> Array:
        """Model inputs for an entry without a `prepare` of its own."""

    def balance(self, inputs: Array, labels: Array, copies: tuple[int, ...]) -> tuple[Array, Array]:
        """Training data with classes evened out, for a recipe that asks for it."""
        raise ValueError(f"The {self.name} task has no balancing: leave `balance` out of the recipe.")

    def info(self, axes: Values) -> TaskInfo:
        return TaskInfo(self.name, self.classes, self.input_shape(axes), dict(axes))

    def default_axes(self) -> Values:
        return {axis: values[0] for axis, values in self.axes.items()}
