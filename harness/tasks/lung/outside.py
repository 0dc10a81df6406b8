"""Other people's nodules: CT images with their annotations, PNG slices, or arrays."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.errors import InputError
from harness.core.interface import Array, Nodule
from harness.data.outside import (
    Findings,
    GivenMeta,
    Sample,
    distinct_names,
    files_in,
    nothing_in,
    numbered_if_repeated,
)
from harness.tasks.lung.cohort import thesis_list
from harness.tasks.lung.sources import DamagedNoduleError, IncompleteNoduleError, Row, rows_of
from harness.tasks.lung.sources.annotations import Exam, Mark
from harness.tasks.lung.sources.folder import FolderSource
from harness.tasks.lung.sources.images import checksum, series_of_dicom, slice_of_png
from harness.tasks.lung.volumes import SIDE, as_arrays

# What a nodule's slices have in common, and the slice's number: benigno1-0.png, slice_03.png or 0.png.
_SLICE = re.compile(r"(.*?)[-_ ]?(\d*)\.png", re.IGNORECASE)
_SIZES = ("pixel_spacing", "slice_thickness")


def read_files(paths: Sequence[Path], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
    """One nodule at a time. One of the cohort that is there in both forms is read from its PNGs, as for a run."""
    files, listed = files_in(paths), thesis_list()
    pictures = [file for file in files if file.lower().endswith(".png")]
    source = FolderSource([file for file in files if not file.lower().endswith(".png")], listed)
    source.problems = findings
    if not (pictures or source.exams or source.images or findings.damaged):
        raise nothing_in(paths, "CT images as DICOM with their XML annotations, or a nodule's PNG slices")
    done: set[str | None] = set()
    for name, nodule, number in _from_pictures(pictures, list(rows_of(listed)), findings):
        done.add(number)
        yield _sample(name, nodule, findings, meta, number)
    for name, nodule, number in _from_scans(source, findings):
        if not (number and number in done):
            yield _sample(name, nodule, findings, meta, number)


def read_records(
    slices: Mapping[str, Sequence[tuple[int, str]]], findings: Findings, meta: GivenMeta
) -> Iterator[Sample]:
    """The nodules of a user's data set, whose numbered files are given by id."""
    for name, files in slices.items():
        stack = None
        with findings.recording_damage(name):
            stack = _stacked(files)
        if stack is not None:
            sample = _sample(name, Nodule(stack, math.nan, math.nan, _widest(stack)), findings, meta)
            spacing, thickness = sample.windows[0]["voxel_mm"][0].tolist()
            sizes = {
                "pixel_spacing": spacing,
                "slice_thickness": thickness,
                "extent_mm": max(_extents(stack)) * spacing,
            }
            known = {size: round(value, 6) for size, value in sizes.items() if not math.isnan(value)}
            yield replace(sample, meta={"slices": len(stack), **known})


def read_arrays(given: Any, depth: int, ids: Sequence[str], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
    for name, item in zip(ids, given, strict=True):
        is_whole = isinstance(item, Nodule)
        pixels = np.asarray(item.slices if is_whole else item)
        if pixels.shape != ((max(len(pixels), 1), SIDE, SIDE) if is_whole else (SIDE, SIDE, depth, 1)):
            raise InputError(
                f"The model takes an array of nodules × {SIDE} × {SIDE} × {depth} × 1, or a list of harness.Nodule "
                f"with slices × {SIDE} × {SIDE} each, but a nodule here has shape {pixels.shape}."
            )
        if not np.isin(pixels, np.arange(256)).all():
            raise InputError("A nodule's pixels must be whole numbers from 0 to 255. Do not scale them.")
        slices = (pixels if is_whole else pixels[..., 0].transpose(2, 0, 1)).astype(np.uint8)
        if is_whole:
            yield _sample(name, item._replace(slices=slices), findings, meta)
        else:
            # Every strategy makes the same volume of these slices again.
            yield Sample(name, [as_arrays(Nodule(slices, math.nan, math.nan, 0))], is_partial=True)


def _sample(name: str, nodule: Nodule, findings: Findings, meta: GivenMeta, number: str | None = None) -> Sample:
    sizes = {size: _millimetres(name, size, value) for size, value in meta.get(name, {}).items() if size in _SIZES}
    nodule = nodule._replace(**sizes)  # type: ignore[arg-type]
    if math.isnan(nodule.pixel_spacing + nodule.slice_thickness):
        findings.note(name, "Its pixel_spacing or slice_thickness is unknown, which only some models need")
    return Sample(name, [as_arrays(nodule)], benchmark_id=number)


def _millimetres(name: str, size: str, value: Any) -> float:
    with suppress(ValueError):
        if 0 < (number := float(str(value).replace(",", "."))) < math.inf:
            return number
    raise InputError(f"The {size} of {name} is given as '{value}'. Give a number of mm, or leave it empty.")


_Found = tuple[str, Nodule, str | None]


def _from_pictures(files: Sequence[str], listed: Sequence[Row], findings: Findings) -> Iterator[_Found]:
    """A nodule of the cohort, which its pixels or its name tell, has the cohort's id."""
    by_checksum = {row.crc32: row for row in listed}
    by_name = {name: row for row in listed for name in (row.png_folder.replace("/", ""), row.Index.lower())}
    groups, done = grouped(files), set()
    for (place, stem), name in zip(groups, distinct_names(place for place, _ in groups), strict=True):
        slices = None
        with findings.recording_damage(place):
            stack = _stacked(groups[place, stem])
            row = by_checksum.get(checksum(stack))
            if not row and (row := by_name.get(stem.lower()) or by_name.get(name.lower())):
                if len(stack) != row.slices:
                    raise ValueError(f"it has {len(stack)} slices, but the cohort's {row.Index} has {row.slices}")
                findings.note(name if row.Index in done else row.Index, "It does not have the thesis' pixels")
            slices = stack
        if slices is not None and row:
            nodule = Nodule(slices, row.pixel_spacing, row.slice_thickness, row.widest_slice)
            yield name if row.Index in done else row.Index, nodule, row.Index
            done.add(row.Index)
        elif slices is not None:
            yield name, Nodule(slices, math.nan, math.nan, _widest(slices)), None


def grouped(files: Sequence[str]) -> dict[tuple[str, str], list[tuple[int, str]]]:
    """Each nodule's numbered files, by a path that names it and by what their names start with."""
    folders: dict[Path, dict[str, list[tuple[int, str]]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        match = _SLICE.fullmatch(Path(file).name)
        assert match
        folders[Path(file).parent][match[1]].append((int(match[2] or 0), file))
    return {
        (str(folder / stem if len(nodules) > 1 else folder), stem): sorted(numbered)
        for folder, nodules in folders.items()
        for stem, numbered in nodules.items()
    }


def _stacked(numbered: Sequence[tuple[int, str]]) -> Array:
    slices = []
    for expected, (number, file) in enumerate(numbered, numbered[0][0]):
        if number != expected:
            raise ValueError(f"it lacks slice {expected}" if number > expected else f"it has two slices {number}")
        try:
            slices.append(slice_of_png(Path(file).read_bytes()))
        except (ValueError, OSError, SyntaxError) as error:
            raise ValueError(f"{Path(file).name}: {error}") from None
    stack = np.stack(slices)
    if not stack.any():
        raise ValueError("all its slices are black")
    if stack.all(axis=(1, 2)).any():
        raise ValueError("its slices are not masked: everything outside the nodule's contour must be black")
    return stack


def _widest(slices: Array) -> int:
    return int(np.argmax(_extents(slices)))


def _extents(slices: Array) -> list[int]:
    """In pixels. They are from the masks, where there are no contours to measure."""
    return [int(np.ptp(np.argwhere(pixels), axis=0).max()) if pixels.any() else 0 for pixels in slices]


def _from_scans(source: FolderSource, findings: Findings) -> Iterator[_Found]:
    listed = {(row.series_uid, row.nodule_id): row.Index for row in rows_of(source.listed)}
    scanned = _scanned_series(source, findings)
    marked: list[tuple[str, Exam, Mark]] = []
    for series in source.exams:
        if series not in scanned:
            findings.note(source.exams[series][0].origin, "None of its images is here, so it is passed over")
            continue
        exam = source.exam(series)
        if not (outlined := [mark for mark in exam.marks if mark.is_outlined]):
            findings.note(exam.origin, "It outlines no nodule")
        scan = source.scan(series, exam.marks)
        patient = scan.patient if scan and scan.patient else series
        marked += [(listed.get((series, m.nodule_id), f"{patient}/{m.nodule_id}"), exam, m) for m in outlined]
    for name, (_, exam, mark) in zip(numbered_if_repeated([name for name, *_ in marked]), marked, strict=True):
        try:
            slices, scan = source.cut(mark, name), source.scan(exam.series, [mark])
        except (IncompleteNoduleError, DamagedNoduleError) as error:
            findings.damaged.setdefault(name, f"there is {error}" if str(error) else "one of its images is damaged")
            continue
        if max(mark.extents) >= SIDE:
            findings.note(name, f"Wider than {SIDE} pixels, so its edges are cut off")
        sizes = (scan.pixel_spacing, scan.slice_thickness) if scan else (math.nan, math.nan)
        yield name, Nodule(slices, *sizes, mark.widest), listed.get((exam.series, mark.nodule_id))


def _scanned_series(source: FolderSource, findings: Findings) -> set[str]:
    """The annotated series that have an image here. A scan without annotations is a finding."""
    series_of: Mapping[str, str] = {
        contour.image_uid: series
        for series, exams in source.exams.items()
        for mark in exams[0].marks
        for contour in mark.contours
    }
    first_files: dict[str, str] = {}
    for uid, (path, *_) in source.images.items():
        with findings.recording_damage(path):
            first_files.setdefault(series_of.get(uid) or series_of_dicom(path), path)
    for series, path in first_files.items():
        if series not in source.exams:
            findings.damaged[path] = f"no XML file here annotates its series, {series}"
    return first_files.keys() & source.exams.keys()
