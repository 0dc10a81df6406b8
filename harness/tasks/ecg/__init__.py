"""Multi-label ECG diagnosis on PTB-XL."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd

from harness.interface import Array, Values
from harness.tasks.base import Reading, Task
from harness.tasks.ecg import ptbxl, tracks


class EcgTask(Task):
    name = "ecg"
    folder = "ptbxl"
    classes = tracks.CLASSES
    axes = MappingProxyType({})
    tracks = (tracks.PAPER, tracks.RANKED)
    fingerprint = "434f0d902dddc235ae4f1072e0ad5435"

    def catalogue(self, source: Path) -> pd.DataFrame:
        return ptbxl.matched_to_folds(ptbxl.read_tables(source), source)

    def synthesize(self, source: Path) -> pd.DataFrame:
        from harness.tasks.ecg.synthetic import write_records

        write_records(source)
        return ptbxl.read_tables(source)

    def read(self, source: Path, catalogue: pd.DataFrame) -> Reading:
        return ptbxl.read_signals(source, catalogue)

    def samples(self, arrays: Mapping[str, Array], rows: Array) -> Array:
        return np.asarray(arrays["signals"][rows])

    def input_shape(self, axes: Values) -> tuple[int, ...]:
        return ptbxl.SHAPE

    def inputs(self, samples: Array, axes: Values) -> Array:
        return samples
