"""A task for the harness: whether a breast mass is malignant, from 30 measurements of its aspirated cells' nuclei."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from harness.core.errors import InputError
from harness.core.interface import Array, Values
from harness.data.reading import Block, DataSource, Problems, SampleReader
from harness.data.splits import SearchFold, Split
from harness.tasks import register_task
from harness.tasks.base import Task, Track

# Commands import this module, so whatever is slow to import waits until it is used.
if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from harness.data.downloads import Downloads

FILE, MEASUREMENTS = "measurements.csv", 30


class Reader(SampleReader):
    needs = FILE

    def __init__(self, source: Path) -> None:
        super().__init__(source, Problems())
        self.catalogue = pd.read_csv(source / FILE, dtype={"id": str}, index_col="id")

    def blocks(self) -> Iterator[Block]:
        measurements = self.catalogue.drop(columns="malignant").to_numpy(np.float32)
        yield Block(self.catalogue.index.tolist(), {"measurements": measurements})

    def excluded(self) -> Counter[str]:
        return Counter()


class CytologyTask(Task):
    name = folder = other_names = "cytology"
    notice = "Copying Breast Cancer Wisconsin (Diagnostic), which comes with scikit-learn, to {folder}."
    credit = "It was trained on Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian."
    # As `harness data prepare cytology` prints it.
    fingerprint = "e7ee345ce70a79a3727f7ef72f3e79fc"

    def fetch(self, downloads: "Downloads", rule: str) -> None:
        from sklearn.datasets import load_breast_cancer

        measurements, is_benign = load_breast_cancer(return_X_y=True)
        _write(downloads.folder, measurements, 1 - is_benign)

    def synthesize(self, source: Path) -> pd.DataFrame:
        malignant = np.arange(60) % 2
        _write(source, np.random.default_rng(0).normal(malignant[:, None], size=(60, MEASUREMENTS)), malignant)
        return Reader(source).catalogue

    def read(
        self, source: DataSource, rule: str = "", catalogue: pd.DataFrame | None = None
    ) -> AbstractContextManager[SampleReader]:
        self.check_rule(rule)
        if not isinstance(source, Path):
            raise InputError(f"Give the folder that holds {FILE}, not a URI.")
        return nullcontext(Reader(source))

    def samples(self, arrays: Mapping[str, Array], rows: Array) -> Array:
        return np.asarray(arrays["measurements"][rows])

    def input_shape(self, axes: Values) -> tuple[int, ...]:
        return (MEASUREMENTS,)

    def draw(self, figure: "Figure", samples: Mapping[str, Array]) -> None:
        axes = figure.add_subplot(xlabel="measurement", yscale="symlog")
        axes.plot(np.transpose(list(samples.values())), label=list(samples))
        axes.legend()


def _write(folder: Path, measurements: Array, malignant: Array) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(measurements).assign(malignant=malignant).to_csv(folder / FILE, index_label="id")


def draw_folds(catalogue: pd.DataFrame) -> pd.DataFrame:
    """Deals each class's samples to five folds in turn. For the real data, that gave the cytology.csv beside this."""
    labels = catalogue["malignant"]
    return pd.DataFrame(
        {"patient": catalogue.index, "malignant": labels, "fold": labels.groupby(labels).cumcount() % 5 + 1}
    )


def make_splits(folds: pd.DataFrame, classes: tuple[str, ...]) -> list[SearchFold]:
    split = Split.of("fixed", folds, classes, {"validation": folds["fold"] == 4, "test": folds["fold"] == 5})
    return [SearchFold(split, [split])]


TRACK = Track(
    name="cytology",
    task="cytology",
    classes=("malignant",),
    negative_class="benign",
    rules="Folds 1–3 train, fold 4 selects, fold 5 tests.",
    ranked=True,
    metric="auc",
    scored="test",
    objective="auc",
    shown=("auc", "sensitivity", "specificity"),
    baseline="logistic",
    draw_folds=draw_folds,
    make_splits=make_splits,
    folds_folder=Path(__file__).parent,
)


def register() -> None:
    """The entry point that pyproject.toml names."""
    register_task(CytologyTask(), TRACK)
