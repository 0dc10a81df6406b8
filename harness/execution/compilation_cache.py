"""Repairs JAX's cache of compiled programs from inside a worker.

JAX writes each file in place and never overwrites one. A file that a killed worker had half written would make every
later worker warn, and compile that program again.
"""

import os
import re
import warnings
import zlib
from pathlib import Path
from typing import Any

_UNREADABLE = "Error reading persistent compilation cache entry for '([^']+)'"


def replace_damaged_programs() -> None:
    """Deletes a damaged file when JAX warns of it. JAX then compiles the program, and stores it anew."""
    show = warnings.showwarning

    def repair_and_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if (found := re.match(_UNREADABLE, str(message))) and (folder := os.environ.get("JAX_COMPILATION_CACHE_DIR")):
            # The warning names the function, which may have been compiled for many shapes.
            for path in Path(folder).iterdir():
                if path.name.startswith(f"{found[1]}-"):
                    _delete_if_damaged(path)
        show(message, *details, **more)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = repair_and_show


def _delete_if_damaged(path: Path) -> None:
    try:
        zlib.decompress(path.read_bytes())
    except zlib.error:
        path.unlink(missing_ok=True)
    except FileNotFoundError:
        pass  # Another worker has come first.
