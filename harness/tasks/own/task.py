"""The task of a user's data set, which gives a model the same inputs as the built-in task of its kind."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from harness.core.errors import InputError
from harness.core.interface import Array, Inputs, Values
from harness.data.prepared import Prepared
from harness.records.dataset import Dataset
from harness.tasks.base import Task
from harness.tasks.registry import get_task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class OwnTask(Task):
    """It travels to workers, so it holds no labels."""

    credit = "It was trained on a data set of its owner's. Its members' `seen.csv` files list that data set's ids."
    limits = ("Its labels are as good as that data set's, which the harness has not checked against any diagnosis.",)

    def __init__(self, name: str, dataset: Dataset, cache: Path | None) -> None:
        """`cache` holds its prepared arrays. It is None for a data set that only results have told of."""
        self.name, self.fingerprint, self._cache, self._like = name, dataset.data, cache, get_task(dataset.kind)
        self.axes, self.usable = dict(self._like.axes), self._like.usable
        columns = {"patient": dataset.samples.patients, **dataset.meta}
        self._table = pd.DataFrame(columns, pd.Index(dataset.samples.ids, dtype=str, name="id"))

    @property
    def kind(self) -> str:
        return self._like.kind

    @property
    def cache(self) -> Path:
        if self._cache is None:
            raise InputError("Results do not hold a data set's records. Give the path of its folder.")
        return self._cache

    def prepared(self, fingerprint: str) -> Prepared:
        return Prepared(self.kind, fingerprint, self.cache)

    def read_sample_table(self, folder: Path | None = None) -> pd.DataFrame:
        return self._table.copy()

    def metadata(self, ids: "pd.Index[str]", arrays: Mapping[str, Array], sources: Sequence[Path]) -> pd.DataFrame:
        return self._table.drop(columns="patient")

    def samples(self, arrays: Mapping[str, Array], rows: Array) -> Any:
        return self._like.samples(arrays, rows)

    def input_shape(self, axes: Values) -> tuple[int, ...]:
        return self._like.input_shape(axes)

    def inputs(self, samples: Any, axes: Values) -> Array:
        return self._like.inputs(samples, axes)

    def balance(self, inputs: Inputs, labels: Array, copies: tuple[int, ...]) -> tuple[Inputs, Array]:
        return self._like.balance(inputs, labels, copies)

    def meta_for_entry(self, table: pd.DataFrame) -> pd.DataFrame:
        return self._like.meta_for_entry(table)

    def subgroups(self, table: pd.DataFrame) -> pd.DataFrame:
        return self._like.subgroups(table)

    def benchmark_id(self, sample: str) -> str | None:
        return self._like.benchmark_id_of_record(sample)

    def draw(self, figure: "Figure", samples: Mapping[str, Any]) -> None:
        self._like.draw(figure, samples)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("`open_folder` reads a data set of this kind.")

    synthesize = read = fetch = _refuse
