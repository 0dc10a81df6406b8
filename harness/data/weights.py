"""An entry's pretrained weights: in the cache, where they are fetched to, or in a kept model's folder."""

import hashlib
import logging
import os
import shutil
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.declarations import Declarations, WeightsFile
from harness.core.entries import read_declarations
from harness.core.errors import InputError
from harness.core.files import atomic_file, cache_folder, file_sha256, is_offline
from harness.core.units import size_of

if TYPE_CHECKING:
    import requests

WEIGHTS = "weights"
MOST_BYTES = 2 * 10**9
_HUGGING_FACE = "https://huggingface.co"

log = logging.getLogger(__name__)


class _DownloadError(Exception):
    pass


def path_of(file: WeightsFile, home: Path | None = None) -> Path:
    """Where it belongs in a kept model's folder, or else in the cache."""
    return (home or cache_folder()) / WEIGHTS / file.sha256 / file.name


def cached_weights(declarations: Declarations) -> dict[str, Path]:
    """By their names in entry.yaml. `fetch_weights` puts them there."""
    return {name: path_of(file) for name, file in declarations.weights.items()}


def keep_weights(declarations: Declarations, model_folder: Path) -> None:
    """A kept model is built as its entry builds it, so it needs these files before its own are loaded."""
    for file in declarations.weights.values():
        if not path_of(file, model_folder).exists():
            with path_of(file).open("rb") as source, atomic_file(path_of(file, model_folder)) as copy:
                shutil.copyfileobj(source, copy)


def kept_weights(entry_folder: Path, model_folder: Path) -> dict[str, Path]:
    """The `weights` of an `EntryModel` that is rebuilt from a kept model's folder. Each file is checked."""
    paths = {}
    for name, file in read_declarations(entry_folder).weights.items():
        paths[name] = path_of(file, model_folder.absolute())
        if fault := fault_of(paths[name], file):
            raise InputError(f"{fault}. Copy the model's folder again, or download {_address(file)} to that place.")
    return paths


def fetch_weights(entry: str, declarations: Declarations) -> None:
    """Downloads the files that the cache lacks, or has with another checksum."""
    for file in declarations.weights.values():
        if fault := fault_of(path := path_of(file), file):
            try:
                if is_offline():
                    raise _DownloadError("nothing is downloaded while HARNESS_OFFLINE is set")
                _download(file, path)
            except _DownloadError as error:
                raise InputError(
                    f"{entry} needs pretrained weights, and {fault}. They cannot be fetched: {error}. "
                    f"Try again, or download {_address(file)} elsewhere and copy it to that place."
                ) from error


def fault_of(path: Path, file: WeightsFile) -> str | None:
    if not path.is_file():
        return f"there is no {path}"
    stat = path.stat()
    found = _sha256(path, stat.st_size, stat.st_ctime_ns)
    return None if found == file.sha256 else f"{path} has the SHA-256 {found}, not the declared one"


@lru_cache
def _sha256(path: Path, *version: int) -> str:
    """Every experiment of an entry asks, so a file is hashed again only once it has changed."""
    return file_sha256(path)


def _address(file: WeightsFile) -> str:
    hub = (os.environ.get("HF_ENDPOINT") or _HUGGING_FACE).rstrip("/")
    return file.url or f"{hub}/{file.huggingface}/resolve/{file.revision or 'main'}/{file.file}"


def _download(file: WeightsFile, path: Path) -> None:
    import requests

    from harness.data.transfers import RefusedError, TransientError, response_to, retrying

    # requests drops the token on a redirect to another host.
    token = file.huggingface and os.environ.get("HF_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}

    def attempt() -> None:
        with requests.Session() as session, response_to(session, _address(file), headers) as response:
            _save(response, file, path)

    log.info("Downloading %s to %s.", file.name, path.parent)
    try:
        retrying()(attempt)
    except (RefusedError, TransientError) as error:
        raise _DownloadError(str(error)) from error


def _save(response: "requests.Response", file: WeightsFile, path: Path) -> None:
    announced, found = response.headers.get("Content-Length", ""), hashlib.sha256()
    with atomic_file(path) as draft:
        for piece in response.iter_content(2**20):
            if max(draft.tell() + len(piece), int(announced) if announced.isdecimal() else 0) > MOST_BYTES:
                raise _DownloadError(f"the file exceeds the limit of {size_of(MOST_BYTES)} for a download")
            found.update(piece)
            draft.write(piece)
        if found.hexdigest() != file.sha256:
            raise _DownloadError(f"the server's file has the SHA-256 {found.hexdigest()}, not the one in entry.yaml")
