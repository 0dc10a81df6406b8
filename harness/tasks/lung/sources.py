"""Finds the cohort's nodules in a folder: in the lab's PNG export, or else in DICOM + XML."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pydicom
import pydicom.misc
from PIL import Image

from harness.files import visible_files
from harness.interface import Array
from harness.tasks.base import Reading, noting_damage
from harness.tasks.lung.annotations import Annotations, Contour
from harness.tasks.lung.slices import cut_out, windowed
from harness.tasks.lung.volumes import SIDE

_EXPORTED = re.compile(r"(benigno|maligno)(\d+)-(\d+)\.png$")


def read_nodules(source: Path, cohort: pd.DataFrame) -> Reading:
    reading = Reading()
    files = list(visible_files(source))
    stacks = _from_export(files, cohort, reading)
    # A folder with the whole export is never searched for DICOM files, which can take minutes.
    if not (rest := cohort.drop(list(stacks))).empty:
        stacks |= _from_scans([path for path in files if not path.endswith(".png")], rest, reading)
    found = cohort[cohort.index.isin(list(stacks))]
    reading.ids = found.index.tolist()
    reading.missing = [f"{name} ({row.png_folder})" for name, row in cohort.drop(reading.ids).iterrows()]
    if reading.ids:
        reading.arrays = {
            "slices": np.concatenate([stacks[name] for name in reading.ids]),
            "counts": found["slices"].to_numpy(np.int32),
            "widest": found["widest_slice"].to_numpy(np.int32),
            "voxel_mm": found[["pixel_spacing", "slice_thickness"]].to_numpy(np.float32),
        }
    return reading


def _from_export(files: Iterable[str], cohort: pd.DataFrame, reading: Reading) -> dict[str, Array]:
    exported: dict[str, dict[int, str]] = defaultdict(dict)
    for path in files:
        if match := _EXPORTED.search(path):
            exported[f"{match[1]}/{match[2]}"][int(match[3])] = path
    stacks = {}
    for name, folder, count in zip(cohort.index, cohort["png_folder"], cohort["slices"], strict=True):
        if exported[folder].keys() >= set(range(count)):
            stacks[name] = np.zeros((count, SIDE, SIDE), np.uint8)
            for index in range(count):
                path = exported[folder][index]
                with noting_damage(path, reading), Image.open(path) as image:
                    if image.size != (SIDE, SIDE):
                        raise ValueError(f"{image.width}×{image.height} pixels, not {SIDE}×{SIDE}")
                    stacks[name][index] = image.convert("L")
    return stacks


def _from_scans(files: list[str], cohort: pd.DataFrame, reading: Reading) -> dict[str, Array]:
    # Download tools name files and folders as they like, so only UIDs identify anything.
    images = {}
    for path in files:
        with noting_damage(path, reading):
            if path.lower().endswith(".dcm") or pydicom.misc.is_dicom(path):
                header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SOPInstanceUID"])
                images[header.get("SOPInstanceUID")] = path
    if not images:
        return {}
    stacks = {}
    for name, contours in read_contours(files, cohort, reading).items():
        if all(contour.image_uid in images for contour in contours):
            paths = [images[contour.image_uid] for contour in contours]
            greys = []
            for path in paths:
                with noting_damage(path, reading):
                    greys.append(_grey(pydicom.dcmread(path)))
            if len(greys) == len(paths):
                with noting_damage(paths[0], reading):
                    stacks[name] = cut_out(greys, [contour.array() for contour in contours])
    return stacks


def read_contours(files: Iterable[str], cohort: pd.DataFrame, reading: Reading) -> dict[str, tuple[Contour, ...]]:
    """Some series have several XML files. All that hold a nodule must draw it alike."""
    wanted = dict(list(cohort.groupby("series_uid")))
    found: dict[str, tuple[str, tuple[Contour, ...]]] = {}
    for path in (path for path in files if path.lower().endswith(".xml")):
        with noting_damage(path, reading):
            annotations = Annotations(path)
            for name, row in wanted.get(annotations.series, cohort[:0]).iterrows():
                if contours := annotations.contours(row.reader_index, row.nodule_id):
                    if len(contours) != row.slices:
                        raise ValueError(f"nodule {name} has {len(contours)} contours, not {row.slices}")
                    first, known = found.setdefault(str(name), (path, contours))
                    if known != contours:
                        raise ValueError(f"it draws nodule {name} differently from {first}")
    return {name: contours for name, (_, contours) in found.items()}


def _grey(image: Any) -> Array:
    return windowed(image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept))
