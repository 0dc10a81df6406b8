"""Multi-label ECG diagnosis on PTB-XL."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from harness.core.errors import InputError
from harness.core.interface import Array, Values
from harness.data.outside import Findings, GivenMeta, Sample
from harness.data.reading import DataSource, SampleReader
from harness.tasks.base import Task, Track
from harness.tasks.ecg import overlap
from harness.tasks.ecg.leads import spelt
from harness.tasks.ecg.ptbxl import PtbxlReader, copies_in
from harness.tasks.ecg.signals import LEADS, RATE_HZ, SHAPE
from harness.tasks.ecg.statements import CODES, RECORDS, statement_labels
from harness.tasks.ecg.tables import DATABASE, OLDEST, SIGNAL_QUALITY, read_metadata, read_records, read_tables
from harness.tasks.ecg.tracks import DIAGNOSED_FINGERPRINT, TEST_FOLD, VALIDATION_FOLD

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from harness.data.downloads import Downloads

_MV_BETWEEN_LEADS = 2


class EcgTask(Task):
    name = "ecg"
    folder = "ptbxl"
    other_names = r"(wfdb_)?ptb[-_]?xl(-a-large-.*|[-_]v?\d.*|\.zip)?|ptbxl_database\.csv|physionet\.org"
    notice = (
        "Downloading PTB-XL 1.0.3 to {folder}: 0.5 GB, the 100 Hz records only.\n"
        "Licence: CC BY 4.0. Please cite:\n"
        "  Wagner et al. (2022), PTB-XL 1.0.3, PhysioNet, doi:10.13026/kfzx-aw45\n"
        "  Wagner et al. (2020), Scientific Data 7:154, doi:10.1038/s41597-020-0495-6\n"
        "  Goldberger et al. (2000), PhysioBank, PhysioToolkit, and PhysioNet, Circulation 101(23):e215"
    )
    credit = (
        "It was trained on PTB-XL 1.0.3 (Wagner et al., doi:10.13026/kfzx-aw45, CC BY 4.0): 10-second 12-lead ECGs at "
        "100 Hz, recorded in Germany from 1989 to 1996."
    )
    takes = (
        f"As an array, a record is {SHAPE[0]} time steps at {RATE_HZ} Hz × {len(LEADS)} leads, in mV, in the order "
        f"{', '.join(map(spelt, LEADS))}. WFDB files are converted to that."
    )
    limits: tuple[str, ...] = (
        "The labels are from ECG reports, not from the patients' outcomes.",
        "It sees only frequencies below 50 Hz, and nearly all its training records are of adults at rest.",
    )
    fingerprint = "f60323a2d19baf65a195e5e369ec4e00"
    reader_revision = 2
    part_fingerprints: tuple[str, ...] = (DIAGNOSED_FINGERPRINT,)
    sample_table = RECORDS
    usable = ("age", "sex")
    targets: Mapping[str, tuple[str, ...]] = MappingProxyType(
        {"statements": tuple(f"statement:{code}" for code in CODES)}
    )
    record_suffixes = (".hea", ".dat", ".mat")
    records_are = "WFDB records, each a .hea header with its .dat or .mat file,"
    record_columns = ("age", "sex", "device")

    def synthesize(self, source: Path) -> pd.DataFrame:
        from harness.tasks.ecg.synthetic import write_records

        write_records(source)
        return read_tables(source)

    def read(
        self, source: DataSource, rule: str = "", catalogue: pd.DataFrame | None = None
    ) -> AbstractContextManager[SampleReader]:
        self.check_rule(rule)
        if not isinstance(source, Path):
            raise InputError("The ecg task is read from a folder, not from a URI. Give PTB-XL's folder.")
        return nullcontext(PtbxlReader(source, catalogue))

    def is_input_file(self, path: str) -> bool:
        return not path.endswith(("_hr.hea", "_hr.dat"))

    def read_files(self, paths: Sequence[Path], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
        from harness.tasks.ecg.outside import read_files

        return read_files(paths, findings, meta)

    def read_arrays(
        self, given: Any, axes: Values, ids: Sequence[str], findings: Findings, meta: GivenMeta
    ) -> Iterator[Sample]:
        from harness.tasks.ecg.outside import read_arrays

        return read_arrays(given, ids, findings, meta)

    def find_records(self, files: Sequence[str]) -> Iterator[tuple[str, Any]]:
        return ((file.removesuffix(".hea"), file) for file in files if file.endswith(".hea"))

    def read_records(self, records: Mapping[str, Any], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
        from harness.tasks.ecg import outside

        return outside.read_records(records, findings, meta)

    def fetch(self, downloads: "Downloads", rule: str) -> None:
        from harness.tasks.ecg.fetch import fetch_records

        fetch_records(downloads)

    def draw(self, figure: "Figure", samples: Mapping[str, Array]) -> None:
        figure.set_size_inches(max(4.5 * len(samples), 9), 9)
        figure.suptitle(f"Leads are {_MV_BETWEEN_LEADS} mV apart")
        seconds, offsets = np.arange(SHAPE[0]) / RATE_HZ, -_MV_BETWEEN_LEADS * np.arange(len(LEADS))
        panels = figure.subplots(1, len(samples), sharey=True, squeeze=False)[0]
        for panel, (caption, millivolts) in zip(panels, samples.items(), strict=True):
            panel.plot(seconds, millivolts + offsets, color="black", linewidth=0.5)
            panel.set(title=f"ecg_id {caption}", xlabel="seconds", xlim=(0, SHAPE[0] / RATE_HZ))
            panel.set_yticks(offsets, LEADS)
            panel.grid(color="mistyrose")

    def samples(self, arrays: Mapping[str, Array], rows: Array) -> Array:
        return np.asarray(arrays["signals"][rows])

    def metadata(self, ids: "pd.Index[str]", arrays: Mapping[str, Array], sources: Sequence[Path]) -> pd.DataFrame:
        return read_metadata(self.tables(sources)[0].parent)

    def tables(self, sources: Sequence[Path]) -> list[Path]:
        for folder in (folder for source in sources for folder in copies_in(source)):
            return [folder / DATABASE]
        raise InputError(f"Age and sex are read from {DATABASE}. Give `data` the folder that holds {self.folder}/.")

    def make_sample_table(self, source: Path, catalogue: pd.DataFrame) -> pd.DataFrame:
        return read_records(source)

    def meta_for_entry(self, table: pd.DataFrame) -> pd.DataFrame:
        meta = super().meta_for_entry(table)
        return meta.assign(age=meta["age"].astype(float).clip(upper=OLDEST), sex=meta["sex"].astype(str))

    def target_labels(self, target: str, table: pd.DataFrame) -> Array:
        return statement_labels(table["statements"])

    def subgroups(self, table: pd.DataFrame) -> pd.DataFrame:
        groups, faults = super().subgroups(table), table.filter(SIGNAL_QUALITY)
        return groups if faults.empty else groups.assign(signal_quality=np.where(faults.any(axis=1), "noisy", "clean"))

    def benchmark_id_of_record(self, name: str) -> str | None:
        from harness.tasks.ecg.outside import chapman_id, ptbxl_id

        return ptbxl_id(name) or chapman_id(name)

    def includes_held_out(self, data_set: str, track: Track) -> bool:
        return overlap.includes_any(data_set, {TEST_FOLD, *([VALIDATION_FOLD] if track.scored == "validation" else [])})

    def input_shape(self, axes: Values) -> tuple[int, ...]:
        return SHAPE
