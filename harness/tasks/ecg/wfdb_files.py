"""Lets wfdb read records from other systems: with names in capitals, or with lines that end in CR alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def as_stored(path: str) -> str:
    """The path, or else the file that has its ending or its whole name in capitals."""
    (stem, suffix), name = os.path.splitext(path), Path(path).name  # noqa: PTH122 (the folder keeps its spelling)
    spellings = path, stem + suffix.upper(), path.removesuffix(name) + name.upper()
    return next(filter(os.path.isfile, spellings), path)


@contextmanager
def readable_record(header: str) -> Iterator[str]:
    """The record's path without .hea: its own, or that of a copy of its headers beside links to its signal files."""
    if header.endswith(".hea") and _with_line_feeds(text := Path(header).read_bytes()) == text:
        yield header.removesuffix(".hea")
        return
    with TemporaryDirectory() as folder:
        record = Path(folder, Path(header).stem)
        _copy(Path(header).absolute(), Path(f"{record}.hea"))
        yield str(record)


def _copy(header: Path, copy: Path) -> None:
    """After the first line, each that is no comment begins with the name of a signal file or of a segment."""
    copy.write_bytes(text := _with_line_feeds(header.read_bytes()))
    names = [os.fsdecode(words[0]) for words in map(bytes.split, text.splitlines()) if words and words[0][:1] != b"#"]
    for name in dict.fromkeys(name for name in names[1:] if "/" not in name):
        signals, segment = (Path(as_stored(f"{header.parent}/{name}{ending}")) for ending in ("", ".hea"))
        if signals.is_file() and not (link := copy.parent / name).exists():
            link.symlink_to(signals)
        elif segment.is_file() and not (inner := copy.parent / f"{name}.hea").exists():
            _copy(segment, inner)


def _with_line_feeds(text: bytes) -> bytes:
    """Among lines that end in LF, a CR may be part of a comment."""
    return text if b"\n" in text.rstrip() else text.replace(b"\r", b"\n")
