"""A stream of bytes kept as numbered files of limited size, each with its checksum."""

import hashlib
import re
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from harness.core.files import atomic_file

# The checksum in a name keeps a part from being written over any other file.
PART_NAME = re.compile(r"^([A-Za-z0-9][\w.-]*)-\d{3,}-[0-9a-f]{8}\.bin$")
_PIECE_BYTES = 2**20


class Part(BaseModel):
    name: Annotated[str, Field(pattern=PART_NAME.pattern)]
    bytes: int
    sha256: str


class Stream:
    """Reads any number of bytes from consecutive pieces."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._buffer = iter(pieces), bytearray()

    def read(self, size: int) -> bytes:
        while len(self._buffer) < size and (piece := next(self._pieces, None)) is not None:
            self._buffer += piece
        content = bytes(self._buffer[:size])
        del self._buffer[:size]
        return content


def write_parts(pieces: Iterable[bytes], folder: Path, stem: str, size: int) -> list[Part]:
    stream, draft = Stream(pieces), folder / stem
    parts: list[Part] = []
    while piece := stream.read(min(size, _PIECE_BYTES)):
        written, checksum = 0, hashlib.sha256()
        with atomic_file(draft) as file:
            while piece:
                written += file.write(piece)
                checksum.update(piece)
                piece = stream.read(min(size - written, _PIECE_BYTES))
        name = f"{stem}-{len(parts) + 1:03}-{checksum.hexdigest()[:8]}.bin"
        draft.rename(folder / name)
        parts.append(Part(name=name, bytes=written, sha256=checksum.hexdigest()))
    return parts


def read_parts(parts: Sequence[Part], folder: Path) -> Generator[bytes]:
    for part in parts:
        with (folder / part.name).open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                yield piece


def faults(parts: Sequence[Part], folder: Path) -> dict[str, str]:
    """What is wrong with each part that cannot be used, by its name."""
    names = {part.sha256: part.name for part in parts}
    return {part.name: fault for part in parts if (fault := _fault(part, folder / part.name, names))}


def _fault(part: Part, path: Path, names: dict[str, str]) -> str | None:
    if not path.is_file():
        return "missing"
    try:
        with path.open("rb") as file:
            sha256, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
    except OSError as error:
        return f"unreadable ({error.strerror})"
    if sha256 == part.sha256:
        return None
    if sha256 in names:
        return f"mixed up: it holds {names[sha256]}"
    if size < part.bytes:
        return f"cut short: {size:,} of {part.bytes:,} bytes"
    return "damaged, or from another pack: its checksum differs"
