"""Prepared data as a pack: a manifest and compressed parts. docs/data.md describes the format."""

import json
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, PositiveInt, TypeAdapter

from harness.core.documents import Name
from harness.core.errors import InputError, explaining_full_disk
from harness.core.files import atomic_file, cache_folder, digest, locked, write_atomically
from harness.core.units import size_of
from harness.data.compression import compress, decompress, rows_per_block
from harness.data.parts import PART_NAME, Part, Stream, faults, read_parts, write_parts
from harness.data.prepared import Prepared, draft_folder, fingerprint_with_folds, text_or_empty, write_blocks
from harness.data.reading import Block

_SUFFIX = ".pack.json"
_FORMAT = 1


class _Content(BaseModel):
    """A file of the prepared data. One that is no array counts as an array of bytes."""

    # No other name becomes a path.
    name: Annotated[str, Field(pattern=r"^(\w+\.npy|ids\.json|(folds|tables)/\w[\w.-]*)$", max_length=200)]
    dtype: Annotated[str, Field(pattern=r"^(\|[biu]1|<[iuf][248])$")]
    shape: Annotated[list[PositiveInt], Field(min_length=1)]

    @property
    def is_array(self) -> bool:
        return "/" not in self.name and self.name.endswith(".npy")


class Manifest(BaseModel):
    format: Literal[1] = 1
    task: Name
    fingerprint: str
    # In their order in the stream that the parts make up.
    contents: list[_Content]
    parts: list[Part]


def write_pack(prepared: Prepared, tables: Sequence[Path], folder: Path, part_size: int) -> Manifest:
    """Replaces an earlier pack in the folder only if this one holds all that it did. Other files are left alone."""
    files = {str(path.relative_to(prepared.folder)): path for path in prepared.fingerprinted_files()}
    files |= {f"tables/{path.name}": path for path in tables}
    contents = [_content_of(name, path) for name, path in files.items()]
    path, work = folder / f"{prepared.task}{_SUFFIX}", folder / ".harness-packing"
    folder.mkdir(parents=True, exist_ok=True)
    with explaining_full_disk("Free some space, or change --to."), locked(folder):
        earlier_parts = _replaceable_parts(path, prepared, contents)
        try:
            with draft_folder(work) as draft:
                frames = (frame for content in contents for frame in _frames(content, files[content.name]))
                parts = write_parts(frames, draft, prepared.task, part_size)
                for part in parts:
                    (draft / part.name).replace(folder / part.name)
        finally:
            shutil.rmtree(work, ignore_errors=True)
        manifest = Manifest(task=prepared.task, fingerprint=prepared.fingerprint, contents=contents, parts=parts)
        stored = manifest.model_dump()
        write_atomically(path, json.dumps(stored | {"checksum": digest(stored)}, indent=1) + "\n")
        for name in earlier_parts - {part.name for part in parts}:
            (folder / name).unlink()
    return manifest


def _content_of(name: str, path: Path) -> _Content:
    array = np.load(path, mmap_mode="r") if path.suffix == ".npy" else np.memmap(path, np.uint8, "r")
    return _Content(name=name, dtype=array.dtype.str, shape=list(array.shape))


def _frames(content: _Content, path: Path) -> Iterator[bytes]:
    """Reads the file, since the pages of a mapped one would count as this process's memory."""
    row = np.dtype((content.dtype, tuple(content.shape[1:])))
    step = rows_per_block(content.dtype, content.shape)
    with path.open("rb") as file:
        file.seek(np.load(path, mmap_mode="r").offset if content.is_array else 0)
        for start in range(0, content.shape[0], step):
            yield compress(np.fromfile(file, row, min(step, content.shape[0] - start)))


def _replaceable_parts(path: Path, prepared: Prepared, contents: Sequence[_Content]) -> set[str]:
    if not (path.exists() or path.is_symlink()):
        return set()
    try:
        earlier = _read_manifest(path)
    except InputError:
        raise InputError(f"{path} is in the way, and is no readable manifest. Move it, or change --to.") from None
    if earlier.fingerprint != prepared.fingerprint or any(content not in contents for content in earlier.contents):
        raise InputError(f"{path.parent} holds a pack of other {prepared.task} data ({path.name}). Change --to.")
    return {part.name for part in earlier.parts} - faults(earlier.parts, path.parent).keys()


def intact_packs(place: Path, tasks: Sequence[str]) -> dict[Path, Manifest]:
    """The packs in a folder, or that of one manifest, by its path. One error names all that is wrong with them."""
    if place.is_dir():
        # A part shows that its manifest should be there.
        names = {path.name for path in place.iterdir()}
        names |= {match[1] + _SUFFIX for match in map(PART_NAME.match, names) if match}
        paths = [place / f"{task}{_SUFFIX}" for task in sorted(tasks) if f"{task}{_SUFFIX}" in names]
    else:
        paths = [place] if place.name.endswith(_SUFFIX) else []
    if not paths:
        lack = "holds no pack" if place.is_dir() else "is no folder" if place.exists() else "does not exist"
        raise InputError(f"{place} {lack}. Give the folder that `harness data pack` wrote, with its *{_SUFFIX}.")
    packs, problems = {}, []
    for path in paths:
        try:
            packs[path] = _read_manifest(path)
        except InputError as error:
            problems.append(str(error))
            continue
        problems += [f"{name}: {fault}" for name, fault in faults(packs[path].parts, path.parent).items()]
    if problems:
        raise InputError(
            f"Nothing was unpacked. Copy these files to {paths[0].parent} again:\n  " + "\n  ".join(problems)
        )
    return packs


def _read_manifest(path: Path) -> Manifest:
    if not path.is_file():
        raise InputError(f"{path.name}: missing")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > _FORMAT:
            raise InputError(f"{path.name}: a later release of the harness wrote it, so upgrade this one instead")
        if stored.pop("checksum") != digest(stored):
            raise ValueError
        manifest = Manifest.model_validate(stored)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path.name}: damaged or edited") from None
    if path.name != f"{manifest.task}{_SUFFIX}":
        raise InputError(f"{path.name}: mixed up: it holds {manifest.task}{_SUFFIX}")
    return manifest


def read_pack(path: Path, manifest: Manifest) -> Prepared:
    """Puts the data into the cache: all of it, once it has proved to have the manifest's fingerprint, or nothing."""
    needed = sum(np.dtype(content.dtype).itemsize * math.prod(content.shape) for content in manifest.contents)
    advice = f"The {manifest.task} data needs {size_of(needed)}. Free some space, or set HARNESS_CACHE."
    with explaining_full_disk(advice), draft_folder(cache_folder() / manifest.task) as draft:
        try:
            with closing(read_parts(manifest.parts, path.parent)) as pieces:
                _, fingerprint = write_blocks(_blocks(manifest, Stream(pieces), draft), draft)
            prepared = Prepared(manifest.task, fingerprint_with_folds(fingerprint, draft))
            if prepared.fingerprint != manifest.fingerprint:
                raise ValueError(f"its data has the fingerprint {prepared.fingerprint}")
        except ValueError as error:
            raise InputError(f"{path} does not describe its parts: {error}. Pack the data again.") from error
        if not prepared.exists:
            prepared.install(draft)
        else:
            # A run may be reading the arrays, so they stay where they are.
            for table in draft.glob("tables/*"):
                write_atomically(prepared.tables / table.name, table.read_bytes())
    return prepared


def _blocks(manifest: Manifest, stream: Stream, draft: Path) -> Iterator[Block]:
    """The arrays, then the ids. The other files go straight into the draft."""
    for content in manifest.contents:
        blocks = decompress(stream.read, content.dtype, content.shape)
        if content.is_array:
            yield from (Block([], {content.name.removesuffix(".npy"): block}) for block in blocks)
        else:
            with atomic_file(draft / content.name) as file:
                file.writelines(block.tobytes() for block in blocks)
    ids = json.loads(text_or_empty(draft / "ids.json"))
    yield Block(TypeAdapter(list[str]).validate_python(ids), {})
