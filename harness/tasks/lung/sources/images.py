"""From DICOM images with contours, or from the lab's PNG files, to the thesis' masked, windowed 64×64 slices."""

import io
import zlib
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pydicom
from PIL import Image, UnidentifiedImageError
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from harness.core.interface import Array
from harness.tasks.lung.sources import jpeg
from harness.tasks.lung.volumes import SIDE

# The database has each slice in the middle of a larger black square.
_DATABASE_SIDE = 256
_MARGIN = (_DATABASE_SIDE - SIDE) // 2
_IMAGE_UID = Tag("SOPInstanceUID")

jpeg.register()


class Scan(NamedTuple):
    patient: str
    pixel_spacing: float
    slice_thickness: float


def windowed(hounsfield: Array) -> Array:
    """Window 1600, level −600."""
    return np.asarray(np.clip(np.floor((hounsfield + 1400) * 256 / 1601 + 0.5), 0, 255), np.uint8)


def inside(polygon: Array, x: Array, y: Array) -> Array:
    """The even-odd rule, half-open: pixels on a left or top edge are in, on a right or bottom edge out."""
    edges = np.hstack([polygon, np.roll(polygon, -1, axis=0)])
    x0, y0, x1, y1 = edges[edges[:, 1] != edges[:, 3]].T[..., None, None]
    crossed = ((y0 > y) != (y1 > y)) & (x < x0 + (x1 - x0) * (y - y0) / (y1 - y0))
    return np.logical_xor.reduce(crossed, axis=0)


def cut_out(images: Sequence[Array], polygons: Sequence[Array]) -> Array:
    """One slice a contour, placed by the bounding box of them all, without resampling."""
    points = np.concatenate(polygons)
    if points.min() < 0 or any((points.max(axis=0) > image.shape[::-1]).any() for image in images):
        raise ValueError("a contour leaves its image")
    half = int(np.ptp(points, axis=0).max()) // 2
    start = SIDE // 2 - half
    copied = np.arange(max(start, 0), min(start + 2 * half + 1, SIDE))
    x, y = (copied - start + corner for corner in points.min(axis=0))
    slices = np.zeros((len(polygons), SIDE, SIDE), np.uint8)
    for target, image, polygon in zip(slices, images, polygons, strict=True):
        rows, columns = np.nonzero(inside(polygon, x[None, :], y[:, None]))
        target[copied[rows], copied[columns]] = image[y[rows], x[columns]]
    return slices


def grey_of_dicom(content: bytes, uid: str) -> Array:
    image = _parse(content)
    if image.get("SOPInstanceUID") != uid:
        raise ValueError(f"it is not image {uid}")
    if lacking := [name for name in ("PixelData", "RescaleSlope", "RescaleIntercept") if image.get(name) is None]:
        raise ValueError(f"it is cut short or no CT image: it has no {lacking[0]}")
    if jpeg.is_available(image.file_meta.get("TransferSyntaxUID", "")):
        image.pixel_array_options(decoding_plugin=jpeg.PLUGIN)
    return windowed(image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept))


def read_header(file: BinaryIO) -> pydicom.FileDataset:
    """As far as the image's UID."""
    try:
        return read_partial(file, stop_when=lambda tag, *_: tag > _IMAGE_UID)
    except InvalidDicomError:
        raise ValueError("it is not a DICOM file") from None


def series_of_dicom(path: str) -> str:
    return str(pydicom.dcmread(path, stop_before_pixels=True).get("SeriesInstanceUID", "which it does not name"))


def scan_of_dicom(content: bytes) -> Scan:
    image = _parse(content)
    return Scan(str(image.PatientID), float(image.PixelSpacing[0]), float(image.SliceThickness))


def slice_of_png(content: bytes) -> Array:
    try:
        # Loading does not check the CRCs, and an image cannot be loaded after `verify`.
        Image.open(io.BytesIO(content)).verify()
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG image") from None
    image = Image.open(io.BytesIO(content))
    if image.size == (_DATABASE_SIDE, _DATABASE_SIDE):
        image = image.crop((_MARGIN, _MARGIN, _MARGIN + SIDE, _MARGIN + SIDE))  # type: ignore[assignment]
    if image.size != (SIDE, SIDE):
        raise ValueError(f"{image.width}×{image.height} pixels, not {SIDE}×{SIDE}")
    if image.mode.startswith(("I", "F")):
        raise ValueError("it has more than 8 bits a pixel")
    return np.asarray(image.convert("L"))


def checksum(slices: Array) -> str:
    return f"{zlib.crc32(slices.tobytes()):08x}"


def database_png(pixels: Array) -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.pad(pixels, _MARGIN)).save(file, "PNG")
    return file.getvalue()


def _parse(content: bytes) -> pydicom.Dataset:
    try:
        return pydicom.dcmread(io.BytesIO(content))
    except InvalidDicomError:
        raise ValueError("it is not a DICOM file") from None
