"""Downloads LIDC-IDRI's annotations, and the CT slices that the cohort's contours are drawn on."""

import io
import os
import re
from functools import partial
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

from harness.core.errors import InputError, some
from harness.data.downloads import Downloads, RemoteFile, raise_failures, web_address
from harness.tasks.lung import idc
from harness.tasks.lung.cohort import read_cohort
from harness.tasks.lung.sources import DamagedNoduleError, IncompleteNoduleError, rows_of
from harness.tasks.lung.sources.images import grey_of_dicom

_ANNOTATIONS = "LIDC-XML-only.zip"
_PUBLISHER = "https://www.cancerimagingarchive.net/wp-content/uploads"
_CONNECTIONS = 8
# The real annotations unpack to 0.2 GB.
_MOST_UNPACKED_BYTES = 2**30
_UID = re.compile(r"\d+(\.\d+)+")


def fetch_slices(downloads: Downloads, rule: str) -> None:
    api = os.environ.get("HARNESS_NBIA_API")
    bucket = os.environ.get("HARNESS_IDC_BUCKET") or (None if downloads.mirror else idc.BUCKET)
    api, bucket = (web_address(address) if address else None for address in (api, bucket))
    # A rule can only tell which series it needs from all the annotations.
    needs = None if rule else _NeededImages(downloads.folder, rule)
    if not needs or needs.unannotated:
        _fetch_annotations(downloads)
        needs = _NeededImages(downloads.folder, rule)
    files = {}
    for (series, image), present in needs.images.items():
        # They come from a downloaded file, and go into a path and a query.
        if not (_UID.fullmatch(series) and _UID.fullmatch(image)):
            raise InputError(f"The annotations of series {series} name an image '{image}', which is not a UID.")
        name = f"images/{series}/{image}.dcm"
        query = f"getSingleImage?SeriesInstanceUID={series}&SOPInstanceUID={image}"
        # An address in the bucket is known only once it has been searched.
        url = f"{api}/{query}" if api else "" if bucket else f"{downloads.mirror}/{name}"
        files[series, image] = RemoteFile(url, present or downloads.folder / name, partial(grey_of_dicom, uid=image))
    if api or not bucket:
        downloads.get_all(list(files.values()), _CONNECTIONS)
    elif lacking := {uids: file for uids, file in files.items() if not file.is_intact}:
        located, failures = idc.locate(downloads, bucket, lacking)
        downloads.get_all(located, _CONNECTIONS)
        raise_failures(failures)
    if needs.unannotated:
        raise InputError(
            f"{len(needs.unannotated):,} nodules have no intact annotations in {downloads.folder}, so their images are "
            f"unknown: {some(needs.unannotated)}. `harness data prepare lung` names the files at fault."
        )


class _NeededImages:
    """What a folder's annotations say the cohort is drawn on. A nodule that is there as PNGs needs no images."""

    def __init__(self, folder: Path, rule: str) -> None:
        with read_cohort(folder, rule) as reader:
            marks = list(reader.selection.unmeasured) if rule else []
            self.unannotated = []
            for row in rows_of(reader.catalogue):
                try:
                    mark = reader.nodules.mark(row)
                except (IncompleteNoduleError, DamagedNoduleError):
                    self.unannotated.append(row.Index)
                    continue
                if not reader.nodules.has_pngs(row):
                    marks.append((row.series_uid, mark))
            # By series and image, with the file that has that UID already.
            self.images = {
                (series, contour.image_uid): next((Path(file.name) for file in reader.nodules.dicoms(contour)), None)
                for series, mark in marks
                for contour in mark.contours
            }


def _fetch_annotations(downloads: Downloads) -> None:
    path = downloads.folder / _ANNOTATIONS
    downloads.get_all([RemoteFile(f"{downloads.mirror or _PUBLISHER}/{_ANNOTATIONS}", path, _check_archive)])
    with ZipFile(path) as archive:
        folder = downloads.folder / "annotations"
        downloads.put_all({folder / name: partial(archive.read, name) for name in _xml_files(archive)})


def _xml_files(archive: ZipFile) -> list[str]:
    return [name for name in archive.namelist() if name.lower().endswith(".xml")]


def _check_archive(content: bytes) -> None:
    with ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                raise ValueError(f"its file {name} would land outside the folder")
        if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES or not _xml_files(archive):
            raise ValueError("it is not the archive of annotations")
        if damaged := archive.testzip():
            raise ValueError(f"its file {damaged} is damaged")
