"""Lung nodule malignancy on LIDC-IDRI."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from harness.core.interface import Array, Inputs, Nodule, Values
from harness.data.outside import Findings, GivenMeta, Sample
from harness.data.reading import DataSource, SampleReader, Uri
from harness.tasks.base import FOLDS, Exported, Task, Track
from harness.tasks.lung.volumes import SIDE, STRATEGIES, chosen_slices, volume, with_rotations
from harness.tasks.subgroups import bands

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from harness.data.downloads import Downloads

_DEPTH_DRAWN = 5
# A label says whether the rating reaches each of these, so the labels add up to the rating less 1.
_RATINGS = (2, 3, 4, 5)
_SIZE_LIMITS_MM = (6, 8, 15)
# The other codes of a diagnosis are 2, a primary cancer, and 3, a metastasis.
_UNKNOWN, _BENIGN = 0, 1
# LIDC-IDRI, and the data sets that are made of it. LUNA25 has other scans.
_WITH_LIDC = r"lidc|idri\b|lung image database|image database resource|\bluna(?![a-z]| ?(20)?25)|(nodule|med) ?mnist"


class LungTask(Task):
    name = "lung"
    folder = "lidc"
    other_names = r"lidc([-_]idri(-\d{4})?|-xml-only(\.zip)?)?|tcia-lidc-xml|manifest-\d+|solid-nodules|benigno"
    notice = (
        "Downloading LIDC-IDRI to {folder}: the annotations and the cohort's CT slices, 3 GB for the thesis' cohort.\n"
        "Licence: CC BY 3.0. Please cite:\n"
        "  Armato et al. (2015), Data from LIDC-IDRI, The Cancer Imaging Archive, doi:10.7937/K9/TCIA.2015.LO9QL9SX\n"
        "  Armato et al. (2011), Medical Physics 38:915, doi:10.1118/1.3528204\n"
        "  Fedorov et al. (2023), on the Imaging Data Commons, RadioGraphics, doi:10.1148/rg.230180\n"
        "  and acknowledge the National Cancer Institute and the Foundation for the National Institutes of Health"
    )
    credit = (
        "It was trained on solid lung nodules from the CT scans of LIDC-IDRI (Armato et al., "
        "doi:10.7937/K9/TCIA.2015.LO9QL9SX, CC BY 3.0)."
    )
    limits = (
        "The labels are radiologists' ratings of how malignant a nodule looks, not diagnoses. Nodules that they rated "
        "as uncertain were left out, which makes the task easier than it is in a clinic.",
        "It does not find nodules. It needs one that a radiologist has outlined.",
    )
    axes = MappingProxyType({"strategy": STRATEGIES, "slices": (5, 6, 7)})
    fingerprint = "e4764b3442b19461f8e1c26382f6d7ce"
    sample_table = "lung-cohort.csv"
    targets = MappingProxyType({"rating": tuple(f"rating>={rating}" for rating in _RATINGS)})
    record_suffixes = (".png",)
    records_are = "a folder of numbered PNG slices for each nodule"
    record_columns = ("pixel_spacing", "slice_thickness")

    def synthesize(self, source: Path) -> pd.DataFrame:
        from harness.tasks.lung.synthetic import write_scans

        return write_scans(source)

    def read(
        self, source: DataSource, rule: str = "", catalogue: pd.DataFrame | None = None
    ) -> AbstractContextManager[SampleReader]:
        from harness.tasks.lung.cohort import read_cohort

        return read_cohort(source, rule, catalogue)

    def check_rule(self, rule: str) -> None:
        from harness.tasks.lung.rule import parse_rule

        if rule:
            parse_rule(rule)

    def read_files(self, paths: Sequence[Path], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
        from harness.tasks.lung.outside import read_files

        return read_files(paths, findings, meta)

    def read_arrays(
        self, given: Any, axes: Values, ids: Sequence[str], findings: Findings, meta: GivenMeta
    ) -> Iterator[Sample]:
        from harness.tasks.lung.outside import read_arrays

        return read_arrays(given, int(axes["slices"]), ids, findings, meta)

    def find_records(self, files: Sequence[str]) -> Iterator[tuple[str, Any]]:
        from harness.tasks.lung.outside import grouped

        return ((place, slices) for (place, _), slices in grouped(files).items())

    def read_records(self, records: Mapping[str, Any], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
        from harness.tasks.lung.outside import read_records

        return read_records(records, findings, meta)

    def fetch(self, downloads: "Downloads", rule: str) -> None:
        from harness.tasks.lung.fetch import fetch_slices

        fetch_slices(downloads, rule)

    def export(self, source: DataSource, target: Uri, partial: bool, rule: str) -> Exported:
        from harness.tasks.lung.export import export_cohort

        if isinstance(source, Path):
            self.require_folder(source)
        return export_cohort(source, target, partial, rule)

    def draw(self, figure: "Figure", samples: Mapping[str, Nodule]) -> None:
        """Each nodule as each volume strategy sees it."""
        figure.set_size_inches(15, 0.5 + 1.5 * len(samples))
        rows = figure.subplots(len(samples), len(STRATEGIES), squeeze=False)
        for panels, (caption, nodule) in zip(rows, samples.items(), strict=True):
            count = len(nodule.slices)
            for panel, strategy in zip(panels, STRATEGIES, strict=True):
                slices = volume(nodule, strategy, _DEPTH_DRAWN)[..., 0].transpose(2, 0, 1)
                panel.imshow(np.hstack(list(slices)), cmap="gray", vmin=0, vmax=255, interpolation="nearest")
                chosen = chosen_slices(strategy, count, _DEPTH_DRAWN, nodule.widest_slice)
                panel.set_xticks(SIDE * (np.arange(len(chosen)) + 0.5), [f"{index + 1} of {count}" for index in chosen])
                panel.set_yticks([])
                panel.set_title(f"{caption}; {strategy}", fontsize="medium")

    def samples(self, arrays: Mapping[str, Array], rows: Array) -> list[Nodule]:
        stacks = np.split(np.asarray(arrays["slices"]), np.cumsum(arrays["counts"])[:-1])
        spacing, thickness = arrays["voxel_mm"].T.tolist()
        # Copies, since a row may be asked for twice and an entry may work in place.
        return [Nodule(stacks[row].copy(), spacing[row], thickness[row], int(arrays["widest"][row])) for row in rows]

    def metadata(self, ids: "pd.Index[str]", arrays: Mapping[str, Array], sources: Sequence[Path]) -> pd.DataFrame:
        spacing, thickness = arrays["voxel_mm"].T
        return pd.DataFrame({"slices": arrays["counts"], "pixel_spacing": spacing, "slice_thickness": thickness}, ids)

    def target_labels(self, target: str, table: pd.DataFrame) -> Array:
        return table[["malignancy"]].to_numpy() >= _RATINGS

    def subgroups(self, table: pd.DataFrame) -> pd.DataFrame:
        groups = super().subgroups(table)
        return groups.assign(size=bands(table["extent_mm"], _SIZE_LIMITS_MM, " mm")) if "extent_mm" in table else groups

    def diagnoses(self) -> dict[str, bool]:
        codes = pd.read_csv(FOLDS / "lung-diagnosis.csv", index_col="patient")["diagnosis"]
        return {str(patient): code != _BENIGN for patient, code in codes.items() if code != _UNKNOWN}

    def includes_held_out(self, data_set: str, track: Track) -> bool:
        """Every nodule is tested in some fold, so any part of LIDC-IDRI counts."""
        return bool(re.search(_WITH_LIDC, re.sub(r"[\W_]+", " ", data_set.casefold())))

    def input_shape(self, axes: Values) -> tuple[int, ...]:
        return (SIDE, SIDE, int(axes["slices"]), 1)

    def inputs(self, samples: list[Nodule], axes: Values) -> Array:
        return np.stack([volume(nodule, str(axes["strategy"]), int(axes["slices"])) for nodule in samples])

    def balance(self, inputs: Inputs, labels: Array, copies: tuple[int, ...]) -> tuple[Inputs, Array]:
        return with_rotations(inputs, labels, copies)
