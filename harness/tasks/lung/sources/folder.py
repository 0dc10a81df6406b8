"""A folder of DICOM + XML, of the lab's PNG export, or of both, in any layout."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from pydicom.uid import CTImageStorage

from harness.core.errors import some
from harness.core.interface import Array
from harness.data.reading import Problems
from harness.tasks.lung.sources import File, IncompleteNoduleError, NoduleSource, Row
from harness.tasks.lung.sources.annotations import Contour, Exam, read_exam
from harness.tasks.lung.sources.images import checksum, read_header, slice_of_png

_EXPORTED = re.compile(r"(benigno|maligno)(\d+)-(\d+)\.png$", re.IGNORECASE)
_READ_MESSAGE = re.compile(rb"\W*(xml[^>]*>\s*<)?(Lidc|Idri)ReadMessage")
_MANY_FILES = 20_000

log = logging.getLogger(__name__)
_NUMBERED = re.compile(r"(.*)/(\d{1,4})\.png", re.IGNORECASE)
_CLASS_FOLDER = re.compile(r"/(benigno|maligno)(/[^/]+){1,2}$", re.IGNORECASE)


class FolderSource(NoduleSource):
    """Files are opened only when needed: with the whole export, a search for DICOM files would take minutes."""

    def __init__(self, files: Iterable[str], listed: pd.DataFrame) -> None:
        super().__init__(listed)
        self._exported: dict[tuple[str, int], list[File]] = defaultdict(list)
        self._numbered, self._others = [], []
        for path in files:
            if match := _EXPORTED.search(path):
                self._exported[f"{match[1].lower()}/{int(match[2])}", int(match[3])].append(_file(path))
            elif _NUMBERED.fullmatch(path):
                self._numbered.append(path)
            else:
                self._others.append(path)

    @property
    def images(self) -> dict[str, list[str]]:
        """The files of each CT image, by its UID."""
        return self._identified[0]

    def dicoms(self, contour: Contour) -> list[File]:
        return [_file(path) for path in self.images.get(contour.image_uid, [])]

    def slices(self, row: Row) -> Array:
        try:
            return super().slices(row)
        except IncompleteNoduleError as lack:
            if not self._exported and (unmatched := self._by_checksum[1]):
                folders = some(unmatched, most=1, separator=" ")
                raise IncompleteNoduleError(
                    f"{lack}, and the PNGs in {folders} are not all of a listed nodule's"
                ) from None
            if not (self._exported and row.png_folder):
                raise
            stem = row.png_folder.replace("/", "")
            absent = [f"{stem}-{index}.png" for index, copies in enumerate(self._pngs(row)) if not copies]
            raise IncompleteNoduleError(f"no {', '.join(absent)}, and {lack}") from None

    def _pngs(self, row: Row) -> list[list[File]]:
        named = [self._exported.get((row.png_folder, index), []) for index in range(row.slices)]
        if not all(named) and (paths := self._by_checksum[0].get(getattr(row, "crc32", ""))):
            return [[_file(path)] for path in paths]
        return named

    @cached_property
    def _by_checksum(self) -> tuple[dict[str, list[str]], list[str]]:
        return _match_numbered_pngs(self._numbered, set(self.listed.get("crc32", ())), self.problems)

    def _read_exams(self) -> Iterator[Exam]:
        readers = dict(zip(self.listed["series_uid"], self.listed["reader_index"], strict=True))
        for path in self._identified[1]:
            with self.problems.recording_damage(path):
                exam = read_exam(path, readers)
                if isinstance(exam, Exam):
                    yield exam
                else:
                    self.skipped[f"XML files: {exam}"] += 1

    @cached_property
    def _identified(self) -> tuple[dict[str, list[str]], list[str]]:
        """The CT images by UID, and the XML files. Download tools name files as they like, so content decides."""
        if len(self._others) > _MANY_FILES:
            log.info("Identifying %s files", f"{len(self._others):,}")
        self.skipped.update("folders of PNGs: not the slices of a listed nodule" for _ in self._by_checksum[1])
        images, annotations = defaultdict(list), []
        for path in self._others:
            with self.problems.recording_damage(path), Path(path).open("rb") as file:
                start = file.read(200)
                if start[128:132] == b"DICM" or path.lower().endswith(".dcm"):
                    file.seek(0)
                    header = read_header(file)
                    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
                    if kind and kind != CTImageStorage:
                        self.skipped["DICOM files: not a CT image"] += 1
                    elif uid := header.get("SOPInstanceUID"):
                        images[uid].append(path)
                    else:
                        raise ValueError("it is cut short before its UID")
                elif _READ_MESSAGE.match(start) or path.lower().endswith(".xml"):
                    annotations.append(path)
                else:
                    self.skipped["other files: not DICOM, XML or a slice of the export"] += 1
        return images, annotations


def _match_numbered_pngs(
    paths: list[str], checksums: Collection[str], problems: Problems
) -> tuple[dict[str, list[str]], list[str]]:
    """The slices of each nodule whose checksum is listed, by that checksum, and the folders that match none.

    One form of the lab's export is benigno/<exam>/<nodule>/0.png. Its exam ids are not public, so pixels must tell.
    """
    folders: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for match in filter(None, map(_NUMBERED.fullmatch, paths)):
        folders[match[1]].append((int(match[2]), match[0]))
    nodules, unmatched = {}, []
    for folder, numbered in folders.items():
        files = [path for _, path in sorted(numbered)]
        # Elsewhere, a picture that is no slice is just another file.
        is_export = _CLASS_FOLDER.search(folder)
        slices = []
        for path in files:
            with (problems if is_export else Problems()).recording_damage(path):
                slices.append(slice_of_png(Path(path).read_bytes()))
            if not (slices or is_export):
                break
        if slices and (found := checksum(np.stack(slices))) in checksums:
            nodules[found] = files
        else:
            unmatched.append(folder)
    return nodules, unmatched


def _file(path: str) -> File:
    return File(path, Path(path).read_bytes)
