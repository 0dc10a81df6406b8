"""A task's arrays in the cache, named by their fingerprint."""

import hashlib
import json
import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from harness.core.files import cache_folder, cache_get, cache_put, digest, locked
from harness.core.interface import Array
from harness.data.reading import Block

# In the folder of a user's own data set, in place of the cache, which others may share.
OWN_CACHE = ".harness"
_MOST_WAITING = 8


@dataclass(frozen=True)
class Prepared:
    """A task's inputs. Labels are not here: they live in the folds."""

    task: str
    fingerprint: str
    # Where it is kept, if not in the cache.
    home: Path | None = None

    @property
    def folder(self) -> Path:
        return (self.home or cache_folder()) / self.task / self.fingerprint

    @property
    def exists(self) -> bool:
        """Whether it is there and intact. Files are hashed only if they have been touched since they last were."""
        try:
            if not (stamp := self._stamp()):
                return False
            if stamp == cache_get(self._stamps, self.fingerprint):
                return True
            found = fingerprint_of_files(json.loads((self.folder / "ids.json").read_bytes()), self.folder)
            if fingerprint_with_folds(found, self.folder) != self.fingerprint:
                return False
        except Exception:  # Parsers raise all kinds on damaged bytes.
            return False
        with suppress(OSError):  # A cache may be read-only.
            cache_put(self._stamps, self.fingerprint, stamp)
        return True

    def install(self, draft: Path) -> None:
        """Makes a complete draft folder this prepared data."""
        shutil.rmtree(self.folder, ignore_errors=True)
        draft.rename(self.folder)
        cache_put(self._stamps, self.fingerprint, self._stamp())

    @property
    def _stamps(self) -> Path:
        return self.folder.with_name("checked")

    def _stamp(self) -> dict[str, list[int]]:
        files = {str(path.relative_to(self.folder)): path.stat() for path in self.folder.rglob("*")}
        return {name: [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for name, stat in files.items()}

    @property
    def own_folds(self) -> Path | None:
        """The folder of the folds that were drawn for it. Only a cohort selected by a rule has one."""
        return own if (own := self.folder / "folds").exists() else None

    @property
    def tables(self) -> Path:
        """The folder of the task's tables of metadata. Only data that came in a pack has one."""
        return self.folder / "tables"

    def fingerprinted_files(self) -> list[Path]:
        return [path for pattern in ("ids.json", "folds/*.csv", "*.npy") for path in sorted(self.folder.glob(pattern))]

    @cached_property
    def ids(self) -> "pd.Index[str]":
        return pd.Index(json.loads((self.folder / "ids.json").read_bytes()), dtype=str)

    def arrays(self) -> dict[str, Array]:
        return {path.stem: np.load(path, mmap_mode="r") for path in self.folder.glob("*.npy")}


def text_or_empty(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""


def fingerprint_with_folds(fingerprint: str, folder: Path) -> str:
    """Folds that were drawn for the data are part of its fingerprint."""
    if not (folder / "folds").exists():
        return fingerprint
    return digest(fingerprint, [text_or_empty(path) for path in sorted(folder.glob("folds/*.csv"))])


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A folder to rename once it is complete. One process at a time has it, so what a killed one left can go."""
    parent.mkdir(parents=True, exist_ok=True)
    draft = parent / ".draft"
    with locked(parent / ".lock"):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def write_blocks(blocks: Iterable[Block], folder: Path) -> tuple[list[str], str]:
    """Writes one .npy file an array, without ever holding one whole. Returns the ids and the fingerprint."""
    ids: list[str] = []
    files: dict[str, _GrowingArray] = {}
    waiting: deque[Future[object]] = deque()
    # Hashing and writing release the GIL, so each runs beside the reader, in order on a thread of its own.
    with ExitStack() as opened:
        with ThreadPoolExecutor(1) as hasher, ThreadPoolExecutor(1) as writer:
            for block in blocks:
                ids += block.ids
                for name, array in block.arrays.items():
                    if name not in files:
                        files[name] = _GrowingArray(opened.enter_context((folder / f"{name}.npy").open("wb")), array)
                    content = np.ascontiguousarray(array)
                    waiting.append(hasher.submit(files[name].hash.update, content.data))
                    waiting.append(writer.submit(files[name].append, content))
                while len(waiting) > _MOST_WAITING:
                    waiting.popleft().result()
            waiting.extend(writer.submit(file.finish) for file in files.values())
        for step in waiting:
            step.result()
    return ids, digest(ids, {name: (file.dtype, file.shape, file.hash.hexdigest()) for name, file in files.items()})


def fingerprint_of_files(ids: list[str], folder: Path) -> str:
    """What `write_blocks` returned, if its files are still as it wrote them."""
    arrays = {}
    for path in folder.glob("*.npy"):
        array = np.load(path, mmap_mode="r")
        with path.open("rb") as file:
            file.seek(array.offset)
            arrays[path.stem] = (array.dtype.str, array.shape, hashlib.file_digest(file, "sha256").hexdigest())
    return digest(ids, arrays)


class _GrowingArray:
    def __init__(self, file: BinaryIO, like: Array) -> None:
        self.file, self.hash = file, hashlib.sha256()
        self.dtype, self.shape = like.dtype.str, [0, *like.shape[1:]]
        self._write_header()

    def append(self, block: Array) -> None:
        self.file.write(block.data)
        # The disk starts on it now, and its pages are used again. Filling 1 GB of fresh ones takes a VM seconds.
        os.posix_fadvise(self.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.shape[0] += len(block)

    def finish(self) -> None:
        # NumPy pads a header so that its length does not depend on the first axis.
        self.file.seek(0)
        self._write_header()
        self.file.flush()
        os.fsync(self.file.fileno())

    def _write_header(self) -> None:
        npy.write_array_header_1_0(self.file, {"descr": self.dtype, "fortran_order": False, "shape": tuple(self.shape)})
