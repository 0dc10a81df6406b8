"""Lung nodule malignancy on LIDC-IDRI."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd

from harness.files import BENCHMARKS
from harness.interface import Array, Nodule, Values
from harness.tasks.base import Reading, Task
from harness.tasks.lung import tracks, volumes


class LungTask(Task):
    name = "lung"
    folder = "lidc"
    classes = tracks.CLASSES
    axes = MappingProxyType({"strategy": volumes.STRATEGIES, "slices": (5, 6, 7)})
    tracks = (tracks.THESIS, tracks.RANKED)
    fingerprint = "e4764b3442b19461f8e1c26382f6d7ce"

    def catalogue(self, source: Path) -> pd.DataFrame:
        return pd.read_csv(BENCHMARKS / "folds" / "lung-cohort.csv", dtype={"nodule_id": str}, index_col="id")

    def synthesize(self, source: Path) -> pd.DataFrame:
        from harness.tasks.lung.synthetic import write_scans

        return write_scans(source)

    def read(self, source: Path, catalogue: pd.DataFrame) -> Reading:
        from harness.tasks.lung.sources import read_nodules

        return read_nodules(source, catalogue)

    def samples(self, arrays: Mapping[str, Array], rows: Array) -> list[Nodule]:
        stacks = np.split(np.array(arrays["slices"]), np.cumsum(arrays["counts"])[:-1])
        spacing, thickness = arrays["voxel_mm"].T.tolist()
        return [Nodule(stacks[row], spacing[row], thickness[row], int(arrays["widest"][row])) for row in rows]

    def input_shape(self, axes: Values) -> tuple[int, ...]:
        return (volumes.SIDE, volumes.SIDE, int(axes["slices"]), 1)

    def inputs(self, samples: list[Nodule], axes: Values) -> Array:
        return np.stack([volumes.volume(nodule, str(axes["strategy"]), int(axes["slices"])) for nodule in samples])

    def balance(self, inputs: Array, labels: Array, copies: tuple[int, ...]) -> tuple[Array, Array]:
        return volumes.with_rotations(inputs, labels, copies)
