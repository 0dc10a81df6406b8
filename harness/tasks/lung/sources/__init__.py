"""Where nodules are read from: what a folder and a database have in common, which is marks and images."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.core.errors import some
from harness.core.interface import Array
from harness.data.reading import Problems
from harness.tasks.lung.sources.annotations import Contour, Exam, Mark
from harness.tasks.lung.sources.images import Scan, cut_out, grey_of_dicom, scan_of_dicom, slice_of_png

# A cohort's row: its columns as attributes, and its id as `Index`.
Row = Any


def rows_of(cohort: pd.DataFrame) -> Iterator[Row]:
    return iter(cohort.itertuples())


class File(NamedTuple):
    name: str
    read: Callable[[], bytes]


class IncompleteNoduleError(Exception):
    """The source lacks part of a nodule. The text says which."""


class DamagedNoduleError(Exception):
    """A file of the nodule cannot be used, and is among the problems."""


class NoduleSource(ABC):
    """`listed` is the cohort whose scans are known without their images."""

    def __init__(self, listed: pd.DataFrame) -> None:
        self.listed, self.problems = listed, Problems()
        self.skipped: Counter[str] = Counter()

    @abstractmethod
    def _read_exams(self) -> Iterator[Exam]: ...

    @abstractmethod
    def _pngs(self, row: Row) -> list[list[File]]:
        """For each slice, its copies as a finished PNG."""

    @abstractmethod
    def dicoms(self, contour: Contour) -> list[File]:
        """The copies of the contour's CT image."""

    @cached_property
    def exams(self) -> dict[str, list[Exam]]:
        """By series. Some series have several files."""
        exams = defaultdict(list)
        for exam in self._read_exams():
            exams[exam.series].append(exam)
        return dict(exams)

    def exam(self, series: str) -> Exam:
        """For a choice among all its marks, so its copies must agree on them all."""
        first, *others = self.exams[series]
        for other in others:
            if other.marks != first.marks:
                self.problems.damaged[other.origin] = f"it marks the same series differently from {first.origin}"
        return first

    def mark(self, row: Row) -> Mark:
        """Every copy of the series that has the nodule must have it as the cohort does, and draw it alike."""
        if row.series_uid not in self.exams:
            raise IncompleteNoduleError(f"no annotations of series {row.series_uid}")
        found = [
            (exam.origin, mark)
            for exam in self.exams[row.series_uid]
            for mark in exam.marks
            if mark.nodule_id == row.nodule_id and mark.is_outlined
        ]
        if not found:
            raise IncompleteNoduleError(f"no nodule '{row.nodule_id}' in {self.exams[row.series_uid][0].origin}")
        for origin, mark in found:
            rating = mark.ratings.get("malignancy")
            if len(mark.contours) != row.slices:
                fault = f"nodule {row.Index} has {len(mark.contours)} contours, not {row.slices}"
            elif rating != str(row.malignancy):
                fault = f"nodule {row.Index} has malignancy {rating}, not {row.malignancy}"
            elif mark.contours != found[0][1].contours:
                fault = f"it draws nodule {row.Index} differently from {found[0][0]}"
            else:
                continue
            self.problems.damaged[origin] = fault
            raise DamagedNoduleError
        return found[0][1]

    def has_pngs(self, row: Row) -> bool:
        return all(self._pngs(row))

    def slices(self, row: Row) -> Array:
        """From the PNGs if all are there, or else from the CT images."""
        pngs = self._pngs(row)
        if all(pngs):
            return np.stack(self._decode([(copies, slice_of_png) for copies in pngs]))
        return self.cut(self.mark(row), self.exams[row.series_uid][0].origin)

    def cut(self, mark: Mark, origin: str) -> Array:
        """From the CT images. A fault in its contours is recorded under `origin`."""
        images = [(self.dicoms(roi), partial(grey_of_dicom, uid=roi.image_uid)) for roi in mark.contours]
        absent = [roi.image_uid for roi, (copies, _) in zip(mark.contours, images, strict=True) if not copies]
        greys = self._decode([image for image in images if image[0]])
        if absent:
            raise IncompleteNoduleError(f"no image {some(list(dict.fromkeys(absent)), most=1, separator=' ')}")
        with self.problems.recording_damage(origin):
            if not all(contour.points for contour in mark.contours):
                raise ValueError("a contour has no points")
            return cut_out(greys, [np.array(contour.points) for contour in mark.contours])
        raise DamagedNoduleError

    def scan(self, series: str, marks: Sequence[Mark]) -> Scan | None:
        """None where the series is not listed and has no image here."""
        if series in self._listed_scans:
            return self._listed_scans[series]
        for file in (file for mark in marks for contour in mark.contours for file in self.dicoms(contour)):
            with self.problems.recording_damage(file.name):
                return scan_of_dicom(file.read())
        return None

    @cached_property
    def _listed_scans(self) -> dict[str, Scan]:
        return {
            row.series_uid: Scan(row.patient, row.pixel_spacing, row.slice_thickness) for row in rows_of(self.listed)
        }

    def _decode(self, images: Sequence[tuple[list[File], Callable[[bytes], Array]]]) -> list[Array]:
        """One array an image. All its copies are read, and must have the same pixels."""
        decoded, intact = [], True
        for copies, decode in images:
            versions: list[tuple[str, Array]] = []
            for file in copies:
                with self.problems.recording_damage(file.name):
                    pixels = decode(file.read())
                    if versions and not np.array_equal(pixels, versions[0][1]):
                        raise ValueError(f"its pixels differ from those of {versions[0][0]}")
                    versions.append((file.name, pixels))
            intact &= len(versions) == len(copies)
            decoded += [pixels for _, pixels in versions[:1]]
        if not intact:
            raise DamagedNoduleError
        return decoded
