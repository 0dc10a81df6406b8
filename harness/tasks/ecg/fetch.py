"""Downloads files of a data set on PhysioNet, each checked against its SHA256SUMS.txt."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.data.downloads import Downloads, RemoteFile
from harness.tasks.ecg.ptbxl import copies_in
from harness.tasks.ecg.tables import DATABASE, STATEMENTS

_PUBLISHER = "https://physionet-open.s3.amazonaws.com"
_CHECKSUMS = "SHA256SUMS.txt"
_CONNECTIONS = 16


@dataclass(frozen=True)
class Release:
    """The part of a data set's version that a task needs."""

    title: str
    # Its folder on PhysioNet.
    path: str
    # A pattern for the files to download. No other name in the list becomes a path.
    wanted: str
    # A list without these is cut short, or another data set's.
    required: Collection[str]

    def fetch(self, downloads: Downloads, folder: Path) -> None:
        base = downloads.mirror or f"{_PUBLISHER}/{self.path}"
        # A list that is already there may be another version's.
        downloads.get_all([RemoteFile(f"{base}/{_CHECKSUMS}", folder / _CHECKSUMS, self._checksums)], refresh=True)
        checksums = self._checksums((folder / _CHECKSUMS).read_bytes()).items()
        files = [RemoteFile(f"{base}/{name}", folder / name, partial(_check, sha256)) for name, sha256 in checksums]
        downloads.get_all(files, _CONNECTIONS)

    def _checksums(self, content: bytes) -> dict[str, str]:
        line = rf"(?m)^([0-9a-f]{{64}}) [ *]?(?:\./)?(LICENSE\.txt|{self.wanted})\r?$"
        checksums = {name: sha256 for sha256, name in re.findall(line, content.decode())}
        if not checksums.keys() >= set(self.required):
            raise ValueError(f"not the whole list of {self.title}'s checksums")
        return checksums


_PTBXL = Release(
    "PTB-XL",
    "ptb-xl/1.0.3",
    r"ptbxl_database\.csv|scp_statements\.csv|records100/\d+/\d+_lr\.(?:hea|dat)",
    (DATABASE, STATEMENTS),
)


def fetch_records(downloads: Downloads) -> None:
    """PTB-XL's tables and 100 Hz records."""
    _PTBXL.fetch(downloads, next(iter(copies_in(downloads.folder)), downloads.folder))


def _check(sha256: str, content: bytes) -> None:
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError(f"its checksum is not the one in {_CHECKSUMS}")
