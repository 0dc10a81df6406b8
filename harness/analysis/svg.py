"""The few shapes that a report's figures need. Importing Matplotlib would take longer than computing a report."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, tostring

from harness.report.markdown import GENERATED

FONT_SIZE = 12
# An upper estimate, for leaving room.
CHARACTER_WIDTH = 7.5


class Drawing:
    """Places are in pixels from the top left. Keywords are SVG's attributes, with _ for each hyphen."""

    def __init__(self, width: float, height: float) -> None:
        size = {"width": f"{width:.0f}", "height": f"{height:.0f}"}
        font = {"font-family": "Helvetica, Arial, sans-serif", "font-size": str(FONT_SIZE)}
        self._root = Element("svg", size | font, xmlns="http://www.w3.org/2000/svg")
        self._root.set("viewBox", f"0 0 {' '.join(size.values())}")
        self._add("rect", fill="white", **size)

    def text(self, x: float, y: float, words: str, anchor: str = "start", **style: str | float) -> None:
        """`y` is the middle of the line."""
        # XML cannot hold control characters.
        printable = "".join(character if character.isprintable() else " " for character in words)
        self._add("text", x=x, y=y + FONT_SIZE / 3, text_anchor=anchor, **style).text = printable

    def line(self, points: Iterable[tuple[float, float]], colour: str, **style: str | float) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self._add("polyline", points=path, fill="none", stroke=colour, **style)

    def dot(self, x: float, y: float, colour: str, hollow: bool = False, radius: float = 3.5) -> None:
        self._add("circle", cx=x, cy=y, r=radius, stroke=colour, fill="white" if hollow else colour)

    def svg(self) -> str:
        return f"{tostring(self._root, encoding='unicode')}\n{GENERATED}\n"

    def _add(self, tag: str, **attributes: str | float) -> Element:
        written = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for name, value in attributes.items()
        }
        element = SubElement(self._root, tag, written)
        element.tail = "\n"
        return element
