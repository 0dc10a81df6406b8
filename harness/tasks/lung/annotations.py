"""Reads the radiologists' contours from LIDC-IDRI's XML files."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from harness.interface import Array


@dataclass(frozen=True)
class Contour:
    image_uid: str
    # (x, y) in pixels.
    points: tuple[tuple[int, int], ...]

    def array(self) -> Array:
        return np.array(self.points)


class Annotations:
    """One XML file. `series` is empty for anything but a CT read, such as a chest X-ray's."""

    def __init__(self, path: str) -> None:
        self.path = path
        root = ElementTree.parse(path).getroot()
        assert root is not None
        self.series = _text(root, "ResponseHeader/{*}SeriesInstanceUid")
        self._readers = root.findall("{*}readingSession")

    def contours(self, reader: int, nodule_id: str) -> tuple[Contour, ...]:
        """A nodule's contours in the file's order, exclusions included; empty if it is not here."""
        for session in self._readers[reader : reader + 1]:
            for nodule in session.findall("{*}unblindedReadNodule"):
                if _text(nodule, "noduleID") == nodule_id:
                    return tuple(_contour(roi) for roi in nodule.findall("{*}roi"))
        return ()


def widest_contour(contours: tuple[Contour, ...]) -> int:
    """The first contour with the largest x or y extent, which is the thesis' diameter."""
    return int(np.argmax([np.ptp(contour.array(), axis=0).max() for contour in contours]))


def _contour(roi: Element) -> Contour:
    points = ((int(_text(edge, "xCoord")), int(_text(edge, "yCoord"))) for edge in roi.findall("{*}edgeMap"))
    return Contour(_text(roi, "imageSOP_UID"), tuple(points))


def _text(element: Element, child: str) -> str:
    return element.findtext("{*}" + child, "").strip()
