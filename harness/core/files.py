"""Where things are kept, how they are named and how they are written."""

import fcntl
import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

PACKAGE = Path(__file__).parents[1]
# A wheel carries benchmarks/ inside the package; a checkout has it alongside.
BENCHMARKS = PACKAGE / "benchmarks" if (PACKAGE / "benchmarks").is_dir() else PACKAGE.parent / "benchmarks"


def cache_folder() -> Path:
    chosen = os.environ.get("HARNESS_CACHE") or platformdirs.user_cache_dir("clinical-harness")
    return Path(chosen).expanduser().absolute()


def is_offline() -> bool:
    return os.environ.get("HARNESS_OFFLINE", "").lower() not in ("", "0", "false", "no")


def digest(*parts: object) -> str:
    """A 128-bit name for JSON-like content, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(*parts: object) -> int:
    """A positive seed, unrelated to its neighbours: Keras Tuner takes 0 as unseeded and counts up."""
    return 1 + int(digest(*parts), 16) % 2**30


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_file(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the new one, even if this process or the machine dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        # A failed write names no file, and a failed open only the draft.
        if error.errno:
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def cache_get(folder: Path, key: object) -> Any:
    """The value that `cache_put` kept under a JSON-like key, or None."""
    try:
        return json.loads((folder / f"{digest(key)}.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def cache_put(folder: Path, key: object, value: object) -> None:
    write_atomically(folder / f"{digest(key)}.json", json.dumps(value))


def computed_once(folder: Path, key: object, compute: Callable[[], Any]) -> Any:
    """The value kept under the key. If there is none, one process computes it, and others that need it wait."""
    if (value := cache_get(folder, key)) is None:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / f".{digest(key)}.lock"):
            if (value := cache_get(folder, key)) is None:
                cache_put(folder, key, value := compute())
    return value


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for its turn on a folder or a lock file, where the file system has locks."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def visible_files(folder: Path) -> Iterator[str]:
    """Every file below a folder in a fixed order, through links, without hidden ones and bytecode."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        target = os.path.realpath(parent)
        if target in seen:
            folders.clear()
            continue
        seen.add(target)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield from (f"{parent}{os.sep}{name}" for name in sorted(names) if not name.startswith("."))
