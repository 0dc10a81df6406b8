"""The record of the files that the harness wrote into a folder. It replaces or deletes no others.

The record is text: a header, then a line `digest name` for each file. A line is added before its file is written, so
a kill at any moment leaves the old or the new file on record. Other lines are passed over, so both sides of a Git
merge count, even with conflict markers between them. Callers that write hold a lock on the folder.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from harness.core.errors import InputError, some
from harness.core.files import write_atomically

FORMAT = 1
_HEADER = "# Files that harness generated, format "
# No name leads out of the folder.
_LINE = re.compile(r"([0-9a-f]{32}) (\w[\w.-]*(?:/\w[\w.-]*){0,2})")

log = logging.getLogger(__name__)


class GeneratedFiles:
    """Names are relative to `folder`, which may therefore be moved or copied."""

    def __init__(self, folder: Path, record: str = ".generated") -> None:
        self.folder, self.record = folder, folder / record
        self._digests: dict[str, set[str]] = {}
        self._version: tuple[int, ...] | None = None
        self._read()

    @property
    def has_record(self) -> bool:
        return os.path.lexists(self.record)

    def names(self) -> list[str]:
        """Of the generated files that are still unchanged."""
        self._read()
        return [name for name in sorted(self._digests) if self.owns(name)]

    def owns(self, name: str) -> bool:
        """Whether this file was generated and is unchanged."""
        if name in self._digests and self._digest_of(name) in self._digests[name]:
            return True
        # Another run may have written it since.
        return self._read() and self.owns(name)

    def may_write(self, name: str) -> bool:
        return not os.path.lexists(self.folder / name) or self.owns(name)

    def holds(self, name: str, content: bytes) -> bool:
        return self._digest_of(name) == _digest(content)

    def write(self, name: str, content: bytes) -> None:
        if not self.has_record:
            self._save()
        digest = _digest(content)
        # Appended, so that the cost does not grow with the record. The first line break ends a line that was cut short.
        with self.record.open("ab") as file:
            file.write(f"\n{digest} {name}\n".encode())
            file.flush()
            os.fsync(file.fileno())
        self._digests.setdefault(name, set()).add(digest)
        write_atomically(self.folder / name, content)

    def adopt(self, names: Iterable[str]) -> None:
        """Records these files as they are now, all or none."""
        self._read()
        for name in names:
            if found := self._digest_of(name):
                self._digests.setdefault(name, set()).add(found)
        self._save()

    def compact(self) -> None:
        """Forgets deleted files and replaced versions. An edited file stays on record, as the edit may be undone."""
        self._read()
        self._digests = {
            name: digests & {self._digest_of(name)} or digests
            for name, digests in self._digests.items()
            if os.path.lexists(self.folder / name)
        }
        self._save()

    def _digest_of(self, name: str) -> str:
        """Empty for what the harness never writes: a link, a folder or a device."""
        path = self.folder / name
        try:
            return _digest(path.read_bytes()) if is_plain_file(path) else ""
        except FileNotFoundError:
            return ""

    def _save(self) -> None:
        lines = [f"{digest} {name}" for name in sorted(self._digests) for digest in sorted(self._digests[name])]
        write_atomically(self.record, "\n".join([f"{_HEADER}{FORMAT}", *lines, ""]))

    def _read(self) -> bool:
        """Whether the record has changed since it was last read."""
        if not self.has_record:
            return False
        status = self.record.lstat()
        if (version := (status.st_ino, status.st_size, status.st_mtime_ns)) == self._version:
            return False
        text = self.record.read_text("utf-8-sig", errors="replace") if is_plain_file(self.record) else ""
        if not (formats := re.findall(rf"^{_HEADER}(\d{{1,9}})$", text, re.MULTILINE)):
            raise InputError(f"{self.record} is not the harness's record of generated files. Move it elsewhere.")
        if (latest := max(map(int, formats))) > FORMAT:
            raise InputError(f"{self.record} has format {latest}, from a later release. Upgrade the harness.")
        self._digests, self._version = {}, version
        for line in filter(None, map(_LINE.fullmatch, text.splitlines())):
            self._digests.setdefault(line[2], set()).add(line[1])
        return True


def back_up(folder: Path, names: Sequence[str], reason: str) -> None:
    """Copies files into a new folder, `backup-1` or the next that is free, and says so."""
    if not names:
        return
    backup = next(path for number in count(1) if not os.path.lexists(path := folder / f"backup-{number}"))
    for name in names:
        write_atomically(backup / name, (folder / name).read_bytes())
    log.warning("Copied %s to %s: %s.", some(names), backup, reason)


def is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def require_folders(*paths: Path) -> None:
    """Each is a folder, a link to one, or not there yet."""
    for path in paths:
        if os.path.lexists(path) and not path.is_dir():
            raise InputError(f"{path} is in the way of a folder of that name. Move it, or choose another --out.")


def _digest(content: bytes) -> str:
    """Git may check text out with CRLF, which is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:32]
