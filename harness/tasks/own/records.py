"""The records in a data set's folder: which one an id means, and their prepared arrays, which stay in that folder."""

import json
import logging
import os
import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import is_zipfile

import numpy as np

from harness.core.errors import InputError, some
from harness.core.files import cache_get, cache_put, digest, visible_files, write_atomically
from harness.data.ids import whole_number
from harness.data.outside import Findings, GivenMeta
from harness.data.prepared import OWN_CACHE, Prepared, draft_folder, write_blocks
from harness.data.reading import Block, describe_contents
from harness.data.tables import plain
from harness.tasks.base import Task

_MOST_NAMED = 10
# Beside a record's arrays in its file: what is known of it, as JSON.
_META = "_meta"

log = logging.getLogger(__name__)


class Records:
    """A record goes by its name, or by its path from the folder where two have the same name."""

    def __init__(self, task: Task, folder: Path) -> None:
        self.task, self.folder, self.cache = task, folder, folder.resolve() / OWN_CACHE
        self._files = [file for file in visible_files(folder) if file.lower().endswith(task.record_suffixes)]
        found = {
            PurePosixPath(os.path.relpath(path, folder)): record for path, record in task.find_records(self._files)
        }
        if not found:
            raise InputError(
                f"{folder} holds no {task.kind} records. {describe_contents(folder)}Put {task.records_are} under it."
            )
        counts = Counter(path.name for path in found)
        self.by_name: dict[str, Any] = {}
        self._paths: dict[str, str] = {}
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_number: dict[str | None, list[str]] = defaultdict(list)
        for path, record in found.items():
            self.by_name[name := path.name if counts[path.name] == 1 else str(path)] = record
            self._paths[name] = str(path)
            self._by_number[whole_number(path.name)].append(name)
            for start in range(len(path.parts)):
                self._by_path[plain("/".join(path.parts[start:]))].append(name)
        self._by_number.pop(None, None)

    def named(self, cell: str) -> list[str]:
        """The records that an id may mean. Spreadsheets drop leading zeros, and people add folders and endings."""
        if cell in self.by_name:
            return [cell]
        path = plain(cell).replace("\\", "/").removeprefix("./")
        stem, ending = os.path.splitext(path)  # noqa: PTH122 (it may be no path)
        path = stem if ending in self.task.record_suffixes else path
        return self._by_path.get(path) or self._by_number.get(None if "/" in path else whole_number(path), [])

    def prepare(self, ids: Sequence[str], given: GivenMeta) -> tuple[Prepared, list[dict[str, Any]]]:
        """Their arrays, and what is known of each. Only records that are new or have changed are read."""
        stamps, kind = self._stamps(), self.task.kind
        revision = self.task.reader_revision
        files = {
            name: self.cache / "records" / f"{digest(revision, kind, name, stamps[name], given[name])}.npz"
            for name in ids
        }
        state, notes = [file.name for file in files.values()], self.cache / "read"
        known = cache_get(notes, state)
        if known and (prepared := Prepared(kind, known["fingerprint"], self.cache)).exists:
            return prepared, known["meta"]
        self._read({name: file for name, file in files.items() if not is_zipfile(file)}, given)
        meta = []

        def blocks() -> Iterator[Block]:
            for name, file in files.items():
                with np.load(file) as stored:
                    arrays = dict(stored)
                meta.append(json.loads(arrays.pop(_META).item()))
                yield Block([name], arrays)

        with draft_folder(self.cache / kind) as draft:
            _, fingerprint = write_blocks(blocks(), draft)
            write_atomically(draft / "ids.json", json.dumps(ids))
            if not (prepared := Prepared(kind, fingerprint, self.cache)).exists:
                prepared.install(draft)
        for outdated in set(self.cache.glob("records/*.npz")) - set(files.values()):
            outdated.unlink()
        if others := sorted(self.by_name.keys() - set(ids)):
            log.info("Records without a row of labels are left out: %s.", some(others))
        cache_put(notes, state, {"fingerprint": fingerprint, "meta": meta})
        return prepared, meta

    def _read(self, files: Mapping[str, Path], given: GivenMeta) -> None:
        """Writes each record's arrays into its file, so that mending one record does not cost reading them all."""
        if not files:
            return
        log.info("Reading %s of the records in %s", f"{len(files):,}", self.folder)
        findings, unread = Findings(), set(files)
        (self.cache / "records").mkdir(exist_ok=True)
        for sample in self.task.read_records({name: self.by_name[name] for name in files}, findings, given):
            arrays: dict[str, Any] = {**sample.windows[0], _META: json.dumps(dict(sample.meta))}
            np.savez(files[sample.id], **arrays)
            unread.remove(sample.id)
        for remark, names in findings.notes.items():
            log.warning("%s: %s.", remark, some(names))
        if unread:
            causes = [f"{name}: {cause.rstrip('.')}" for name, cause in findings.damaged.items()]
            listed = self.listing(causes or sorted(unread), separator="; ")
            raise InputError(f"Some records cannot be read. Replace them, or remove their rows of labels: {listed}.")

    def _stamps(self) -> dict[str, object]:
        """What changes with a record's files: those whose paths begin with its own, and any that begin with none's."""
        paths = sorted(os.path.relpath(file, self.folder) for file in self._files)
        stamps = [(path, *_stamp(f"{self.folder}/{path}")) for path in paths]
        rows = {
            name: range(bisect_left(paths, start), bisect_left(paths, f"{start}{chr(sys.maxunicode)}"))
            for name, start in self._paths.items()
        }
        others = digest([stamps[row] for row in sorted(set(range(len(paths))).difference(*rows.values()))])
        return {name: ([stamps[row] for row in own], others) for name, own in rows.items()}

    def listing(self, items: Sequence[str], separator: str = ", ") -> str:
        """The first few, and the file that has all of them."""
        if len(items) <= _MOST_NAMED:
            return separator.join(items)
        write_atomically(path := self.cache / "problems.txt", "\n".join([*items, ""]).encode(errors="backslashreplace"))
        return f"{some(items, _MOST_NAMED, separator)}, which {path} lists"


def _stamp(file: str) -> tuple[int, ...]:
    try:
        stat = os.stat(file)  # noqa: PTH116 (pathlib triples the time)
    except OSError:
        return ()  # The reader names it, if it matters.
    return stat.st_size, stat.st_mtime_ns
