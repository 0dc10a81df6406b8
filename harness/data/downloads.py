"""Downloads many small files in parallel. A file gets its name only once it has passed its check."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

import requests

from harness.core.errors import InputError, some
from harness.core.files import write_atomically
from harness.core.units import duration
from harness.data.transfers import RefusedError, TransientError, response_to, retrying

# After this many files in a row have used up their attempts, the server is taken to be down.
_GIVE_UP_AFTER = 16
_SECONDS_BETWEEN_LINES = 10

T = TypeVar("T")
log = logging.getLogger(__name__)


class RemoteFile(NamedTuple):
    url: str
    path: Path
    # Raises if the bytes are not the file's.
    check: Callable[[bytes], object]

    def __str__(self) -> str:
        return self.url

    @property
    def is_intact(self) -> bool:
        try:
            self.check(self.path.read_bytes())
        except Exception:
            return False
        return True


class RangeIgnoredError(Exception):
    """The server sent a whole file when it was asked for the start."""


class _NameTakenError(Exception):
    """Another file has the name."""


class Downloads:
    """One fetch into a folder. `mirror` is the address of a folder that a fetch has filled elsewhere.

    A file that differs from the published one may be someone's edit. It stops the fetch; `replace` sets it aside.
    """

    def __init__(self, folder: Path, mirror: str | None, replace: bool = False) -> None:
        self.folder, self.mirror = folder, web_address(mirror) if mirror else None
        self._replace = replace
        backups = (folder / ".replaced" / f"{time.strftime('%Y%m%d-%H%M%S')}-{number}" for number in count(1))
        self._replaced = next(path for path in backups if not path.exists())
        self.downloaded: list[Path] = []
        self._local, self._stop = threading.local(), threading.Event()

    def get_all(self, files: Sequence[RemoteFile], connections: int = 1, refresh: bool = False) -> None:
        """Files that are already there and pass their check are kept, unless `refresh`."""
        lacking = [file for file in files if refresh or not file.is_intact]
        # Names that are taken come first, so that a clash stops the fetch before the bulk of its work.
        taken = {file.path for file in lacking if os.path.lexists(file.path)}
        for is_taken in (True, False):
            chosen = [file for file in lacking if (file.path in taken) == is_taken]
            raise_failures(self.try_each(chosen, self._download, connections, "files"))

    def put_all(self, readers: Mapping[Path, Callable[[], bytes]]) -> None:
        """Writes files that came in an archive: all, or none if a name clashes."""
        self._refuse([path for path, read in readers.items() if not (self._replace or _is_free(path, read()))])
        for path, read in readers.items():
            self._put(path, read())

    def read(self, url: str, parse: Callable[[bytes], T], first_bytes: int | None = None) -> T:
        """What `parse` makes of a file, or of its start, within `try_each`. If it raises, the file is fetched again."""
        return retrying(self._stop)(self._get, url, parse, first_bytes)

    def try_each(self, items: Sequence[T], work: Callable[[T], object], connections: int, what: str) -> list[str]:
        """Works on the items in parallel, and returns a line for each that failed. A name clash raises."""

        def attempt(item: T) -> Exception | None:
            try:
                work(item)
            except (TransientError, RefusedError, _NameTakenError) as error:
                # Its traceback would keep the response in memory.
                return type(error)(str(error))
            except RangeIgnoredError:
                self._stop.set()
                raise
            return None

        failures, clashes, in_a_row = [], [], 0
        started = logged_at = time.monotonic()
        with ThreadPoolExecutor(connections) as pool:
            try:
                for done, (item, error) in enumerate(zip(items, pool.map(attempt, items), strict=True), 1):
                    if isinstance(error, _NameTakenError):
                        clashes.append(Path(str(error)))
                    elif error:
                        failures.append(f"{item}: {error}")
                    in_a_row = in_a_row + 1 if isinstance(error, TransientError) else 0
                    if in_a_row == _GIVE_UP_AFTER or len(clashes) == _GIVE_UP_AFTER:
                        break
                    if (now := time.monotonic()) - logged_at > _SECONDS_BETWEEN_LINES:
                        left = duration((now - started) * (len(items) - done) / done)
                        log.info("%s of %s %s, about %s left", f"{done:,}", f"{len(items):,}", what, left)
                        logged_at = now
            finally:
                # Ctrl-C should not have to wait out a back-off, or the files not yet begun.
                self._stop.set()
                pool.shutdown(cancel_futures=True)
                self._stop.clear()
        self._refuse(clashes)
        return failures

    def _download(self, file: RemoteFile) -> None:
        def checked(content: bytes) -> bytes:
            file.check(content)
            return content

        self._put(file.path, self.read(file.url, checked))
        self.downloaded.append(file.path)

    def _refuse(self, clashes: Sequence[Path]) -> None:
        if clashes:
            raise InputError(
                "These files differ from the published ones, and may be your own edits or another version. Download "
                "into another folder with --source, or add --replace to `harness data fetch` to move them to "
                f"{self._replaced.parent}:\n  " + some(clashes, most=20, separator="\n  ")
            )

    def _put(self, path: Path, content: bytes) -> None:
        if path.is_file() and path.read_bytes() == content:
            return
        if not _is_free(path, content):
            if not self._replace:
                raise _NameTakenError(path)
            kept = self._replaced / path.relative_to(self.folder)
            log.info("%s is not the published file. It moves to %s.", path, kept)
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, kept)
        write_atomically(path, content)

    def _get(self, url: str, parse: Callable[[bytes], T], first_bytes: int | None) -> T:
        if self._stop.is_set():
            raise RefusedError("stopped")
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
        headers = {"Range": f"bytes=0-{first_bytes - 1}"} if first_bytes else {}
        with response_to(self._local.session, url, headers) as response:
            content = response.content
        page = "the server sent a web page instead" if "html" in response.headers.get("Content-Type", "") else None
        if first_bytes and page:
            raise TransientError(page)
        if first_bytes and len(content) > first_bytes:
            raise RangeIgnoredError
        try:
            return parse(content)
        except Exception as error:  # Parsers raise all kinds on damaged bytes.
            raise TransientError(page or str(error)) from error


def raise_failures(failures: Sequence[str]) -> None:
    if failures:
        raise InputError(
            "These files could not be downloaded. Run the command again to resume, or use a mirror, "
            "as docs/downloads.md describes:\n  " + some(failures, most=20, separator="\n  ")
        )


def web_address(text: str) -> str:
    """The address without its last slash."""
    try:
        requests.Session().get_adapter(requests.Request("GET", text.strip()).prepare().url or "")
    except requests.RequestException:
        raise InputError(f"{text} is not a web address. Give one that starts with http:// or https://.") from None
    return text.strip().rstrip("/")


def _is_free(path: Path, content: bytes) -> bool:
    """Whether writing loses nothing: no file is there, or this one is, or its start as a cut download left it."""
    if not path.is_file():
        return not os.path.lexists(path)
    present = path.read_bytes()
    return present == content if path.is_symlink() else content.startswith(present)
