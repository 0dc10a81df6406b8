"""Another hospital: the first records of Chapman-Shaoxing, on which models are only tested."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from harness.core.errors import InputError
from harness.core.files import visible_files
from harness.core.interface import Array
from harness.data.reading import Block, DataSource, Problems, SampleReader
from harness.data.splits import all_tested
from harness.tasks.base import Task, Track
from harness.tasks.ecg import EcgTask, overlap
from harness.tasks.ecg.records import read_ecg, read_header
from harness.tasks.ecg.signals import RATE_HZ, SHAPE

if TYPE_CHECKING:
    from harness.data.downloads import Downloads

# PTB-XL's name for each class, and the SNOMED CT code that it has in these records' headers.
CODES = {
    "SBRAD": "426177001",
    "AFIB": "164889003",
    "SR": "426783006",
    "STACH": "427084000",
    "AFLT": "164890007",
    "CRBBB": "59118001",
    "1AVB": "270492004",
    "PAC": "284470004",
    "IVCD": "698252002",
    "CLBBB": "164909002",
}
_RECORDS = "WFDBRecords/01"
_FIRST, _LAST = f"{_RECORDS}/010/JS00001", f"{_RECORDS}/019/JS01052"
_SYNTHETIC_POSITIVES = 4


def _draw_folds(catalogue: pd.DataFrame) -> pd.DataFrame:
    codes = catalogue["codes"].str.split()
    labels = {name: [int(code in listed) for listed in codes] for name, code in CODES.items()}
    return catalogue[["patient"]].assign(**labels, fold=1)


CHAPMAN = Track(
    name="ecg-chapman",
    task="ecg-chapman",
    classes=tuple(CODES),
    rules="999 ECGs from Shaoxing People's Hospital, in China, with ten classes of rhythm and conduction that PTB-XL "
    "also has. All are for testing. AUC is the macro AUROC.",
    ranked=False,
    metric="auc",
    scored="test",
    objective="auc",
    shown=("auc", "f1_macro"),
    baseline="prior",
    draw_folds=_draw_folds,
    make_splits=all_tested,
    test_only=True,
)


class ChapmanTask(EcgTask):
    name = "ecg-chapman"
    folder = "chapman"
    other_names = r"(wfdb_)?chapman[-_]?shaoxing|ecg-arrhythmia.*|a-large-scale-12-lead-.*|WFDBRecords"
    notice = (
        "Downloading the first 1,000 records of Chapman-Shaoxing (ecg-arrhythmia 1.0.0) to {folder}: 0.12 GB.\n"
        "Licence: CC BY 4.0. Please cite:\n"
        "  Zheng, Guo and Chu (2022), A large scale 12-lead electrocardiogram database for arrhythmia study 1.0.0, "
        "PhysioNet, doi:10.13026/wgex-er52\n"
        "  Zheng et al. (2020), Scientific Reports 10:2898, doi:10.1038/s41598-020-59821-7\n"
        "  Goldberger et al. (2000), PhysioBank, PhysioToolkit, and PhysioNet, Circulation 101(23):e215"
    )
    fingerprint = "be4e13b6bf25c3861b6518e30f475dd2"
    part_fingerprints = ()
    sample_table = "ecg-chapman-records.csv"
    # These are PTB-XL's own in `EcgTask`.
    credit, limits, targets = Task.credit, Task.limits, Task.targets
    tables, make_sample_table = Task.tables, Task.make_sample_table

    @property
    def kind(self) -> str:
        return EcgTask.name

    def synthesize(self, source: Path) -> pd.DataFrame:
        """Made-up signals for a few of the real records' ids and labels."""
        from harness.tasks.ecg.synthetic import write_rhythms

        folds = CHAPMAN.folds()
        ids = sorted({name for label in CODES for name in folds.index[folds[label] == 1][:_SYNTHETIC_POSITIVES]})
        write_rhythms(source / _RECORDS, folds.loc[ids])
        return self.read_sample_table().loc[ids]

    def read(
        self, source: DataSource, rule: str = "", catalogue: pd.DataFrame | None = None
    ) -> AbstractContextManager[SampleReader]:
        self.check_rule(rule)
        if not isinstance(source, Path):
            raise InputError(f"The {self.name} task is read from a folder, not from a URI. Give the records' folder.")
        return nullcontext(_Reader(source, self.read_sample_table() if catalogue is None else catalogue))

    def fetch(self, downloads: "Downloads", rule: str) -> None:
        from harness.tasks.ecg.fetch import Release

        wanted, required = rf"{_RECORDS}/\d+/JS\d+\.(?:hea|mat)", (f"{_FIRST}.hea", f"{_LAST}.mat")
        copies = (path.parents[3] for path in map(Path, visible_files(downloads.folder)) if path.match(f"{_FIRST}.hea"))
        folder = next((copy for copy in copies if copy.is_relative_to(downloads.folder)), downloads.folder)
        Release("Chapman-Shaoxing", "ecg-arrhythmia/1.0.0", wanted, required).fetch(downloads, folder)

    def metadata(self, ids: "pd.Index[str]", arrays: Mapping[str, Array], sources: Sequence[Path]) -> pd.DataFrame:
        return self.meta_for_entry(self.read_sample_table())

    def benchmark_id(self, sample: str) -> str:
        return sample

    def includes_held_out(self, data_set: str, track: Track) -> bool:
        return overlap.includes_chapman(data_set)


class _Reader(SampleReader):
    """Finds each record by its name, wherever it lies in the folder. The labels are the committed ones."""

    needs = f"{_RECORDS}/ of PhysioNet's ecg-arrhythmia 1.0.0 (0.12 GB)"

    def __init__(self, source: Path, catalogue: pd.DataFrame) -> None:
        super().__init__(source, Problems())
        records = (path.removesuffix(".hea") for path in visible_files(source) if path.endswith(".hea"))
        self.catalogue, self._records = catalogue, {path.rpartition("/")[2]: path for path in records}

    def blocks(self) -> Iterator[Block]:
        for name in self.catalogue.index:
            if name not in self._records:
                self.problems.missing[name] = f"no {name}.hea"
            elif (millivolts := self._read(self._records[name])) is not None:
                yield Block([name], {"signals": millivolts[None]})

    def excluded(self) -> Counter[str]:
        others = len(self._records.keys() - set(self.catalogue.index))
        return Counter({f"records: outside {_RECORDS}/, or JS01052, whose published header is corrupt": others})

    def _read(self, record: str) -> Array | None:
        with self.problems.recording_damage(f"{record}.hea or .mat"):
            millivolts = read_ecg(record, read_header(record)).millivolts
            if millivolts.shape != SHAPE:
                raise ValueError(f"it has {len(millivolts) / RATE_HZ:g} seconds, not 10")
            if not np.isfinite(millivolts).all():
                raise ValueError("it has invalid samples")
            return millivolts
        return None
