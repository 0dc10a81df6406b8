"""Reads a cohort of nodules from any source: the thesis' list, or those that a rule selects."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from harness.core.errors import InputError, some
from harness.core.files import digest, visible_files
from harness.core.interface import Array, Nodule
from harness.data.reading import Block, DataSource, SampleReader
from harness.tasks.base import FOLDS
from harness.tasks.lung.rule import Rule, parse_rule
from harness.tasks.lung.sources import DamagedNoduleError, IncompleteNoduleError, NoduleSource, Row, rows_of
from harness.tasks.lung.sources.annotations import Mark
from harness.tasks.lung.sources.folder import FolderSource
from harness.tasks.lung.sources.images import Scan, checksum
from harness.tasks.lung.volumes import as_arrays

log = logging.getLogger(__name__)


def thesis_list() -> pd.DataFrame:
    return pd.read_csv(FOLDS / "lung-cohort.csv", dtype={"nodule_id": str, "crc32": str}, index_col="id")


@dataclass
class Selection:
    rows: dict[str, dict[str, object]] = field(default_factory=dict)
    # Marks, with their series, that pass but for a diameter that cannot be measured without an image.
    unmeasured: list[tuple[str, Mark]] = field(default_factory=list)
    excluded: Counter[str] = field(default_factory=Counter)


class CohortReader(SampleReader):
    needs = "LIDC-IDRI's CT images as DICOM with its XML annotations, or the lab's PNG export"

    def __init__(self, source: DataSource, nodules: NoduleSource, rule: Rule | None) -> None:
        super().__init__(source, nodules.problems)
        self.nodules, self.rule = nodules, rule

    @cached_property
    def catalogue(self) -> pd.DataFrame:  # type: ignore[override]
        if not self.rule:
            return self.nodules.listed
        return pd.DataFrame.from_dict(self.selection.rows, orient="index").rename_axis("id").sort_index()

    @cached_property
    def selection(self) -> Selection:
        """Sorts every mark in the source. For the list, the thesis' rule gives the reasons."""
        rule, selection = self.rule or Rule(), Selection()
        listed: dict[tuple[str, str], Row] = {
            (row.series_uid, row.nodule_id): row for row in rows_of(self.nodules.listed)
        }
        for series, copies in self.nodules.exams.items():
            exam = self.nodules.exam(series) if self.rule else copies[0]
            selection.excluded["annotations: another copy of a series"] += len(copies) - 1
            selection.excluded["marks: not by the reader who rated most nodules"] += exam.other_readers_marks
            scan = self.nodules.scan(series, exam.marks)
            for mark in exam.marks:
                row = listed.get((series, mark.nodule_id)) if mark.is_outlined else None
                if row and not self.rule:
                    continue
                if exclusion_reason := rule.exclusion_reason(mark, scan.pixel_spacing if scan else None):
                    selection.excluded[f"marks: {exclusion_reason}"] += 1
                elif not self.rule:
                    selection.excluded["marks: solid and rated, but not in the thesis' list"] += 1
                elif scan:
                    # A nodule of the list keeps its id. Any other gets one that is the same from every source.
                    name = row.Index if row else f"{scan.patient}-{digest(series, mark.nodule_id)[:8]}"
                    selection.rows[name] = cohort_row(series, mark, scan, row)
                else:
                    selection.unmeasured.append((series, mark))
        return selection

    def blocks(self) -> Iterator[Block]:
        for row, slices in self.found():
            yield Block(
                [row.Index], as_arrays(Nodule(slices, row.pixel_spacing, row.slice_thickness, row.widest_slice))
            )

    def found(self) -> Iterator[tuple[Row, Array]]:
        altered = []
        for row in rows_of(self.catalogue):
            with self.recording_missing(row):
                slices = self.nodules.slices(row)
                if getattr(row, "crc32", "") not in ("", checksum(slices)):
                    altered.append(row.Index)
                yield row, slices
        if altered:
            log.warning("%s nodules do not have the thesis' pixels: %s.", f"{len(altered):,}", some(altered, most=20))
        if self.rule:
            for series, mark in self.selection.unmeasured:
                self.problems.missing[f"nodule '{mark.nodule_id}' of series {series}"] = "no image to measure it on"
            if not (self.selection.rows or self.problems.missing or self.problems.damaged):
                raise InputError(f"The rule selects no nodule in {self.source}. Give annotations, or wider limits.")

    def excluded(self) -> Counter[str]:
        return self.selection.excluded + self.nodules.skipped

    @contextmanager
    def recording_missing(self, row: Row) -> Iterator[None]:
        try:
            yield
        except IncompleteNoduleError as lack:
            self.problems.missing[row.Index] = str(lack)
        except DamagedNoduleError:
            pass


@contextmanager
def read_cohort(source: DataSource, rule: str = "", listed: pd.DataFrame | None = None) -> Iterator[CohortReader]:
    limits, listed = parse_rule(rule) if rule else None, thesis_list() if listed is None else listed
    if isinstance(source, Path):
        yield CohortReader(source, FolderSource(visible_files(source), listed), limits)
    else:
        from harness.tasks.lung.sources.database import DatabaseSource, connected

        with connected(source) as database:
            if database.exams.find_one() is None:
                raise InputError(f"{source} has no exams. Check the database's name, or run `harness data export`.")
            yield CohortReader(source, DatabaseSource(database, listed), limits)


def cohort_row(series: str, mark: Mark, scan: Scan, listed: Row | None = None) -> dict[str, object]:
    return scan._asdict() | {
        "png_folder": listed.png_folder if listed else "",
        "crc32": getattr(listed, "crc32", ""),
        "series_uid": series,
        "nodule_id": mark.nodule_id,
        "malignancy": int(mark.ratings["malignancy"]),
        "slices": len(mark.contours),
        "widest_slice": mark.widest,
        "extent_mm": max(mark.extents) * scan.pixel_spacing,
    }
