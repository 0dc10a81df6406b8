"""Finds entries and identifies their source, without running any of their code."""

import ast
import hashlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from harness.core.declarations import NOTHING_DECLARED, Declarations
from harness.core.documents import Name, OneOrMore, read_document
from harness.core.errors import InputError
from harness.core.files import BENCHMARKS, digest, file_sha256, visible_files, write_atomically
from harness.core.imports import SHARED, imported_files, parse
from harness.core.pretrained_calls import pretrained_calls

CARD = "entry.yaml"
_TEXT_SUFFIXES = {".py", ".csv", ".json", ".toml", ".txt", ".yaml"}
WEIGHT_SUFFIXES = {
    *(".bin", ".ckpt", ".h5", ".hdf5", ".joblib", ".keras", ".npy", ".npz"),
    *(".onnx", ".pickle", ".pkl", ".pt", ".pth", ".safetensors", ".skops", ".tflite"),
}


class SourceFacts(BaseModel, frozen=True, extra="forbid"):
    """What a result records of its entry's files, for a leaderboard that does not have them."""

    # What releases up to 0.3.0 called this source. None if it has what they did not see: imports, or declarations.
    bytes_hash: str | None
    size: int
    weight_files: list[str]
    declarations: Declarations = NOTHING_DECLARED
    # Where model.py asks a library for pretrained weights.
    pretrained_calls: list[str] = []


@dataclass(frozen=True)
class Source:
    """An entry's files and the local code that they import, by the name that each would have in its folder."""

    own: dict[str, Path]
    imported: dict[str, Path]
    declarations: Declarations

    @classmethod
    def of(cls, folder: Path) -> Self:
        own = _own_files(folder := folder.absolute())
        return cls(own, imported_files(folder, own), read_declarations(folder))

    @property
    def files(self) -> dict[str, Path]:
        return self.own | self.imported

    @cached_property
    def hash(self) -> str:
        """Comments and formatting do not count."""
        declared = [identity] if (identity := self.declarations.identity) else []
        code = digest({name: _code_hash(path) for name, path in self.files.items()}, *declared)
        return _released_hashes().get(code, code)

    @cached_property
    def facts(self) -> SourceFacts:
        return SourceFacts(
            bytes_hash=None if self.imported or self.declarations.identity else digest(_contents(self.own)),
            size=sum(path.stat().st_size for path in self.files.values()),
            weight_files=[name for name, path in self.files.items() if path.suffix.lower() in WEIGHT_SUFFIXES],
            declarations=self.declarations,
            pretrained_calls=list(pretrained_calls(self.own["model.py"])) if "model.py" in self.own else [],
        )


_checked: dict[tuple[Path, str], tuple[Source, dict[str, str]]] = {}


def unchanged_source(folder: Path, expected_hash: str) -> Source | None:
    """The entry's source, or None if it no longer has that hash. It is parsed again only when a file has changed."""
    source, contents = _checked.get((folder, expected_hash), (None, None))
    card = {CARD: folder / CARD}
    if source is None or contents != _contents(_own_files(folder) | source.imported | card):
        source = Source.of(folder)
        contents = _contents(source.files | card)
        if source.hash != expected_hash:
            return None
        _checked[folder, expected_hash] = source, contents
    return source


def _own_files(folder: Path) -> dict[str, Path]:
    paths = (path for path in map(Path, visible_files(folder)) if path.name != CARD and path.suffix != ".md")
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _contents(files: dict[str, Path]) -> dict[str, str]:
    return {name: _bytes_hash(path) for name, path in files.items() if path.exists()}


@cache
def _released_hashes() -> dict[str, str]:
    """The built-in entries keep the hashes that 0.3.0 gave their code, so that their results stay valid."""
    return json.loads((BENCHMARKS / "released-sources.json").read_bytes())


def _bytes_hash(path: Path) -> str:
    """The same whichever line endings a checkout gave the file."""
    if path.suffix in _TEXT_SUFFIXES:
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return file_sha256(path)


def _code_hash(path: Path) -> str:
    return digest(list(_tokens(tree))) if (tree := parse(path)) else _bytes_hash(path)


def _tokens(tree: ast.AST) -> Iterator[str]:
    """Each node with the fields that it uses. Unlike `ast.dump`, that is the same on every version of Python."""
    nodes = [tree]
    for node in nodes:
        yield type(node).__name__
        for field, value in sorted(ast.iter_fields(node)):
            if field != "kind" and (parts := _meaningful(node, value)):
                nodes += [part for part in parts if isinstance(part, ast.AST)]
                yield f"{field}={[None if isinstance(part, ast.AST) else ascii(part) for part in parts]}"


def _meaningful(node: ast.AST, value: object) -> list[object]:
    """A field's parts, without docstrings, and without the empty pieces that some versions put in an f-string."""
    if not isinstance(value, list):
        return [] if value is None else [value]
    empty = [part for part in value if isinstance(node, ast.JoinedStr) and getattr(part, "value", None) == ""]
    prose = [part for part in value if isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant)]
    return [part for part in value if part not in empty and part not in prose]


class EntryCard(Declarations):
    """entry.yaml."""

    name: Name
    tasks: OneOrMore[str]
    credit: str = ""
    description: str = ""


def read_declarations(folder: Path) -> Declarations:
    """An entry.yaml that cannot be read has none. `load_entry` reports that, if the entry is used."""
    try:
        return _declarations(folder / CARD, (folder / CARD).read_bytes())
    except (InputError, OSError):
        return NOTHING_DECLARED


@lru_cache
def _declarations(path: Path, content: bytes) -> Declarations:
    """Every trial asks, so the file is parsed again only once its content has changed."""
    card = read_document(path, EntryCard)
    return Declarations(uses=card.uses, targets=card.targets, weights=card.weights)


@dataclass(frozen=True)
class Entry:
    card: EntryCard
    folder: Path
    source: str
    facts: SourceFacts

    @property
    def name(self) -> str:
        return self.card.name


def load_entry(folder: Path) -> Entry:
    card = read_document(folder / CARD, EntryCard)
    if not (folder / "model.py").is_file():
        raise InputError(f"{folder} has no model.py. Add one that defines build(hp, task).")
    source = Source.of(folder)
    return Entry(card, folder.absolute(), source.hash, source.facts)


def copy_entry(entry: Entry, entries: Path) -> None:
    """Makes `entries` hold the entry and all the code that it imports, with the same hash."""
    folder, shared = entries / entry.name, entry.folder.parent / SHARED
    if (folder / CARD).exists() and unchanged_source(folder, entry.source):
        return
    if not (source := unchanged_source(entry.folder, entry.source)):
        raise InputError("The entry's source changed during the run.")
    for old in (folder, entries / SHARED):
        shutil.rmtree(old, ignore_errors=True)
    for name, path in source.files.items():
        copy = entries / SHARED / path.relative_to(shared) if path.is_relative_to(shared) else folder / name
        write_atomically(copy, path.read_bytes())
    write_atomically(folder / CARD, (entry.folder / CARD).read_bytes())


def entry_folders(matrix_folder: Path) -> dict[str, Path]:
    """The built-in entries and those in entries/ beside a matrix file, by folder name."""
    found: dict[str, Path] = {}
    for parent in (BENCHMARKS, matrix_folder):
        for card in sorted(parent.glob(f"entries/*/{CARD}")):
            folder = card.parent
            first = found.setdefault(folder.name, folder)
            if first != folder and Source.of(first).hash != Source.of(folder).hash:
                raise InputError(f"{folder} has the name of a built-in entry but other code. Rename it.")
    return found
